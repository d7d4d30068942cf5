#include "engine/executor.hpp"

#include <gtest/gtest.h>

#include "algorithms/choice.hpp"
#include "communicator/arguments.hpp"
#include "engine/simulated_links.hpp"
#include "support/algorithms.hpp"
#include "support/sanitizers.hpp"
#include "support/seeds.hpp"
#include "support/topologies.hpp"
#include "support/trial.hpp"

namespace tutti::testing {
namespace {

constexpr std::size_t kTile = 64;  // so that small buffers have many tiles

struct Rank {
  Rank(int rank, const Trial& trial, const Algorithm& algorithm, const Topology& topology, Links& links,
       std::size_t tiles_per_turn)
      : memory(trial.before(rank)), call(trial.call(rank, memory.data())) {
    const int size = topology.size();
    PlanContext context{rank, size, std::vector<bool>(size), 1024, {kTile, kTile}};
    context.tiles_per_turn = tiles_per_turn;
    plan = compile(algorithm.schedule(rank, topology, call.root), check(call, rank, size), context);
    bind(plan, check(call, rank, size), context);
    while (!connect(plan, links, Lane::collective)) continue;
    executor.start(plan, {call.input.data, call.output.data, 1, 0, call.reduction.factor});
  }

  Bytes memory;
  Call call;
  Plan plan;
  Executor executor;
  bool returned = false;
  bool stopped = false;
};

/// The memory of a rank that dies stays as it is. One whose call fails recalls it, and puts it to other use.
enum class Fate : std::uint8_t { dies, fails };

/// The ranks of one call, which take turns at random, some far more often than others.
class Simulation {
 public:
  explicit Simulation(std::uint64_t seed)
      : random_(seed),
        algorithm_(algorithms()[seed % algorithms().size()]),
        size_(1 + static_cast<int>(random_() % 9)),
        trial_(seed, algorithm_.collective, size_, 1500, algorithm_.trait == Trait::rank_order,
               algorithm_.trait != Trait::relays),
        network_(size_, seed) {
    const Topology topology = round_robin(size_, 1 + static_cast<int>(random_() % 4));
    const std::size_t tiles_per_turn = random_() % 3 == 0 ? 2 * kTilesPerTurn << random_() % 3 : kTilesPerTurn;
    for (int rank = 0; rank < size_; ++rank)
      ranks_.emplace_back(rank, trial_, algorithm_, topology, network_.links(rank), tiles_per_turn);
  }

  std::string describe() const { return fmt::format("{} by {}", trial_.describe(), algorithm_.name); }
  int size() const { return size_; }
  bool drained() const { return network_.drained(); }
  const Rank& rank(int number) const { return ranks_[number]; }

  /// Until nothing moves any more. Rank `doomed` stops after `lifetime` of its own passes.
  void run(int doomed = -1, std::uint64_t lifetime = 0, Fate fate = Fate::dies) {
    const std::uint64_t slow = random_() % size_;
    const auto running = [](const Rank& rank) { return !rank.returned; };
    for (int idle = 0; idle < 400 * size_ && std::any_of(ranks_.begin(), ranks_.end(), running); ++idle) {
      const int number = static_cast<int>(random_() % size_);
      Rank& rank = ranks_[number];
      if (rank.returned || (number == static_cast<int>(slow) && random_() % 4 != 0)) continue;
      if (number == doomed && lifetime-- == 0) stop(number, fate);
      if (!rank.stopped && advance(number)) idle = 0;
    }
  }

 private:
  bool advance(int number) {
    try {
      const bool moved = ranks_[number].executor.advance();
      if (ranks_[number].executor.finished()) give_back(number);
      return moved;
    } catch (const Aborted&) {
      stop(number, Fate::fails);
      return true;
    }
  }

  void stop(int number, Fate fate) {
    ranks_[number].stopped = true;
    if (fate == Fate::dies) return;
    for (int peer = 0; peer < size_; ++peer) network_.recall(number, peer);
    std::ranges::fill(ranks_[number].memory, std::byte{0x5a});
  }

  /// The result is right at the moment the call returns, and the caller may then do what it likes with the memory.
  void give_back(int number) {
    Rank& rank = ranks_[number];
    rank.returned = true;
    EXPECT_TRUE(rank.memory == trial_.after(number)) << "rank " << number << ", " << describe();
    std::fill(rank.memory.begin(), rank.memory.end(), std::byte{0x5a});
  }

