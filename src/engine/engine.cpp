#include "engine/engine.hpp"

#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/names.hpp"
#include "os/thread.hpp"

namespace tutti {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A waiter spins, then yields, then sleeps. Each stage lasts a few times what the next one would cost.
constexpr int kSpins = 128;       // passes: a few microseconds
constexpr int kLooksPerPass = 4;  // at a single link, in the same time
constexpr microseconds kYieldFor{300};
/// A caller that has a CPU to itself stays awake for longer. Waking an idle CPU takes up to a tenth of this.
constexpr milliseconds kAwakeOnOwnCpu{2};
/// A yield that takes this long has handed a time slice to another thread that computes, such as a data loader.
constexpr microseconds kLostSlice{500};
constexpr std::chrono::seconds kNoYieldsFor{1};
/// The progress thread skips the yields: one would hand a whole time slice to the thread that computes beside it.
constexpr microseconds kProgressThreadSpinsFor{20};
constexpr milliseconds kFirstSleep{1};  // see Doorbell::ring_lightly
constexpr milliseconds kLongestSleep{50};
/// A kernel cannot ring. Its driver naps for this share of the time that it has waited so far.
constexpr int kWaitPerNap = 8;
/// The progress thread takes over messages that do not move once no caller has come by for this long.
constexpr milliseconds kStandBy{1};

constexpr milliseconds kInterruptInterval{100};
constexpr milliseconds kGraceAtClose{500};
/// Up to this size the caller moves the bytes of an asynchronous call itself, sooner than another thread could wake.
constexpr std::size_t kSmallCall = std::size_t{32} << 10;
/// Up to this size a blocking call is recorded only after its first pass, while its messages travel. The ledger then
/// misses under 0.2 microseconds of it.
constexpr std::size_t kBriefCall = 4096;

/// Whose caller is running the interrupt check on this thread, and so perhaps a signal handler.
thread_local const Engine* checked_engine = nullptr;
/// Until then, this thread yields only to a rank that needs its CPU.
thread_local Instant yields_resume;

std::size_t largest_buffer(const CheckedCall& checked) {
  return std::max(checked.call->input.count, checked.call->output.count) * size_of(checked.signature.type);
}

bool is_small(const Operation& operation) {
  return operation.offloaded() == nullptr && operation.kind != PendingCall::Kind::reservation &&
         largest_buffer(operation.checked) <= kSmallCall;
}

}  // namespace

Engine::Engine(Group group, const LinkMaker& make_links, std::uint64_t first_sequence)
    : group_(std::move(group)),
      links_(make_links(group_)),
      doorbell_(links_->doorbell()),
      spins_(group_.ranks_per_cpu > 1 ? 0 : kSpins),
      watchdog_(group_, doorbell_),
      driver_(group_, *links_, watchdog_, stats_, first_sequence) {}

void Engine::refuse_if_inherited() const {
  if (inherited()) [[unlikely]]
    refuse("group \"{}\" belongs to the process that forked this one. A child must make its own with init.",
           group_.name);
}

void Engine::refuse_if_unusable() const {
  refuse_if_inherited();
  if (closed_.load(std::memory_order_relaxed)) [[unlikely]]
    throw Aborted(fmt::format("group \"{}\" has been destroyed.", group_.name));
}

Error Engine::failure() const {
  return watchdog_.verdict().value_or(
      Aborted(fmt::format("group \"{}\" was destroyed with calls pending. Wait for them first.", group_.name)));
}

Received Engine::run(const CheckedCall& checked, const CallOptions& options) {
  refuse_if_unusable();
  PendingCall pending(checked, options);
  pending.waiters = 1;
  pending.blocks_caller = true;
  bool done = false, others = false, quiet = false;
  {
    const std::lock_guard lock(lock_);
    others = !driver_.idle();
    pending.brief = !others && largest_buffer(checked) <= kBriefCall;
    driver_.post(pending, {lock_, others ? 0 : kLooksPerPass * spins_});
    if (others) driver_.completer().caller_arrives();
    done = pending.is_done() || spin(pending);
    if (!done) driver_.completer().wait_longer(pending);
    if (others) [[unlikely]] {
      driver_.completer().caller_leaves();
      quiet = driver_.quiet();
      publish();
    }
  }
  if (!done)
    drive_as_caller([&] { return pending.is_done(); });
  else if (others)
    hand_over(!quiet);
  if (pending.failed) failure().raise();
  return pending.received;
}

void Engine::run(std::span<const CheckedCall> calls, const CallOptions& options) {
  refuse_if_unusable();
  std::list<PendingCall> batch;
  for (const CheckedCall& checked : calls) {
    batch.emplace_back(checked, options).waiters = 1;
    batch.back().blocks_caller = true;
  }
  {
    const std::lock_guard lock(lock_);
    for (PendingCall& pending : batch) driver_.post(pending, {lock_, 0});
  }
  auto first_pending = batch.begin();
  drive_as_caller([&] {
    first_pending = std::find_if_not(first_pending, batch.end(), std::mem_fn(&PendingCall::is_done));
    return first_pending == batch.end();
  });
  if (std::ranges::any_of(batch, &PendingCall::failed)) failure().raise();
}

