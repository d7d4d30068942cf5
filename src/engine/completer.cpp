#include "engine/completer.hpp"

#include <algorithm>

#include "engine/callback_pool.hpp"

namespace tutti {

Completer::Completer(const Group& group, const Stats& stats)
    : tracer_(group.settings.trace.empty() ? nullptr : std::make_unique<Tracer>(group)),
      longest_gap_(tracer_ ? 0 : static_cast<Ticks>(Burst::kLongestGap / tick_length())),
      meter_(group, [&stats] { return stats.read(); }) {
  if (group.settings.ledger) print_ledger_at_exit(group.rank);
}

void Completer::complete(PendingCall& pending, const Booking& booking) {
  Burst& burst = booking.account->burst;
  // Two cores' counters may differ a little.
  const Ticks now = pending.timed ? std::max(ticks(), pending.started) : pending.started;
  const Ticks time = pending.timed ? now - pending.started : burst.last_time;
  if (pending.timed && pending.brief)
    burst = {now, time, now - burst.last_end < longest_gap_ ? Burst::kUntimedInARow : 0};
  const Ticks blocked = pending.operation == nullptr ? time : std::min(time, waited(now) - pending.waited_before);
  booking.account->called(booking.rounds, time, blocked);
  const bool alone = pending.operation == nullptr && callers_ == 0;
  meter_.ended(pending.call(), pending.received, now, alone ? time : newly_waited(pending, now));
  if (tracer_) [[unlikely]]
    tracer_->record(pending, booking.algorithm);
  release(pending);
}

// Calls that overlap count once. A stream, and whoever needs a collective through then(), wait where the engine cannot
// see them, so all of such a call counts. A receive may stand open for a whole job, and does not.
[[gnu::noinline]] Ticks Completer::newly_waited(const PendingCall& pending, Ticks now) {
  const Operation* const operation = pending.operation;
  const bool counts_whole = operation == nullptr || operation->offloaded() != nullptr ||
                            (!pending.is_message() && pending.polled && !operation->callbacks.empty());
  const Ticks from = std::max(pending.started, std::exchange(metered_at_, now));
  const Ticks by_callers = std::max(waited(now), metered_) - metered_;
  metered_ += by_callers;
  const Ticks by_tests = std::min(polled_.exchange(0, std::memory_order_relaxed), now - pending.started);
  return std::max({by_callers, by_tests, counts_whole && now > from ? now - from : 0});
}

void Completer::tested_in_vain(Operation& operation, std::uint64_t calls_begun) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const Ticks now = ticks(), last = operation.tested_at.exchange(now, kRelaxed);
  if (operation.calls_at_test.exchange(calls_begun, kRelaxed) != calls_begun || last == 0) return;
  const Ticks from = std::max(last, polled_until_.exchange(now, kRelaxed));
  if (now > from) polled_.fetch_add(now - from, kRelaxed);
}

void Completer::fail(PendingCall& pending, const Error& error, std::string_view algorithm) {
  pending.failed = true;
  if (Operation* const operation = pending.operation) {
    operation->error = error;
    if (operation->offloaded() != nullptr) operation->offloaded()->abort();
  }
  if (tracer_) tracer_->record(pending, algorithm);
  release(pending);
}

void Completer::release(PendingCall& pending) {
  ++completions_;
  if (pending.kind != PendingCall::Kind::reservation) --pending_;
  if (pending.operation != nullptr) return release_operation(*pending.operation);
  pending.done.store(true, std::memory_order_release);
}

[[gnu::noinline]] void Completer::release_operation(Operation& operation) {
  const std::shared_ptr<Operation> owner = std::move(operation.self);
  if (operation.offloaded() != nullptr) --offloaded_;
  operation.done.store(true, std::memory_order_release);
  for (auto& [pool, callback] : std::exchange(operation.callbacks, {})) pool->post(callback);
}

void Completer::caller_arrives() {
  if (callers_++ == 0) callers_since_ = ticks();
}

void Completer::caller_leaves() {
  if (callers_ == 1) waited_ = waited(ticks());
  --callers_;
}

}  // namespace tutti
