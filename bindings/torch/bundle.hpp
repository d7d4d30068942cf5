// What a coalescing block returns.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "device_work.hpp"
#include "work.hpp"

namespace tutti::pytorch {

/// Several calls as one, which fails with the first error among them.
class Bundle : public Work {
 public:
  explicit Bundle(std::vector<c10::intrusive_ptr<Work>> parts) : Work(results_of(parts)), parts_(std::move(parts)) {
    for (const auto& part : parts_) {
      if (const auto* on_device = dynamic_cast<const DeviceWork*>(part.get())) device_ = on_device->device();
    }
  }

  bool advance(Deadline deadline) override {
    std::exception_ptr error;
    for (const auto& part : parts_) {
      if (!part->advance(deadline)) return false;
      if (!error) error = part->exception();
    }
    settle(error);
    return true;
  }

  void when_done(std::function<void()> callback) override {
    const auto left = std::make_shared<std::atomic<std::size_t>>(parts_.size() + 1);
    const auto count = [left, callback = std::move(callback)] {
      if (--*left == 0) callback();
    };
    for (const auto& part : parts_) part->when_done(count);
    count();
  }

  void go_ahead_of(const Reservation& reservation) override {
    for (const auto& part : parts_) part->go_ahead_of(reservation);
  }

  std::shared_ptr<Communicator> group() const override {
    for (const auto& part : parts_)
      if (auto found = part->group()) return found;
    return nullptr;
  }

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    if (!device_) return Work::wait(timeout);
    if (timeout > kNoTimeout) block_host(timeout);
    for (const auto& part : parts_) part->wait();
    Work::synchronize();
    return true;
  }

  void synchronize() override {
    for (const auto& part : parts_) part->synchronize();
    Work::synchronize();
  }

  /// The parts are on several streams, and a spare stream waits for them all.
  FuturePointer getFuture() override {
    if (!device_) return Work::getFuture();
    const c10::StreamGuard on_spare(cuda().getStreamFromGlobalPool(*device_));
    for (const auto& part : parts_) {
      auto future = part->getFuture();
      future->wait();
      if (future->hasError()) return future;
    }
    return future_of_current_stream(*device_, results(), results());
  }

 private:
  void report_to(Outcome& outcome) override {
    if (!device_) Work::report_to(outcome);  // else it would block the host
  }

  static std::vector<at::Tensor> results_of(const std::vector<c10::intrusive_ptr<Work>>& parts) {
    std::vector<at::Tensor> all;
    for (const auto& part : parts) all.insert(all.end(), part->results().begin(), part->results().end());
    return all;
  }

  const std::vector<c10::intrusive_ptr<Work>> parts_;
  std::optional<c10::Device> device_;  // if any part is on a GPU
};

}  // namespace tutti::pytorch
