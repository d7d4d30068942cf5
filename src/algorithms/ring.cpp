// Each rank only ever receives from the one before it and sends to the one after it. No algorithm sends fewer bytes,
// and none takes more rounds.
#include "algorithms/ring.hpp"

#include "algorithms/algorithm.hpp"

namespace tutti {

// Each chunk travels once around the ring and gains one rank's share at every hop.
// N-1 rounds; a rank sends (N-1)/N of the buffer.
Schedule ring_reduce_scatter(const Team& ring) {
  if (ring.size == 1) return alone();
  Schedule schedule{ring.size};
  schedule.round().from(input(ring.behind(1))).to(ring.next());
  for (int hop = 2; hop < ring.size; ++hop)
    schedule.round().from(ring.previous(), input(ring.behind(hop))).to(ring.next());
  schedule.from(ring.previous(), input(ring.self)).to(output(ring.self));
  return schedule;
}

// Each chunk travels once around the ring and leaves a copy at every hop.
Schedule ring_all_gather(const Team& ring) {
  if (ring.size == 1) return alone();
  Schedule schedule{ring.size};
  schedule.round().from(input(ring.self)).to(output(ring.self), ring.next());
  for (int hop = 1; hop < ring.size - 1; ++hop)
    schedule.round().from(ring.previous()).to(output(ring.behind(hop)), ring.next());
  schedule.from(ring.previous()).to(output(ring.ahead(1)));
  return schedule;
}

Schedule ring_all_reduce(const Team& ring) { return then(ring_reduce_scatter(ring), ring_all_gather(ring)); }

Cost ring_lap_cost(const Pricing& call, double folds) {
  return (call.ranks() - 1) * call.round({.bytes = call.block(), .folds = folds});
}

Family ring_family() {
  return {
      {Collective::reduce_scatter, "ring", blocks_in_topology_order<ring_reduce_scatter>,
       [](const Pricing& call) { return ring_lap_cost(call, 1); }},
      {Collective::all_gather, "ring", blocks_in_topology_order<ring_all_gather>,
       [](const Pricing& call) { return ring_lap_cost(call, 0); }},
      {Collective::all_reduce, "ring", in_topology_order<ring_all_reduce>,
       [](const Pricing& call) { return 2 * ring_lap_cost(call, 0.5); }},
  };
}

}  // namespace tutti
