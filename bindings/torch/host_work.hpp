// An asynchronous call on CPU tensors. The engine keeps it in order with the others.
//
// A collective with staged tensors takes a reservation, so that all of this happens at its place in the order:
//
//   earlier calls complete -> pack -> communicate -> unpack -> later calls start
#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "callbacks.hpp"
#include "work.hpp"

namespace tutti::pytorch {

/// The calls of a HostWork. They go on, and keep their tensors, when the Work is dropped. Any thread may move them on.
class HostCalls : public std::enable_shared_from_this<HostCalls> {
 public:
  /// Throws if the calls are refused at once.
  static std::shared_ptr<HostCalls> start(CallList calls, std::shared_ptr<Communicator> communicator,
                                          const CallOptions& options, bool collective) {
    auto self = std::make_shared<HostCalls>();
    self->calls_ = std::move(calls);
    self->options_ = options;
    self->communicator_ = std::move(communicator);
    if (collective && self->calls_.is_staged()) {
      self->reservation_ = std::make_shared<Reservation>(self->communicator_->reserve(options.within));
      self->place_ = self->reservation_;
      self->options_.within = self->reservation_.get();
      self->reached_ = self->reservation_->reached();
    }
    if (!self->reached_ || self->reached_->done()) self->launch();
    if (self->error_) std::rethrow_exception(self->error_);
    if (self->reached_) self->when_done([] {});  // later calls wait for it, whether or not anyone else does
    return self;
  }

  bool advance(Deadline deadline) {
    if (finished()) return true;
    if (reached_) {
      polled_ = true;
      if (!has_ended(*reached_, deadline)) return false;
      launch();
    }
    if (!std::ranges::all_of(requests_, [&](const Request& request) { return has_ended(request, deadline); }))
      return false;
    if (deadline != kNow || !reached_) finish();  // else it may block, and a callback is about to do it
    return finished();
  }

  void when_done(std::function<void()> callback) {
    auto end = [self = shared_from_this(), callback = std::move(callback)] {
      self->finish();
      callback();
    };
    if (!reached_) return requests_.back().then_concurrently(std::move(end));
    reached_->then_concurrently([self = shared_from_this(), end = std::move(end)] {
      self->launch();
      self->requests_.empty() ? end() : self->requests_.back().then_concurrently(end);
    });
  }

  void go_ahead_of(const Reservation& earlier) const {
    if (!reached_) return earlier.postpone(requests_.back());
    if (const auto own = place_.lock()) earlier.postpone(*own);
  }

  bool finished() const { return finished_.load(std::memory_order_acquire); }  // pairs with finish()
  /// Whether nothing is left to do that the tensors are needed for.
  bool may_be_dropped() const { return finished() || reached_ || (!unpacks_ && requests_.back().done()); }

  /// The request with which the results are in their tensors. Null if they have yet to be unpacked then.
  const Request* last_request() const { return reached_ || unpacks_ ? nullptr : &requests_.back(); }

  // Once finished.
  std::exception_ptr error() const { return error_; }
  int source() const { return source_; }

 private:
  void launch() {
    std::shared_ptr<Communicator> communicator;  // outlives the lock
    const auto lock = locked();
    if (std::exchange(launched_, true)) return;
    attempt([&] {
      calls_.pack();
      requests_ = calls_.start(*communicator_, options_);
      if (polled_) requests_.back().test();  // so that its timeout runs
    });
    unpacks_ = calls_.is_staged();
    if (!calls_.sequel) communicator.swap(communicator_);
  }

  void finish() {
    CallList calls;  // outlive the lock: freeing a tensor may take the GIL
    std::shared_ptr<Communicator> communicator;
    const auto lock = locked();
    if (finished()) return;
    const DeferSignals deferred;  // a handler's calls would wait for this reservation
    for (const Request& request : requests_) attempt([&] { source_ = request.wait().source; });
    if (!error_) attempt([&] { calls_.unpack(); });
    if (!error_ && calls_.sequel) attempt([&] { calls_.sequel(*communicator_, options_); });
    calls = std::exchange(calls_, {});
    communicator.swap(communicator_);
    reservation_.reset();
    finished_.store(true, std::memory_order_release);
  }

  /// The thread that holds the mutex may need the GIL.
  std::unique_lock<std::mutex> locked() {
    if (std::unique_lock lock(mutex_, std::try_to_lock); lock) return lock;
    const ReleaseGil released;
    return std::unique_lock(mutex_);
  }

  template <class Body>
  void attempt(const Body& body) {
    try {
      body();
    } catch (const std::exception&) {
      if (!error_) error_ = current_error();
    }
  }

  std::mutex mutex_;
  CallList calls_;
  CallOptions options_;
  std::shared_ptr<Communicator> communicator_;
  std::shared_ptr<Reservation> reservation_;
  std::weak_ptr<Reservation> place_;  // the same, for use without the mutex
  std::optional<Request> reached_;
  std::atomic<bool> polled_{false};
  std::vector<Request> requests_;  // once launched; they end in order
  bool launched_ = false;
  bool unpacks_ = false;
  std::atomic<bool> finished_{false};
  std::exception_ptr error_;
  int source_ = kAnySource;
};

class HostWork : public Work {
 public:
  using Work::Work;

  ~HostWork() override {
    if (calls_ && !calls_->may_be_dropped() && getpid() == owner_) calls_->when_done([] {});
  }

  void start(CallList calls, const std::shared_ptr<Communicator>& communicator, const CallOptions& options) {
    if (getSequencenumber() > 0) {
      group_ = communicator;
      group_address_ = communicator.get();
    }
    calls_ = HostCalls::start(std::move(calls), communicator, options, getSequencenumber() > 0);
    if (is_measured()) settle_promptly();
  }

  bool advance(Deadline deadline) override {
    if (deadline != kNow && !calls_->finished()) Callback::give_way(*this, group_address_);
    if (!calls_->advance(deadline)) return false;
    settle(calls_->error());
    return true;
  }

  void when_done(std::function<void()> callback) override { calls_->when_done(std::move(callback)); }
  void go_ahead_of(const Reservation& reservation) override { calls_->go_ahead_of(reservation); }
  std::shared_ptr<Communicator> group() const override { return group_.lock(); }

  int sourceRank() const override {
    TORCH_CHECK(settled() && (opType_ == c10d::OpType::RECV || opType_ == c10d::OpType::RECVANYSOURCE),
                "Only a receive that is complete has a source rank.");
    return calls_->source();
  }

 private:
  void report_to(Outcome& outcome) override {
    const Request* const last = calls_->last_request();
    last != nullptr ? outcome.follow(*last) : settle_promptly();
  }

  const pid_t owner_ = getpid();  // in a forked child the call does not go on
  std::shared_ptr<HostCalls> calls_;
  std::weak_ptr<Communicator> group_;
  const Communicator* group_address_ = nullptr;  // only compared
};

}  // namespace tutti::pytorch
