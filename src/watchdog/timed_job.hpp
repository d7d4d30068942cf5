// The ranks' timings, sorted by group, and the two searches in them.
#pragma once

#include <map>
#include <span>

#include "watchdog/stragglers.hpp"
#include "watchdog/time_window.hpp"

namespace tutti {

/// A group of which every rank has told its timing.
struct TimedGroup {
  std::vector<int> ranks;  // by its own: the number in the whole
  std::vector<const GroupTiming*> timings;

  const std::string& name() const { return timings.front()->name; }
};

struct TimedJob {
  const Group& whole;
  std::span<const Timing> timings;  // by rank
  std::map<std::uint64_t, TimedGroup> groups{};
};

/// A straggler, in the group where the others wait for it.
struct Blame {
  std::uint64_t group = 0;
  int rank = 0;  // in the whole
  Straggler::Cause cause = Straggler::Cause::late;
  double share = 0;
  Seconds window{};
  double rate = 0;  // of a link, in bytes a second
  double usual_rate = 0;
};

std::vector<Blame> find_late_ranks(const TimedJob& job, std::uint64_t group, std::vector<Victim>& victims);
std::vector<Blame> find_slow_links(const TimedJob& job);

}  // namespace tutti
