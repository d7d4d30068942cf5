// Ranks swap their sums with a partner 1, 2, 4... places away, and each round doubles the ranks in a sum. log N rounds,
// the fewest with one peer in each, but every round moves the whole buffer.
#include "algorithms/leaders.hpp"

namespace tutti {
namespace {

Schedule doubling(const Team& team) {
  if (team.size == 1) return alone();
  const auto partner = [&](int distance) { return team.member(team.self ^ distance); };
  Schedule schedule;
  schedule.round().from(input(0)).to(partner(1));
  for (int distance = 1; distance < team.size; distance *= 2) {
    // Both partners fold the lower one's sum first, and so get the same bits.
    const Place own = distance == 1 ? input(0) : scratch(0);
    const Places sums = (team.self & distance) == 0 ? Places{own, partner(distance)} : Places{partner(distance), own};
    if (2 * distance < team.size)
      schedule.round().from(sums).to(scratch(0), partner(2 * distance));
    else
      schedule.from(sums).to(output(0));
  }
  return schedule;
}

Cost exchange_cost(const Pricing& call, double distance, Level reach) {
  return call.round({.bytes = call.bytes(), .folds = 1, .crossing = distance, .reach = reach});
}

Schedule all_reduce(const Team& team) { return via_pairs(doubling, team); }
Cost cost(const Pricing& call) { return via_pairs_cost(exchange_cost, call); }

}  // namespace

Family recursive_doubling_family() {
  return {{Collective::all_reduce, "recursive_doubling", in_topology_order<all_reduce>, cost, Trait::none, true}};
}

}  // namespace tutti
