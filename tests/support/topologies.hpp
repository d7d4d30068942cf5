// Ways to place ranks on hosts.
#pragma once

#include <random>
#include <vector>

#include "topology/topology.hpp"

namespace tutti::testing {

/// Ranks dealt to the hosts in turn.
inline Topology round_robin(int ranks, int hosts) {
  std::vector<Location> locations(ranks);
  for (int rank = 0; rank < ranks; ++rank) locations[rank].host = rank % hosts;
  return Topology(std::move(locations));
}

/// Hosts of these sizes, over and over, filled in rank order.
inline Topology hosts_of(int ranks, const std::vector<int>& sizes) {
  std::vector<Location> locations;
  for (int host = 0; std::ssize(locations) < ranks; ++host)
    locations.insert(locations.end(), sizes[host % sizes.size()], {.host = host});
  locations.resize(ranks);
  return Topology(std::move(locations));
}

/// Hosts of `ranks_per_host`, dealt to the sites in turn.
inline Topology in_sites(int hosts, int ranks_per_host, int sites) {
  std::vector<Location> locations(hosts * ranks_per_host);
  for (int rank = 0; rank < std::ssize(locations); ++rank)
    locations[rank] = {.host = rank / ranks_per_host, .site = rank / ranks_per_host % sites};
  return Topology(std::move(locations));
}

/// A tree with any of the levels and unequal domains, the same for the same number of ranks.
inline Topology random_tree(int ranks) {
  std::minstd_rand random(ranks);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<Location> hosts(1 + below(ranks));
  for (const Level level : {Level::rack, Level::zone, Level::site})
    for (const int domains = 1 + below(3); Location& host : hosts) host[level] = below(domains);
  std::vector<Location> locations(ranks);
  for (Location& location : locations) {
    const int host = below(static_cast<int>(hosts.size()));
    location = hosts[host];
    location.host = host;
  }
  for (const Level level : {Level::cache, Level::numa_node, Level::socket})
    for (const int domains = 1 + below(2); Location& location : locations) location[level] = below(domains);
  return Topology(std::move(locations));
}

}  // namespace tutti::testing
