#include "watchdog/time_window.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tutti {
namespace {

constexpr std::uint64_t kBatches = 16;
constexpr std::size_t kFewestBatches = 10;
constexpr std::uint64_t kShortestWindow = 128;  // intervals
constexpr std::uint64_t kLongestWindow = 8192;
/// A window is forgotten when its group has been idle for this long, and for longer than the window lasted.
constexpr Seconds kForgottenAfter{60};

}  // namespace

std::vector<TimeWindow> TimeWindow::of(const GroupTiming& timing) {
  std::vector<TimeWindow> windows;
  if (timing.intervals.empty()) return windows;
  // The other ranks' histories may not cover this one's last interval yet.
  const auto latest = timing.intervals.rbegin() + 1;
  const auto end = static_cast<double>(timing.age) + static_cast<double>(timing.intervals.back().length);
  std::uint64_t available = 0;
  std::for_each(latest, timing.intervals.rend(), [&](const Interval& interval) { available += interval.weight; });

  for (std::uint64_t wanted = kShortestWindow; wanted <= kLongestWindow; wanted *= 4) {
    const std::uint64_t total = std::min(wanted, available);
    TimeWindow window;
    window.edges_ = {end};
    double age = end;
    std::uint64_t taken = 0;
    for (auto interval = latest; taken < total; ++interval) {
      const std::uint64_t batch = taken * kBatches / total;
      taken += interval->weight;
      age += static_cast<double>(interval->length);
      if (taken * kBatches / total > batch) window.edges_.push_back(age);
    }
    if (window.batches() >= kFewestBatches &&
        from_microseconds(timing.age) < std::max(kForgottenAfter, window.length()))
      windows.push_back(std::move(window));
    if (wanted >= available) break;
  }
  return windows;
}

TimeWindow TimeWindow::coarser(std::size_t count) const {
  TimeWindow coarse;
  for (std::size_t edge = 0; edge <= count; ++edge) coarse.edges_.push_back(edges_[edge * batches() / count]);
  return coarse;
}

PerBatch TimeWindow::lengths() const {
  PerBatch lengths(batches());
  for (std::size_t batch = 0; batch < batches(); ++batch) lengths[batch] = edges_[batch + 1] - edges_[batch];
  return lengths;
}

PerBatch TimeWindow::sum(const GroupTiming& timing, const std::function<std::uint64_t(const Interval&)>& amount) const {
  PerBatch sums(batches());
  auto end = static_cast<double>(timing.age);
  std::size_t first = 0;
  for (auto interval = timing.intervals.rbegin(); interval != timing.intervals.rend() && end < edges_.back();
       ++interval) {
    const auto length = static_cast<double>(interval->length);
    const double density = static_cast<double>(amount(*interval)) / length;
    while (edges_[first + 1] <= end) ++first;
    for (std::size_t batch = first; batch < batches() && edges_[batch] < end + length; ++batch)
      sums[batch] += density * (std::min(end + length, edges_[batch + 1]) - std::max(end, edges_[batch]));
    end += length;
  }
  return sums;
}

PerBatch TimeWindow::sum(const GroupTiming& timing, int peer,
                         const std::function<std::uint64_t(const PeerInterval&)>& amount) const {
  return sum(timing, [&](const Interval& interval) {
    const auto found = std::ranges::find(interval.peers, peer, &PeerInterval::peer);
    return found != interval.peers.end() ? amount(*found) : 0;
  });
}

TrimmedMean::TrimmedMean(const PerBatch& series) {
  std::vector<double> sorted(std::begin(series), std::end(series));
  std::ranges::sort(sorted);
  const auto cut = std::ssize(sorted) / 8;
  const auto kept = static_cast<double>(std::ssize(sorted) - 2 * cut);
  value = std::accumulate(sorted.begin() + cut, sorted.end() - cut, 0.0) / kept;

  PerBatch winsorised = series;
  for (double& one : winsorised) one = std::clamp(one, sorted[cut], sorted.rbegin()[cut]);
  winsorised -= winsorised.sum() / static_cast<double>(series.size());
  error = std::sqrt((winsorised * winsorised).sum() / (kept * (kept - 1)));
}

}  // namespace tutti
