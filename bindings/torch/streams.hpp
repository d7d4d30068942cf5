// The CUDA streams on which a group's calls run: one for collectives, and one for each peer's sends and receives.
//
//   current stream  --- makes the inputs --+--------- goes on ----------+--- uses the outputs
//                                          v event                      ^ event, in Work.wait()
//   group's stream                         pack -> communicate -> unpack
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "work.hpp"

namespace tutti::pytorch {

/// Torch's streams and events, through the interface that needs no header or library of CUDA's.
inline c10::impl::VirtualGuardImpl cuda() { return {c10::kCUDA}; }

/// Calls that went to a stream together.
class Launch {
 public:
  /// Ends with what `stream` holds now.
  Launch(c10::Stream stream, std::vector<Request> requests) : stream_(stream), requests_(std::move(requests)) {
    done_.record(stream);
  }

  c10::Stream stream() const { return stream_; }
  const Request& last_request() const { return requests_.back(); }

  /// Has the current stream wait for the results.
  void order_current_stream() {
    rely_on();
    done_.block(cuda().getStream(stream_.device()));
  }

  /// The program goes on as if the calls were complete, so destroying the group must let them end.
  void rely_on() { relied_on_ = true; }
  bool is_relied_on() const { return relied_on_; }

  /// Whether the calls have failed, or their results are in their tensors, by the deadline.
  bool await(Deadline deadline) const {
    for (const Request& request : requests_) {
      if (!has_ended(request, deadline)) return false;
    }
    while (!error() && !done_.query()) {
      if (Clock::now() >= deadline) return false;
      std::this_thread::sleep_for(kPause);
    }
    return true;
  }

