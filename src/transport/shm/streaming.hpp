// Decides whether a link's slots are written through the cache or past it.
//
// A slot's lines were last read by the peer. Where the two cores share a cache, taking them back is quick. Between
// chiplets or sockets it is slower than writing to memory. The system may not say which holds (a virtual machine never
// does, and threads move), so now and then one tile is written the other way, and its time compared with the last.
#pragma once

#include <cstddef>

#include "os/ticks.hpp"

namespace tutti::shm {

class Streaming {
 public:
  /// Trades the cost of trials against the time to notice a change. It also passes over the slots' first page faults.
  static constexpr int kTilesPerTrial = 12;

  /// Whether to stream the tile that is about to be written.
  bool begin(std::size_t bytes, Ticks now) {
    on_trial_ = tiles_since_trial_ == kTilesPerTrial && bytes == bytes_;
    bytes_ = bytes;
    began_ = now;
    writing_ = true;
    return streams_ != on_trial_;
  }

  bool writing() const { return writing_; }
  /// Whether this tile went through the cache, and not only for a trial.
  bool caches() const { return !streams_ && !on_trial_; }

  void end(Ticks now) {
    writing_ = false;
    const auto took = static_cast<double>(now - began_);
    if (on_trial_) {
      streams_ = streams_ ? took > kMargin * last_took_ : last_took_ > kMargin * took;
      tiles_since_trial_ = 0;
    } else if (tiles_since_trial_ < kTilesPerTrial) {
      ++tiles_since_trial_;
    }
    last_took_ = took;
  }

 private:
  /// Streaming must win by this much, as it makes the reader go to memory too.
  static constexpr double kMargin = 1.5;

  bool streams_ = false;
  bool writing_ = false;
  bool on_trial_ = false;
  int tiles_since_trial_ = 0;
  std::size_t bytes_ = 0;
  Ticks began_ = 0;
  double last_took_ = 0;
};

}  // namespace tutti::shm
