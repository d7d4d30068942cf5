#include "algorithms/leaders.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "algorithms/direct.hpp"
#include "base/names.hpp"

namespace tutti {
namespace {

/// `leaders` is the team as this rank's leader sees it. That leader is member 0 of `crew`.
Schedule via_leaders(Collective collective, TeamAlgorithm algorithm, const Team& leaders, const Team& crew) {
  Schedule schedule = only_if(crew.self == 0, algorithm(leaders));
  const int chunks = schedule.chunks;
  if (reduces(collective)) schedule = then(partial(for_each_chunk(chunks, direct_reduce(crew))), std::move(schedule));
  if (collective == Collective::reduce) return schedule;
  return then(std::move(schedule), for_each_chunk(chunks, direct_broadcast(crew)));
}

/// The same team, counted from member `first`.
Team starting_at(int first, const Team& team) {
  return {team.behind(first), team.size, [=](int member) { return team.rank_of((first + member) % team.size); }};
}

double chunks_of(const Cost& cost, const Pricing& call) { return cost.chunk > 0 ? call.bytes() / cost.chunk : 1; }

}  // namespace

Schedule via_hosts(Collective collective, TeamAlgorithm algorithm, int rank, const Topology& topology, int root) {
  if (topology.hosts() == 1) return algorithm(starting_at(topology.position_of(root), everyone(rank, topology)));

  const auto leader_of = [&](int host) { return host == topology.host_of(root) ? root : topology.ranks_on(host)[0]; };
  const int host = topology.host_of(rank);
  const Team leaders{host, topology.hosts(), leader_of};
  return via_leaders(collective, algorithm, starting_at(topology.host_of(root), leaders),
                     starting_at(topology.local_rank_of(leader_of(host)), neighbours(rank, topology)));
}

Cost via_hosts_cost(Collective collective, CostFunction cost, const Pricing& call) {
  const bool has_crews = call.shape().hosts > 1;
  const Cost across = cost(has_crews ? call.one_rank_per_host() : call);
  const Pricing crew = has_crews ? call.one_host() : call.among({});
  const Cost up = direct_reduce_cost(crew, chunks_of(across, call));
  const Cost down = direct_broadcast_cost(crew, chunks_of(across, call));
  if (collective == Collective::broadcast) return across + down;
  if (collective == Collective::reduce) return (up + across).sending(call.bytes());
  return across + overlapped(up, down);
}

Schedule via_pairs(TeamAlgorithm all_reduce, const Team& team) {
  const auto leaders = static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size)));
  const int pairs = team.size - leaders;
  if (pairs == 0) return all_reduce(team);

  const auto first_of = [=](int crew) { return crew + std::min(crew, pairs); };
  const int crew = team.self < 2 * pairs ? team.self / 2 : team.self - pairs;
  return via_leaders(Collective::all_reduce, all_reduce,
                     {crew, leaders, [&](int leader) { return team.rank_of(first_of(leader)); }},
                     {team.self - first_of(crew), crew < pairs ? 2 : 1,
                      [&](int member) { return team.rank_of(first_of(crew) + member); }});
}

Cost via_pairs_cost(Cost (*exchange)(const Pricing& call, double distance, Level reach), const Pricing& call) {
  Shape leaders = call.shape();
  leaders.ranks = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(leaders.ranks)));
  const std::int64_t pairs = call.shape().ranks - leaders.ranks;
  // The highest level at which aligned runs of `length` members straddle domains: of leaders if `paired`, else of
  // ranks.
  const auto reach_of = [&](std::int64_t length, bool paired) {
    Level reach = Level::rank;
    for (const Level level : kAllLevels) {
      if (!leaders.has(level)) continue;
      const std::int64_t size = leaders.ranks_in(level);
      // Every domain's first leader stands at a multiple of this.
      const std::int64_t grain = paired ? std::gcd(size % 2 == 1 ? 1 : size / 2, pairs) : size;
      if (grain % length != 0) reach = level;
    }
    return reach;
  };
  Cost among_leaders;
  for (std::int64_t distance = 1; distance < leaders.ranks; distance *= 2)
    among_leaders += exchange(call.among(leaders), static_cast<double>(distance), reach_of(2 * distance, pairs > 0));
  if (pairs == 0) return among_leaders;

  Round pair{.bytes = call.bytes(), .messages = chunks_of(among_leaders, call), .reach = reach_of(2, false)};
  const Cost down = call.round(pair);
  pair.flow = Flow::in;
  pair.folds = 1;
  return among_leaders + overlapped(call.round(pair), down);
}

}  // namespace tutti
