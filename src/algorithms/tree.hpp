// What a reduce and a broadcast do on a tree of any shape.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "schedule/schedule.hpp"

namespace tutti {

/// One rank's place in a tree.
struct Node {
  std::optional<Place> parent{};
  Places children{};
  int depth = 0;   // hops from the root
  int height = 0;  // of the whole tree: the greatest depth
};

/// Each rank folds its children's values into its own and passes the result to its parent.
Schedule reduce_up(const Node& node);

/// Each rank keeps what its parent sends and passes it to its children.
Schedule broadcast_down(const Node& node);

inline int floor_log2(std::int64_t number) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(number))) - 1;
}

/// Of a binomial or a full binary tree, for Pricing::relayed.
inline double tree_depth(double members) { return floor_log2(static_cast<std::int64_t>(members)); }

}  // namespace tutti
