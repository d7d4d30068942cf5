// A process group's communicator, from when its ranks meet until it is closed: by the program, when the group is
// dropped, or at exit.
#pragma once

#include <unistd.h>

#include <iostream>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "callbacks.hpp"
#include "streams.hpp"

namespace tutti::pytorch {

class Connection {
 public:
  explicit Connection(Communicator communicator)
      : communicator_(std::make_shared<Communicator>(std::move(communicator))),
        streams_(std::make_shared<Streams>(communicator_)) {}

  static std::shared_ptr<Connection> open(Communicator communicator) {
    auto connection = std::make_shared<Connection>(std::move(communicator));
    Callback::count_afresh(*connection->communicator_);
    FailureDump::name_after(*connection->communicator_);
    const std::lock_guard lock(all_mutex_);
    std::erase_if(all_, [](const auto& other) { return other.expired(); });
    all_.push_back(connection);
    return connection;
  }

  /// Null once closed.
  std::shared_ptr<Communicator> communicator() const {
    const std::lock_guard lock(mutex_);
    return communicator_;
  }
  const std::shared_ptr<Streams>& streams() const { return streams_; }

  /// What broke the group, if anything has.
  std::optional<Error> error() const {
    const std::lock_guard lock(mutex_);
    return communicator_ ? communicator_->error() : last_error_;
  }

  /// Pending calls get a moment to complete, and are then aborted. Afterwards no thread of this group runs.
  /// Returns the failure of a CUDA call that the user has yet to hear of.
  [[nodiscard]] std::exception_ptr close() {
    if (getpid() != owner_) return nullptr;  // a forked child has none of the threads, and must leave the group alone
    const ReleaseGil released;
    const auto open = communicator();
    if (!open) return nullptr;
    auto unheard = streams_->drain();
    open->close();
    if (const auto failure = open->error()) FailureDump::write(*failure);  // also on a rank that was in no call
    const std::lock_guard lock(mutex_);
    last_error_ = open->error();
    communicator_.reset();
    return unheard;
  }

  /// For where nothing can be raised.
  void close_or_warn() {
    try {
      if (const auto unheard = close()) std::rethrow_exception(unheard);
    } catch (const c10::Error& error) {
      std::cerr << "tutti: a call on CUDA tensors failed, so its results were wrong: " << error.what_without_backtrace()
                << '\n';
    } catch (const python_error&) {  // Ctrl-C, which has done what it was for
    }
  }

  /// Afterwards no thread of Tutti's needs the GIL, so the interpreter may end.
  static void close_all() {
    std::unique_lock lock(all_mutex_);
    const auto all = std::exchange(all_, {});
    lock.unlock();
    for (const auto& entry : all)
      if (const auto connection = entry.lock()) connection->close_or_warn();
  }

 private:
  static inline std::mutex all_mutex_;
  static inline std::vector<std::weak_ptr<Connection>> all_;

  const pid_t owner_ = getpid();
  mutable std::mutex mutex_;
  std::shared_ptr<Communicator> communicator_;
  const std::shared_ptr<Streams> streams_;
  std::optional<Error> last_error_;  // as it stood on closing
};

}  // namespace tutti::pytorch
