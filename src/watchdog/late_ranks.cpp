// Ranks that work together take the same time for a step, and each spends it either busy or waiting. So whatever the
// pattern of calls, the rank that is busy longest is the one that waits least, if its waits in all groups are added up:
//
//   rank 0   ########..|########..|       A victim may be the last to arrive in one group,
//   rank 1   ########..|########..|       but then it has waited in another.
//   rank 2   ##########|##########|
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>

#include "watchdog/timed_job.hpp"

namespace tutti {
namespace {

// A straggler is busy for this much longer than the others. Each bound trades small faults against false alarms.
constexpr double kLeastExcess = 0.03;    // of their busy time
constexpr double kLeastShare = 0.005;    // of all the time
constexpr double kLeastPerCall = 20e-6;  // seconds: less comes from the calls themselves
/// In standard errors. More ranks give chance more tries, so a straggler needs half an error more for each doubling.
constexpr double kCertain = 4;
constexpr double kLikely = 3;
/// The others' waits for a straggler may be spread over its groups. It is named in those that have this much of them.
constexpr double kLeastPart = 0.2;
constexpr double kLeastLead = 0.01;
constexpr double kListening = 0.9;  // of the time
constexpr double kLeastOverlap = 0.02;
constexpr std::size_t kListenersAsked = 4;

PerBatch calls_of(const GroupTiming& timing, const TimeWindow& window) {
  return window.sum(timing, [](const Interval& interval) { return interval.collectives + interval.messages; });
}

// A rank that makes no calls does not wait either, but nobody keeps waiting for it.
bool is_active(const GroupTiming& timing, const TimeWindow& window) {
  const PerBatch calls = calls_of(timing, window);
  const auto idle = std::count_if(std::begin(calls), std::end(calls), [](double count) { return count < 0.5; });
  return idle <= static_cast<std::ptrdiff_t>(window.batches() / 8);
}

PerBatch share_waited(const GroupTiming& timing, const TimeWindow& window) {
  return window.sum(timing, &Interval::waited) / window.lengths();
}

// Whether a rank nearly always waits in `group`, and for more than `together` of the time with one other group.
bool waits_beside(const GroupTiming& group, const Timing& all, const TimeWindow& window, double together) {
  const double share = TrimmedMean(share_waited(group, window)).value;
  return share >= kListening && std::ranges::any_of(all, [&](const GroupTiming& other) {
           return &other != &group && is_active(other, window) &&
                  share + TrimmedMean(share_waited(other, window)).value > together;
         });
}

// Whether a thread of its own stays blocked in the group, as for commands, while the rank works elsewhere. Collectives
// often fill the time, so they must overlap with other waits, and then count for none of the group's ranks.
bool only_listens(const TimedJob& job, const GroupTiming& group, const Timing& all, const TimeWindow& window) {
  if (window.sum(group, &Interval::collectives).sum() == 0) return waits_beside(group, all, window, 1 - kLeastShare);
  const auto whole = job.groups.find(group.id);
  if (all.size() == 1 || whole == job.groups.end()) return false;
  const auto& [ranks, timings] = whole->second;
  for (std::size_t rank = 0; rank < std::min(ranks.size(), kListenersAsked); ++rank)
    if (waits_beside(*timings[rank], job.timings[ranks[rank]], window, 1 + kLeastOverlap)) return true;
  return false;
}

PerBatch share_waited(const TimedJob& job, const Timing& timing, const TimeWindow& window) {
  PerBatch total(window.batches());
  for (const GroupTiming& group : timing)
    if (!only_listens(job, group, timing, window)) total += share_waited(group, window);
  return total.apply([](double share) { return std::min(share, 1.0); });
}

std::uint64_t waited_for_messages(const Interval& interval) {
  std::uint64_t waited = 0;
  for (const PeerInterval& peer : interval.peers) waited += peer.waited;
  return waited;
}

// A pipeline may have a group for each pair of stages, so all waits for messages count in each group that has any.
PerBatch share_waited_in(const TimedJob& job, const GroupTiming& group, const Timing& all, const TimeWindow& window) {
  PerBatch share = share_waited(group, window);
  if (window.sum(group, &Interval::messages).sum() == 0) return share;
  for (const GroupTiming& other : all)
    if (&other != &group && !only_listens(job, other, all, window))
      share += window.sum(other, waited_for_messages) / window.lengths();
  return share;
}

/// For each of several ranks, what the rest of them do in each batch.
class Others {
 public:
  explicit Others(const std::map<int, PerBatch>& all) : sum_(all.begin()->second.size()), sorted_(sum_.size()) {
    for (const auto& [rank, series] : all) {
      sum_ += series;
      for (std::size_t batch = 0; batch < sum_.size(); ++batch) sorted_[batch].push_back(series[batch]);
    }
    for (std::vector<double>& values : sorted_) std::ranges::sort(values);
  }