// With the lock. Gives up when nothing moves.
bool Engine::spin(const PendingCall& pending) {
  constexpr int kLongestRun = 4096;  // passes
  for (int pass = 0, idle = 0; pass < kLongestRun; ++pass) {
    const bool moved = driver_.advance();
    if (pending.is_done()) return true;
    idle = moved ? 0 : idle + 1;
    if (idle > spins_ || lock_.is_wanted()) break;
    if (!moved && !pending.is_message()) relax_cpu();  // a pass over messages is long enough
  }
  return false;
}

std::shared_ptr<Operation> Engine::make_operation(const CheckedCall& checked, const CallOptions& options) {
  return std::make_shared<Operation>(checked, options, weak_from_this());
}

void Engine::post(std::span<const std::shared_ptr<Operation>> operations) {
  refuse_if_unusable();
  update([&] {
    const bool alone = driver_.idle();
    for (const auto& operation : operations) {
      operation->self = operation;
      driver_.post(*operation, {lock_, 0});
    }
    if (operations.size() == 1 && is_small(*operations[0])) {
      driver_.completer().caller_arrives();
      alone && !operations[0]->is_message() ? spin(*operations[0]) : driver_.advance();
      driver_.completer().caller_leaves();
    }
    if (watchdog_.failed()) driver_.advance();
  });
}

std::shared_ptr<Operation> Engine::post(PendingCall::Kind kind, const CallOptions& options) {
  const Call none;
  std::shared_ptr<Operation> operation = make_operation({&none, {}}, options);
  operation->kind = kind;
  post({&operation, 1});
  return operation;
}

// Makes a change under the lock, after which someone must drive what is pending.
template <class Change>
void Engine::update(Change change) {
  {
    const std::lock_guard lock(lock_);
    change();
    publish();
    if (pending_ && !progress_thread_.joinable() && !closed_)
      progress_thread_ = start_thread("tutti-progress", [this] { make_progress(); });
  }
  hand_over(true);
}

// With the lock. Any call may have completed, and its caller may be asleep.
void Engine::publish() {
  if (pending_ == driver_.idle()) pending_ = !driver_.idle();  // a store would wait for the messages just sent
  polling_.store(driver_.completer().any_offloaded(), std::memory_order_relaxed);
  if (callers_ > 0) doorbell_.ring();
}

void Engine::wait(PendingCall& pending, std::optional<Seconds> longest) {
  refuse_if_inherited();
  const auto add_waiters = [&](int count) {
    const std::lock_guard lock(lock_);
    if (pending.is_done()) return;
    pending.waiters += count;
    pending.blocks_caller |= !longest;
    driver_.reconsider(pending);
  };
  add_waiters(1);
  drive_as_caller([&] { return pending.is_done(); }, longest ? std::optional(after(*longest)) : std::nullopt);
  if (!pending.is_done()) add_waiters(-1);
}

void Engine::poll(PendingCall& pending) {
  if (!inherited() && !pending.polled.exchange(true)) update([&] { driver_.reconsider(pending); });
}

bool Engine::then(Operation& operation, std::function<void()>& callback, bool concurrent) {
  refuse_if_inherited();
  CallbackPool& pool = concurrent ? concurrent_callbacks_ : ordered_callbacks_;
  const std::lock_guard lock(lock_);
  if (operation.is_done()) return pool.post(callback);
  operation.callbacks.emplace_back(&pool, std::move(callback));
  return true;
}

void Engine::release(PendingCall& reservation) {
  if (inherited()) return;
  update([&] {
    if (!reservation.is_done()) driver_.collectives().release(reservation);
  });
}

void Engine::postpone(PendingCall& reservation, PendingCall& later) {
  refuse_if_inherited();
  update([&] {
    if (!reservation.is_done() && !later.is_done()) driver_.collectives().postpone(reservation, later);
  });
}

template <class Condition>
void Engine::drive_as_caller(Condition over, std::optional<Instant> deadline) {
  ++callers_;
  {
    const std::lock_guard lock(lock_);
    driver_.completer().caller_arrives();
    pending_ = !driver_.idle();
  }
  const auto leave = [&] {
    bool quiet = false;
    {
      const std::lock_guard lock(lock_);
      driver_.completer().caller_leaves();
      quiet = driver_.quiet();
    }
    --callers_;
    hand_over(!quiet);
  };
  try {
    drive(Role::caller, over, deadline);
  } catch (...) {
    abandon();
    leave();
    throw;
  }
  leave();
}

// An exception is about to unwind a caller's stack, into which the queues may point.
void Engine::abandon() {
  watchdog_.fail(Aborted(fmt::format("an exception ended a call on group \"{}\".", group_.name)));
  advance(false, false);
}

