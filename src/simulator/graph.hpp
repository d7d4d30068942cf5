// All ranks' schedules as one graph of what waits for what, small enough to hold tens of millions of messages.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "algorithms/algorithm.hpp"

namespace tutti {

/// What an edge costs before its bytes move.
enum class Start : std::uint8_t {
  local,      // no message: a later step of the same rank reads the value
  new_round,  // the rank's first message on this tier in this round
  new_peer,
  same_peer,
};

struct Edge {
  std::int32_t rank;
  std::uint32_t step;
  Start start;
};

struct Vertex {
  std::uint32_t end_of_edges;  // its edges follow those of the step before
  std::uint32_t awaited;       // edges that lead here
  std::uint32_t folds;         // sources, less one
};

/// One rank's part.
struct Program {
  std::vector<Vertex> steps;
  std::vector<Edge> edges;

  std::uint32_t first_edge(std::uint32_t step) const { return step == 0 ? 0 : steps[step - 1].end_of_edges; }
};

struct Graph {
  std::vector<Program> programs;  // by rank
  int chunks = 1;
  int rounds = 0;          // in which a message travels
  std::uint64_t size = 0;  // the steps or the edges of each rank, whichever are more
};

/// Nothing, as soon as it is clear that the graph would be larger than `largest`.
std::optional<Graph> build_graph(const Algorithm& algorithm, const Topology& topology, int root, std::uint64_t largest);

}  // namespace tutti
