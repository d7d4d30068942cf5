#pragma once

#include <tutti/types.hpp>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cost/cost.hpp"
#include "schedule/schedule.hpp"
#include "topology/topology.hpp"

namespace tutti {

/// What sets an algorithm apart when one is chosen. The verifier holds it to its word.
enum class Trait : std::uint8_t {
  none,
  /// Every result is one fold of all inputs in rank order, so its bits depend on the inputs alone.
  rank_order,
  /// A scatter, gather or all_to_all in which ranks carry each other's blocks, and so must know their sizes.
  relays,
};

/// One way to carry out one collective. A barrier is an all_reduce of nothing.
struct Algorithm {
  Collective collective;
  std::string_view name;
  Schedule (*schedule)(int rank, const Topology& topology, int root);
  Cost (*cost)(const Pricing& pricing);
  Trait trait = Trait::none;
  /// Several ranks compute the same result, each from its own input and the others' messages.
  bool repeats_folds = false;

  bool serves(Collective call) const {
    return collective == (call == Collective::barrier ? Collective::all_reduce : call);
  }
};

/// The algorithms that one file defines.
using Family = std::vector<Algorithm>;

/// Every family: X(name) stands for name_family() in name.cpp. Of two that cost the same, the earlier is chosen.
#define TUTTI_FAMILIES(X) \
  X(direct)               \
  X(ring)                 \
  X(hierarchical)         \
  X(tree)                 \
  X(chain)                \
  X(central)              \
  X(double_binary_tree)   \
  X(recursive_doubling)   \
  X(halving_doubling)     \
  X(bruck)                \
  X(pairwise)             \
  X(gateways)             \
  X(scatter_all_gather)

#define TUTTI_DECLARE_FAMILY(name) Family name##_family();
TUTTI_FAMILIES(TUTTI_DECLARE_FAMILY)
#undef TUTTI_DECLARE_FAMILY

/// Every algorithm.
std::span<const Algorithm> algorithms();

/// Their names, each once.
std::vector<std::string_view> algorithm_names();

}  // namespace tutti
