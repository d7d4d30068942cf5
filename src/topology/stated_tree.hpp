// The domains that a file states, and how they are laid over the hosts of a job or of a prediction.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "topology/topology.hpp"

namespace tutti {

inline constexpr std::array kAboveHost = {Level::rack, Level::zone, Level::site};
inline constexpr std::array kWithinHost = {Level::cache, Level::numa_node, Level::socket};
/// The rack, zone or site of a host that a file does not list.
inline constexpr int kUnlisted = -1;

/// A host's name or address in lower case, or its number.
using HostLabel = std::string;

struct StatedDomains {
  /// In all, or within each host for a level below it. 0: the file has no such level.
  int count = 0;
  /// The hosts of each. Without these, they are filled in order.
  std::vector<std::vector<HostLabel>> hosts{};
};

struct StatedTree {
  PerLevel<StatedDomains> levels{};

  bool empty() const;
  /// The hosts that it lists: by number, or else as its highest level has them.
  std::vector<HostLabel> listed_hosts() const;
  bool numbers_hosts() const;

  /// Refuses a host that is listed twice or on some levels only, names beside numbers, and a gap in the numbers.
  void check() const;

  /// The rack, zone and site of each host, given all the labels that it goes by, the best first.
  /// Refuses a domain that lies in two of a higher level.
  std::vector<Location> locate(std::span<const std::vector<HostLabel>> hosts) const;

  /// For a prediction. With other than the listed number of hosts, the domains grow or shrink in proportion.
  Topology laid_over(const Topology& flat) const;
};

}  // namespace tutti
