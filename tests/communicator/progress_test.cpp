// Sends, receives and asynchronous calls.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <cstring>
#include <future>
#include <latch>
#include <numeric>

#include "base/settings.hpp"
#include "support/ranks.hpp"
#include "support/sanitizers.hpp"

namespace tutti::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::size_t kMebi = 1 << 20;

/// Differs by sender, receiver and index.
std::vector<std::uint64_t> message(std::size_t bytes, int from, int to) {
  std::vector<std::uint64_t> words(bytes / 8);
  std::iota(words.data(), words.data() + words.size(), std::uint64_t(from * 16 + to + 1) << 40);
  return words;
}

class Progress : public ::testing::TestWithParam<std::string> {
 protected:
  static void run(int ranks, const std::function<void(Communicator&)>& body, Overrides settings = {}) {
    settings["TRANSPORT"] = GetParam();
    run_ranks(ranks, settings, body);
  }
};

TEST_P(Progress, TagsMatchOutOfOrderAndEachTagKeepsItsOrder) {
  run(2, [](Communicator& world) {
    const std::array<std::size_t, 4> sizes = {3 * kMebi, 0, 8, 4096};
    for (int index = 0; index < 4 && world.rank() == 0; ++index)
      world.send(message(sizes[index], index, 1), 1, index / 2);
    if (world.rank() == 0) return;
    for (const int index : {2, 0, 3, 1}) {
      auto got = message(sizes[index], 9, 9);
      EXPECT_EQ(world.recv(got, 0, index / 2).count, got.size());
      EXPECT_TRUE(got == message(sizes[index], index, 1));
    }
  });
}

TEST_P(Progress, AReceiveFromAnyoneSaysWhoSentAndWithWhichTag) {
  run(4, [](Communicator& world) {
    if (world.rank() > 0) world.send(std::array{world.rank() * 100}, 0, world.rank() + 10);
    int senders = 0;
    for (int call = 0; call < 3 && world.rank() == 0; ++call) {
      std::array<int, 1> value{};
      const Received got = world.recv(value, kAnySource, kAnyTag);
      EXPECT_EQ(value[0], got.source * 100);
      EXPECT_EQ(got.tag, got.source + 10);
      senders |= 1 << got.source;
    }
    EXPECT_EQ(senders, world.rank() == 0 ? 0b1110 : 0);
  });
}

TEST_P(Progress, ABatchOfLargeSendsToAllThenReceivesNeedsNoBuffer) {
  const auto body = [](Communicator& world) {
    std::vector<std::vector<std::uint64_t>> out, in(3, std::vector<std::uint64_t>(2 * kMebi));
    Batch batch;
    for (int peer = 0; peer < 3; ++peer) batch.send(out.emplace_back(message(16 * kMebi, world.rank(), peer)), peer);
    for (int peer = 0; peer < 3; ++peer) batch.recv(in[peer], peer);
    world.run(batch);
    for (int peer = 0; peer < 3; ++peer) EXPECT_TRUE(in[peer] == message(16 * kMebi, peer, world.rank()));
  };
  run(3, body, {{"BUFFER_LIMIT", "1MiB"}});
}

TEST_P(Progress, BlockingSendsToEachOtherAndToOneselfComplete) {
  run(2, [](Communicator& world) {
    const auto own = message(12 * kMebi, world.rank(), 0);
    const std::shared_ptr<void> shared(world.allocate(12 * kMebi), deallocate);
    std::memcpy(shared.get(), own.data(), 12 * kMebi);
    world.send({shared.get(), own.size(), DataType::uint64}, 1 - world.rank());
    std::memset(shared.get(), 0, 12 * kMebi);
    world.send(own, world.rank());
    for (int source = 0; source < 2; ++source) {
      std::vector<std::uint64_t> got(own.size());
      world.recv(got, source);
      EXPECT_TRUE(got == message(12 * kMebi, source, 0));
    }
  });
}

TEST_P(Progress, RequestsThatAreOnlyTestedTurnComplete) {
  run(2, [](Communicator& world) {
    const int other = 1 - world.rank();
    const auto out = message(4 * kMebi, world.rank(), other);
    std::vector<std::uint64_t> in(out.size());
    const Request send = world.isend(out, other), receive = world.irecv(in, other);
    while (!send.test() || !receive.test()) std::this_thread::yield();
    EXPECT_TRUE(in == message(4 * kMebi, other, world.rank()));
  });
}

TEST_P(Progress, APendingSendOrReceiveDoesNotBlockCollectives) {
  run(2, [](Communicator& world) {
    auto buffer = message(4 * kMebi, world.rank(), 0);
    std::array<int, 1> late{};
    const Request pending = world.rank() == 0 ? world.isend(buffer, 1) : world.irecv(late, 0, 7);
    for (int call = 0; call < 50; ++call) world.barrier();
    world.rank() == 0 ? world.send(std::array{42}, 1, 7) : world.recv(buffer, 0);
    pending.wait();
    EXPECT_TRUE(buffer == message(4 * kMebi, 0, 0));
    EXPECT_EQ(late[0], world.rank() * 42);
  });
}

