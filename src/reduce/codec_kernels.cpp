// Highway compiles this file once per instruction set.
#include "reduce/codec_kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "reduce/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/codec_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "reduce/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
constexpr Floats kFloats{};
constexpr std::size_t kLanes = hn::MaxLanes(Floats());
constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr std::int32_t bits_of(float value) { return std::bit_cast<std::int32_t>(value); }

/// Rounds no finite value up to infinity.
struct SaturatingBFloat16 : BFloat16 {
  template <class D, class V>
  static HWY_INLINE auto encode(D d, V value) {
    constexpr float kLargest = 0x1.FEp127F;
    const V clamped = hn::Min(hn::Max(value, hn::Set(d, -kLargest)), hn::Set(d, kLargest));
    return BFloat16::encode(d, hn::IfThenElse(hn::Lt(hn::Abs(value), hn::Set(d, kInfinity)), clamped, value));
  }
};

/// A format without scales.
template <class Format>
struct Unscaled {
  using Stored = typename Format::Stored;

  static void decode(const std::byte* from, float* to, std::size_t blocks) {
    const auto* const stored = reinterpret_cast<const Stored*>(from);
    for (std::size_t at = 0; at < blocks * kBlockElements; at += kLanes)
      hn::StoreU(Format::decode(kFloats, hn::LoadU(kAs<Stored, Floats>, stored + at)), kFloats, to + at);
  }
  static void encode(const float* from, std::byte* to, std::size_t blocks, DataType /*holder*/, bool /*exactly*/) {
    auto* const stored = reinterpret_cast<Stored*>(to);
    for (std::size_t at = 0; at < blocks * kBlockElements; at += kLanes)
      hn::StoreU(Format::encode(kFloats, hn::LoadU(kFloats, from + at)), kAs<Stored, Floats>, stored + at);
  }
  static constexpr BlockFormat kFormat{kBlockElements * sizeof(Stored), decode, encode};
};

// The codes of a scaled block stand for numbers up to kLimit. Three codes beyond it are +infinity, -infinity and NaN.
// kTop is the largest number under 2 that a code times a power of two gives.

struct Int8Codes {
  using Stored = std::int8_t;
  static constexpr float kLimit = 126;
  static constexpr float kTop = 126.0F / 64;
  static constexpr std::array<std::uint8_t, 3> kSpecials = {0x7F, 0x81, 0x80};
  static constexpr bool kFloating = false;

  template <class D, class V>
  static HWY_INLINE auto decode(D d, V stored) {
    return hn::ConvertTo(d, hn::PromoteTo(kAs<std::int32_t, D>, stored));
  }
  template <class D, class V>
  static HWY_INLINE auto encode(D /*d*/, V value) {
    return hn::DemoteTo(kAs<Stored, D>, hn::NearestInt(value));
  }
};

struct Float8Codes : Float8E4M3 {
  static constexpr float kLimit = 416;
  static constexpr float kTop = 1.875;
  static constexpr std::array<std::uint8_t, 3> kSpecials = {0x7F, 0xFF, 0x7E};
  static constexpr bool kFloating = true;
};

/// Each block has a scale, whose sign says that some of its codes are special.
template <class Codes>
struct Scaled {
  using Stored = typename Codes::Stored;
  using Scale = std::uint16_t;
  static constexpr std::size_t kBlockBytes = sizeof(Scale) + kBlockElements;
  static constexpr Scale kHasSpecials = 0x8000;
  static constexpr int kScaleShift = 16;

  static HWY_INLINE float value_of(Scale scale) { return std::bit_cast<float>(std::uint32_t{scale} << kScaleShift); }

