#include "tiers.hpp"

#include <gmock/gmock.h>

#include <cmath>

namespace tutti::cli {
namespace {

using ::testing::ElementsAre;

/// Every pair of hosts, with 20% of noise.
FoundTiers found_among(int hosts, PairSpeed (*truth)(int one, int other)) {
  const Topology flat = Topology::uniform(2 * hosts, 2);
  std::vector<PairSpeed> pairs;
  for (int one = 0; one < hosts; ++one)
    for (int other = one + 1; other < hosts; ++other) {
      const PairSpeed link = truth(one, other);
      pairs.push_back(
          {2 * one, 2 * other, link.latency, link.bytes_per_second * (1 + 0.2 * std::sin(7 * one + other))});
    }
  return cut_into_tiers(flat, spanning_tree(flat, pairs));
}

constexpr PairSpeed kNear{.latency = 20e-6, .bytes_per_second = 1e9};

TEST(Tiers, EvenLinksHaveNone) {
  EXPECT_THAT(found_among(12, [](int, int) { return kNear; }).topology.levels(), ElementsAre(Level::rank, Level::host));
}

TEST(Tiers, ANarrowLinkPartsRacksAndALongOneSites) {
  const FoundTiers found = found_among(12, [](int one, int other) {
    if (one % 2 != other % 2) return PairSpeed{.latency = 20e-3, .bytes_per_second = 1e9};
    return one % 4 != other % 4 ? PairSpeed{.latency = 20e-6, .bytes_per_second = 2e8} : kNear;
  });
  EXPECT_THAT(found.topology.levels(), ElementsAre(Level::rank, Level::host, Level::rack, Level::site));
  EXPECT_THAT(found.topology.ranks_in(Level::rack, 1), ElementsAre(4, 5, 12, 13, 20, 21));
  EXPECT_EQ(found.topology.domains(Level::site), 2);
  for (const Level level : {Level::rack, Level::site})
    EXPECT_EQ(found.topology.level_between(found.slowest[level].one, found.slowest[level].other), level);
}

TEST(Tiers, AHostWithASlowLinkIsASiteOfItsOwn) {
  const FoundTiers found = found_among(5, [](int one, int other) {
    return one == 3 || other == 3 ? PairSpeed{.latency = 20e-6, .bytes_per_second = 1e8} : kNear;
  });
  EXPECT_THAT(found.topology.ranks_in(Level::site, 1), ElementsAre(6, 7));
}

}  // namespace
}  // namespace tutti::cli
