// What the schedules put on each link.
#include <gmock/gmock.h>

#include <set>

#include "algorithms/choice.hpp"
#include "os/cpus.hpp"
#include "support/algorithms.hpp"
#include "support/topologies.hpp"

namespace tutti {
namespace {

using enum Collective;
using ::testing::DoubleEq;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::Le;

/// In units of a rank's largest buffer.
struct Traffic {
  std::vector<double> from_rank, from_host, into_host;
};

Traffic traffic_of(Collective collective, std::string_view name, const Topology& topology, int root = 0) {
  Traffic traffic{std::vector<double>(topology.size()), std::vector<double>(topology.hosts()),
                  std::vector<double>(topology.hosts())};
  int chunks = 1;
  for (int rank = 0; rank < topology.size(); ++rank) {
    const Schedule schedule = testing::find_algorithm(collective, name).schedule(rank, topology, root);
    chunks = schedule.chunks;
    for (const Step& step : schedule.steps) {
      for (const Place to : step.destinations) {
        if (to.kind != Place::Kind::peer) continue;
        ++traffic.from_rank[rank];
        if (topology.host_of(rank) == topology.host_of(to.index)) continue;
        ++traffic.from_host[topology.host_of(rank)];
        ++traffic.into_host[topology.host_of(to.index)];
      }
    }
  }
  for (auto* counts : {&traffic.from_rank, &traffic.from_host, &traffic.into_host})
    for (double& count : *counts) count /= chunks;
  return traffic;
}

/// Through the uplink of each domain of a level, in the same units.
std::vector<double> leaving(Level level, Collective collective, std::string_view name, const Topology& topology) {
  std::vector<double> shares(topology.domains(level));
  for (int rank = 0; rank < topology.size(); ++rank) {
    const Schedule schedule = testing::find_algorithm(collective, name).schedule(rank, topology, 0);
    for (const Step& step : schedule.steps)
      for (const Place to : step.destinations)
        if (to.kind == Place::Kind::peer && topology.level_between(rank, to.index) >= level)
          shares[topology.domain_of(level, rank)] += 1.0 / schedule.chunks;
  }
  return shares;
}

std::vector<Topology> clusters() {
  return {Topology::uniform(8, 4), testing::round_robin(8, 2), testing::round_robin(14, 4),
          testing::hosts_of(12, {1, 8, 3})};
}

TEST(Traffic, RingSendsTheLeastInTwiceNMinusOneRounds) {
  for (const int ranks : {2, 5, 16}) {
    const Topology topology = Topology::uniform(ranks, ranks);
    const double lap = (ranks - 1.0) / ranks;
    EXPECT_THAT(traffic_of(all_reduce, "ring", topology).from_rank, Each(DoubleEq(2 * lap)));
    EXPECT_THAT(traffic_of(reduce_scatter, "ring", topology).from_rank, Each(DoubleEq(lap)));
    EXPECT_THAT(traffic_of(all_gather, "ring", topology).from_rank, Each(DoubleEq(lap)));
    EXPECT_EQ(testing::find_algorithm(all_reduce, "ring").schedule(1, topology, 0).communication_rounds(),
              2 * (ranks - 1));
  }
}

TEST(Traffic, RingEntersEachHostOnceHoweverRanksAreNumbered) {
  for (const Topology& topology : clusters())
    EXPECT_THAT(traffic_of(all_reduce, "ring", topology).from_host,
                Each(DoubleEq(2 * (topology.size() - 1.0) / topology.size())));
}

TEST(Traffic, RingEntersEachNumaNodeOnce) {
  std::vector<Location> locations(8);
  for (int rank = 0; rank < 8; ++rank) locations[rank].numa_node = rank % 2;
  int crossings = 0;
  for (int rank = 0; rank < 8; ++rank) {
    const Schedule ring = testing::find_algorithm(all_reduce, "ring").schedule(rank, Topology(locations), 0);
    if (ring.steps[0].destinations[0].index % 2 != rank % 2) ++crossings;
  }
  EXPECT_EQ(crossings, 2);
}

TEST(Traffic, HierarchicalPutsTheLeastOnEveryLink) {
  for (const Topology& topology : clusters()) {
    const Traffic traffic = traffic_of(all_reduce, "hierarchical", topology);
    const double least = 2 * (topology.hosts() - 1.0) / topology.hosts();
    EXPECT_THAT(traffic.from_host, Each(DoubleEq(least)));
    EXPECT_THAT(traffic.into_host, Each(DoubleEq(least)));
    for (int host = 0; host < topology.hosts(); ++host) {
      const double foreign = 1 - static_cast<double>(topology.ranks_on(host).size()) / topology.size();
      EXPECT_NEAR(traffic_of(reduce_scatter, "hierarchical", topology).from_host[host], foreign, 1e-12);
      EXPECT_NEAR(traffic_of(all_gather, "hierarchical", topology).into_host[host], foreign, 1e-12);
    }
  }
}

TEST(Traffic, BroadcastAndReduceCrossToEachHostOnce) {
  for (const Topology& topology : clusters()) {
    for (int root = 0; root < topology.size(); ++root) {
      std::vector<double> once(topology.hosts(), 1);
      once[topology.host_of(root)] = 0;
      for (const char* name : {"tree", "chain", "scatter_all_gather"}) {
        EXPECT_EQ(traffic_of(broadcast, name, topology, root).into_host, once) << name;
        EXPECT_EQ(traffic_of(reduce, name, topology, root).from_host, once) << name;
      }
    }
  }
}

TEST(Traffic, NoRankOfADoubleBinaryTreeSendsMoreThanTwiceTheBuffer) {
  for (int ranks = 2; ranks <= 70; ++ranks)
    EXPECT_THAT(traffic_of(all_reduce, "double_binary_tree", Topology::uniform(ranks, 1)).from_rank, Each(Le(2)));
}

TEST(Traffic, TheTwoTreesShareNoLink) {
  for (int ranks = 7; ranks <= 70; ++ranks) {
    const Topology topology = Topology::uniform(ranks, 1);
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<int> messages(ranks);
      for (const Step& step :
           testing::find_algorithm(all_reduce, "double_binary_tree").schedule(rank, topology, 0).steps)
        for (const Place to : step.destinations)
          if (to.kind == Place::Kind::peer) ++messages[to.index];
      EXPECT_THAT(messages, Each(Le(1))) << "rank " << rank << " of " << ranks;
    }
  }
}

TEST(Traffic, TheCentreCarriesMoreWithEveryRank) {
  for (const int ranks : {2, 9, 30})
    EXPECT_EQ(traffic_of(all_reduce, "central", Topology::uniform(ranks, 1)).from_rank[0], ranks - 1);
}

TEST(Traffic, DirectSendsItsResultInTheStepThatFoldsIt) {
  const Schedule schedule = testing::find_algorithm(all_reduce, "direct").schedule(1, Topology::uniform(4, 4), 0);
  EXPECT_EQ(schedule.steps[3].sources, (Places{peer(0), input(1), peer(2), peer(3)}));
  EXPECT_EQ(schedule.steps[3].destinations, (Places{output(1), peer(2), peer(3), peer(0)}));
}

TEST(Traffic, HierarchicalPutsTheLeastOnTheHighestUplinksOfAnyTree) {
  for (int ranks = 2; ranks <= 30; ++ranks) {
    const Topology topology = testing::random_tree(ranks);
    const Level top = topology.levels().back();
    const double least = 2 - 2.0 / topology.domains(top);
    EXPECT_THAT(leaving(top, all_reduce, "hierarchical", topology), Each(DoubleNear(least, 1e-9))) << ranks;
  }
}

TEST(Traffic, AReductionCrossesOnceBetweenTheSocketsOf128Cores) {
  setenv("HWLOC_SYNTHETIC", "package:2 numa:2 l3:4 core:8 pu:1", 1);
  const std::map<int, CpuPlace> cpus = discover_places();
  unsetenv("HWLOC_SYNTHETIC");
  if (cpus.empty()) GTEST_SKIP() << "this build has no hwloc";
  std::vector<Location> locations;
  for (int rank = 0; rank < 128; ++rank) {
    const CpuPlace& place = cpus.at(rank / 2 + rank % 2 * 64);  // dealt to the sockets in turn
    locations.push_back({.numa_node = place.numa_node, .cache = place.cache, .socket = place.socket});
  }
  Model model = default_model(true);
  const Topology topology = model.tiers_of(Topology(locations));
  EXPECT_THAT(leaving(Level::socket, all_reduce, "direct", topology), Each(DoubleNear(64, 1e-9)));
  EXPECT_THAT(leaving(Level::socket, all_reduce, "hierarchical", topology), Each(DoubleNear(1, 1e-9)));
  EXPECT_THAT(leaving(Level::socket, reduce_scatter, "hierarchical", topology), Each(DoubleNear(0.5, 1e-9)));
  const auto chosen = [&] { return choose({all_reduce, 8 << 20}, topology, model).best.algorithm->name; };
  EXPECT_THAT(leaving(Level::socket, all_reduce, chosen(), topology), Each(Le(3)));
  model.between_sockets.bandwidth = 2e9;
  EXPECT_EQ(chosen(), "hierarchical");
}

TEST(Traffic, AHierarchicalAllToAllUsesOneLinkBetweenEachPairOfHosts) {
  for (const Topology& topology : clusters()) {
    std::set<std::pair<int, int>> links;
    for (int rank = 0; rank < topology.size(); ++rank)
      for (const Step& step : testing::find_algorithm(all_to_all, "hierarchical").schedule(rank, topology, 0).steps)
        for (const Place to : step.destinations)
          if (to.kind == Place::Kind::peer && topology.host_of(rank) != topology.host_of(to.index))
            links.emplace(rank, to.index);
    EXPECT_EQ(std::ssize(links), topology.hosts() * (topology.hosts() - 1));
    EXPECT_EQ(traffic_of(all_to_all, "hierarchical", topology).from_host,
              traffic_of(all_to_all, "direct", topology).from_host);
  }
}

}  // namespace
}  // namespace tutti