  // Sizes are compared by their bits, in which infinity and NaN are above every number.
  static HWY_INLINE std::int32_t peak_of(const float* block) {
    constexpr auto kInts = kAs<std::int32_t, Floats>;
    auto peak = hn::Zero(kInts);
#pragma GCC unroll 8
    for (std::size_t at = 0; at < kBlockElements; at += kLanes)
      peak = hn::Max(peak, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, block + at))));
    return hn::GetLane(hn::MaxOfLanes(kInts, peak));
  }

  // The nearest scale is off by at most 1/256, so the peak still gets the code kLimit, and a decoded block gets the
  // same scale again. A power of two wastes codes, but only moves the exponent, so a narrow type holds the products.
  static HWY_INLINE Scale scale_for(std::int32_t peak, bool power_of_two) {
    constexpr std::int32_t kMantissa = (1 << 23) - 1;
    const std::int32_t bits =
        power_of_two ? (peak - bits_of(Codes::kLimit) + bits_of(1) + kMantissa) & ~kMantissa
                     : bits_of(std::bit_cast<float>(peak) * (1 / Codes::kLimit)) + (1 << (kScaleShift - 1));
    return static_cast<Scale>(std::max(bits, bits_of(std::numeric_limits<float>::min())) >> kScaleShift);
  }

  static HWY_INLINE void encode_block(const float* block, Scale scale, std::byte* to) {
    std::memcpy(to, &scale, sizeof scale);
    auto* const codes = reinterpret_cast<Stored*>(to + sizeof scale);
    const auto inverse = hn::Set(kFloats, 1 / value_of(scale));
#pragma GCC unroll 8
    for (std::size_t at = 0; at < kBlockElements; at += kLanes)
      hn::StoreU(Codes::encode(kFloats, hn::Mul(hn::LoadU(kFloats, block + at), inverse)), kAs<Stored, Floats>,
                 codes + at);
  }

  /// The largest number that cannot decode as one beyond the type's range.
  static constexpr float largest_for(DataType type) {
    return Codes::kTop * (type == DataType::float16 ? 0x1p15F : 0x1p127F);
  }

  /// Infinities and NaN have no say in the scale. A number that might be rounded out of range is rounded down.
  static HWY_NOINLINE void encode_extremes(const float* block, DataType holder, bool power_of_two, std::byte* to) {
    constexpr float kLargestFloat16 = 65504;
    std::array<float, kBlockElements> numbers{};
    for (std::size_t at = 0; at < kBlockElements; ++at) {
      const float largest = largest_for(std::abs(block[at]) <= kLargestFloat16 ? holder : DataType::float32);
      if (std::isfinite(block[at])) numbers[at] = std::clamp(block[at], -largest, largest);
    }
    Scale scale = scale_for(peak_of(numbers.data()), power_of_two);
    encode_block(numbers.data(), scale, to);
    for (std::size_t at = 0; at < kBlockElements; ++at) {
      if (std::isfinite(block[at])) continue;
      to[sizeof scale + at] = std::byte{Codes::kSpecials[std::isnan(block[at]) ? 2 : block[at] < 0 ? 1 : 0]};
      scale |= kHasSpecials;
    }
    std::memcpy(to, &scale, sizeof scale);
  }

  static void encode(const float* from, std::byte* to, std::size_t blocks, DataType holder, bool exactly) {
    const bool power_of_two = Codes::kFloating || (exactly && holder != DataType::float32);
    const float largest = largest_for(holder);
    for (; blocks > 0; --blocks, from += kBlockElements, to += kBlockBytes) {
      if (const std::int32_t peak = peak_of(from); peak <= bits_of(largest))
        encode_block(from, scale_for(peak, power_of_two), to);
      else
        encode_extremes(from, holder, power_of_two, to);
    }
  }

  static HWY_NOINLINE void decode_specials(const std::byte* codes, float* block) {
    constexpr std::array kValues = {kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()};
    for (std::size_t at = 0; at < kBlockElements; ++at)
      for (std::size_t special = 0; special < kValues.size(); ++special)
        if (codes[at] == std::byte{Codes::kSpecials[special]}) block[at] = kValues[special];
  }

  static void decode(const std::byte* from, float* to, std::size_t blocks) {
    for (; blocks > 0; --blocks, from += kBlockBytes, to += kBlockElements) {
      Scale scale = 0;
      std::memcpy(&scale, from, sizeof scale);
      const auto* const codes = reinterpret_cast<const Stored*>(from + sizeof scale);
      const auto factor = hn::Set(kFloats, value_of(static_cast<Scale>(scale & ~kHasSpecials)));
#pragma GCC unroll 8
      for (std::size_t at = 0; at < kBlockElements; at += kLanes)
        hn::StoreU(hn::Mul(Codes::decode(kFloats, hn::LoadU(kAs<Stored, Floats>, codes + at)), factor), kFloats,
                   to + at);
      if ((scale & kHasSpecials) != 0) decode_specials(from + sizeof scale, to);
    }
  }

  static constexpr BlockFormat kFormat{kBlockBytes, decode, encode};
};

BlockFormat plain_format(DataType type) {
  if (type == DataType::float32) return Unscaled<Native<float>>::kFormat;
  return type == DataType::bfloat16 ? Unscaled<BFloat16>::kFormat : Unscaled<Float16>::kFormat;
}

BlockFormat encoded_format(Compression compression) {
  if (compression == Compression::bf16) return Unscaled<SaturatingBFloat16>::kFormat;
  return compression == Compression::fp8 ? Scaled<Float8Codes>::kFormat : Scaled<Int8Codes>::kFormat;
}

template <class D>
HWY_INLINE std::size_t add_loss_from(D d, std::size_t at, std::span<float> residual, const float* exact,
                                     const float* rounded, float weight) {
  for (; residual.size() - at >= hn::Lanes(d); at += hn::Lanes(d)) {
    const auto loss = hn::Mul(hn::Sub(hn::LoadU(d, exact + at), hn::LoadU(d, rounded + at)), hn::Set(d, weight));
    const auto finite = hn::IfThenElseZero(hn::Lt(hn::Abs(loss), hn::Set(d, kInfinity)), loss);
    hn::StoreU(hn::Add(hn::LoadU(d, residual.data() + at), finite), d, residual.data() + at);
  }
  return at;
}

void add_loss(std::span<float> residual, const float* exact, const float* rounded, float weight) {
  const std::size_t at = add_loss_from(kFloats, 0, residual, exact, rounded, weight);
  add_loss_from(hn::CappedTag<float, 1>(), at, residual, exact, rounded, weight);
}

constexpr CodecKernels kCodecKernels = {.plain = plain_format, .encoded = encoded_format, .add_loss = add_loss};

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

const CodecKernels& codec_kernels([[maybe_unused]] std::string_view instruction_set) {
#if HWY_TARGETS & HWY_AVX3
  if (instruction_set == "avx512") return N_AVX3::kCodecKernels;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (instruction_set == "avx2") return N_AVX2::kCodecKernels;
#endif
  return HWY_STATIC_DISPATCH(kCodecKernels);
}

}  // namespace tutti
#endif
