// The direct algorithms, as parts for others.
#pragma once

#include "algorithms/team.hpp"
#include "cost/cost.hpp"

namespace tutti {

Schedule direct_broadcast(const Team& team);
Schedule direct_reduce(const Team& team);
Schedule direct_reduce_scatter(const Team& team);
Schedule direct_all_gather(const Team& team);
Schedule direct_all_reduce(const Team& team);
Schedule direct_all_to_all(const Team& team);

/// `chunks` says into how many messages each peer's bytes are cut.
Cost direct_broadcast_cost(const Pricing& call, double chunks);
Cost direct_reduce_cost(const Pricing& call, double chunks);

}  // namespace tutti
