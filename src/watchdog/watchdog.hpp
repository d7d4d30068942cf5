// What the engine tells about its calls, and how it learns that they cannot finish.
#pragma once

#include <tutti/errors.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "base/signature.hpp"
#include "os/doorbell.hpp"
#include "rpc/group.hpp"
#include "watchdog/flight_recorder.hpp"

namespace tutti {

class Poller;

/// One rank's guard over one group. It answers the other ranks' questions, asks its own when a call stalls, and
/// spreads the verdict. Methods marked "driver" are called by the one thread that drives the engine at the time.
class Watchdog {
 public:
  /// `doorbell` is rung when a verdict arrives. Both arguments outlive the watchdog.
  Watchdog(const Group& group, Doorbell& doorbell);
  /// Takes up to half a second if other ranks have yet to hear the verdict.
  ~Watchdog();

  /// Driver. On the fast path: a few relaxed stores into the ring of recent calls.
  void began(std::uint64_t sequence, const Signature& signature) { recorder_.began(sequence, signature); }
  void ended() { recorder_.ended(); }
  /// Driver. After began(), for uneven calls: the elements that this rank sends to and expects from each rank.
  /// Either list is empty where this rank does not know it; all_gather_v and reduce_scatter_v give their counts twice.
  void note_counts(std::span<const std::size_t> to_each, std::span<const std::size_t> from_each) {
    recorder_.note_counts(to_each, from_each);
  }
  /// Driver. A send or receive was posted.
  void posted(const Signature& signature, int tag) { recorder_.posted(signature, tag); }
  std::uint64_t calls_begun() const { return recorder_.calls_begun(); }

  /// Driver. Every pending call that has been stalled for 100 ms or more; called every 50 ms or so while there is one,
  /// each time after a pass over the links that moved none of them, and once with none when the last moves on.
  /// `buffer_full`: this rank has stopped taking in messages, at Settings::buffer_limit. Never blocks.
  void stalled(std::vector<Stall> stalls, bool buffer_full);
  /// Driver. A header from `peer` did not match the current collective. A verdict follows within a second.
  void contradicted(int peer);

  /// Breaks the group with this error and tells the other ranks, unless it is broken already. Returns once failed() is
  /// true, which is when they have heard or after 200 ms and a few round trips.
  void fail(const Error& error);
  /// One relaxed load.
  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  /// Nothing until failed().
  std::optional<Error> verdict() const;

 private:
  class Guard;

  std::atomic<bool> failed_{false};  // the verdict itself is behind the flight recorder's mutex
  FlightRecorder recorder_;
  std::shared_ptr<Poller> poller_;
  std::unique_ptr<Guard> guard_;  // used on the poller's thread, or with that paused
};

}  // namespace tutti
