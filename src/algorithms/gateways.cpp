// The hierarchical all_to_all. On each host, one rank is the gateway to each other host. It collects its neighbours'
// blocks for that host and sends them back to back over one link, and it hands out those that come from there. A host
// then deals with H-1 links and not with L×(N-L), at the price of two more copies within hosts.
//
//   host 0          host 1
//   rank 1 ┐      ┌ rank 4
//   rank 0 ┼──────┼ rank 3
//   rank 2 ┘      └ rank 5
#include <algorithm>
#include <cmath>

#include "algorithms/algorithm.hpp"
#include "algorithms/direct.hpp"

namespace tutti {
namespace {

/// The other hosts are dealt to a host's ranks in turn.
int gateway(const Topology& topology, int host, int other) {
  const std::span<const int> ranks = topology.ranks_on(host);
  return ranks[((other - host + topology.hosts()) % topology.hosts() - 1) % std::ssize(ranks)];
}

// All ranks list their steps in one order of the blocks, so each block finishes its way before the next is needed.
Schedule all_to_all(int rank, const Topology& topology, int /*root*/) {
  const int host = topology.host_of(rank);
  const Team crew = neighbours(rank, topology);
  Schedule schedule = renumbered(direct_all_to_all(crew), topology.size(), crew.rank_of);
  if (topology.hosts() == 1) return schedule;
  schedule.rounds = 3;
  const auto add = [&](int round, Place source, Place destination, int chunk) {
    schedule.from(source).to(destination).carrying(chunk).round = round;
  };

  const auto send_to = [&](int other) {
    const int exit = gateway(topology, host, other), entry = gateway(topology, other, host);
    for (const int destination : topology.ranks_on(other)) {
      if (rank != exit) {
        add(0, input(destination), peer(exit), destination);
        continue;
      }
      for (int distance = 1; distance <= crew.size; ++distance)  // its own last, which would otherwise leave alone
        add(1, distance < crew.size ? crew.member(crew.ahead(distance)) : input(destination), peer(entry), destination);
    }
  };
  int held = 0;
  const auto take_from = [&](int other) {
    if (rank != gateway(topology, host, other)) return;
    for (int block = 0; block < crew.size * std::ssize(topology.ranks_on(other)); ++block)
      add(1, peer(gateway(topology, other, host)), scratch(held++), rank);
  };
  const Team hosts{host, topology.hosts()};
  for (int distance = 1; distance < hosts.size; ++distance) {  // and at each distance, by the sending host
    const bool takes_first = hosts.behind(distance) < host;
    if (takes_first) take_from(hosts.behind(distance));
    send_to(hosts.ahead(distance));
    if (!takes_first) take_from(hosts.behind(distance));
  }

  // Only now has every input left, as a call in place needs.
  held = 0;
  for (int distance = 1; distance < hosts.size; ++distance) {
    const int other = hosts.behind(distance), entry = gateway(topology, host, other);
    const std::span<const int> sources = topology.ranks_on(other);
    const int first = topology.local_rank_of(gateway(topology, other, host)) + 1;
    for (const int destination : topology.ranks_on(host)) {
      if (rank != entry && rank != destination) continue;
      for (int index = 0; index < std::ssize(sources); ++index) {
        const int source = sources[(first + index) % std::ssize(sources)];
        add(2, rank == entry ? scratch(held++) : peer(entry), rank == destination ? output(source) : peer(destination),
            source);
      }
    }
  }
  return schedule;
}

Cost cost(const Pricing& call) {
  const Pricing host = call.one_host();
  const Cost exchange = host.round_with_all({call.block()});
  if (call.shape().hosts == 1) return exchange;
  const double local_size = host.ranks(), others = static_cast<double>(call.shape().hosts - 1);
  const double served = std::ceil(others / local_size);  // hosts, by the busiest gateway

  // A gateway has a block of each neighbour for each rank that it serves. All gateways of a host work at once.
  const auto with_neighbours = [&](Flow flow, double blocks) {
    Cost round = host.round_with_all({.bytes = blocks * call.block(), .flow = flow, .messages = blocks});
    round.all_calls *= others / served;
    round.all_copies *= others / served;
    return round;
  };
  const Cost collect = at_once(exchange, with_neighbours(Flow::in, 1 + served * local_size));
  const Cost hand_out = with_neighbours(Flow::out, served * local_size);

  // Hosts exchange as single ranks would, but their gateways share the work of starting the messages.
  const double blocks = local_size * local_size;
  const Pricing hosts = call.one_rank_per_host();
  const Round crossing{.bytes = blocks * call.block(), .peers = served, .messages = blocks};
  Cost across = hosts.round_with_all(crossing);
  across.overhead = hosts.round(crossing).overhead;
  const double sent = exchange.sent + (others - served) * local_size * call.block() + across.sent * served / others;
  return (overlapped(collect, hand_out) + across).sending(sent + hand_out.sent);
}

}  // namespace

Family gateways_family() { return {{Collective::all_to_all, "hierarchical", all_to_all, cost, Trait::relays}}; }

}  // namespace tutti
