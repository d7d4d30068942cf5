#include "transport/tcp/stripe_trial.hpp"

#include <algorithm>
#include <utility>

namespace tutti {
namespace {

// Less than this may only be waiting for a delayed acknowledgement.
constexpr std::uint64_t kSmallestBacklog = std::uint64_t{64} << 10;
// A link that forwards what a slower one brings is busy now and then. A trial on it shows nothing until that one is
// tuned too, and must not end before.
constexpr int kBusySamples = 3;
// A rate is the median of so many intervals, which rides out a late receiver or a lost time slice.
constexpr std::size_t kIntervals = 7;
// New connections begin in slow start.
constexpr int kIntervalsToSettle = 3;
// More connections cost descriptors and system calls, and take bandwidth from others. They must earn that.
constexpr double kSmallestGain = 1.25;
// TCP divides an uplink unevenly, and differently from one moment to the next. A capped connection stays below for
// good.
constexpr double kNearShare = 0.6;
constexpr int kTimesBelowShare = 4;

}  // namespace

bool StripeTrial::Sample::busy() const { return backlog >= kSmallestBacklog && !held_by_receiver; }

StripeTrial::Verdict StripeTrial::observe(const Sample& sample) {
  const Sample last = std::exchange(last_, sample);
  busy_samples_ = sample.busy() ? busy_samples_ + 1 : 0;
  if (busy_samples_ < kBusySamples) return Verdict::none;
  const auto acknowledged = [](const Sample& at) {
    return static_cast<double>(at.written) - static_cast<double>(at.backlog);
  };
  const double bytes = acknowledged(sample) - acknowledged(last);
  if (bytes <= 0) return Verdict::none;  // the path is down
  if (acknowledged(last) < static_cast<double>(sample.restriped_at) || (trying_ && intervals_to_skip_-- > 0))
    return Verdict::none;

  rates_.push_back(bytes / Seconds(sample.time - last.time).count());
  if (rates_.size() < kIntervals) return Verdict::none;
  std::ranges::sort(rates_);
  (trying_ ? after_ : before_) = rates_[kIntervals / 2];
  rates_.clear();
  if (!trying_ && share_ > 0) {
    if (before_ >= kNearShare * share_) return Verdict::has_its_share;
    if (++times_below_share_ < kTimesBelowShare) return Verdict::none;
  }
  intervals_to_skip_ = kIntervalsToSettle;
  trying_ = !trying_;
  if (trying_) return Verdict::try_more;
  return after_ >= kSmallestGain * before_ ? Verdict::keep : Verdict::go_back;
}

}  // namespace tutti
