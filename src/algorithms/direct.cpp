// Every value goes straight to the ranks that need it, and every result is one fold of all inputs in rank order.
// One round, or two for all_reduce. Ranks send ahead and receive from behind, so they never all turn to the same one.
#include "algorithms/direct.hpp"

#include "algorithms/algorithm.hpp"

namespace tutti {
namespace {

Places others(const Team& team) {
  Places peers;
  for (int distance = 1; distance < team.size; ++distance) peers.push_back(team.member(team.ahead(distance)));
  return peers;
}

/// Every member's share of a chunk, in their order.
Places shares(const Team& team, int chunk) {
  Places sources;
  for (int member = 0; member < team.size; ++member)
    sources.push_back(member == team.self ? input(chunk) : team.member(member));
  return sources;
}

void send_each_its_block(Schedule& schedule, const Team& team) {
  for (int distance = 1; distance < team.size; ++distance)
    schedule.from(input(team.ahead(distance))).to(team.member(team.ahead(distance)));
}

void receive_a_block_from_each(Schedule& schedule, const Team& team) {
  for (int distance = 1; distance < team.size; ++distance)
    schedule.from(team.member(team.behind(distance))).to(output(team.behind(distance)));
}

Schedule scatter(const Team& team) {
  Schedule schedule{team.size};
  if (team.self == team.root) send_each_its_block(schedule, team);
  schedule.from(team.self == team.root ? input(team.self) : team.member(team.root)).to(output(team.self));
  return schedule;
}

Schedule gather(const Team& team) {
  Schedule schedule{team.size};
  schedule.from(input(team.self)).to(team.self == team.root ? output(team.self) : team.member(team.root));
  if (team.self == team.root) receive_a_block_from_each(schedule, team);
  return schedule;
}

/// Saves a round, but every rank receives and folds every whole buffer.
Schedule one_shot_all_reduce(const Team& team) {
  if (team.size == 1) return alone();
  Schedule schedule;
  schedule.from(input(0)).to(others(team));
  schedule.from(shares(team, 0)).to(output(0));
  return schedule;
}

Cost broadcast_cost(const Pricing& call) { return direct_broadcast_cost(call, 1); }
Cost reduce_cost(const Pricing& call) { return direct_reduce_cost(call, 1).sending(call.bytes()); }
Cost scatter_cost(const Pricing& call) { return call.round_with_all({call.block(), Flow::out}); }
Cost gather_cost(const Pricing& call) { return call.round_with_all({call.block(), Flow::in}).sending(call.block()); }
Cost reduce_scatter_cost(const Pricing& call) { return call.round_with_all({.bytes = call.block(), .folds = 1}); }
Cost exchange_cost(const Pricing& call) { return call.round_with_all({call.block()}); }
Cost all_reduce_cost(const Pricing& call) { return reduce_scatter_cost(call) + exchange_cost(call); }
Cost one_shot_cost(const Pricing& call) { return call.round_with_all({.bytes = call.bytes(), .folds = 1}); }

}  // namespace

Schedule direct_broadcast(const Team& team) {
  Schedule schedule;
  if (team.self == team.root) schedule.from(input(0)).to(output(0), others(team));
  if (team.self != team.root) schedule.from(team.member(team.root)).to(output(0));
  return schedule;
}

Schedule direct_reduce(const Team& team) {
  Schedule schedule;
  if (team.self == team.root) schedule.from(shares(team, 0)).to(output(0));
  if (team.self != team.root) schedule.from(input(0)).to(team.member(team.root));
  return schedule;
}

Schedule direct_reduce_scatter(const Team& team) {
  Schedule schedule{team.size};
  send_each_its_block(schedule, team);
  schedule.from(shares(team, team.self)).to(output(team.self));
  return schedule;
}

Schedule direct_all_gather(const Team& team) {
  Schedule schedule{team.size};
  schedule.from(input(team.self)).to(output(team.self), others(team));
  receive_a_block_from_each(schedule, team);
  return schedule;
}

Schedule direct_all_reduce(const Team& team) { return then(direct_reduce_scatter(team), direct_all_gather(team)); }

Schedule direct_all_to_all(const Team& team) {
  Schedule schedule{team.size};
  send_each_its_block(schedule, team);
  schedule.from(input(team.self)).to(output(team.self));
  receive_a_block_from_each(schedule, team);
  return schedule;
}

Cost direct_broadcast_cost(const Pricing& call, double chunks) {
  return call.round_with_all({.bytes = call.bytes(), .flow = Flow::multicast, .messages = chunks});
}

Cost direct_reduce_cost(const Pricing& call, double chunks) {
  return call.round_with_all({.bytes = call.bytes(), .flow = Flow::in, .folds = 1, .messages = chunks});
}

Family direct_family() {
  return {
      {Collective::broadcast, "direct", in_rank_order<direct_broadcast>, broadcast_cost},
      {Collective::scatter, "direct", in_rank_order<scatter>, scatter_cost},
      {Collective::gather, "direct", in_rank_order<gather>, gather_cost},
      {Collective::reduce, "direct", in_rank_order<direct_reduce>, reduce_cost, Trait::rank_order},
      {Collective::all_reduce, "direct", in_rank_order<direct_all_reduce>, all_reduce_cost, Trait::rank_order},
      {Collective::all_reduce, "direct_one_shot", in_rank_order<one_shot_all_reduce>, one_shot_cost, Trait::rank_order,
       true},
      {Collective::reduce_scatter, "direct", in_rank_order<direct_reduce_scatter>, reduce_scatter_cost,
       Trait::rank_order},
      {Collective::all_gather, "direct", in_rank_order<direct_all_gather>, exchange_cost},
      {Collective::all_to_all, "direct", in_rank_order<direct_all_to_all>, exchange_cost},
  };
}

}  // namespace tutti
