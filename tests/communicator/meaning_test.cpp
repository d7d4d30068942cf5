// Small inputs that other libraries get wrong, and the arguments that are refused.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cfenv>
#include <cmath>
#include <numeric>

#include "bootstrap/bootstrap.hpp"
#include "communicator/member.hpp"
#include "os/memory.hpp"
#include "support/ranks.hpp"
#include "support/sanitizers.hpp"
#include "transport/connect/connector.hpp"

namespace tutti::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::ThrowsMessage;

template <class T>
std::vector<T> all_reduced(Communicator& world, std::vector<T> values, Op op) {
  world.all_reduce(values, values, op);
  return values;
}

std::vector<int> counting(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(Meaning, ReduceLeavesTheOtherRanksBuffersAlone) {
  run_ranks(3, {}, [](Communicator& world) {
    for (const std::size_t count : {4, 1 << 20}) {
      std::vector<int> buffer = counting(count, world.rank());
      world.reduce(buffer, buffer, Op::max, 0);
      EXPECT_TRUE(buffer == counting(count, world.rank() == 0 ? 2 : world.rank()));
    }
  });
}

TEST(Meaning, AvgDividesInEveryReducingCallAndIntegersTruncate) {
  run_ranks(2, {}, [](Communicator& world) {
    const std::vector<float> input(2, world.rank() == 0 ? 1.0F : 3.0F);
    std::vector<float> whole(2), part(1), uneven(1);
    const std::vector<std::size_t> counts = {1, 1};
    EXPECT_THAT(all_reduced(world, input, Op::avg), Each(2.0F));
    world.reduce(input, whole, Op::avg, 1);
    EXPECT_THAT(whole, Each(world.rank() == 1 ? 2.0F : 0.0F));
    world.reduce_scatter(input, part, Op::avg);
    world.reduce_scatter_v(input, {counts}, uneven, Op::avg);
    EXPECT_THAT((std::array{part[0], uneven[0]}), Each(2.0F));
    EXPECT_THAT(all_reduced<int>(world, {3 + world.rank(), -3 - world.rank()}, Op::avg), ElementsAre(3, -3));
  });
}

TEST(Meaning, MinAndMaxPropagateNan) {
  run_ranks(4, {}, [](Communicator& world) {
    const std::array<float, 4> values = {1, NAN, 3, 4};
    for (int rotation = 0; rotation < 4; ++rotation)
      for (const std::size_t count : {1, 67})
        for (const Op op : {Op::min, Op::max})
          EXPECT_THAT(all_reduced(world, std::vector(count, values[(world.rank() + rotation) % 4]), op), Each(IsNan()));
  });
}

TEST(Meaning, UnsignedStaysUnsignedAndBoolSumIsOr) {
  run_ranks(2, {}, [](Communicator& world) {
    const std::vector<std::uint64_t> value = {world.rank() == 0 ? 0 : UINT64_MAX};
    EXPECT_THAT(all_reduced(world, value, Op::min), Each(0));
    EXPECT_THAT(all_reduced(world, value, Op::max), Each(UINT64_MAX));
    std::uint8_t truth = 1;
    const Output buffer{&truth, 1, DataType::boolean};
    world.all_reduce(buffer, buffer);
    EXPECT_EQ(truth, 1);
  });
}

TEST(Meaning, NarrowFloatsRoundOnceAtEverySize) {
  constexpr std::uint16_t kOne = 0x3f80, k256 = 0x4380, k258 = 0x4381;
  run_ranks(3, {}, [&](Communicator& world) {
    for (int rotation = 0; rotation < 3; ++rotation)
      for (const std::size_t count : {1, 300'001}) {
        std::vector<std::uint16_t> values(count, world.rank() == rotation ? k256 : kOne);
        const Output buffer{values.data(), count, DataType::bfloat16};
        world.all_reduce(buffer, buffer);
        EXPECT_TRUE(values == std::vector(count, k258));
      }
  });
}

TEST(Meaning, ALoneRanksBooleansBecomeZeroAndOne) {
  run_ranks(1, {}, [](Communicator& world) {
    for (const Op op : {Op::max, Op::min, Op::sum, Op::bit_xor}) {
      std::array<std::uint8_t, 3> bytes = {0, 2, 255}, scattered{};
      const Output buffer{bytes.data(), 3, DataType::boolean};
      world.reduce_scatter(buffer, {scattered.data(), 3, DataType::boolean}, op);
      world.all_reduce(buffer, buffer, op);
      EXPECT_THAT((std::array{bytes, scattered}), Each(ElementsAre(0, 1, 1)));
    }
  });
}

TEST(Meaning, NoPartialResultOverflowsInAnAverageOfNarrowFloatsAcrossHosts) {
  constexpr std::uint16_t kFloat16Of30000 = 0x7753;
  constexpr std::uint8_t kFloat8Of448 = 0x7e;
  for (const int ranks_per_host : {1, 2}) {
    const auto store = std::make_shared<MemoryStore>();
    run_threads(4, [&](int rank) {
      Group group = bootstrap({.rank = rank, .size = 4, .store = store, .settings = {{"TRANSPORT", "tcp"}}});
      std::vector<PeerAddress> peers;
      for (int peer = 0; peer < 4; ++peer) peers.emplace_back(group.peer(peer)).location.host = peer / ranks_per_host;
      group.set_peers(peers);
      Communicator world(std::make_shared<Member>(group));
      for (const std::size_t count : {4096, 1 << 20}) {
        std::vector halves(count, kFloat16Of30000);
        std::vector bytes(count, kFloat8Of448);
        for (const Output buffer :
             {Output{halves.data(), count, DataType::float16}, Output{bytes.data(), count, DataType::float8_e4m3}})
          world.all_reduce(buffer, buffer, Op::avg);
        EXPECT_TRUE(halves == std::vector(count, kFloat16Of30000) && bytes == std::vector(count, kFloat8Of448));
      }
      world.barrier();
    });
  }
}

TEST(Meaning, AThreadsRoundingModeChangesNoResultAndIsKept) {
  run_ranks(2, {}, [](Communicator& world) {
    const int mode = world.rank() == 0 ? FE_UPWARD : FE_TONEAREST;
    std::fesetround(mode);
    const std::vector<float> sums = all_reduced(world, std::vector(67, world.rank() == 0 ? 1.0F : 0x1p-30F), Op::sum);
    EXPECT_THAT(sums, Each(1.0F));
    const volatile float tiny = 0x1p-30F;
    EXPECT_EQ(1.0F + tiny > 1.0F, mode == FE_UPWARD);
  });
}

TEST(Meaning, OnePlanServesCountsThatChangeWithEveryCall) {
  run_ranks(3, {}, [](Communicator& world) {
    const auto own = static_cast<std::size_t>(world.rank());
    for (std::size_t call = 0; call < 100; ++call) {
      const auto count = [&](std::size_t from, std::size_t to) {
        return (call * 7919 + from * 31 + to) % 11 * (call % 9 == 0 ? 9000 : 3);
      };
      const auto first = [](std::size_t from, std::size_t to) { return static_cast<int>((from * 3 + to) << 20); };
      std::vector<std::size_t> sent, received;
      std::vector<int> input, expected;
      for (std::size_t peer = 0; peer < 3; ++peer) {
        std::ranges::copy(counting(sent.emplace_back(count(own, peer)), first(own, peer)), std::back_inserter(input));
        std::ranges::copy(counting(received.emplace_back(count(peer, own)), first(peer, own)),
                          std::back_inserter(expected));
      }
      std::vector<int> output(expected.size());
      world.all_to_all_v(input, {sent}, output, {received});
      ASSERT_TRUE(output == expected) << call;
      ASSERT_TRUE(all_reduced(world, counting(count(0, 0), world.rank()), Op::max) == counting(count(0, 0), 2)) << call;
    }
  });
}

TEST(Meaning, EmptyCallsKeepTheRanksInStep) {
  run_ranks(3, {}, [](Communicator& world) {
    std::vector<float> none;
    const std::vector<std::size_t> zeros(3);
    world.broadcast(none, 1);
    world.scatter(none, none, 1);
    world.gather(none, none, 1);
    world.reduce(none, none, Op::sum, 1);
    world.all_reduce(none, none);
    world.reduce_scatter(none, none);
    world.all_gather(none, none);
    world.all_to_all(none, none);
    world.all_to_all_v(none, {zeros}, none, {zeros});
    EXPECT_THAT(all_reduced<int>(world, {world.rank()}, Op::sum), ElementsAre(3));
  });
}

TEST(Meaning, SequenceNumbersWrap) {
  for (const std::uint64_t first : {(1ULL << 31) - 500, (1ULL << 32) - 500}) {
    const auto store = std::make_shared<MemoryStore>();
    run_threads(2, [&](int rank) {
      const Group group = bootstrap({.rank = rank, .size = 2, .store = store});
      Communicator world(std::make_shared<Member>(std::make_shared<Engine>(group, make_links, first)));
      for (int call = 0; call < 1000; ++call)
        ASSERT_EQ(all_reduced<int>(world, {call + rank}, Op::sum)[0], 2 * call + 1);
    });
  }
}

// Most of each buffer is one window of zeros, mapped over and over, so the test needs little memory.
TEST(Meaning, CountsPastTwoToThe32Work) {
  if (kSanitized) GTEST_SKIP() << "4 GiB take too long, and too much shadow memory, in the sanitizer builds";
  constexpr std::size_t kCount = (std::size_t{1} << 32) + 1001;
  constexpr std::size_t kWindow = std::size_t{4} << 20;
  const std::array<std::size_t, 4> marks = {0, (std::size_t{1} << 31) + 5, std::size_t{1} << 32, kCount - 1};
  run_ranks(2, {}, [&](Communicator& world) {
    const Mapping memory(kCount);
    const std::span buffer(memory.data(), kCount);
    const Descriptor zeros = anonymous_file("zeros", kWindow);
    for (std::size_t start = kWindow; start < marks[2] && world.rank() == 0; start += kWindow) {
      if (start / kWindow == marks[1] / kWindow) continue;
      constexpr int kFlags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
      EXPECT_NE(mmap(&buffer[start], kWindow, PROT_READ | PROT_WRITE, kFlags, zeros.get(), 0), MAP_FAILED);
    }
    if (world.rank() == 1) madvise(memory.data(), kCount, MADV_HUGEPAGE);
    for (const std::size_t mark : marks) buffer[mark] = static_cast<std::byte>(mark % 100 + world.rank());
    world.reduce(buffer, buffer, Op::sum, 0);
    for (const std::size_t mark : marks)
      EXPECT_EQ(buffer[mark], static_cast<std::byte>(mark % 100 * (2 - world.rank()) + 1));
  });
}

TEST(Arguments, BadOnesAreRefusedByNameBeforeAnythingIsSentOrWritten) {
  run_ranks(3, {}, [](Communicator& world) {
    std::vector<int> memory = counting(12, 0);
    std::vector<float> floats(6);
    const auto part = [&](std::size_t offset, std::size_t count) { return std::span(memory).subspan(offset, count); };
    const std::vector<std::size_t> ones = {1, 1, 1}, twos = {2, 2, 2}, close = {0, 1, 4};
    const auto refuses = [](const char* cause, const auto& call) {
      EXPECT_THAT(call, ThrowsMessage<InvalidArgument>(HasSubstr(cause)));
    };
    if (world.rank() == 1) {
      refuses("input is null", [&] { world.all_reduce({nullptr, 6, DataType::int32}, part(0, 6)); });
      refuses("root is 3", [&] { world.broadcast(memory, 3); });
      refuses("root is -1", [&] { world.broadcast(memory, -1); });
      refuses("overlap by 4 bytes", [&] { world.all_reduce(part(0, 6), part(5, 6)); });
      refuses("overlap by 20 bytes", [&] { world.all_to_all(part(0, 6), part(1, 6)); });
      refuses("overlap", [&] { world.all_gather(part(0, 2), part(0, 6)); });
      refuses("overflows", [&] { world.broadcast({memory.data(), SIZE_MAX / 2, DataType::int32}, 0); });
      refuses("has 6 elements but the output has 5", [&] { world.all_reduce(part(0, 6), part(6, 5)); });
      refuses("int32 but the output is float32", [&] { world.all_reduce(part(0, 6), floats); });
      refuses("bit_xor", [&] { world.all_reduce(floats, floats, Op::bit_xor); });
      refuses("2 for each of 3 ranks", [&] { world.reduce_scatter(part(0, 7), part(8, 2)); });
      refuses("the buffer has 5", [&] { world.all_gather_v(part(10, 2), part(0, 5), {twos}); });
      refuses("blocks of the output overlap", [&] { world.all_gather_v(part(10, 2), part(0, 6), {twos, close}); });
      refuses("sends itself 1", [&] { world.all_to_all_v(part(0, 3), {ones}, part(6, 6), {twos}); });
      refuses("destination is -1", [&] { world.send(memory, kAnySource); });
      refuses("tag is -1", [&] { world.send(memory, 0, kAnyTag); });
      refuses("twice", [&] { world.subgroup(std::array{1, 1}); });
      EXPECT_EQ(memory, counting(12, 0));
    }
    EXPECT_THAT(all_reduced<int>(world, {world.rank()}, Op::sum), ElementsAre(3));
  });
}

TEST(Groups, SplitOrdersByKeyAndLeavesOutNegativeColours) {
  run_ranks(5, {}, [](Communicator& world) {
    auto part = world.split(world.rank() == 4 ? -1 : world.rank() % 2, -world.rank());
    ASSERT_EQ(part.has_value(), world.rank() != 4);
    if (!part) return;
    std::array<int, 2> members{};
    part->all_gather(std::array{world.rank()}, members);
    EXPECT_THAT(members, ElementsAre(2 + world.rank() % 2, world.rank() % 2));
  });
}

TEST(Groups, SubgroupsOfTheSameRanksAreIndependentFromAnyThreadAndOutliveTheirParent) {
  run_ranks(3, {}, [](Communicator& world) {
    if (world.rank() == 1) return;
    std::array groups = {world.subgroup(std::array{2, 0}), world.subgroup(std::array{2, 0})};
    world = init({.rank = 0, .size = 1});
    run_threads(2, [&](int index) {
      for (int call = 0; call < 200; ++call)
        ASSERT_EQ(all_reduced<int>(groups[index], {call * (index + 1)}, Op::sum)[0], 2 * call * (index + 1));
    });
  });
}

}  // namespace
}  // namespace tutti::testing