  std::mt19937_64 random_;
  const Algorithm& algorithm_;
  int size_;
  Trial trial_;
  SimulatedNetwork network_;
  std::deque<Rank> ranks_;
};

TEST(Executor, RunsEveryAlgorithmOverLinksThatDelaySplitAndLend) {
  for_seeds(fewer_if_sanitized(3000), [](std::uint64_t seed) {
    Simulation simulation(seed);
    simulation.run();
    for (int rank = 0; rank < simulation.size(); ++rank)
      EXPECT_TRUE(simulation.rank(rank).returned) << "rank " << rank << " hangs, " << simulation.describe();
    EXPECT_TRUE(simulation.drained()) << simulation.describe();
  });
}

TEST(Executor, AfterADeathAtAnyStepEachRankIsRightOrItsWaitsLeadToTheDead) {
  int stuck = 0;
  for_seeds(fewer_if_sanitized(1000), [&](std::uint64_t seed) {
    Simulation simulation(seed);
    const int dead = static_cast<int>(seed / 7 % simulation.size());
    simulation.run(dead, seed % 23);

    std::vector<bool> leads_to_dead(simulation.size());
    leads_to_dead[dead] = true;
    for (int hop = 0; hop < simulation.size(); ++hop)
      for (int rank = 0; rank < simulation.size(); ++rank)
        if (!simulation.rank(rank).returned && !leads_to_dead[rank])
          for (const int peer : simulation.rank(rank).executor.awaited_peers())
            if (leads_to_dead[peer]) leads_to_dead[rank] = true;
    for (int rank = 0; rank < simulation.size(); ++rank) {
      stuck += rank != dead && !simulation.rank(rank).returned ? 1 : 0;
      EXPECT_TRUE(simulation.rank(rank).returned || leads_to_dead[rank])
          << "rank " << rank << ", " << simulation.describe();
    }
  });
  EXPECT_TRUE(stuck > fewer_if_sanitized(500) || replayed_seed()) << stuck;
}

TEST(Executor, WhatWasReadFromARecalledLoanReachesNoResult) {
  int caught = 0;
  for_seeds(fewer_if_sanitized(2000), [&](std::uint64_t seed) {
    Simulation simulation(seed);
    const int failed = static_cast<int>(seed / 7 % simulation.size());
    simulation.run(failed, seed % 23, Fate::fails);  // checks each result
    for (int rank = 0; rank < simulation.size(); ++rank)
      caught += rank != failed && simulation.rank(rank).stopped ? 1 : 0;
  });
  EXPECT_TRUE(caught > fewer_if_sanitized(100) || replayed_seed()) << caught;
}

/// The plan of rank 1 for an all_reduce of so many floats.
Plan& bind_all_reduce(Plan& plan, const Algorithm& algorithm, const Topology& topology, std::size_t count) {
  std::byte anywhere{};
  const Output buffer{&anywhere, count, DataType::float32};
  const Call call{.collective = Collective::all_reduce, .input = buffer, .output = buffer};
  const CheckedCall checked = check(call, 1, topology.size());
  const PlanContext context{1, topology.size(), std::vector<bool>(topology.size()), 0,
                            default_model(true).tiling(topology.most_ranks_on_a_host())};
  if (plan.tasks.empty()) plan = compile(algorithm.schedule(1, topology, 0), checked, context);
  bind(plan, checked, context);
  return plan;
}

TEST(Plan, ScratchDoesNotGrowWithTheMessageAndCountsPassTwoToThe32) {
  const Topology topology = round_robin(6, 2);
  for (const Algorithm& algorithm : algorithms()) {
    if (algorithm.collective != Collective::all_reduce) continue;
    Plan plan;
    const std::size_t scratch_bytes = bind_all_reduce(plan, algorithm, topology, std::size_t{6} << 22).scratch_bytes;
    bind_all_reduce(plan, algorithm, topology, std::size_t{6} << 32);
    EXPECT_EQ(plan.scratch_bytes, scratch_bytes) << algorithm.name;
    EXPECT_GT(plan.tasks[0].bytes, std::size_t{1} << 32);
    EXPECT_EQ(plan.tasks[0].tiles * plan.tile, plan.tasks[0].bytes);
  }
}

TEST(Plan, ForTenThousandRanksBindsTheTileThatIsPriced) {
  for (const int hosts : {1250, 100}) {
    const Topology topology = round_robin(10'000, hosts);
    for (const Algorithm& algorithm : algorithms()) {
      if (algorithm.collective != Collective::all_reduce) continue;
      Plan plan;
      for (const std::size_t bytes : {std::size_t{25} << 20, std::size_t{4} << 30}) {
        const Prediction priced =
            predict(algorithm, static_cast<double>(bytes), shape_of(topology), default_model(true));
        EXPECT_EQ(bind_all_reduce(plan, algorithm, topology, bytes / 4).tile, priced.tile) << algorithm.name << bytes;
        EXPECT_GE(plan.tile, hosts == 100 ? 16 << 10 : 64 << 10) << algorithm.name;
        EXPECT_LE(plan.scratch_bytes, 2 * bytes) << algorithm.name;
      }
    }
  }
}

}  // namespace
}  // namespace tutti::testing
