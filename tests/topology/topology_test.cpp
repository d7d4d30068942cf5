#include "topology/topology.hpp"

#include <gmock/gmock.h>

namespace tutti {
namespace {

using ::testing::ElementsAre;

TEST(Topology, NumbersHostsInTheOrderOfTheirLowestRanks) {
  const Topology topology({{.host = 70}, {.host = -3}, {.host = 70}, {.host = 5}, {.host = -3}, {.host = 70}});
  EXPECT_EQ(topology.hosts(), 3);
  EXPECT_EQ(topology.host_of(4), 1);
  EXPECT_THAT(topology.ranks_on(0), ElementsAre(0, 2, 5));
  EXPECT_EQ(topology.most_ranks_on_a_host(), 3);
  EXPECT_EQ(topology.position_of(4), 4);
  EXPECT_EQ(topology.local_rank_of(4), 1);
}

TEST(Topology, PutsRanksThatShareANodeOrACacheNextToEachOther) {
  const Topology topology({{0, 0, 0}, {0, 1, 2}, {0, 0, 1}, {1, 0, 0}, {0, 0, 0}, {0, 1, 2}});
  EXPECT_THAT(topology.order(), ElementsAre(0, 4, 2, 1, 5, 3));
}

TEST(Topology, TheLastUniformHostMayHoldFewer) { EXPECT_THAT(Topology::uniform(10, 4).ranks_on(2), ElementsAre(8, 9)); }

TEST(Topology, KeepsEveryDomainTogetherAndOnlyTheLevelsThatTellRanksApart) {
  Topology topology({{.host = 0, .socket = 1, .site = 9},
                     {.host = 1, .numa_node = 5, .site = 4},
                     {.host = 2, .site = 9},
                     {.host = 0, .site = 9},
                     {.host = 0, .socket = 1, .site = 9}});
  EXPECT_THAT(topology.order(), ElementsAre(3, 0, 4, 2, 1));
  EXPECT_THAT(topology.levels(), ElementsAre(Level::rank, Level::socket, Level::host, Level::site));
  EXPECT_THAT(topology.ranks_in(Level::site, 0), ElementsAre(3, 0, 4, 2));
  EXPECT_EQ(topology.host_of(1), 2);
  EXPECT_EQ(topology.level_between(0, 4), Level::rank);
  EXPECT_EQ(topology.level_between(0, 3), Level::socket);
  EXPECT_EQ(topology.level_between(0, 2), Level::host);
  EXPECT_EQ(topology.level_between(1, 2), Level::site);
  const Topology part = topology.among(std::array{2, 4, 0});
  EXPECT_THAT(part.levels(), ElementsAre(Level::rank, Level::host));

  EXPECT_EQ(topology.most_siblings(Level::rank), 2);
  topology.flatten(Level::socket);
  EXPECT_EQ(topology.most_siblings(Level::rank), 3);
  EXPECT_EQ(topology.level_between(0, 3), Level::rank);
}

}  // namespace
}  // namespace tutti
