// The meter in the engine, and the APIs. One rank takes three times as long, which no load on the machine hides.
#include <future>
#include <tutti/stragglers.hpp>

#include "c_api/comms.hpp"

namespace tutti::testing {
namespace {

constexpr int kRanks = 3;
constexpr int kSlowRank = 1;
constexpr int kSteps = 24;

void work(int rank) { std::this_thread::sleep_for(std::chrono::milliseconds(rank == kSlowRank ? 75 : 25)); }

void expect_named(Communicator& world, const std::function<void()>& step) {
  for (int done = 0; done < kSteps; ++done) step();
  const std::vector<Straggler> found = stragglers(world);
  world.barrier();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(std::pair(found[0].rank, found[0].cause), std::pair(kSlowRank, Straggler::Cause::late));
}

TEST(RealRanks, WaitingForACallbackCounts) {
  run_ranks(kRanks, {}, [](Communicator& world) {
    std::vector<float> gradients(1 << 16);
    expect_named(world, [&] {
      work(world.rank());
      const auto done = std::make_shared<std::promise<void>>();
      const std::future<void> future = done->get_future();
      world.async().all_reduce(gradients, gradients).then([done] { done->set_value(); });
      future.wait();
    });
  });
}

void poll(const Request& request) {
  while (!request.test()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TEST(RealRanks, AServerThatPollsForItsWorkersIsWaiting) {
  run_ranks(kRanks, {}, [](Communicator& world) {
    std::array<int, 1> message{};
    expect_named(world, [&] {
      if (world.rank() > 0) work(world.rank());
      if (world.rank() > 0) world.send(message, 0);
      for (int worker = 1; worker < kRanks && world.rank() == 0; ++worker) poll(world.irecv(message, worker));
      world.barrier();
    });
  });
}

TEST(RealRanks, ThoseThatRemainAfterAShrinkAreJudgedThoughTheOldGroupIsOpen) {
  run_ranks(kRanks + 1, {}, [](Communicator& world) {
    if (world.rank() == kRanks) return;
    Communicator rest = world.shrink(std::array{kRanks});
    for (int done = 0; done < kSteps; ++done) {
      work(rest.rank());
      rest.barrier();
    }
    const std::vector<Straggler> found = process_stragglers();
    rest.barrier();
    EXPECT_THAT(found, ::testing::ElementsAre(::testing::Field(&Straggler::rank, kSlowRank)));
  });
}

TEST(RealRanks, AReceiveThatStandsOpenHidesNoLateness) {
  run_ranks(kRanks, {}, [](Communicator& world) {
    std::array<int, 1> stop{};
    const Request standing = world.irecv(stop, (world.rank() + 1) % kRanks, 1);
    std::array<int, 1> sent{}, received{};
    expect_named(world, [&] {
      const Request early = world.irecv(received, (world.rank() + 1) % kRanks);
      work(world.rank());
      standing.test();
      world.send(sent, (world.rank() + kRanks - 1) % kRanks);
      early.wait();
    });
    world.send(sent, (world.rank() + kRanks - 1) % kRanks, 1);
    standing.wait();
  });
}

TEST(RealRanks, TheCApiVisitsThem) {
  run_comms(kRanks, [](tutti_comm_t comm, int rank) {
    for (int done = 0; done < kSteps; ++done) {
      work(rank);
      ok(tutti_barrier(comm));
    }
    std::vector<std::string> seen;
    const auto visit = [](const tutti_straggler_t* one, void* all) {
      static_cast<decltype(seen)*>(all)->push_back(std::to_string(one->rank) + " " + one->cause + " " + one->group);
      EXPECT_GT(one->share, 0.1);
      EXPECT_THAT(one->description, ::testing::StartsWith("rank 1 (host " + std::string(one->host)));
    };
    ok(tutti_stragglers(comm, visit, &seen));
    ok(tutti_process_stragglers(visit, &seen));
    expect_refused(tutti_stragglers(comm, nullptr, nullptr), "visit");
    ok(tutti_barrier(comm));
    EXPECT_THAT(seen, ::testing::ElementsAre("1 late world", "1 late world"));
  });
}

}  // namespace
}  // namespace tutti::testing
