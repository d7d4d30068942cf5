// A fold whose sources and destinations may be compressed. Elements are encoded in blocks, the last padded with zeros:
//
//   bf16         | 32 values of 2 bytes |
//   fp8, int8    | a scale, as bfloat16 | 32 codes of 1 byte |
//
// Encoding what was decoded loses nothing more. So a value that is rounded once, where it is made, reaches every rank
// with the same bits, over any mix of plain and compressed links.
#pragma once

#include <tutti/types.hpp>

#include <cstddef>
#include <span>

namespace tutti {

inline constexpr std::size_t kBlockElements = 32;

/// `compression` is bf16, fp8 or int8.
constexpr std::size_t encoded_bytes(Compression compression, std::size_t count) {
  const std::size_t block = compression == Compression::bf16 ? 2 * kBlockElements : 2 + kBlockElements;
  return (count + kBlockElements - 1) / kBlockElements * block;
}

/// Whether the codec serves the type, and makes it smaller.
constexpr bool shrinks(Compression compression, DataType type) {
  if (compression == Compression::bf16) return type == DataType::float32;
  const bool is_served = type == DataType::float32 || type == DataType::bfloat16 || type == DataType::float16;
  return is_served && (compression == Compression::fp8 || compression == Compression::int8);
}

/// What kind of value a step makes, which decides how it is rounded.
enum class Rounding : std::uint8_t {
  /// Part of a sum. Encoded, it has the range of float32 whatever the call's type.
  partial,
  /// Data of the call's type that is passed on. Only encoded destinations are rounded.
  passed_on,
  /// A result that several ranks will keep. Plain destinations too get what the encoded ones decode to.
  shared,
};

/// The sum of the sources, in float32, written to every destination. A plain destination may be exactly a plain source.
struct CodedFold {
  Compression compression;
  DataType type;  // of the plain sources and destinations
  Rounding rounding;
  std::size_t count;
  std::span<const std::byte* const> plain_sources{};
  std::span<const std::byte* const> encoded_sources{};
  std::span<std::byte* const> plain_destinations{};
  std::span<std::byte* const> encoded_destinations{};
  int divisor = 1;
  /// Unless it is null, what the codec takes from the undivided sum is added to it, where that is finite.
  float* residual = nullptr;
};

struct CodecKernels;
/// Null `kernels` are the best that this CPU has. All give the same bits.
void fold(const CodedFold& operands, const CodecKernels* kernels = nullptr);

}  // namespace tutti
