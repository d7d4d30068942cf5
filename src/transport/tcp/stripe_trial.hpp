// Decides, from the progress of a link's own traffic, whether more connections make it faster. It does no I/O.
//
//   measure as it is  ->  use more, and let them get up to speed  ->  measure again  ->  keep them, or go back
#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.hpp"

namespace tutti {

class StripeTrial {
 public:
  struct Sample {
    Instant time;
    std::uint64_t written;       // bytes, ever
    std::uint64_t backlog;       // those of them that the peer's host has not acknowledged
    std::uint64_t restriped_at;  // the position from which the connections are as last asked for
    bool held_by_receiver = false;

    /// Whether the sender is waiting for the network, and not for its own data or for the receiver.
    bool busy() const;
  };
  enum class Verdict { none, try_more, keep, go_back, has_its_share };

  /// `share` is the link's part of an uplink that others use too, in bytes a second, if that is known. More connections
  /// could only take from those others, so a link that comes near it makes no trial.
  explicit StripeTrial(double share = 0) : share_(share) {}

  /// After try_more, pass no sample until the stream has been asked to use more.
  Verdict observe(const Sample& sample);
  /// The next sample does not follow on the last.
  void interrupt() { busy_samples_ = 0; }
  /// Bytes a second with the fewer connections, and with more.
  double rate_before() const { return before_; }
  double rate_after() const { return after_; }

 private:
  double share_;
  int times_below_share_ = 0;
  Sample last_{};
  std::vector<double> rates_;
  int busy_samples_ = 0;  // in a row
  bool trying_ = false;
  int intervals_to_skip_ = 0;
  double before_ = 0;
  double after_ = 0;
};

}  // namespace tutti
