// Ranks stand in a circle and deal with those 1, 2, 4... places away: log N rounds, rounded up, for any number of
// ranks.
#include <algorithm>

#include "algorithms/algorithm.hpp"
#include "algorithms/team.hpp"
#include "algorithms/tree.hpp"

namespace tutti {
namespace {

// A rank that has the `distance` blocks from its own onwards gets as many again from the rank that far ahead.
Schedule all_gather(const Team& team) {
  Schedule schedule{team.size};
  schedule.round().from(input(team.self)).to(output(team.self));
  for (int distance = 1; distance < team.size; distance *= 2) {
    if (distance > 1) schedule.round();
    for (int block = 0; block < std::min(distance, team.size - distance); ++block) {
      schedule.from(output(team.ahead(block))).to(team.member(team.behind(distance)));
      schedule.from(team.member(team.ahead(distance))).to(output(team.ahead(distance + block)));
    }
  }
  return schedule;
}

// The all_gather backwards: a rank hands on the further half of its sums, and adds what it gets to the nearer half.
Schedule reduce_scatter(const Team& team) {
  if (team.size == 1) return alone();
  Schedule schedule{team.size};
  Places sums;  // by how far ahead their owner is
  for (int block = 0; block < team.size; ++block) sums.push_back(input(team.ahead(block)));
  for (int distance = 1 << floor_log2(team.size - 1); distance > 0; distance /= 2) {
    schedule.round();
    for (int block = 0; block < std::min(distance, team.size - distance); ++block) {
      const Place sum = distance == 1 ? output(team.self) : scratch(team.ahead(block));
      schedule.from(sums[distance + block]).to(team.member(team.ahead(distance)));
      schedule.from(sums[block], team.member(team.behind(distance))).to(sum);
      sums[block] = sum;
    }
  }
  return schedule;
}

// A block makes its journey in hops of the powers of two that add up to its length. Fewer peers than any other
// all_to_all, but each round moves half the buffer.
Schedule all_to_all(const Team& team) {
  Schedule schedule{team.size};
  Places blocks;  // by the length of their journey
  for (int journey = 0; journey < team.size; ++journey) blocks.push_back(input(team.ahead(journey)));
  for (int hop = 1; hop < team.size; hop *= 2) {
    schedule.round();
    for (int journey = hop; journey < team.size; ++journey) {
      if ((journey & hop) == 0) continue;
      schedule.from(blocks[journey]).to(team.member(team.ahead(hop)));
      blocks[journey] = scratch(journey);
      schedule.from(team.member(team.behind(hop))).to(blocks[journey]);
    }
  }
  // Only now has every input left, as a call in place needs.
  for (int journey = 0; journey < team.size; ++journey) schedule.from(blocks[journey]).to(output(team.behind(journey)));
  return schedule;
}

std::int64_t as_many_again(std::int64_t ranks, std::int64_t distance) { return std::min(distance, ranks - distance); }

/// `blocks` gives how many go a distance.
template <std::int64_t (*blocks)(std::int64_t ranks, std::int64_t distance), int folds>
Cost cost(const Pricing& call) {
  Cost total;
  for (std::int64_t distance = 1; distance < call.shape().ranks; distance *= 2) {
    const auto messages = static_cast<double>(blocks(call.shape().ranks, distance));
    const std::int64_t crossing = as_many_again(call.shape().ranks, distance);
    total += call.round({.bytes = messages * call.block(),
                         .folds = folds,
                         .messages = messages,
                         .crossing = static_cast<double>(crossing)});
  }
  return total;
}

std::int64_t journeys_with_hop(std::int64_t ranks, std::int64_t hop) {
  return ranks / (2 * hop) * hop + std::max<std::int64_t>(ranks % (2 * hop) - hop, 0);
}

}  // namespace

Family bruck_family() {
  return {
      {Collective::reduce_scatter, "bruck", blocks_in_topology_order<reduce_scatter>, cost<as_many_again, 1>},
      {Collective::all_gather, "bruck", blocks_in_topology_order<all_gather>, cost<as_many_again, 0>},
      {Collective::all_to_all, "bruck", blocks_in_topology_order<all_to_all>, cost<journeys_with_hop, 0>,
       Trait::relays},
  };
}

}  // namespace tutti
