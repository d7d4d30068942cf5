// Runs an algorithm among leaders, each of which acts for a crew: it first folds the crew's inputs, and at the end
// hands it the result.
#pragma once

#include <tutti/types.hpp>

#include "algorithms/algorithm.hpp"
#include "algorithms/team.hpp"

namespace tutti {

using CostFunction = Cost (*)(const Pricing& call);

/// Each host is a crew, so that a value crosses to it once; on one host, every rank leads. The root is leader 0.
Schedule via_hosts(Collective collective, TeamAlgorithm algorithm, int rank, const Topology& topology, int root);
Cost via_hosts_cost(Collective collective, CostFunction cost, const Pricing& call);

/// The entry for a broadcast, reduce or all_reduce that runs that way.
template <Collective collective, TeamAlgorithm algorithm, CostFunction cost>
Algorithm via_hosts(std::string_view name) {
  return {collective, name,
          [](int rank, const Topology& topology, int root) {
            return via_hosts(collective, algorithm, rank, topology, root);
          },
          [](const Pricing& call) { return via_hosts_cost(collective, cost, call); }};
}

/// For an all_reduce in which partners 1, 2, 4... apart exchange, which needs a power of two of members: the first few
/// form pairs, until that many leaders remain.
Schedule via_pairs(TeamAlgorithm all_reduce, const Team& team);

/// `exchange` prices all that partners at one distance do, given Round::reach for them.
Cost via_pairs_cost(Cost (*exchange)(const Pricing& call, double distance, Level reach), const Pricing& call);

}  // namespace tutti
