// Finds the stragglers in the ranks' timings. No I/O.
#pragma once

#include <tutti/stragglers.hpp>

#include <map>
#include <span>

#include "rpc/group.hpp"
#include "watchdog/timing.hpp"

namespace tutti {

/// A rank that is late in one group only because it waits in another.
struct Victim {
  int rank = 0;
  std::string waits_in{};
};

struct Slowdowns {
  std::vector<Straggler> stragglers;  // of the group and of those within it, the costliest first
  std::vector<Victim> victims;
};

/// `timings` has one entry for each rank of `whole`. The result has one, by its id, for each group whose ranks are all
/// among them and have told theirs.
std::map<std::uint64_t, Slowdowns> find_stragglers(const Group& whole, std::span<const Timing> timings);

}  // namespace tutti
