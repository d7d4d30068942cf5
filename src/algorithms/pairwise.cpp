// A round-robin tournament: in every round the ranks pair off, and each pair swaps its two blocks. N-1 rounds, or N
// where N is odd and one rank sits out each.
#include <algorithm>

#include "algorithms/algorithm.hpp"
#include "algorithms/team.hpp"

namespace tutti {
namespace {

/// An odd number of members stand in a circle, and each meets its mirror image about member `round`. That one meets
/// the last member if there is one more, and otherwise itself.
int partner_in(int round, const Team& team, int circle) {
  if (team.self == circle) return round;
  if (team.self == round) return circle < team.size ? circle : team.self;
  return (2 * round - team.self + circle) % circle;
}

Schedule all_to_all(const Team& team) {
  const int circle = team.size % 2 == 1 ? team.size : team.size - 1;
  Schedule schedule{team.size};
  for (int round = 0; round < circle; ++round) {
    schedule.round();
    const int partner = partner_in(round, team, circle);
    if (partner == team.self) continue;
    schedule.from(input(partner)).to(team.member(partner));
    schedule.from(team.member(partner)).to(output(partner));
  }
  schedule.from(input(team.self)).to(output(team.self));
  return schedule;
}

Cost cost(const Pricing& call) {
  Cost busy, far;
  double left = call.ranks();  // a rank meets those beyond each of its domains, the largest domain first
  for (auto level = kAllLevels.rbegin(); level != kAllLevels.rend(); ++level) {
    if (!call.shape().has(*level)) continue;
    const double inside = std::min(static_cast<double>(call.shape().ranks_in(*level)), left);
    const Cost round = call.round({.bytes = call.block(), .crossing = kEveryRank, .reach = *level});
    if (busy.steps == 0) far = round;
    busy += (left - inside) * round;
    left = inside;
  }
  if (call.shape().ranks % 2 == 0) return busy;
  return busy + Cost{.steps = far.steps, .latency = far.latency, .path = far.path};  // the round that it sits out
}

}  // namespace

Family pairwise_family() { return {{Collective::all_to_all, "pairwise", blocks_in_topology_order<all_to_all>, cost}}; }

}  // namespace tutti
