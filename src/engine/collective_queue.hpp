#pragma once

#include "engine/executor.hpp"
#include "engine/planner.hpp"
#include "engine/queue_context.hpp"
#include "engine/sized_all_to_all.hpp"
#include "engine/stall_clock.hpp"

namespace tutti {

/// Collectives that run one at a time, in one order on all ranks, over links of their own.
class CollectiveQueue {
 public:
  CollectiveQueue(QueueContext& context, Watchdog& watchdog, Lane lane, std::uint64_t first_sequence);

  /// At the end, or else just ahead of the reservation that it is made within.
  void post(PendingCall& pending);
  /// Ahead of the calls that have not begun, but for earlier replays.
  void post_replay(PendingCall& pending);
  void release(PendingCall& reservation);
  /// Moves the reservation behind `later`, if it is ahead of it.
  void postpone(PendingCall& reservation, PendingCall& later);

  bool empty() const { return calls_.empty(); }
  /// Never blocks, and returns whether anything moved. The queue is not empty.
  bool advance();
  void ring_when_ready();
  /// Throws Timeout if a reservation has held up a call for too long, which no other rank can be asked about.
  std::optional<Stall> find_stall();
  void abandon(const Error& error);

 private:
  bool advance_other(PendingCall& pending);
  bool begin_sized(PendingCall& pending);
  bool advance_sized(PendingCall& pending);
  void record(PendingCall& pending);
  void note_counts(const Call& call);
  bool end(PendingCall& pending);
  void contradicted(const PendingCall& pending, Executor::Contradiction contradiction);
  std::vector<int> awaited_peers(const PendingCall& pending) const;

  QueueContext& context_;
  Watchdog& watchdog_;
  const Lane lane_;
  Planner planner_;
  std::unique_ptr<SizedAllToAll> sized_ = SizedAllToAll::where_it_pays(context_.group, planner_);
  Executor executor_;
  StallClock clock_{context_};

  CallQueue calls_;
  std::uint64_t sequence_;            // of the last call begun
  const Booking* booking_ = nullptr;  // of the first call, once it has begun
  Plan* unconnected_ = nullptr;       // its plan, while links open
  std::optional<int> contradictor_;
  std::vector<std::size_t> with_root_;  // see note_counts()
};

}  // namespace tutti
