// Element types, reductions and views of buffers.
#pragma once

#include <tutti/export.h>

#include <array>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>

namespace tutti {

using Seconds = std::chrono::duration<double>;

enum class DataType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float8_e4m3,  // no infinities; saturates at 448
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
inline constexpr int kDataTypes = static_cast<int>(DataType::complex128) + 1;

enum class Op : std::uint8_t { sum, product, min, max, avg, premul_sum, bit_and, bit_or, bit_xor };
inline constexpr int kOps = static_cast<int>(Op::bit_xor) + 1;

/// An uneven (v) form counts as the collective that it generalises.
enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  scatter,
  gather,
  reduce,
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  send,
  recv,
};
inline constexpr int kCollectives = static_cast<int>(Collective::recv) + 1;

/// The form in which floats may travel over slow links. The first leaves it to the group's setting COMPRESSION.
enum class Compression : std::uint8_t { by_setting, none, bf16, fp8, int8 };
inline constexpr int kCompressions = static_cast<int>(Compression::int8) + 1;

TUTTI_API std::string_view name(DataType type);
TUTTI_API std::string_view name(Op op);
TUTTI_API std::string_view name(Collective collective);
TUTTI_API std::string_view name(Compression compression);
/// From "none", "bf16", "fp8" or "int8". Refuses any other text.
TUTTI_API Compression parse_compression(std::string_view text);

namespace detail {
inline constexpr std::array<std::uint8_t, kDataTypes> kTypeBytes = {1, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8, 8, 16};
}  // namespace detail

constexpr std::size_t size_of(DataType type) { return detail::kTypeBytes[static_cast<std::size_t>(type)]; }

/// An op, and for premul_sum the factor by which this rank multiplies its input. Ranks may use different factors.
struct Reduction {
  constexpr Reduction(Op op = Op::sum, double factor = 1) : op(op), factor(factor) {}
  Op op;
  double factor;
};

/// The C++ types that have a DataType. For the narrow floats, give a view its DataType yourself.
template <class T>
concept Element =
    (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, std::byte> || std::same_as<T, float> ||
    std::same_as<T, double> || std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

template <Element T>
constexpr DataType data_type_of() {
  using enum DataType;
  if (std::same_as<T, bool>) return boolean;
  if (std::same_as<T, float>) return float32;
  if (std::same_as<T, double>) return float64;
  if (std::same_as<T, std::complex<float>>) return complex64;
  if (std::same_as<T, std::complex<double>>) return complex128;
  if (sizeof(T) == 1) return std::signed_integral<T> ? int8 : uint8;
  if (sizeof(T) == 2) return std::signed_integral<T> ? int16 : uint16;
  if (sizeof(T) == 4) return std::signed_integral<T> ? int32 : uint32;
  return std::signed_integral<T> ? int64 : uint64;
}

template <class Range>
concept ElementRange = std::ranges::contiguous_range<Range> && Element<std::ranges::range_value_t<Range>>;

/// Elements that a call writes. Made from a vector, an array or a span, or from its three parts.
struct Output {
  constexpr Output() = default;
  constexpr Output(void* data, std::size_t count, DataType type) : data(data), count(count), type(type) {}
  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range>
  constexpr Output(Range&& range)
      : Output(std::ranges::data(range), std::ranges::size(range), data_type_of<std::ranges::range_value_t<Range>>()) {}

  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::uint8;
};

/// Elements that a call only reads.
struct Input {
  constexpr Input() = default;
  constexpr Input(const void* data, std::size_t count, DataType type) : data(data), count(count), type(type) {}
  constexpr Input(const Output& output) : Input(output.data, output.count, output.type) {}
  template <ElementRange Range>
  constexpr Input(const Range& range)
      : Input(std::ranges::data(range), std::ranges::size(range), data_type_of<std::ranges::range_value_t<Range>>()) {}

  const void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::uint8;
};

/// How an uneven call cuts a buffer into one block per rank, in elements. Without offsets the blocks lie end to end.
/// The call copies both lists before it returns.
struct Blocks {
  std::span<const std::size_t> counts{};
  std::span<const std::size_t> offsets{};
};

}  // namespace tutti