  PerBatch mean_above(const PerBatch& own) const {
    return (sum_ - own) / static_cast<double>(sorted_[0].size() - 1) - own;
  }

  /// More than half of the others are this far above it.
  PerBatch median_above(const PerBatch& own) const {
    PerBatch above(own.size());
    for (std::size_t batch = 0; batch < own.size(); ++batch) {
      const std::vector<double>& values = sorted_[batch];
      const std::size_t middle = (values.size() - 2) / 2;
      above[batch] = values[own[batch] <= values[middle] ? middle + 1 : middle] - own[batch];
    }
    return above;
  }

 private:
  PerBatch sum_;
  std::vector<std::vector<double>> sorted_;
};

/// One group over one window. Ranks have the group's numbers.
class Comparison {
 public:
  Comparison(const TimedJob& job, const TimedGroup& group, const TimeWindow& window)
      : job_(job), group_(group), window_(window) {
    for (int rank = 0; rank < std::ssize(group.ranks); ++rank) {
      if (!is_active(timing(rank), window)) continue;
      here_[rank] = share_waited_in(job, timing(rank), job.timings[group.ranks[rank]], window);
      everywhere_[rank] = share_waited(job, job.timings[group.ranks[rank]], window);
    }
    if (here_.size() > 1) allow_for_leads();
  }

  /// The share of the time that each straggler costs, by rank.
  std::map<int, double> judge(std::vector<Victim>& victims) {
    std::map<int, double> stragglers;
    if (here_.size() < 2) return stragglers;
    const Others here(here_), everywhere(everywhere_);
    for (const auto& [rank, own] : here_) {
      const PerBatch lag = everywhere.median_above(everywhere_[rank]);
      const double cost = TrimmedMean(lag).value;
      if (is_late(rank, lag)) {
        const TrimmedMean lag_here(here.mean_above(own));
        if (lag_here.value >= kLeastPart * cost && lag_here.exceeds(kLikely) &&
            (behind_.contains(rank) || share_awaited(rank) >= kLeastPart * cost) &&
            is_late(rank, in_whole_job().median_above(everywhere_[rank])))
          stragglers[rank] = cost;
      } else if (const PerBatch lag_here = here.median_above(own);
                 is_late(rank, lag_here) && cost < TrimmedMean(lag_here).value / 2) {
        note_victim(rank, victims);
      }
    }
    return stragglers;
  }

 private:
  const GroupTiming& timing(int rank) const { return *group_.timings[rank]; }

  // `lag`: how much more of each batch the others wait.
  bool is_late(int rank, const PerBatch& lag) const {
    const TrimmedMean mean(lag);
    const double others_busy = 1 - TrimmedMean(everywhere_.at(rank)).value - mean.value;
    const double least_for_calls = kLeastPerCall * calls_of(timing(rank), window_).sum() / window_.length().count();
    const PerBatch lengths = window_.lengths();
    const double usual_length = TrimmedMean(lengths).value * static_cast<double>(lengths.size());
    return mean.value >= std::max({kLeastExcess * others_busy, kLeastShare, least_for_calls}) &&
           mean.exceeds(kCertain + std::log2(static_cast<double>(job_.timings.size())) / 2) &&
           (lag * lengths).sum() >= usual_length * mean.value / 2 &&  // what was trimmed does not make up for it
           std::max(lag[0], lag[1]) >= mean.value / 2;                // and it is not over
  }

  // The others' waits in collectives, and in messages with this rank. The rest they owe to each other.
  double share_awaited(int rank) const {
    const auto in_collectives = [](const Interval& interval) {
      return interval.waited - std::min(interval.waited, waited_for_messages(interval));
    };
    double waited = 0;
    for (const auto& [other, unused] : here_)
      if (other != rank)
        waited += window_.sum(timing(other), in_collectives).sum() / static_cast<double>(here_.size() - 1) +
                  window_.sum(timing(other), rank, &PeerInterval::waited).sum();
    return waited / window_.lengths().sum();
  }

  // All ranks that some chain of calls ties to this group. In a small group, a rank with little to do would make an
  // ordinary one seem late.
  const Others& in_whole_job() {
    if (in_whole_job_) return *in_whole_job_;
    std::map<int, PerBatch> waits;  // by rank of the whole
    std::vector<int> unvisited;
    for (const auto& [rank, series] : everywhere_) waits[unvisited.emplace_back(group_.ranks[rank])] = series;
    for (std::set<std::uint64_t> seen; !unvisited.empty();) {
      const Timing& groups = job_.timings[unvisited.back()];
      unvisited.pop_back();
      for (const GroupTiming& own : groups) {
        const auto group = job_.groups.find(own.id);
        if (group == job_.groups.end() || !is_active(own, window_) || !seen.insert(own.id).second) continue;
        for (const GroupTiming* member : group->second.timings)
          if (const int rank = group->second.ranks[member->rank]; !waits.contains(rank) && is_active(*member, window_))
            waits[unvisited.emplace_back(rank)] = share_waited(job_, job_.timings[rank], window_);
      }
    }
    return in_whole_job_.emplace(waits);
  }

