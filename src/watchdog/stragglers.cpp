#include "watchdog/stragglers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"
#include "watchdog/timed_job.hpp"

namespace tutti {
namespace {

TimedJob sort_by_group(const Group& whole, std::span<const Timing> timings) {
  TimedJob job{whole, timings};
  for (int rank = 0; rank < whole.size(); ++rank)
    for (const GroupTiming& timing : timings[rank]) {
      if (timing.size > whole.size()) continue;
      TimedGroup& group = job.groups[timing.id];
      if (group.ranks.empty()) group = {std::vector<int>(timing.size), std::vector<const GroupTiming*>(timing.size)};
      if (timing.size != std::ssize(group.ranks)) continue;
      group.ranks[timing.rank] = rank;
      group.timings[timing.rank] = &timing;
    }
  std::erase_if(job.groups, [](const auto& entry) { return std::ranges::count(entry.second.timings, nullptr) > 0; });
  return job;
}

bool contains(const TimedJob& job, std::uint64_t outer, const TimedGroup& inner) {
  return std::ranges::all_of(
      inner.ranks, [&](int rank) { return std::ranges::count(job.timings[rank], outer, &GroupTiming::id) > 0; });
}

std::string describe(const Blame& blame, const std::string& who, const std::string& group) {
  if (blame.cause == Straggler::Cause::late)
    return fmt::format("{} arrives late in group \"{}\". The others lost {:.1f}% of the last {} to it.", who, group,
                       100 * blame.share, format_time(blame.window));
  return fmt::format(
      "{} has a slow link in group \"{}\": its host's flows reach {}, and those of other hosts {}. The others lost "
      "{:.1f}% of the last {} to it.",
      who, group, format_bandwidth(blame.rate), format_bandwidth(blame.usual_rate), 100 * blame.share,
      format_time(blame.window));
}

}  // namespace

const char* name(Straggler::Cause cause) { return cause == Straggler::Cause::late ? "late" : "link"; }

std::map<std::uint64_t, Slowdowns> find_stragglers(const Group& whole, std::span<const Timing> timings) {
  const TimedJob job = sort_by_group(whole, timings);
  std::map<std::uint64_t, Slowdowns> findings;
  std::vector<Blame> blames;
  for (const auto& [id, group] : job.groups)
    std::ranges::copy(find_late_ranks(job, id, findings[id].victims), std::back_inserter(blames));
  // Data piles up at a late rank, and then keeps its link busy for longer than the others.
  std::set<int> late_hosts;
  for (const Blame& blame : blames) late_hosts.insert(whole.peer(blame.rank).location.host);
  for (const Blame& blame : find_slow_links(job))
    if (!late_hosts.contains(whole.peer(blame.rank).location.host)) blames.push_back(blame);
  std::ranges::stable_sort(blames, std::greater{}, &Blame::share);

  for (const Blame& blame : blames)
    for (const GroupTiming& around : timings[blame.rank]) {
      const TimedGroup& where = job.groups.at(blame.group);
      if (!findings.contains(around.id) || !contains(job, around.id, where)) continue;
      std::vector<Straggler>& list = findings[around.id].stragglers;
      const auto is_same = [&](const Straggler& one) { return one.rank == around.rank && one.cause == blame.cause; };
      if (std::ranges::any_of(list, is_same)) continue;
      const PeerAddress& peer = whole.peer(blame.rank);
      list.push_back({around.rank, peer.job_rank, peer.host_name, blame.cause, blame.share, blame.window, where.name(),
                      describe(blame, locate(peer.job_rank, peer), where.name())});
    }
  return findings;
}

}  // namespace tutti
