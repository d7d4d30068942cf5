#pragma once

#include <memory>
#include <utility>

#include "engine/operation.hpp"
#include "engine/trace.hpp"
#include "watchdog/wait_meter.hpp"

namespace tutti {

/// Ends calls: enters each in the ledger, the wait meter and the trace, and lets its waiters and callbacks go.
class Completer {
 public:
  Completer(const Group& group, const Stats& stats);

  void posted(const PendingCall& pending) {
    if (pending.kind != PendingCall::Kind::reservation) ++pending_;
    if (pending.kernel != nullptr || pending.pipe != nullptr) ++offloaded_;
  }
  void start_clock(PendingCall& pending) {
    pending.started = ticks();
    if (pending.operation != nullptr) pending.waited_before = waited(pending.started);
    meter_.began(pending.call(), pending.started);
  }
  /// The same, unless the call is part of a burst.
  void start_clock(PendingCall& pending, Burst& burst) {
    if (!pending.brief || burst.untimed == 0) return start_clock(pending);
    --burst.untimed;
    pending.started = burst.last_end;
    pending.timed = false;
  }
  /// The caller's short spin is over.
  void wait_longer(PendingCall& pending) {
    pending.brief = false;
    if (!std::exchange(pending.timed, true)) start_clock(pending);
  }
  void complete(PendingCall& pending, const Booking& booking);
  void fail(PendingCall& pending, const Error& error, std::string_view algorithm);
  /// Enters nothing. The call may be gone when this returns.
  void release(PendingCall& pending);

  /// Reservations do not count.
  std::size_t pending() const { return pending_; }
  bool any_offloaded() const { return offloaded_ > 0; }
  std::uint64_t completions() const { return completions_; }

  /// For the ledger: a caller begins or ceases to wait.
  void caller_arrives();
  void caller_leaves();
  /// For the wait meter, from any thread. A caller that tests one call again, and has begun none since, is waiting.
  void tested_in_vain(Operation& operation, std::uint64_t calls_begun);

 private:
  Ticks waited(Ticks now) const { return waited_ + (callers_ > 0 && now > callers_since_ ? now - callers_since_ : 0); }
  Ticks newly_waited(const PendingCall& pending, Ticks now);
  void release_operation(Operation& operation);

  const std::unique_ptr<Tracer> tracer_;  // with TUTTI_TRACE
  const Ticks longest_gap_;               // of a burst; a trace has the time of every call
  std::size_t pending_ = 0;
  std::size_t offloaded_ = 0;
  std::uint64_t completions_ = 0;
  int callers_ = 0;
  Ticks callers_since_ = 0;
  Ticks waited_ = 0;   // before that
  Ticks metered_ = 0;  // of waited(), by newly_waited()
  Ticks metered_at_ = 0;
  std::atomic<Ticks> polled_{0};  // between such tests, and not yet metered
  std::atomic<Ticks> polled_until_{0};
  WaitMeter meter_;
};

}  // namespace tutti