TEST_P(Progress, AnAsynchronousCallRunsWhileItsCallerDoesSomethingElse) {
  std::latch peer_has_result(1);
  run(2, [&](Communicator& world) {
    std::vector<int> values(kMebi, world.rank() + 1);
    if (world.rank() == 0) {
      const Request request = world.async().all_reduce(values, values);
      peer_has_result.wait();
      request.wait();
    } else {
      world.all_reduce(values, values);
      peer_has_result.count_down();
    }
    EXPECT_TRUE(values == std::vector<int>(kMebi, 3));
  });
}

TEST_P(Progress, CallsTakeEffectInTheOrderMadeEvenIfTheirRequestsAreDropped) {
  run(3, [](Communicator& world) {
    std::vector<int> values(50'000, world.rank());
    for (int call = 0; call < 5; ++call) static_cast<void>(world.async().all_reduce(values, values));
    world.all_reduce(values, values);
    EXPECT_TRUE(values == std::vector<int>(50'000, 3 * 243));
  });
}

TEST_P(Progress, ACallbackMayBlockOnAnotherCollective) {
  run(2, [](Communicator& world) {
    std::array<int, 1> value = {world.rank() + 1};
    std::promise<void> finished;
    world.async().all_reduce(value, value).then([&] {
      world.async().all_reduce(value, value).wait();
      finished.set_value();
    });
    finished.get_future().wait();
    EXPECT_THAT(value, ElementsAre(6));
  });
}

TEST_P(Progress, WaitForGivesUpAndTheCallGoesOn) {
  std::latch gave_up(1);
  run(2, [&](Communicator& world) {
    if (world.rank() == 1) gave_up.wait();
    const Request request = world.async().barrier();
    if (world.rank() == 0) {
      EXPECT_FALSE(request.wait_for(Seconds(0.01)));
      gave_up.count_down();
    }
    EXPECT_TRUE(request.wait_for(Seconds(30)));
  });
}

TEST_P(Progress, AReceiveThatDoesNotFitGivesBothSizesAndWritesNothing) {
  std::latch told(2);
  run(2, [&](Communicator& world) {
    std::vector<int> values(world.rank() == 0 ? 15 : 10, world.rank());
    const auto exchange = [&] {
      world.rank() == 0 ? world.send(values, 1) : world.recv(values, 0);
      world.barrier();
    };
    EXPECT_THAT(exchange, ThrowsMessage<Mismatch>(AllOf(HasSubstr("count=15"), HasSubstr("count=10"))));
    EXPECT_EQ(values[0], world.rank());
    told.arrive_and_wait();
  });
}

TEST(Multicast, TheRootNamesTheReaderThatHoldsItsSlots) {
  std::latch linked(3);
  std::latch over(3);
  run_ranks(3, {{"ALGORITHM", "direct"}}, [&](Communicator& world) {
    std::vector<int> values(1 << 20);
    world.barrier();
    linked.arrive_and_wait();
    if (world.rank() == 0) world.set_timeout(Seconds(0.3));
    if (world.rank() != 2) {
      EXPECT_THAT([&] { world.broadcast(values, 0); }, ThrowsMessage<Timeout>(HasSubstr("rank 2 (")));
    }
    over.arrive_and_wait();
  });
}

// Their first yields take long, as beside a data loader. If they then stopped yielding, each wait would be a long spin.
TEST_P(Progress, RanksThatComeToShareACpuKeepYieldingToEachOther) {
  if (kSanitized)
    GTEST_SKIP() << "in the sanitizer builds, the short spin before a yield takes as long as the long one would";
  constexpr int kBarriers = 200;
  const auto cpu_time = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  cpu_set_t one_cpu{};
  CPU_SET(sched_getcpu(), &one_cpu);
  run(2, [&](Communicator& world) {
    ASSERT_EQ(sched_setaffinity(0, sizeof one_cpu, &one_cpu), 0);
    for (int round = 0; round < 4; ++round) {
      for (const auto end = cpu_time() + std::chrono::milliseconds(5); round % 2 == world.rank() && cpu_time() < end;)
        continue;
      world.barrier();
    }
    const auto start = cpu_time();
    for (int round = 0; round < kBarriers; ++round) world.barrier();
    EXPECT_LT((cpu_time() - start) / kBarriers, std::chrono::microseconds(700));
  });
}

std::vector<std::string> transports() {
  if (load_settings().transport == Transport::fabric) return {"fabric"};
  return {"shm", "tcp"};
}

INSTANTIATE_TEST_SUITE_P(Transports, Progress, ::testing::ValuesIn(transports()),
                         [](const auto& transport) { return transport.param; });

}  // namespace
}  // namespace tutti::testing
