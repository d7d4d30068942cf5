#include "reduce/fold.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tutti/errors.hpp>

#include <numeric>
#include <random>

#include "reduce/kernels.hpp"
#include "reduce/reference.hpp"

namespace tutti::testing {
namespace {

using enum DataType;

constexpr std::array kNarrowTypes = {float8_e4m3, float8_e5m2, float16, bfloat16};

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

template <class T>
Bytes repeated(T value, std::size_t count = 67) {
  return bytes_of(std::vector<T>(count, value));
}

void rotate_left(std::vector<Bytes>& sources) { std::rotate(sources.begin(), sources.begin() + 1, sources.end()); }

// Many bytes are extreme, so that zeros of both signs, infinities, NaNs and subnormals all turn up.
Bytes random_bytes(std::mt19937& random, std::size_t size) {
  constexpr std::array<std::uint8_t, 8> kEdges = {0, 0, 0, 0x80, 0x7F, 0xFF, 0x3F, 0xF0};
  Bytes bytes(size);
  for (std::byte& byte : bytes) {
    const auto bits = random();
    byte = static_cast<std::byte>(bits % 2 == 0 ? kEdges[bits / 2 % kEdges.size()] : bits >> 8);
  }
  return bytes;
}

// A buffer `skew` bytes past a cache line, with untouched bytes on both sides.
class Placed {
 public:
  Placed(const Bytes& contents, std::size_t skew)
      : memory_(contents.size() + (4 * kCacheLineBytes), kFill),
        view_(&memory_[kCacheLineBytes + bytes_to_cache_line(memory_.data()) + skew], contents.size()) {
    std::ranges::copy(contents, view_.begin());
  }
  std::byte* data() const { return view_.data(); }
  Bytes contents() const { return {view_.begin(), view_.end()}; }
  bool surroundings_are_intact() const {
    return std::ranges::count(memory_, kFill) - std::ranges::count(view_, kFill) ==
           std::ssize(memory_) - std::ssize(view_);
  }

