// What a call on CUDA tensors returns. As with NCCL, waiting orders the current stream and does not block the host.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "streams.hpp"

namespace tutti::pytorch {

/// A future that is complete at once. Whoever uses it has their stream wait for what the current one holds now.
/// It covers all `tensors`, as it would record nothing for a call that has no results.
inline FuturePointer future_of_current_stream(c10::Device device, at::TensorList results, at::TensorList tensors) {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{device});
  std::vector<c10::ivalue::Future::WeakStorage> storages;
  for (const at::Tensor& tensor : tensors) storages.push_back(tensor.storage().getWeakStorageImpl());
  future->markCompleted(c10::IValue(results.vec()), std::move(storages));
  return future;
}

/// Torch's allocator hands freed memory to the next tensor of the same stream, and knows nothing of the group's. So the
/// Work keeps the call's memory until a stream has been ordered after the call. If it is dropped before that, it tells
/// the allocator of the group's stream. Doing so always would delay reuse, on which FSDP's peak memory depends.
class DeviceWork : public Work {
 public:
  DeviceWork(const Label& label, CallList calls, std::shared_ptr<Streams> streams)
      : Work(label), device_(calls.device()), calls_(std::move(calls)), streams_(std::move(streams)) {}

  ~DeviceWork() override {
    for (const at::Tensor& tensor : kept_) cuda().recordDataPtrOnStream(tensor.storage().data_ptr(), launch_->stream());
  }

  /// Starts the Works as one, on the stream of `peer`.
  static void launch(int peer, c10::ArrayRef<c10::intrusive_ptr<DeviceWork>> works,
                     std::optional<Seconds> timeout = {}) {
    DeviceWork& first = *works.front();
    c10::SmallVector<const CallList*> lists;
    for (const auto& work : works) {
      check_same_device(first.device_, work->device_);
      lists.push_back(&work->calls_);
    }
    const auto launch = first.streams_->launch(peer, first.device_, lists, timeout);
    for (const auto& work : works) work->follow(launch);
  }

  c10::Device device() const { return device_; }

  /// With a timeout it blocks the host as well.
  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    if (timeout > kNoTimeout) block_host(timeout);
    synchronize();
    if (const auto error = failure()) std::rethrow_exception(error);
    return true;
  }

  void synchronize() override {
    launched().order_current_stream();
    Tensors released;  // outlives the lock: freeing a tensor may take the GIL
    {
      const std::lock_guard lock(mutex_);
      released.swap(kept_);
    }
    Work::synchronize();
  }

  void blockCurrentStream() { wait(); }

  /// A failure that is known by now is in the future. A later one is raised by the group's next call.
  FuturePointer getFuture() override {
    launched().rely_on();
    const auto error = failure();
    if (!error) return completed_;
    auto failed = completed_->createInstance(c10::ListType::ofTensors());
    failed->setError(error);
    return failed;
  }

  bool advance(Deadline deadline) override {
    if (!launch_ || !launch_->await(deadline)) return false;
    launch_->rely_on();
    const auto error = launch_->error();
    settle(error ? torch_error(*error) : nullptr);
    return true;
  }

 private:
  void report_to(Outcome& outcome) override {
    if (launch_) outcome.follow(launch_->last_request());
  }

  void follow(std::shared_ptr<Launch> launch) {
    launch_ = std::move(launch);
    for (const TensorCall& call : calls_.calls()) {
      for (const Buffer* buffer : {&call.input, &call.output}) {
        kept_.append(buffer->tensors().begin(), buffer->tensors().end());
        if (buffer->staging().defined()) kept_.push_back(buffer->staging());
      }
    }
    calls_ = CallList();
    const c10::StreamGuard on_own_stream(launch_->stream());
    completed_ = future_of_current_stream(device_, results(), kept_);
    if (const auto end_profile = std::exchange(recordFunctionEndCallback_, nullptr)) end_profile();
    if (const auto asked_for = outcome()) report_to(*asked_for);
  }

  Launch& launched() const {
    TORCH_CHECK_VALUE(launch_, "This call starts when its coalescing block ends, so it cannot be waited for yet.");
    return *launch_;
  }

  std::exception_ptr failure() const { return streams_->failure_of(*launch_); }

  const c10::Device device_;
  CallList calls_;  // until launched
  const std::shared_ptr<Streams> streams_;
  std::shared_ptr<Launch> launch_;
  FuturePointer completed_;
  Tensors kept_;  // under mutex_
};

}  // namespace tutti::pytorch
