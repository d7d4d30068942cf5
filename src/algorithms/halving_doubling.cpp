// A reduce_scatter by recursive halving, then an all_gather by recursive doubling: the ring's bytes in 2 log N rounds.
// The largest exchanges are with the nearest partners, so they stay within a host.
#include "algorithms/leaders.hpp"

namespace tutti {
namespace {

// In each round partners split the chunks that both still hold, and each folds the other's share into its own half.
Schedule halving(const Team& team) {
  Schedule schedule{team.size};
  for (int distance = 1; distance < team.size; distance *= 2) {
    const Place partner = team.member(team.self ^ distance);
    const auto before = distance == 1 ? input : scratch;
    const auto after = 2 * distance == team.size ? output : scratch;
    schedule.round();
    for (int kept = team.self % (2 * distance); kept < team.size; kept += 2 * distance) {
      schedule.from(before(kept ^ distance)).to(partner);
      schedule.from(before(kept), partner).to(after(kept));
    }
  }
  return schedule;
}

// The same rounds backwards: partners swap all the chunks that they have.
Schedule doubling(const Team& team) {
  Schedule schedule{team.size};
  for (int distance = team.size / 2; distance > 0; distance /= 2) {
    const Place partner = team.member(team.self ^ distance);
    schedule.round();
    for (int held = team.self % (2 * distance); held < team.size; held += 2 * distance) {
      schedule.from(output(held)).to(partner);
      schedule.from(partner).to(output(held ^ distance));
    }
  }
  return schedule;
}

Schedule halving_doubling(const Team& team) { return team.size == 1 ? alone() : then(halving(team), doubling(team)); }

/// Partners meet twice, and fold the first time.
Cost exchange_cost(const Pricing& call, double distance, Level reach) {
  const double chunks = call.ranks() / (2 * distance);
  return 2 *
         call.round(
             {.bytes = chunks * call.block(), .folds = 0.5, .messages = chunks, .crossing = distance, .reach = reach});
}

Schedule all_reduce(const Team& team) { return via_pairs(halving_doubling, team); }
Cost cost(const Pricing& call) { return via_pairs_cost(exchange_cost, call); }

}  // namespace

Family halving_doubling_family() {
  return {{Collective::all_reduce, "halving_doubling", in_topology_order<all_reduce>, cost}};
}

}  // namespace tutti
