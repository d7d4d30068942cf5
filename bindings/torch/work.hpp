// What torch's calls return. Those on the CPU are in host_work.hpp, and those on a GPU in device_work.hpp.
#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "call_list.hpp"
#include "errors.hpp"
#include "profiler_event.hpp"

namespace tutti::pytorch {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;
inline constexpr Deadline kNow = Deadline::min();
inline constexpr Deadline kNever = Deadline::max();

inline Deadline deadline_after(std::chrono::milliseconds span) {
  constexpr std::chrono::years kForever{30};  // longer would overflow the clock
  return span < kForever ? Clock::now() + span : kNever;
}

/// Whether the call has ended, well or badly, by the deadline. Throws on Ctrl-C.
inline bool has_ended(const Request& request, Deadline deadline) {
  try {
    if (deadline == kNow) return request.test();
    if (deadline != kNever) return request.wait_for(std::max(deadline - Clock::now(), Clock::duration::zero()));
    request.wait();
  } catch (const Error&) {
    if (const auto raised = signal_error()) std::rethrow_exception(raised);
  }
  return true;
}

/// The future of Work.get_future_result(), by which the flight recorder learns how a call has ended. It holds no
/// tensor, so another thread can complete it without the GIL.
class Outcome : public std::enable_shared_from_this<Outcome> {
 public:
  const FuturePointer& future() const { return future_; }

  /// Only the first time counts, but every time returns after the future's callbacks.
  void set(bool succeeded) {
    const ReleaseGil released;
    const std::lock_guard lock(mutex_);
    const auto result = succeeded ? c10d::WorkResult::SUCCESS : c10d::WorkResult::COMM_ERROR;
    if (!future_->completed()) future_->markCompleted(static_cast<std::int64_t>(result));
  }

  /// Takes the outcome of `request`, and does not start its timeout.
  void follow(const Request& request) {
    const auto take = [self = shared_from_this(), request] {
      try {
        self->set(request.test());
      } catch (const Error& error) {
        FailureDump::write(error);
        self->set(false);
      }
    };
    request.done() ? take() : request.then_concurrently(take);
  }

 private:
  const FuturePointer future_ = c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
  std::recursive_mutex mutex_;  // a callback may wait for the Work
};

/// Whoever asks about a Work moves it on, so that most need no thread. Its future is made only on request.
/// A Work of this very class stands for a blocking call, and is settled before anyone gets it.
class Work : public c10d::Work {
 public:
  /// A Work that is `timed` knows its duration.
  explicit Work(const Label& label, bool timed = false)
      : c10d::Work(-1, label.type, at::hasCallbacks() ? title_of(label).c_str() : nullptr,
                   at::hasCallbacks() ? std::optional(label.inputs.vec()) : std::nullopt),
        results_(label.results.begin(), label.results.end()),
        sequence_(label.sequence),
        began_(timed ? std::optional(Clock::now()) : std::nullopt) {
    if (!recordFunctionEndCallback_) return;
    const auto event = std::make_shared<ProfilerEvent>(std::exchange(recordFunctionEndCallback_, nullptr));
    recordFunctionEndCallback_ = [event] { event->end(); };
  }

  bool isCompleted() override { return settled() || advance(kNow); }

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    block_host(timeout);
    if (const auto promised = future()) promised->wait();
    return c10d::Work::wait();
  }

  std::vector<at::Tensor> result() override {
    TORCH_CHECK(isCompleted(), "Work.result() needs a call that is complete. Call wait() first.");
    return {results_.begin(), results_.end()};
  }

  FuturePointer getFuture() override {
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    lock.unlock();
    const auto self = c10::intrusive_ptr<Work>::reclaim_copy(this);
    if (isCompleted()) {
      fulfil();
      return future_;
    }
    when_done([self] {
      self->advance(kNever);
      self->fulfil();
    });
    // DDP ends a backward pass by waiting on futures, where Ctrl-C is not seen and the ledger cannot count the wait.
    // So a backward pass first waits for the collectives whose futures it took.
    if (sequence_ > 0 && torch::autograd::get_current_graph_task_id() >= 0)
      torch::autograd::Engine::get_default_engine().queue_callback([self] { self->advance(kNever); });
    return future_;
  }

