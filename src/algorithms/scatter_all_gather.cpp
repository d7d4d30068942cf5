// The root deals one chunk to each of the others, which share them round a ring; a reduce goes the opposite way. Nobody
// moves the buffer more than once, as in a chain, but even a buffer of a few tiles keeps every link busy.
#include "algorithms/leaders.hpp"
#include "algorithms/ring.hpp"

namespace tutti {
namespace {

/// Everyone but the root. Chunk k belongs to member k of this ring, which is member k+1 of the team.
Team ring_without_root(const Team& team) {
  return {team.self == 0 ? 0 : team.self - 1, team.size - 1, [&](int member) { return team.rank_of(member + 1); }};
}

Schedule broadcast(const Team& team) {
  if (team.size == 1) return alone();
  const Team ring = ring_without_root(team);
  Schedule scatter{ring.size};
  if (team.self == 0)
    for (int chunk = 0; chunk < ring.size; ++chunk) scatter.from(input(chunk)).to(output(chunk), ring.member(chunk));
  else
    scatter.from(team.member(0)).to(output(ring.self));
  return then(std::move(scatter), only_if(team.self != 0, ring_all_gather(ring)));
}

Schedule reduce(const Team& team) {
  if (team.size == 1) return alone();
  const Team ring = ring_without_root(team);
  Schedule gather{ring.size};
  if (team.self == 0)
    for (int chunk = 0; chunk < ring.size; ++chunk) gather.from(input(chunk), ring.member(chunk)).to(output(chunk));
  else
    gather.from(input(ring.self)).to(team.member(0));
  return then(only_if(team.self != 0, partial(ring_reduce_scatter(ring))), std::move(gather));
}

template <Flow at_root>
Cost cost(const Pricing& call) {
  if (call.shape().ranks == 1) return {};
  const double folds = at_root == Flow::in ? 1 : 0;
  Shape others = call.shape();
  others.ranks -= 1;
  const Pricing ring = call.among(others);
  const Cost dealing = call.round_with_all({ring.block(), at_root, folds}), lap = ring_lap_cost(ring, folds);
  Cost both = overlapped(dealing, lap);
  for (const Level level : kAllLevels)  // the root shares any other uplink with members of the ring
    if (level != Level::host) both.uplinks[level] = dealing.uplinks[level] + lap.uplinks[level];
  return both;
}

}  // namespace

Family scatter_all_gather_family() {
  return {
      via_hosts<Collective::broadcast, broadcast, cost<Flow::out>>("scatter_all_gather"),
      via_hosts<Collective::reduce, reduce, cost<Flow::in>>("scatter_all_gather"),
  };
}

}  // namespace tutti
