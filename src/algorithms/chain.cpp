// A tree without branches: 0 ─ 1 ─ 2 ─ 3. It takes N-1 rounds, but nobody sends the buffer more than once, and tiles
// follow each other down the chain, so a large buffer takes little longer than one hop.
#include "algorithms/leaders.hpp"
#include "algorithms/tree.hpp"

namespace tutti {
namespace {

Node chain_node(const Team& team) {
  Node node{.depth = team.self, .height = team.size - 1};
  if (team.self > 0) node.parent = team.previous();
  if (team.self < team.size - 1) node.children = {team.next()};
  return node;
}

Schedule broadcast(const Team& team) { return broadcast_down(chain_node(team)); }
Schedule reduce(const Team& team) { return reduce_up(chain_node(team)); }

double depth_of(double members) { return members - 1; }
Cost broadcast_cost(const Pricing& call) { return call.relayed({call.bytes()}, depth_of); }
Cost reduce_cost(const Pricing& call) { return call.relayed({.bytes = call.bytes(), .folds = 1}, depth_of); }

}  // namespace

Family chain_family() {
  return {
      via_hosts<Collective::broadcast, broadcast, broadcast_cost>("chain"),
      via_hosts<Collective::reduce, reduce, reduce_cost>("chain"),
  };
}

}  // namespace tutti
