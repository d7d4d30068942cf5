// Finds racks, zones and sites from measured pairs of hosts, and measures their uplinks.
#pragma once

#include <span>
#include <vector>

#include "cost/model.hpp"
#include "pairs.hpp"

namespace tutti::cli {

/// Every pair of them is measured, which takes a fraction of a second for each host.
inline constexpr int kMostHostsForTiers = 256;

struct FoundTiers {
  Topology topology;
  /// For each level above the host, a pair that its slowest uplink joins.
  PerLevel<PairSpeed> slowest{};
};

/// The fastest of `pairs` that join all the hosts.
std::vector<PairSpeed> spanning_tree(const Topology& flat, std::vector<PairSpeed> pairs);

/// Cuts a spanning tree where its links get clearly slower. One cut gives sites, two also racks, and three also zones.
FoundTiers cut_into_tiers(const Topology& flat, std::vector<PairSpeed> tree);

/// Measures, and does both. Every rank calls it and gets the same.
FoundTiers find_tiers(Communicator& world, const Topology& flat);

/// Bytes per second each way, when all ranks of the pair's two domains exchange at once.
double measure_uplink(Communicator& world, const Topology& topology, Level level, const PairSpeed& pair);

}  // namespace tutti::cli
