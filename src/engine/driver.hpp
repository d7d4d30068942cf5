#pragma once

#include <array>
#include <memory>

#include "engine/collective_queue.hpp"
#include "engine/message_queues.hpp"

namespace tutti {

/// Moves all queues of one communicator, under one failure state: collectives, independent collectives, and each
/// peer's messages. One thread at a time uses it. It never waits, and a failure completes every call as failed.
class Driver {
 public:
  Driver(const Group& group, Links& links, Watchdog& watchdog, Stats& stats, std::uint64_t first_sequence);

  /// As in MessageQueues.
  void post(PendingCall& pending, SpinWait wait);
  /// Whether the call is needed may have changed.
  void reconsider(PendingCall& pending);
  /// If only receives are pending, fails them without a word to other ranks, which may still be finishing their calls.
  void cancel_lone_receives(const Error& error) {
    if (context_.completer.pending() == messages_.receives()) messages_.abandon(error);
  }
  /// Those in which there are reservations.
  CollectiveQueue& collectives() { return collectives_; }
  Completer& completer() { return context_.completer; }

  /// One pass over the queues. Returns whether anything moved.
  bool advance(bool stuck = false);
  /// After an advance(true) that moved nothing: has the doorbell rung when that may change, and tells the watchdog.
  void prepare_to_sleep();
  /// Whether a peer may be waiting for the CPU that this thread runs on.
  bool may_share_cpu();
  bool idle() const { return context_.completer.pending() == 0; }
  /// All that is pending are messages, and none has moved for a while.
  bool quiet() const { return collectives_.empty() && !context_.completer.any_offloaded() && pause_ == kLongestPause; }
  /// What went wrong, if the watchdog has yet to hear of it. Telling it takes long, so that is left to the caller.
  std::optional<Error> take_error();

  // Any thread may call these two.
  Seconds timeout() const { return context_.timeout; }
  void set_timeout(Seconds timeout) {
    context_.timeout = timeout;
    context_.timeout_from_program = true;
  }

 private:
  /// In passes. Messages that do not move are looked at ever more rarely while a collective runs.
  static constexpr int kLongestPause = 64;

  /// Independent collectives have their own sequence numbers, so to the watchdog they are a group of their own.
  struct Independent {
    Independent(QueueContext& context, Group copy);

    const Group group;
    Watchdog watchdog;
    CollectiveQueue queue;
  };

  void for_each_link(const auto& visit);
  template <class Work>
  bool guarded(Work work);
  void post_independent(PendingCall& pending);
  bool advance_independent();
  bool advance_messages(bool stuck);
  void report_stalls();
  bool abandon();

  QueueContext context_;
  Watchdog& watchdog_;
  CollectiveQueue collectives_;
  std::unique_ptr<Independent> independent_;  // from first use
  MessageQueues messages_;
  int pause_ = 0;
  int passes_to_skip_ = 0;

  Instant last_report_;
  std::array<bool, 2> stalls_reported_{};  // to each watchdog
  bool broken_ = false;
  std::optional<Error> untold_;
  bool links_aborted_ = false;
};

}  // namespace tutti