  bool hasFutureResult() const { return true; }

  FuturePointer getFutureResult() override {
    if (settled() && !exception_) return success();
    std::unique_lock lock(mutex_);
    if (outcome_) return outcome_->future();
    outcome_ = std::make_shared<Outcome>();
    const bool ended = completed_;
    lock.unlock();
    ended ? outcome_->set(!exception_) : report_to(*outcome_);
    return outcome_->future();
  }

  std::uint64_t getSequencenumber() const override { return sequence_; }

  /// In milliseconds, from the call to its end.
  float getDuration() const override {
    TORCH_CHECK(began_ && settled(),
                "A duration needs a call that is complete, made after _enable_collectives_timing().");
    return duration_.count();
  }

  /// Brings the call to its end if that is possible by the deadline, and says whether it has ended.
  virtual bool advance(Deadline /*deadline*/) { return true; }
  /// Runs `callback` once the call has ended, on a thread that may block.
  virtual void when_done(std::function<void()> callback) { callback(); }
  /// Moves the reservation behind this call, if it is ahead of it.
  virtual void go_ahead_of(const Reservation& /*reservation*/) {}
  /// Null unless it is a collective on the CPU.
  virtual std::shared_ptr<Communicator> group() const { return nullptr; }

  /// Whether the results are in their tensors, or the error is known.
  bool settled() const { return settled_.load(std::memory_order_acquire); }  // pairs with settle()

  /// Only the first time counts.
  void settle(const std::exception_ptr& error) {
    std::unique_lock lock(settling_);
    if (!settled()) {
      if (began_) duration_ = Clock::now() - *began_;
      finish(error);
      settled_.store(true, std::memory_order_release);
    }
    lock.unlock();
    if (const auto own = outcome()) own->set(!exception_);
  }

  at::TensorList results() const { return results_; }

 protected:
  /// One that stands for other Works, which the profiler shows in its place.
  explicit Work(at::TensorList results)
      : c10d::Work(-1, c10d::OpType::COALESCED), results_(results.begin(), results.end()) {}

  /// Has the outcome set when the call ends, whether or not anyone waits for it.
  virtual void report_to(Outcome& /*outcome*/) { settle_promptly(); }

  void settle_promptly() {
    when_done([self = c10::intrusive_ptr<Work>::reclaim_copy(this)] { self->advance(kNever); });
  }

  bool is_measured() const { return began_ || at::hasCallbacks(); }

  /// Null until someone asks for it.
  std::shared_ptr<Outcome> outcome() const {
    const std::lock_guard lock(mutex_);
    return outcome_;
  }

  void block_host(std::chrono::milliseconds timeout) {
    const bool ended = settled() || advance(timeout > kNoTimeout ? deadline_after(timeout) : kNever);
    TORCH_CHECK_WITH(DistBackendError, ended, "Work.wait() timed out after ", timeout.count(),
                     " ms. The call is still running, and its tensors are still in use.");
  }

 private:
  static std::string title_of(const Label& label) {
    return c10::str("tutti:", label.type == c10d::OpType::RECVANYSOURCE ? "recvAnySource" : name(label.collective));
  }

  /// One for all calls that have succeeded by the time they are asked, as blocking ones have.
  static const FuturePointer& success() {
    static const auto* const future = [] {
      auto* const made = new FuturePointer(c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get()));
      (*made)->markCompleted(static_cast<std::int64_t>(c10d::WorkResult::SUCCESS));
      return made;
    }();
    return *future;
  }

  FuturePointer future() const {
    const std::lock_guard lock(mutex_);
    return future_;
  }

  /// Runs the future's callbacks on this thread.
  void fulfil() {
    if (exception_) return future_->setError(exception_);
    future_->markCompleted(c10::IValue(std::vector<at::Tensor>(results_.begin(), results_.end())));
  }

  const Tensors results_;
  const std::uint64_t sequence_ = 0;
  FuturePointer future_;              // set once, under mutex_
  std::shared_ptr<Outcome> outcome_;  // likewise
  const std::optional<Clock::time_point> began_;
  std::chrono::duration<float, std::milli> duration_{};
  std::mutex settling_;
  std::atomic<bool> settled_{false};
};

}  // namespace tutti::pytorch
