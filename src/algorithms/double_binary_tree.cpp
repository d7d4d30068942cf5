// Two binary trees, each of which reduces and broadcasts half the buffer. Whoever has children in one tree is a leaf
// in the other. 2 log N rounds, and no rank sends more than twice the buffer.
//
//          3                 2
//      1       5         0       4
//    0   2   4   6     3   5   1   6
#include <algorithm>

#include "algorithms/leaders.hpp"
#include "algorithms/tree.hpp"

namespace tutti {
namespace {

/// The root of the subtree that holds the positions from `begin` up to `end`. Its left half is always full.
int root_of(int begin, int end) { return begin + (1 << floor_log2(end - begin)) - 1; }

/// In the first tree member k stands at position k, and the leaves are at the even positions. In the second, the odd
/// members are the leaves. They stand three places back rather than one, or they would meet their children of the first
/// tree again, and tiles on their way up would queue on one link behind those on their way down.
Node binary_node(const Team& team, int tree) {
  const int moved = tree == 0 ? 0 : team.size / 2 * 2;
  const auto at = [&](int position) {
    if (position >= moved) return team.member(position);
    return team.member(position % 2 == 1 ? position - 1 : (position + 3) % moved);
  };
  int self = team.self;
  if (self < moved) self = self % 2 == 0 ? self + 1 : (self + moved - 3) % moved;

  Node node{.height = floor_log2(team.size)};
  int begin = 0;
  int end = team.size;
  for (int root = root_of(begin, end); root != self; root = root_of(begin, end)) {
    node.parent = at(root);
    ++node.depth;
    if (self < root) end = root;
    if (self > root) begin = root + 1;
  }
  if (begin < self) node.children.push_back(at(root_of(begin, self)));
  if (self + 1 < end) node.children.push_back(at(root_of(self + 1, end)));
  return node;
}

Schedule on_both_trees(Schedule (*half)(const Node&), const Team& team) {
  const auto on_tree = [&](int tree) {
    return renumbered(half(binary_node(team, tree)), 2, [=](int) { return tree; });
  };
  return alongside(on_tree(0), on_tree(1));
}

Schedule all_reduce(const Team& team) {
  if (team.size == 1) return alone();
  return then(on_both_trees(reduce_up, team), on_both_trees(broadcast_down, team));
}

Cost cost(const Pricing& call) {
  // A rank has up to four peers each way: a parent in each tree, and two children in one.
  const double peers = std::min(call.ranks(), 4.0) / 2;
  return call.relayed({.bytes = call.bytes() / 2, .folds = 1, .peers = peers}, tree_depth) +
         call.relayed({.bytes = call.bytes() / 2, .peers = peers}, tree_depth);
}

}  // namespace

Family double_binary_tree_family() {
  return {via_hosts<Collective::all_reduce, all_reduce, cost>("double_binary_tree")};
}

}  // namespace tutti
