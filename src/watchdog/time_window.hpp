// A recent stretch of time, cut into batches. What holds in batch after batch is no accident of one step.
#pragma once

#include <functional>
#include <valarray>
#include <vector>

#include "watchdog/timing.hpp"

namespace tutti {

/// One value for each batch, the latest first.
using PerBatch = std::valarray<double>;

class TimeWindow {
 public:
  /// The windows to judge a group over, the shortest first: the last 128 of this rank's intervals, which is 8 s or 128
  /// calls at least, and 4, 16 and 64 times as many. None, if its history is too short or too old.
  static std::vector<TimeWindow> of(const GroupTiming& timing);

  /// The same time, in `count` longer batches.
  TimeWindow coarser(std::size_t count) const;

  std::size_t batches() const { return edges_.size() - 1; }
  Seconds length() const { return Seconds((edges_.back() - edges_.front()) / 1e6); }
  /// In microseconds.
  PerBatch lengths() const;
  /// An interval that lies across an edge is shared out evenly.
  PerBatch sum(const GroupTiming& timing, const std::function<std::uint64_t(const Interval&)>& amount) const;
  PerBatch sum(const GroupTiming& timing, int peer,
               const std::function<std::uint64_t(const PeerInterval&)>& amount) const;

 private:
  std::vector<double> edges_;  // in microseconds before now, the latest first
};

/// The mean without the highest and the lowest eighth, which a checkpoint or a pause of the machine would sway, and its
/// standard error, which comes from the winsorised variance.
struct TrimmedMean {
  explicit TrimmedMean(const PerBatch& series);

  /// Whether it is above zero by this many standard errors.
  bool exceeds(double errors) const { return value > errors * error; }

  double value = 0;
  double error = 0;
};

}  // namespace tutti
