// The ring algorithms, as parts for others.
#pragma once

#include "algorithms/team.hpp"
#include "cost/cost.hpp"

namespace tutti {

Schedule ring_reduce_scatter(const Team& ring);
Schedule ring_all_gather(const Team& ring);
Schedule ring_all_reduce(const Team& ring);

/// One lap for every chunk. `folds` is as in Round.
Cost ring_lap_cost(const Pricing& call, double folds);

}  // namespace tutti
