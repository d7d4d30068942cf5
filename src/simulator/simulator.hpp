// Replays the real schedules, tile by tile, on a discrete-event model of ranks and links.
//
// A rank has a port out to its own host, one to others, and one port in, which also folds. A host, and any other domain
// for which the model has figures, has one uplink out and one in, shared by its ranks. Each serves one tile at a time,
// in order of arrival. As in the alpha-beta model, a rank's port out stands still for one latency at the start of each
// round in which it sends on a tier. Every rank has a CPU of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "algorithms/algorithm.hpp"
#include "cost/model.hpp"

namespace tutti {

/// Steps or messages in all ranks' schedules. Each takes about 40 bytes.
inline constexpr std::uint64_t kLargestSimulation = 40'000'000;

struct LateStart {
  int rank = 0;
  Seconds delay{};      // before it makes the call
  double slowdown = 1;  // of all that it does
};

struct Scenario {
  double bytes = 0;  // in a rank's largest buffer
  int root = 0;
  std::vector<LateStart> stragglers{};
  /// Larger schedules are not simulated, and tiles are made larger to stay within it.
  std::uint64_t budget = kLargestSimulation;
};

struct Simulation {
  Seconds time{};  // until the last rank is done
  int steps = 0;
  double bytes_sent = 0;             // by the rank that sends most
  PerLevel<double> bytes_leaving{};  // the domain that sends most to others
  double tile_bytes = 0;
};

std::optional<Simulation> simulate(const Algorithm& algorithm, const Topology& topology, const Model& model,
                                   const Scenario& scenario);

}  // namespace tutti
