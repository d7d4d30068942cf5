// Decides which thread drives a communicator, and how it waits.
//
// A caller that waits drives all pending calls itself. While none does, the progress thread drives them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <thread>

#include "engine/callback_pool.hpp"
#include "engine/driver.hpp"
#include "engine/progress_lock.hpp"

namespace tutti {

/// Thread-safe. It lives in a shared_ptr.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  using LinkMaker = std::function<std::unique_ptr<Links>(const Group&)>;

  Engine(Group group, const LinkMaker& make_links, std::uint64_t first_sequence = 1);
  ~Engine() { close(); }

  Received run(const CheckedCall& checked, const CallOptions& options);
  /// Posts the calls together, and waits for all.
  void run(std::span<const CheckedCall> calls, const CallOptions& options);
  std::shared_ptr<Operation> make_operation(const CheckedCall& checked, const CallOptions& options);
  /// Posts the calls together.
  void post(std::span<const std::shared_ptr<Operation>> operations);
  /// Posts what is not a call.
  std::shared_ptr<Operation> post(PendingCall::Kind kind, const CallOptions& options);

  void wait(PendingCall& pending, std::optional<Seconds> longest);
  /// Someone is after the result without waiting for it.
  void poll(PendingCall& pending);
  void tested_in_vain(Operation& operation) { driver_.completer().tested_in_vain(operation, watchdog_.calls_begun()); }
  /// Returns false, and leaves the callback alone, if the engine is closed.
  bool then(Operation& operation, std::function<void()>& callback, bool concurrent);
  /// A stream is about to start a kernel that needs the driver, who may be napping. Never blocks.
  void expect_kernel() {
    kernel_expected_ = true;
    doorbell_.ring();
  }
  /// As in CollectiveQueue.
  void release(PendingCall& reservation);
  void postpone(PendingCall& reservation, PendingCall& later);
  /// Gives pending calls a moment, fails the rest, and ends the threads.
  void close();
  bool is_closed() const { return closed_; }

  const Group& group() const { return group_; }
  Watchdog& watchdog() { return watchdog_; }
  std::string transport(int peer) const { return links_->transport(peer); }
  Stats& stats() { return stats_; }
  Ledger ledger() const { return stats_.read(); }
  Seconds timeout() const { return driver_.timeout(); }
  void set_timeout(Seconds timeout) { driver_.set_timeout(timeout); }
  /// In a forked child the engine's threads and descriptors are gone.
  bool inherited() const { return generation_ != fork_generation(); }
  void refuse_if_inherited() const;

 private:
  enum class Role { caller, progress_thread };
  /// Callbacks that block each need a thread.
  static constexpr std::size_t kMostConcurrentCallbacks = 8192;

  void refuse_if_unusable() const;
  [[gnu::noinline]] Error failure() const;
  bool spin(const PendingCall& pending);
  template <class Change>
  void update(Change change);
  void publish();
  template <class Condition>
  void drive(Role role, Condition over, std::optional<Instant> deadline = {});
  template <class Condition>
  [[gnu::noinline]] void drive_as_caller(Condition over, std::optional<Instant> deadline = {});
  void abandon();
  bool is_interrupted() const;
  bool advance(bool stuck, bool before_sleep);
  void yield(Instant now);
  void hand_over(bool urgently);
  void make_progress();
  void stand_by();

  const unsigned generation_ = fork_generation();
  Group group_;  // only its name changes
  const std::unique_ptr<Links> links_;
  Doorbell& doorbell_;
  const int spins_;
  Watchdog watchdog_;
  Stats stats_;
  CallbackPool ordered_callbacks_{1};
  CallbackPool concurrent_callbacks_{kMostConcurrentCallbacks};

  ProgressLock lock_;
  Driver driver_;                // under the lock
  std::thread progress_thread_;  // likewise

  Doorbell progress_bell_;
  std::atomic<bool> pending_{false};  // a copy of !driver_.idle(), whenever that concerns the progress thread
  std::atomic<bool> polling_{false};  // likewise: a call on a GPU is pending
  std::atomic<bool> kernel_expected_{false};
  std::atomic<int> callers_{0};
  std::atomic<unsigned> visits_{0};  // by callers who left other calls pending
  std::atomic<bool> handed_over_{false};
  std::atomic<bool> parked_{true};  // the progress thread sleeps until it is rung
  std::atomic<bool> closing_{false};
  std::atomic<bool> closed_{false};
};

}  // namespace tutti
