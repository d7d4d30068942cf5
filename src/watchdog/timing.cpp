#include "watchdog/timing.hpp"

#include <algorithm>
#include <functional>

namespace tutti {
namespace {

constexpr std::ptrdiff_t kMergedAtOnce = 4;
constexpr std::uint64_t kGreatestWeight = 256;
constexpr std::ptrdiff_t kMostOfOneWeight = Interval::kMostKept / 5;  // there are five weights

void keep_busiest(std::vector<PeerInterval>& peers) {
  if (peers.size() <= Interval::kMostPeers) return;
  std::ranges::stable_sort(peers, std::greater{},
                           [](const PeerInterval& one) { return std::pair(one.sent.bytes, one.sends + one.receives); });
  peers = {peers.begin(), peers.begin() + Interval::kMostPeers};
}

bool is_sound(const GroupTiming& group) {
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < group.size; };
  const auto is_sound_interval = [&](const Interval& interval) {
    return interval.length > 0 && interval.weight > 0 && interval.weight <= kGreatestWeight &&
           std::ranges::all_of(interval.peers, is_rank, &PeerInterval::peer);
  };
  return is_rank(group.rank) && std::ranges::all_of(group.intervals, is_sound_interval) &&
         std::ranges::all_of(group.usage, [](const CallTotals& usage) { return usage.collective <= Collective::recv; });
}

}  // namespace

void Interval::operator+=(const Interval& next) {
  for (const auto total :
       {&Interval::length, &Interval::weight, &Interval::waited, &Interval::collectives, &Interval::messages})
    this->*total += next.*total;
  for (const PeerInterval& more : next.peers) {
    auto peer = std::ranges::find(peers, more.peer, &PeerInterval::peer);
    if (peer == peers.end()) peer = peers.insert(peer, {more.peer});
    for (const auto total : {&PeerInterval::sends, &PeerInterval::receives, &PeerInterval::waited})
      (*peer).*total += more.*total;
    peer->sent += more.sent;
  }
  keep_busiest(peers);
}

void extend(std::vector<Interval>& history, Interval next) {
  keep_busiest(next.peers);
  history.push_back(std::move(next));
  for (std::uint64_t weight = 1; weight <= kGreatestWeight; weight *= kMergedAtOnce) {
    if (std::ranges::count(history, weight, &Interval::weight) < kMostOfOneWeight) return;
    const auto oldest = std::ranges::find(history, weight, &Interval::weight);
    if (weight == kGreatestWeight) return void(history.erase(oldest));
    std::for_each(oldest + 1, oldest + kMergedAtOnce, [&](const Interval& later) { *oldest += later; });
    history.erase(oldest + 1, oldest + kMergedAtOnce);
  }
}

std::set<int> peers_of(const GroupTiming& timing) {
  std::set<int> peers;
  for (const Interval& interval : timing.intervals)
    for (const PeerInterval& one : interval.peers) peers.insert(one.peer);
  return peers;
}

std::string encode(Timing timing, std::size_t most_bytes) {
  for (bool shortened = true; shortened;) {
    if (std::string bytes = pack(timing); bytes.size() <= most_bytes) return bytes;
    shortened = false;
    for (GroupTiming& group : timing) {
      shortened |= !group.intervals.empty();
      group.intervals.erase(group.intervals.begin(), group.intervals.end() - std::ssize(group.intervals) * 3 / 4);
    }
  }
  return {};
}

Timing decode_timing(std::string_view bytes) {
  std::optional<Timing> timing = unpack<Timing>(bytes);
  return timing && std::ranges::all_of(*timing, is_sound) ? std::move(*timing) : Timing{};
}

}  // namespace tutti
