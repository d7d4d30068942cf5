#include "reduce/codec.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "reduce/codec_kernels.hpp"
#include "reduce/floats.hpp"
#include "reduce/kernels.hpp"

namespace tutti::testing {
namespace {

using enum DataType;

struct Codec {
  Compression compression;
  DataType type;

  Bytes encode(const Bytes& plain, Rounding rounding = Rounding::passed_on, const CodecKernels* set = nullptr) const {
    const std::size_t count = plain.size() / size_of(type);
    Bytes encoded(encoded_bytes(compression, count));
    const std::array sources = {plain.data()};
    const std::array destinations = {encoded.data()};
    fold({compression, type, rounding, count, sources, {}, {}, destinations}, set);
    return encoded;
  }
  Bytes decode(const Bytes& encoded, std::size_t count, const CodecKernels* set = nullptr) const {
    Bytes plain(count * size_of(type));
    const std::array sources = {encoded.data()};
    const std::array destinations = {plain.data()};
    fold({compression, type, Rounding::passed_on, count, {}, sources, destinations}, set);
    return plain;
  }
  Bytes round(const Bytes& plain) const { return decode(encode(plain), plain.size() / size_of(type)); }
  Floats round(const Floats& values) const { return to_floats(round(to_bytes(values, type)), type); }
};

class EveryCodec : public ::testing::TestWithParam<Codec> {};
INSTANTIATE_TEST_SUITE_P(, EveryCodec,
                         ::testing::Values(Codec{Compression::bf16, float32}, Codec{Compression::fp8, float32},
                                           Codec{Compression::fp8, bfloat16}, Codec{Compression::fp8, float16},
                                           Codec{Compression::int8, float32}, Codec{Compression::int8, bfloat16},
                                           Codec{Compression::int8, float16}),
                         [](const auto& test) {
                           return std::string(name(test.param.compression)) + "_of_" +
                                  std::string(name(test.param.type));
                         });

/// Any bits. In most blocks the exponents are near each other, from the subnormal numbers up to infinity and NaN.
Bytes any_bits(DataType type, std::size_t count) {
  std::mt19937 random(count);
  const int width = 8 * static_cast<int>(size_of(type));
  Bytes bytes(count * size_of(type));
  std::uint32_t base = 0, varying = 0;
  for (std::size_t index = 0; index < count; ++index) {
    if (index % kBlockElements == 0) {
      base = random();
      varying = (1U << (width - 1)) | ((1U << (width - 1 - random() % 10)) - 1);
    }
    const std::uint32_t bits = base ^ (random() & varying);
    std::memcpy(&bytes[index * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

TEST_P(EveryCodec, ASecondRoundingChangesNoBit) {
  const Bytes once = GetParam().round(any_bits(GetParam().type, 500'001));
  EXPECT_TRUE(GetParam().round(once) == once);
}

TEST_P(EveryCodec, AllInstructionSetsGiveTheSameBits) {
  constexpr std::size_t kCount = 50'003;
  const Bytes plain = any_bits(GetParam().type, kCount);
  for (const Rounding rounding : {Rounding::partial, Rounding::passed_on}) {
    const Bytes encoded = GetParam().encode(plain, rounding);
    for (const Kernels& set : supported_kernels()) {
      const CodecKernels* const kernels = &codec_kernels(set.name);
      EXPECT_TRUE(GetParam().encode(plain, rounding, kernels) == encoded) << set.name;
      EXPECT_TRUE(GetParam().decode(encoded, kCount, kernels) == GetParam().decode(encoded, kCount)) << set.name;
    }
  }
}

TEST_P(EveryCodec, NumbersStayNearAndInfinitiesAndNanStayWhereTheyAre) {
  const auto [compression, type] = GetParam();
  const Bytes plain = any_bits(type, 100'007);
  const Floats before = to_floats(plain, type), after = to_floats(GetParam().round(plain), type);
  int specials = 0;
  for (std::size_t first = 0; first < before.size(); first += kBlockElements) {
    const std::size_t end = std::min(first + kBlockElements, before.size());
    double peak = 0;
    for (std::size_t index = first; index < end; ++index)
      if (std::isfinite(before[index])) peak = std::max<double>(peak, std::abs(before[index]));
    for (std::size_t index = first; index < end; ++index) {
      const double size = std::abs(before[index]);
      const double allowed = compression == Compression::bf16                    ? size / 256
                             : compression == Compression::fp8                   ? std::max(size / 16, peak / 200'000)
                             : peak > 0.98 * (type == float16 ? 65504 : FLT_MAX) ? peak / 63  // it may saturate
                                                                                 : peak / (type == float32 ? 250 : 126);
      specials += std::isfinite(size) ? 0 : 1;
      if (std::isnan(size)) {
        ASSERT_TRUE(std::isnan(after[index])) << index;
      } else if (std::isinf(size)) {
        ASSERT_EQ(after[index], before[index]) << index;
      } else {
        ASSERT_NEAR(after[index], before[index], std::max<double>(allowed, FLT_MIN)) << index;
      }
    }
  }
  EXPECT_GT(specials, 100);
}

TEST_P(EveryCodec, InfinitiesKeepTheirSignsAndSpareTheirNeighbours) {
  const Floats values = {1, INFINITY, 0, -INFINITY, -1};
  const Floats rounded = GetParam().round(values);
  for (const int index : {1, 2, 3}) EXPECT_EQ(rounded[index], values[index]);
  for (const int index : {0, 4}) EXPECT_NEAR(rounded[index], values[index], 0.004);
}

TEST_P(EveryCodec, AShareOfASumIsNotRoundedOutOfItsTypesRange) {
  const Bytes plain = any_bits(GetParam().type, 500'001);
  const Floats before = to_floats(plain, GetParam().type);
  const Bytes decoded = GetParam().decode(GetParam().encode(plain, Rounding::partial), before.size());
  const Floats after = to_floats(decoded, GetParam().type);
  for (std::size_t index = 0; index < before.size(); ++index)
    ASSERT_EQ(std::isfinite(after[index]), std::isfinite(before[index])) << before[index];
}

TEST(Codec, Bf16RoundsToNearestAndTiesToEven) {
  const Codec codec{Compression::bf16, float32};
  EXPECT_EQ(codec.round(Floats{0x1.01p0F, 0x1.03p0F, 0x1.0101p0F, -0x1.01FFp0F}),
            (Floats{1, 0x1.04p0F, 0x1.02p0F, -0x1.02p0F}));
}

TEST(Codec, APartialSumMayExceedFloat16ButAResultThatDoesIsInfinite) {
  const Bytes large = to_bytes({60000, 60000}, float16), last = to_bytes({-60000, 0}, float16);
  Bytes partial(encoded_bytes(Compression::int8, 2)), result(large.size());
  const std::array twice = {large.data(), large.data()};
  const std::array to_partial = {partial.data()}, to_result = {result.data()};
  fold({Compression::int8, float16, Rounding::partial, 2, twice, {}, {}, to_partial});
  const std::array<const std::byte*, 1> from_last = {last.data()}, from_partial = {partial.data()};
  fold({Compression::int8, float16, Rounding::shared, 2, from_last, from_partial, to_result});
  EXPECT_NEAR(to_floats(result, float16)[0], 60000, 1000);
  EXPECT_EQ(to_floats(result, float16)[1], INFINITY);
}

}  // namespace
}  // namespace tutti::testing