  bool has_succeeded() const { return std::ranges::all_of(requests_, &Request::done) && !error(); }
  std::optional<Error> error() const {
    try {
      for (const Request& request : requests_) request.test();
    } catch (const Error& error) {
      return error;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::chrono::microseconds kPause{20};  // about what unpacking a small tensor takes

  const c10::Stream stream_;
  const std::vector<Request> requests_;
  c10::Event done_{c10::kCUDA};
  std::atomic<bool> relied_on_{false};
};

class Streams {
 public:
  static constexpr int kEveryone = -1;  // in a peer's place: the stream of collectives

  explicit Streams(const std::shared_ptr<Communicator>& communicator) : communicator_(communicator) {}

  /// Orders the calls after what the current stream holds. They keep no hold on their tensors.
  std::shared_ptr<Launch> launch(int peer, c10::Device device, c10::ArrayRef<const CallList*> lists,
                                 std::optional<Seconds> timeout) {
    const ReleaseGil released;  // the thread that holds a mutex may need the GIL
    const auto communicator = communicator_.lock();
    TORCH_CHECK_WITH(DistBackendError, communicator, "This process group has been destroyed.");
    Queue& queue = queue_of(peer, device);
    const std::lock_guard lock(queue.launching);
    const c10::Stream current = cuda().getStream(device);
    const c10::StreamGuard on_own_stream(queue.stream);
    if (queue.handle.handle == nullptr)
      queue.handle.handle = reinterpret_cast<void*>(ask_torch_cuda("cuda.current_stream().cuda_stream"));
    queue.follow(queue.stream, current);
    try {
      Batch batch;
      for (const CallList* list : lists) {
        list->pack();
        for (const TensorCall& call : list->calls()) batch.submit(call.call());
      }
      auto requests = communicator->enqueue(batch, queue.handle, {.timeout = timeout, .independent = true});
      for (const CallList* list : lists) list->unpack();
      return remember(queue, std::make_shared<Launch>(queue.stream, std::move(requests)));
    } catch (...) {
      // A refused call may have begun to pack, and a graph's capture cannot end while a stream of it is left astray.
      queue.follow(current, queue.stream);
      check();
      std::rethrow_exception(current_error());
    }
  }

  /// Raises if the group is broken. For a group that has seen no CUDA tensor it is one load, and does nothing.
  void check() {
    if (!in_use_.load(std::memory_order_relaxed)) return;  // the queues themselves are behind the mutex
    const auto communicator = communicator_.lock();
    if (const auto broken = communicator ? report(communicator->error()) : nullptr) std::rethrow_exception(broken);
  }

  /// As the user gets it, or null. A call that has not succeeded by the time its group breaks counts as failed.
  std::exception_ptr failure_of(const Launch& launch) {
    if (launch.has_succeeded()) return nullptr;
    const auto communicator = communicator_.lock();
    return report(communicator ? communicator->error() : launch.error());
  }

  /// Blocks until the GPU has done this group's collectives, and what the current stream holds.
  void synchronize(std::optional<c10::Device> named) {
    const auto device = in_use_ ? device_ : named;
    if (!device || !device->is_cuda()) return;
    const ReleaseGil released;
    for (const auto& [peer, launch] : launches())  // first, because these waits see Ctrl-C
      if (peer == kEveryone || launch->is_relied_on()) launch->await(kNever);
    check();
    cuda().getStream(*device).synchronize();
  }

  /// Waits for the calls that the program relies on, as it would have had to on the CPU. Returns the error if one of
  /// them failed and the user has yet to hear of it.
  std::exception_ptr drain() {
    try {
      for (const auto& [peer, launch] : launches())
        if (launch->is_relied_on() && launch->await(kNever) && launch->error() && !heard_)
          return report(launch->error());
    } catch (const std::exception&) {
      return std::current_exception();
    }
    return nullptr;
  }

  /// The user has aborted the group, and needs no word of what fails.
  void expect_failures() { heard_ = true; }
  /// Whether the program has been told that some group with CUDA calls is broken.
  static bool any_reported() { return any_reported_; }

 private:
  struct Queue {
    // Users and the callbacks of futures draw on the other pool, and would wait behind calls if they got this.
    explicit Queue(c10::Device device) : stream(cuda().getStreamFromGlobalPool(device, /*isHighPriority=*/true)) {}

    void follow(c10::Stream follower, c10::Stream leader) {
      handover.record(leader);
      handover.block(follower);
    }

    const c10::Stream stream;
    std::mutex launching;  // may be held for as long as the first collective waits for the other ranks
    Stream handle;
    c10::Event handover{c10::kCUDA};               // a wait is for the record before it, so one event serves them all
    std::deque<std::shared_ptr<Launch>> launches;  // all that have not succeeded, and perhaps more; under mutex_
  };

  Queue& queue_of(int peer, c10::Device device) {
    const std::lock_guard lock(mutex_);
    if (!device_) device_ = device;
    in_use_ = true;
    TORCH_CHECK_VALUE(device == *device_, "This process group works on ", *device_, ", and this tensor is on ", device,
                      ". A rank has one GPU in a group: move the tensor, or make another group.");
    return queues_.try_emplace(peer, device).first->second;
  }

  std::shared_ptr<Launch> remember(Queue& queue, std::shared_ptr<Launch> launch) {
    const std::lock_guard lock(mutex_);
    while (!queue.launches.empty() && queue.launches.front()->has_succeeded()) queue.launches.pop_front();
    if (launch->has_succeeded()) return launch;  // as a captured one has, whose event may not be asked
    return queue.launches.emplace_back(std::move(launch));
  }

  std::vector<std::pair<int, std::shared_ptr<Launch>>> launches() {
    const std::lock_guard lock(mutex_);
    std::vector<std::pair<int, std::shared_ptr<Launch>>> all;
    for (const auto& [peer, queue] : queues_)
      for (const auto& launch : queue.launches) all.emplace_back(peer, launch);
    return all;
  }

  std::exception_ptr report(const std::optional<Error>& error) {
    if (!error) return nullptr;
    heard_ = any_reported_ = true;
    return torch_error(*error);
  }

  static inline std::atomic<bool> any_reported_{false};

  const std::weak_ptr<Communicator> communicator_;
  std::mutex mutex_;
  std::optional<c10::Device> device_;  // set once, before in_use_
  std::map<int, Queue> queues_;        // by peer
  std::atomic<bool> in_use_{false};
  std::atomic<bool> heard_{false};  // an error has been raised, or the user has aborted the group
};

}  // namespace tutti::pytorch