template <class Condition>
void Engine::drive(Role role, Condition over, std::optional<Instant> deadline) {
  const microseconds awake_for = role == Role::caller ? (spins_ > 0 ? kAwakeOnOwnCpu : kYieldFor)
                                 : spins_ > 0         ? kProgressThreadSpinsFor
                                                      : microseconds{0};
  Instant last_move = Clock::now();
  Instant last_check = last_move;
  for (int idle = 0; !over(); ++idle) {
    const Instant now = Clock::now();
    if (deadline && now >= *deadline) return;
    if (role == Role::caller && now - last_check > kInterruptInterval) {
      last_check = now;
      if (is_interrupted())
        watchdog_.fail(Interrupted(fmt::format("a call on group \"{}\" was interrupted.", group_.name)));
    }
    const bool polls = polling_.load(std::memory_order_relaxed);
    const bool sleepy = idle > 0 && now - last_move >= (polls ? kYieldFor : awake_for);
    const bool unrung = sleepy && doorbell_.arm();
    const bool stuck = sleepy || (idle > 0 && now - last_move >= kYieldFor);
    if (advance(stuck, sleepy) || (polls && kernel_expected_.exchange(false))) {
      last_move = Clock::now();
      idle = -1;
    } else if (sleepy && !over()) {
      const Instant limit = now + (polls    ? std::min<Clock::duration>((now - last_move) / kWaitPerNap, kFirstSleep)
                                   : unrung ? kLongestSleep
                                            : kFirstSleep);
      doorbell_.sleep(std::min(limit, deadline.value_or(limit)) - now);
    } else if ((role == Role::caller || polls) && idle >= spins_) {
      yield(now);
    } else {
      relax_cpu();
    }
  }
}

void Engine::yield(Instant now) {
  if (now < yields_resume) {
    const std::lock_guard lock(lock_);
    if (!driver_.may_share_cpu()) return relax_cpu();
  }
  std::this_thread::yield();
  if (spins_ > 0 && Clock::now() - now > kLostSlice) yields_resume = now + kNoYieldsFor;
}

bool Engine::is_interrupted() const {
  const Engine* const outer = std::exchange(checked_engine, this);
  const std::shared_ptr<void> restore(nullptr, [outer](void* /*unused*/) { checked_engine = outer; });
  return interrupted();
}

bool Engine::advance(bool stuck, bool before_sleep) {
  std::unique_lock lock(lock_.lock_in_turn(), std::adopt_lock);
  const std::uint64_t completions = driver_.completer().completions();
  bool moved = driver_.advance(stuck);
  if (before_sleep && !moved) {
    // No link will ring for a message that came just as it was asked whether it is awaited, so look once more.
    driver_.prepare_to_sleep();
    moved = driver_.advance(stuck);
  }
  const bool completed = driver_.completer().completions() != completions;
  if (completed) publish();
  const std::optional<Error> error = driver_.take_error();
  lock.unlock();
  if (error) watchdog_.fail(*error);
  return moved || completed || error;
}

// A caller leaves. Whoever drives next may be asleep, and must look at the queues afresh. Waking the progress thread
// costs several small calls, so for messages that do not move it is left to notice by itself.
void Engine::hand_over(bool urgently) {
  if (!pending_) return;
  visits_.store(visits_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);  // any change will do
  if (urgently) handed_over_ = true;
  if (urgently) doorbell_.ring();
  if (urgently || parked_) progress_bell_.ring();
}

void Engine::make_progress() {
  while (!closed_) {
    handed_over_ = false;
    const unsigned visits = visits_;
    drive(Role::progress_thread,
          [&] { return !pending_ || callers_ > 0 || closed_ || (visits_ != visits && !handed_over_); });
    stand_by();
  }
}

// Returns when calls are pending that no caller drives.
void Engine::stand_by() {
  for (bool visited = true; !closed_;) {
    const unsigned visits = visits_;
    progress_bell_.arm();
    parked_ = true;  // before the loads below, as hand_over() loads it after its caller's stores
    const bool undriven = pending_ && callers_ == 0;
    if (undriven && (handed_over_ || !visited)) break;
    parked_ = !pending_ || (!undriven && !visited);
    if (!closed_) progress_bell_.sleep(parked_ ? Seconds(std::chrono::hours(1)) : kStandBy);
    visited = visits_ != visits;
  }
  parked_ = false;
}

void Engine::close() {
  if (closing_.exchange(true)) return;
  const auto fence = post(PendingCall::Kind::fence, {});  // so that reservations get the grace too
  // A signal handler that closes the group first lets the collective that it has interrupted finish.
  if (checked_engine == this) wait(*fence, std::nullopt);
  const auto idle = [this] { return !pending_; };
  drive_as_caller(idle, after(kGraceAtClose));
  update([&] {
    closed_ = true;
    driver_.cancel_lone_receives(failure());
  });
  if (!idle()) watchdog_.fail(failure());
  drive_as_caller(idle);
  doorbell_.ring();
  progress_bell_.ring();
  if (progress_thread_.joinable()) progress_thread_.join();
  ordered_callbacks_.close();
  concurrent_callbacks_.close();
}

}  // namespace tutti