 private:
  static constexpr std::byte kFill{0xA5};
  Bytes memory_;
  std::span<std::byte> view_;
};

struct Placement {
  std::vector<std::size_t> skews = {0};  // one per destination
  std::size_t streamed = 0;
  bool in_place = false;  // the last source is the first destination
};

void expect_result(FoldKernel kernel, const std::vector<Bytes>& sources, const Bytes& expected, int divisor = 1,
                   const Placement& placement = {}) {
  std::vector<Placed> outputs;
  std::vector<std::byte*> to;
  for (const std::size_t skew : placement.skews) to.push_back(outputs.emplace_back(sources.back(), skew).data());
  std::vector<const std::byte*> from(sources.size());
  std::ranges::transform(sources, from.begin(), [](const Bytes& source) { return source.data(); });
  if (placement.in_place) from.back() = to[0];
  for (std::byte* destination : std::span(to).subspan(placement.in_place ? 1 : 0))
    std::fill_n(destination, expected.size(), std::byte{0x5A});

  kernel({from, to, expected.size(), divisor, placement.streamed});
  for (const Placed& output : outputs) {
    EXPECT_EQ(output.contents(), expected);
    EXPECT_TRUE(output.surroundings_are_intact());
  }
}

class EveryInstructionSet : public ::testing::TestWithParam<Kernels> {
 protected:
  static FoldKernel kernel(DataType type, Op op) { return GetParam().fold(type, op); }
};

INSTANTIATE_TEST_SUITE_P(Fold, EveryInstructionSet, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& set) { return std::string(set.param.name); });

TEST_P(EveryInstructionSet, MatchesTheReferenceForEveryTypeAndOp) {
  std::mt19937 random(1);
  for (int pair = 0; pair < kDataTypes * kOps; ++pair) {
    const auto type = static_cast<DataType>(pair / kOps);
    const auto op = static_cast<Op>(pair % kOps);
    if (!can_reduce(type, op)) continue;
    for (const std::size_t count : {0, 1, 2, 7, 8, 31, 67, 300, 2371}) {
      SCOPED_TRACE(::testing::Message() << name(type) << " " << name(op) << " of " << count);
      std::vector<Bytes> sources(2 + (random() % 4));
      for (Bytes& source : sources) source = random_bytes(random, count * size_of(type));
      const int divisor = op == Op::avg ? std::array{2, 3, 300}[random() % 3] : 1;
      const Placement placement{{random() % 64, random() % 64}, random() % 3, random() % 2 == 0};
      expect_result(kernel(type, op), sources, Reference{sources, op, divisor}.of(type), divisor, placement);
    }
  }
}

TEST_P(EveryInstructionSet, SumsTwoSourcesOfEveryShortLength) {
  std::mt19937 random(6);
  for (int index = 0; index < kDataTypes; ++index) {
    const auto type = static_cast<DataType>(index);
    for (std::size_t bytes = 0; bytes <= 80; bytes += size_of(type)) {
      const std::vector<Bytes> sources = {random_bytes(random, bytes), random_bytes(random, bytes)};
      expect_result(kernel(type, Op::sum), sources, Reference{sources}.of(type), 1, {.in_place = bytes % 16 == 0});
    }
  }
}

// These are worked on in several parts, with a remainder of every kind.
TEST_P(EveryInstructionSet, FoldsEveryElementOfLongBuffersOnce) {
  std::mt19937 random(7);
  for (std::size_t bytes = 6080; bytes < 8200; bytes += 136)
    for (const DataType type : {uint8, bfloat16, float32}) {
      SCOPED_TRACE(::testing::Message() << name(type) << ", " << bytes << " bytes");
      std::vector<Bytes> sources(2 + random() % 2);
      for (Bytes& source : sources) source = random_bytes(random, bytes);
      const Placement placement{std::vector<std::size_t>(1 + random() % 2, random() % 64), 0, random() % 2 == 0};
      expect_result(kernel(type, Op::sum), sources, Reference{sources}.of(type), 1, placement);
      expect_result(GetParam().copy, {sources[0]}, sources[0], 1, placement);
    }
}

TEST_P(EveryInstructionSet, RoundsEveryNarrowValueToNearestEven) {
  std::mt19937 random(2);
  std::vector<std::uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  const Bytes all = bytes_of(codes);
  Bytes swapped = all;  // for the 8-bit types, every pair of values
  for (std::size_t at = 0; at < all.size(); at += 2) std::swap(swapped[at], swapped[at + 1]);
  for (std::uint16_t& code : codes) code ^= random() % 4096;  // for the 16-bit types, neighbours, which give ties

  for (const DataType type : kNarrowTypes) {
    SCOPED_TRACE(name(type));
    const std::vector<Bytes> sources = {all, size_of(type) == 1 ? swapped : bytes_of(codes)};
    expect_result(kernel(type, Op::avg), sources, Reference{sources, Op::avg, 2}.of(type), 2);
    for (const Op op : {Op::sum, Op::product})
      expect_result(kernel(type, op), sources, Reference{sources, op}.of(type));
  }
}

TEST_P(EveryInstructionSet, StreamsAtEveryAlignment) {
  std::mt19937 random(3);
  for (const DataType type : {uint8, float8_e5m2, bfloat16, float32, complex128}) {
    const std::vector<Bytes> sources = {random_bytes(random, 2608), random_bytes(random, 2608)};
    const Bytes expected = Reference{sources}.of(type);
    for (std::size_t skew = 0; skew < kCacheLineBytes; ++skew)
      expect_result(kernel(type, Op::sum), sources, expected, 1, {{skew, skew, 16, 0}, 3});
  }
}

TEST_P(EveryInstructionSet, CopiesToEveryDestination) {
  std::mt19937 random(4);
  const FoldKernel by_size = [](const Fold& fold) {
    copy(fold.sources[0], fold.destinations, fold.bytes, fold.streamed);
  };
  for (const std::size_t size : {0, 1, 8, 63, 1024, 1025, 5003}) {
    const Bytes source = random_bytes(random, size);
    for (std::size_t skew = 0; skew < kCacheLineBytes; skew += 7)
      for (const FoldKernel copier : {GetParam().copy, by_size}) {
        expect_result(copier, {source}, source, 1, {{skew}, skew % 2});
        expect_result(copier, {source}, source, 1, {{skew, skew, 5}, skew % 4, skew % 3 == 0});
      }
  }
}

TEST_P(EveryInstructionSet, MultipliesEveryRealType) {
  std::mt19937 random(5);
  for (const DataType type : {float8_e4m3, float8_e5m2, float16, bfloat16, float32, float64}) {
    const std::vector<Bytes> sources = {random_bytes(random, 1003 * size_of(type))};
    const Bytes expected = Reference{.sources = sources, .factor = -0.3}.of(type);
    Bytes result(expected.size());
    const std::array from = {sources[0].data()};
    const std::array to = {result.data()};
    GetParam().scale(type)({from, to, result.size()}, -0.3);
    EXPECT_EQ(result, expected) << name(type);

    result = sources[0];
    multiply(type, -0.3, result, result.data());
    EXPECT_EQ(result, expected) << name(type);
  }
}

TEST_P(EveryInstructionSet, MinAndMaxPropagateNanFromAnyPosition) {
  for (const std::size_t count : {1, 67}) {
    std::vector<Bytes> sources = {repeated(1.0F, count), repeated(0xFF800001, count), repeated(3.0F, count),
                                  repeated(4.0F, count)};
    for (int rotation = 0; rotation < 4; ++rotation, rotate_left(sources))
      for (const Op op : {Op::min, Op::max}) expect_result(kernel(float32, op), sources, repeated(0x7FC00000, count));
  }
}

TEST_P(EveryInstructionSet, NegativeZeroIsLessThanZero) {
  for (const double first : {0.0, -0.0}) {
    expect_result(kernel(float64, Op::min), {repeated(first), repeated(-first)}, repeated(-0.0));
    expect_result(kernel(float64, Op::max), {repeated(first), repeated(-first)}, repeated(0.0));
  }
}

TEST_P(EveryInstructionSet, UnsignedValuesCompareAsUnsigned) {
  const std::vector<Bytes> sources = {repeated<std::uint64_t>(0), repeated<std::uint64_t>(UINT64_MAX)};
  expect_result(kernel(uint64, Op::min), sources, sources[0]);
  expect_result(kernel(uint64, Op::max), sources, sources[1]);
}

TEST_P(EveryInstructionSet, NarrowFloatsAreRoundedOnce) {
  std::vector<Bytes> sources = {repeated<std::uint16_t>(0x4380), repeated<std::uint16_t>(0x3F80),
                                repeated<std::uint16_t>(0x3F80)};  // 256, 1, 1
  for (int rotation = 0; rotation < 3; ++rotation, rotate_left(sources))
    expect_result(kernel(bfloat16, Op::sum), sources, repeated<std::uint16_t>(0x4381));  // 258
}

TEST_P(EveryInstructionSet, E4m3SaturatesAndE5m2Overflows) {
  const Bytes e4m3_largest = repeated<std::uint8_t>(0x7E);
  const Bytes e5m2_largest = repeated<std::uint8_t>(0x7B);
  expect_result(kernel(float8_e4m3, Op::sum), {e4m3_largest, e4m3_largest}, e4m3_largest);
  expect_result(kernel(float8_e5m2, Op::sum), {e5m2_largest, e5m2_largest}, repeated<std::uint8_t>(0x7C));
}

TEST_P(EveryInstructionSet, TrueIsStoredAsOne) {
  const Bytes one = repeated<std::uint8_t>(1);
  expect_result(kernel(boolean, Op::sum), {one, one, one}, one);
  expect_result(kernel(boolean, Op::bit_and), {one, repeated<std::uint8_t>(2)}, one);
}

TEST_P(EveryInstructionSet, AvgDividesAndTruncatesTowardZero) {
  expect_result(kernel(float32, Op::avg), {repeated(1.0F), repeated(3.0F)}, repeated(2.0F), 2);
  expect_result(kernel(int32, Op::avg), {repeated(3), repeated(4)}, repeated(3), 2);
  expect_result(kernel(int32, Op::avg), {repeated(-3), repeated(-4)}, repeated(-3), 2);
}

TEST(Fold, AcceptsExactlyThePairsThatMakeSense) {
  for (int index = 0; index < kDataTypes; ++index) {
    const auto type = static_cast<DataType>(index);
    std::string accepted;
    for (int op = 0; op < kOps; ++op) accepted += can_reduce(type, static_cast<Op>(op)) ? "+*<>ap&|^"[op] : ' ';
    const char* expected = "+   a    ";
    if (type <= float64) expected = "+*<>ap   ";
    if (type <= uint64) expected = "+*<>a &|^";
    if (type == boolean) expected = "+*<>  &|^";
    EXPECT_EQ(accepted, expected) << name(type);
  }
}

TEST(Fold, RefusesAPairByName) {
  using ::testing::HasSubstr;
  using ::testing::ThrowsMessage;
  EXPECT_THAT([] { fold_kernel(complex64, Op::max); },
              ThrowsMessage<InvalidArgument>(HasSubstr("max has no meaning for complex64. Use one of: sum, avg.")));
  EXPECT_THAT([] { multiply(int32, 2, {}, nullptr); },
              ThrowsMessage<InvalidArgument>(HasSubstr("premul_sum has no meaning for int32")));
}

}  // namespace
}  // namespace tutti::testing