  void note_victim(int rank, std::vector<Victim>& victims) const {
    const GroupTiming* longest = nullptr;
    double most = kLeastShare;
    for (const GroupTiming& other : job_.timings[group_.ranks[rank]])
      if (const double share = TrimmedMean(share_waited(other, window_)).value; &other != &timing(rank) && share > most)
        std::tie(longest, most) = std::pair(&other, share);
    if (longest != nullptr && std::ranges::count(victims, rank, &Victim::rank) == 0)
      victims.push_back({rank, longest->name});
  }

  // By rank: those with which it shares calls, and how many of them they complete for each one of its own.
  std::map<int, std::map<int, double>> relative_paces() const {
    std::map<int, std::map<int, double>> paces;
    const auto compare = [&](int first, const PerBatch& its_calls, int second, const PerBatch& matching_calls) {
      if (first == second || !(TrimmedMean(matching_calls).value >= 0.5)) return;
      const TrimmedMean lead((its_calls - matching_calls) / TrimmedMean(matching_calls).value);
      if (lead.value >= kLeastLead && lead.exceeds(kLikely))
        paces[first][second] = 1 / (paces[second][first] = 1 + lead.value);
      paces[first].emplace(second, 1);
      paces[second].emplace(first, 1);
    };
    const auto lists_all_peers = [&](int rank) {
      return std::ranges::all_of(timing(rank).intervals,
                                 [](const Interval& one) { return one.peers.size() < Interval::kMostPeers; });
    };
    std::map<int, PerBatch> collectives;
    for (const auto& [rank, unused] : here_) collectives[rank] = window_.sum(timing(rank), &Interval::collectives);
    const auto& [slowest, fewest] =
        *std::ranges::min_element(collectives, {}, [](const auto& entry) { return entry.second.sum(); });
    for (const auto& [rank, counts] : collectives) {
      compare(rank, counts, slowest, fewest);
      for (const int peer : peers_of(timing(rank)))
        if (here_.contains(peer) && lists_all_peers(rank) && lists_all_peers(peer))
          compare(rank, window_.sum(timing(rank), peer, &PeerInterval::sends), peer,
                  window_.sum(timing(peer), rank, &PeerInterval::receives));
    }
    return paces;
  }

  // Where data flows one way, a sender runs ahead of a slow rank and does not wait until the buffers are full. It is
  // credited with the time that it would have waited at that rank's pace.
  void allow_for_leads() {
    std::map<int, std::map<int, double>> relative = relative_paces();
    while (!relative.empty()) {
      std::map<int, double> paces = {{relative.begin()->first, 1}};
      for (std::vector<int> unvisited = {relative.begin()->first}; !unvisited.empty();) {
        const auto visited = relative.extract(unvisited.back());
        unvisited.pop_back();
        for (const auto& [other, ratio] : visited.mapped())
          if (paces.emplace(other, paces[visited.key()] * ratio).second) unvisited.push_back(other);
      }
      const auto [slowest, fastest] = std::ranges::minmax_element(paces, {}, [](auto& entry) { return entry.second; });
      for (const auto& [rank, pace] : paces) {
        const PerBatch credit = (1.0 - everywhere_[rank]) * (1 - slowest->second / pace);
        here_[rank] += credit;
        everywhere_[rank] += credit;
        if (pace * (1 + kLeastLead) < fastest->second) behind_.insert(rank);
      }
    }
  }

  const TimedJob& job_;
  const TimedGroup& group_;
  const TimeWindow& window_;
  std::map<int, PerBatch> here_;        // the share of each batch that an active rank waits in this group,
  std::map<int, PerBatch> everywhere_;  // and in all of its groups
  std::set<int> behind_;                // ranks that others run ahead of
  std::optional<Others> in_whole_job_;
};

}  // namespace

std::vector<Blame> find_late_ranks(const TimedJob& job, std::uint64_t id, std::vector<Victim>& victims) {
  const TimedGroup& group = job.groups.at(id);
  const GroupTiming* const busiest = std::ranges::max(group.timings, {}, [](const GroupTiming* timing) {
    return std::transform_reduce(timing->intervals.begin(), timing->intervals.end(), std::uint64_t{0}, std::plus{},
                                 std::mem_fn(&Interval::weight));
  });
  std::vector<Blame> blames;
  for (const TimeWindow& window : TimeWindow::of(*busiest))
    for (const auto& [rank, share] : Comparison(job, group, window).judge(victims)) {
      if (std::ranges::count(blames, group.ranks[rank], &Blame::rank) > 0) continue;
      blames.push_back({id, group.ranks[rank], Straggler::Cause::late, share, window.length()});
    }
  std::erase_if(victims, [&](const Victim& victim) {
    return std::ranges::count(blames, group.ranks[victim.rank], &Blame::rank) > 0;
  });
  return blames;
}

}  // namespace tutti
