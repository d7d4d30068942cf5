// Holds every algorithm's closed form to the replay of its schedules.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "algorithms/choice.hpp"
#include "simulator/simulator.hpp"
#include "support/topologies.hpp"
#include "topology/stated_tree.hpp"

namespace tutti {
namespace {

struct Layout {
  int ranks;
  int ranks_per_host;
};

constexpr Layout kLayouts[] = {{2, 2}, {3, 3},  {8, 8}, {13, 13}, {2, 1},  {3, 1},  {4, 1},
                               {7, 1}, {16, 1}, {4, 2}, {8, 4},   {12, 3}, {32, 4}, {24, 8}};
constexpr double kSizes[] = {64, 64 << 10, 4 << 20, 32 << 20};

struct Outcome {
  const Algorithm* algorithm;
  Prediction predicted;
  Simulation simulated;
  std::string name;

  double error() const { return std::abs(std::log(predicted.time() / simulated.time)); }
};

/// For each layout, size and collective: the outcomes of its algorithms.
const std::vector<std::vector<Outcome>>& contests() {
  static const auto kContests = [] {
    Model model = default_model(true);
    model.congestion = 0;  // the simulator's links lose nothing
    std::vector<std::vector<Outcome>> all;
    for (const Layout& layout : kLayouts) {
      const Topology topology = Topology::uniform(layout.ranks, layout.ranks_per_host);
      for (const double bytes : kSizes) {
        std::vector<std::vector<Outcome>> by_collective(kCollectives);
        for (const Algorithm& algorithm : algorithms())
          by_collective[static_cast<int>(algorithm.collective)].push_back(
              {&algorithm, predict(algorithm, bytes, shape_of(topology), model),
               simulate(algorithm, topology, model, {bytes}).value(),
               std::string(name(algorithm.collective)) + " " + std::string(algorithm.name) + ", " +
                   std::to_string(layout.ranks) + " ranks on hosts of " + std::to_string(layout.ranks_per_host) + ", " +
                   std::to_string(std::llround(bytes)) + " bytes"});
        std::ranges::copy_if(by_collective, std::back_inserter(all), [](const auto& list) { return !list.empty(); });
      }
    }
    return all;
  }();
  return kContests;
}

TEST(ClosedForm, CountsStepsAndBytesExactly) {
  for (const auto& contest : contests()) {
    for (const Outcome& outcome : contest) {
      EXPECT_EQ(outcome.predicted.steps, outcome.simulated.steps) << outcome.name;
      EXPECT_NEAR(outcome.predicted.bytes_sent / outcome.simulated.bytes_sent, 1, 1e-9) << outcome.name;
    }
  }
}

TEST(ClosedForm, PredictsTheSimulatedTime) {
  std::vector<double> errors;
  for (const auto& contest : contests()) {
    for (const Outcome& outcome : contest) {
      EXPECT_LT(outcome.error(), std::log(1.7)) << outcome.name;
      errors.push_back(outcome.error());
    }
  }
  std::ranges::sort(errors);
  EXPECT_LT(errors[errors.size() / 2], 0.01);
  EXPECT_LT(errors[errors.size() * 9 / 10], 0.15);
}

TEST(ClosedForm, PicksAnAlgorithmThatTheSimulatorFindsNearlyTheBest) {
  std::size_t misses = 0;
  for (const auto& contest : contests()) {
    const Outcome& picked = std::ranges::min(contest, {}, [](const Outcome& one) { return one.predicted.time(); });
    const Outcome& best = std::ranges::min(contest, {}, [](const Outcome& one) { return one.simulated.time; });
    EXPECT_LT(picked.simulated.time / best.simulated.time, 1.35) << picked.name << " against " << best.name;
    if (picked.simulated.time > 1.15 * best.simulated.time) ++misses;
  }
  EXPECT_LT(misses, contests().size() / 50);
}

TEST(ClosedForm, PicksWellWhereUplinksAreShared) {
  Model model = default_model(true);
  model.congestion = 0;
  model.between_racks = {Seconds(40e-6), 1e9, model.between_hosts.overhead};
  model.between_sites = {Seconds(1e-3), 25e6, model.between_hosts.overhead};
  StatedTree deep;
  deep.levels[Level::socket].count = deep.levels[Level::site].count = 2;
  deep.levels[Level::rack].count = 4;
  for (const Topology& topology :
       {testing::in_sites(6, 1, 2), testing::in_sites(9, 2, 3), deep.laid_over(Topology::uniform(32, 4))})
    for (const double bytes : {64.0, 8.0 * (1 << 20)})
      for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather,
                                          Collective::broadcast, Collective::all_to_all}) {
        const Estimate picked = choose({collective, static_cast<std::uint64_t>(bytes)}, topology, model).best;
        const auto time_of = [&](const Algorithm& one) { return simulate(one, topology, model, {bytes}).value().time; };
        const Seconds simulated = time_of(*picked.algorithm);
        SCOPED_TRACE(::testing::Message() << name(collective) << " by " << picked.algorithm->name << ", "
                                          << topology.size() << " ranks, " << bytes << " bytes");
        EXPECT_NEAR(picked.time / simulated, 1, 0.25);
        for (const Algorithm& other : algorithms()) {
          if (!other.serves(collective)) continue;
          EXPECT_LT(simulated / time_of(other), 1.35) << other.name;
        }
      }
}

}  // namespace
}  // namespace tutti
