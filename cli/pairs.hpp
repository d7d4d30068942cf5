// Times the links between pairs of ranks.
#pragma once

#include <tutti/communicator.hpp>

#include <vector>

#include "topology/topology.hpp"

namespace tutti::cli {

struct PairSpeed {
  int one = 0;
  int other = 0;
  double latency = 0;  // one way, in seconds
  double bytes_per_second = 0;
};

/// Fills in the figures on every rank. Pairs that have no host in common are measured at the same time.
std::vector<PairSpeed> measure_pairs(Communicator& world, const Topology& topology, std::vector<PairSpeed> pairs);

}  // namespace tutti::cli
