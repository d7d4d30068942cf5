// The binomial tree: a member's parent is its number less its lowest bit. log N rounds each way, in which the root
// moves the whole buffer log N times.
//
//   0 ─┬─ 4 ─┬─ 6 ─── 7
//      │     └─ 5
//      ├─ 2 ─── 3
//      └─ 1
#include "algorithms/tree.hpp"

#include <algorithm>

#include "algorithms/leaders.hpp"

namespace tutti {
namespace {

Node binomial_node(const Team& team) {
  Node node{.depth = std::popcount(static_cast<unsigned>(team.self)), .height = floor_log2(team.size)};
  if (team.self != 0) node.parent = team.member(team.self & (team.self - 1));
  for (int bit = 1; (team.self & bit) == 0 && team.self + bit < team.size; bit *= 2)
    node.children.push_back(team.member(team.self + bit));
  std::ranges::reverse(node.children);  // the largest subtree has the furthest to go, so it is served first
  return node;
}

Schedule broadcast(const Team& team) { return broadcast_down(binomial_node(team)); }
Schedule reduce(const Team& team) { return reduce_up(binomial_node(team)); }
Schedule all_reduce(const Team& team) { return then(reduce(team), broadcast(team)); }

/// From the first `inside` of all members to the others: one for each zero among the bits of the last of them.
int edges_leaving(std::int64_t inside, std::int64_t members) {
  int edges = 0;
  for (std::int64_t bit = 1; bit < members; bit *= 2)
    if (((inside - 1) & bit) == 0 && ((inside - 1) & -bit) + bit < members) ++edges;
  return edges;
}

/// The longer of the deepest path and the dealings of the root, and of each domain around it, with all its children.
Cost one_way_cost(const Pricing& call, Round hop) {
  Cost cost = call.relayed(hop, tree_depth);
  for (const Level level : kAllLevels) {
    if (!call.shape().has(level)) continue;
    hop.reach = level;
    const std::int64_t members = level < Level::host ? call.shape().ranks_per_host : call.shape().ranks;
    hop.peers = edges_leaving(call.shape().ranks_in(level), members);
    if (hop.peers > 0) cost = at_once(cost, call.round(hop));
  }
  return cost;
}

Cost broadcast_cost(const Pricing& call) { return one_way_cost(call, {call.bytes(), Flow::multicast}); }
Cost reduce_cost(const Pricing& call) { return one_way_cost(call, {call.bytes(), Flow::in, 1}); }
Cost all_reduce_cost(const Pricing& call) { return overlapped(reduce_cost(call), broadcast_cost(call)); }

}  // namespace

Schedule reduce_up(const Node& node) {
  Schedule schedule{.rounds = node.height};
  Step& step = schedule.from(input(0), node.children).to(node.parent.value_or(output(0)));
  step.round = std::max(node.height - std::max(node.depth, 1), 0);
  return schedule;
}

Schedule broadcast_down(const Node& node) {
  Schedule schedule{.rounds = node.height};
  Step& step = schedule.from(node.parent.value_or(input(0))).to(output(0), node.children);
  step.round = node.children.empty() ? std::max(node.depth - 1, 0) : node.depth;
  return schedule;
}

Family tree_family() {
  return {
      via_hosts<Collective::broadcast, broadcast, broadcast_cost>("tree"),
      via_hosts<Collective::reduce, reduce, reduce_cost>("tree"),
      via_hosts<Collective::all_reduce, all_reduce, all_reduce_cost>("tree"),
  };
}

}  // namespace tutti
