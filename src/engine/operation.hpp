#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <tutti/communicator.hpp>
#include <vector>

#include "base/intrusive_list.hpp"
#include "base/names.hpp"
#include "engine/checked_call.hpp"
#include "engine/offload.hpp"

namespace tutti {

class CallbackPool;
class Engine;

inline constexpr CallOptions kNoOptions{};

/// A call from the moment it is posted until it completes. A blocking call keeps it on the caller's stack.
/// Only the driver touches it before `done`, and only its waiters after.
struct PendingCall {
  enum class Kind : std::uint8_t {
    call,
    sized,        // a call that has begun as a SizedAllToAll
    reservation,  // holds up the collectives behind it until it is released
    fence,        // completes when the collectives ahead of it have
  };

  PendingCall(const CheckedCall& checked, const CallOptions& options) : checked(checked), options(&options) {}

  const Call& call() const { return *checked.call; }
  bool is_message() const { return is_point_to_point(checked.signature.collective); }
  bool is_done() const { return done.load(std::memory_order_acquire); }
  /// Whether someone needs its result. Only then can it time out, or make its receiver take it in.
  bool needed() const { return waiters > 0 || polled.load(std::memory_order_relaxed); }

  CheckedCall checked;
  const CallOptions* options;
  Operation* operation = nullptr;         // if asynchronous
  OffloadedCollective* kernel = nullptr;  // if on a GPU
  OffloadedMessage* pipe = nullptr;       // likewise
  ListHook<PendingCall> in_queue;
  ListHook<PendingCall> in_stage;  // of a message: among those that wait for the same thing
  std::uint64_t number = 0;        // of a collective, a send or a receive, among its kind; from 1
  Ticks started = 0;
  Ticks waited_before = 0;  // by all callers, when it started
  Received received;
  int waiters = 0;
  Kind kind = Kind::call;
  bool blocks_caller = false;       // one of them has no time limit of its own
  std::atomic<bool> polled{false};  // a stream, a callback or a loop of tests stands in for a waiter
  bool brief = false;               // it is small and alone, and its caller has not gone beyond a short spin
  bool timed = true;                // see Burst
  bool failed = false;
  std::atomic<bool> done{false};  // stored with release after the results; waiters load it with acquire
};

using CallQueue = IntrusiveList<PendingCall, &PendingCall::in_queue>;
using CallStage = IntrusiveList<PendingCall, &PendingCall::in_stage>;

/// An asynchronous call, with the copies that let it outlive the caller's arguments.
class Operation : public PendingCall {
 public:
  Operation(const CheckedCall& checked, const CallOptions& options, std::weak_ptr<Engine> engine);

  void offload(std::unique_ptr<OffloadedCollective> collective);
  void offload(std::unique_ptr<OffloadedMessage> message);
  Offload* offloaded() const { return offloaded_.get(); }

  const std::weak_ptr<Engine> engine;  // an engine completes all its calls before it goes
  std::optional<Error> error;
  std::vector<std::pair<CallbackPool*, std::function<void()>>> callbacks;
  std::shared_ptr<Operation> self;  // while pending
  // When it was last tested in vain, and how many calls had begun by then. Relaxed: they only feed the wait meter.
  std::atomic<Ticks> tested_at{0};
  std::atomic<std::uint64_t> calls_at_test{0};

 private:
  std::unique_ptr<Offload> offloaded_;
  Call call_;
  CallOptions options_;
  std::vector<std::size_t> lists_;  // what the blocks of call_ point into
};

}  // namespace tutti
