#include "simulator/simulator.hpp"

#include <gtest/gtest.h>

#include "support/algorithms.hpp"
#include "support/topologies.hpp"

namespace tutti {
namespace {

using namespace std::chrono_literals;
using enum Collective;

constexpr double kAlpha = 5e-6;
constexpr double kBandwidth = 50e9;
constexpr double kMebibyte = 1 << 20;
const Model kTextbook{.within_host = {0us, 1e18}, .between_hosts = {Seconds(kAlpha), kBandwidth}};

double seconds(Collective collective, std::string_view name, const Topology& topology, const Scenario& scenario) {
  return simulate(testing::find_algorithm(collective, name), topology, kTextbook, scenario).value().time.count();
}

TEST(Simulator, RingTakesAlphaPerStepPlusBytesOverBandwidth) {
  for (const int ranks : {2, 8, 100}) {
    const double steps = 2.0 * (ranks - 1);
    EXPECT_NEAR(seconds(all_reduce, "ring", Topology::uniform(ranks, 1), {25 * kMebibyte}),
                kAlpha * steps + steps / ranks * 25 * kMebibyte / kBandwidth, 1e-12);
  }
}

TEST(Simulator, TilesFollowEachOtherDownAChain) {
  const double tile_bytes = Model{}.tiling().largest;
  const double tile = tile_bytes / kBandwidth;
  EXPECT_NEAR(seconds(broadcast, "chain", Topology::uniform(9, 1), {64 * tile_bytes}), 8 * (kAlpha + tile) + 63 * tile,
              1e-12);
}

TEST(Simulator, RanksOfAHostShareItsLink) {
  // Each host's 4 ranks send half of their buffers to the other host.
  EXPECT_NEAR(seconds(all_to_all, "direct", Topology::uniform(8, 4), {64 * kMebibyte}),
              kAlpha + 4 * 32 * kMebibyte / kBandwidth, 1e-5);
}

TEST(Simulator, ALateRankDelaysOnlyThoseThatDependOnIt) {
  const Topology topology = Topology::uniform(8, 1);
  const std::vector<LateStart> last_is_late{{.rank = 7, .delay = 1ms}};
  EXPECT_NEAR(seconds(all_reduce, "ring", topology, {8, 0, last_is_late}), 1e-3 + 14 * kAlpha, 1e-8);
  EXPECT_NEAR(seconds(broadcast, "chain", topology, {8, 0, last_is_late}), 1e-3, 1e-8);
  EXPECT_NEAR(seconds(broadcast, "chain", topology, {8, 7, last_is_late}), 1e-3 + 7 * kAlpha, 1e-8);
}

TEST(Simulator, ASlowRankSetsThePaceOfARing) {
  const Topology topology = Topology::uniform(8, 1);
  const double slowed = seconds(all_reduce, "ring", topology, {64 * kMebibyte, 0, {{.rank = 3, .slowdown = 4}}});
  EXPECT_NEAR(slowed / seconds(all_reduce, "ring", topology, {64 * kMebibyte}), 4, 0.05);
}

TEST(Simulator, StaysWithinItsBudget) {
  const Algorithm& ring = testing::find_algorithm(all_reduce, "ring");
  const Topology topology = Topology::uniform(64, 1);
  EXPECT_FALSE(simulate(ring, topology, kTextbook, {.bytes = 8, .budget = 8000}));
  EXPECT_EQ(simulate(ring, topology, kTextbook, {.bytes = 1024 * kMebibyte, .budget = 17000}).value().tile_bytes,
            8 * kMebibyte);
}

TEST(Simulator, OneRankHasNothingToWaitFor) {
  for (const Algorithm& algorithm : algorithms()) {
    const Simulation alone = simulate(algorithm, Topology::uniform(1, 1), kTextbook, {kMebibyte}).value();
    EXPECT_EQ(alone.time.count(), 0) << algorithm.name;
    EXPECT_EQ(alone.bytes_sent, 0) << algorithm.name;
  }
}

TEST(Simulator, TheHostsOfASiteShareItsUplink) {
  Model model = kTextbook;
  model.between_sites = {model.between_hosts.latency, 25e6};
  const auto crossings = [&](std::string_view name) {
    const Algorithm& algorithm = testing::find_algorithm(all_reduce, name);
    return simulate(algorithm, testing::in_sites(6, 1, 2), model, {8 * kMebibyte}).value().time.count() /
           (8 * kMebibyte / 25e6);
  };
  EXPECT_NEAR(crossings("hierarchical"), 1, 0.01);
  EXPECT_NEAR(crossings("ring"), 10.0 / 6, 0.01);
  EXPECT_NEAR(crossings("direct"), 3, 0.01);
  model.between_sites.wire_share = 0.25;
  EXPECT_NEAR(crossings("hierarchical"), 0.25, 0.01);
}

}  // namespace
}  // namespace tutti
