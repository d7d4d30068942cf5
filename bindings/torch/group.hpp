// The life of a process group: meeting, splitting, shrinking, reconfiguring and ending. Its calls are in backend.hpp.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <iomanip>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "bundle.hpp"
#include "connection.hpp"
#include "store.hpp"

namespace tutti::pytorch {

/// Where torch added a hook after 2.7, the method lacks `override`, so that one text serves every version.
class Group : public c10d::Backend {
 public:
  /// With `meet_later`, the group has no ranks until reconfigure() gives it some.
  Group(Rendezvous rendezvous, bool meet_later)
      : c10d::Backend(rendezvous.rank, rendezvous.size),
        rendezvous_(std::move(rendezvous)),
        connection_(meet_later ? nullptr : open(rendezvous_)) {
    rendezvous_.parent.reset();
  }

  ~Group() override {
    if (connection_) connection_->close_or_warn();
  }

  const std::string getBackendName() const override { return "tutti"; }

  c10::intrusive_ptr<Options> getBackendOptions() { return c10::make_intrusive<Options>("tutti", rendezvous_.timeout); }

  void setTimeout(std::chrono::milliseconds timeout) {
    with_torch_errors([&] { communicator()->set_timeout(timeout); });
    rendezvous_.timeout = timeout;
  }

  /// Raises a failure of CUDA calls that nothing else has, unless the program is already dealing with one.
  void shutdown() override {
    const auto connection = connection_if_any();
    if (!connection) return;
    if (Streams::any_reported()) return connection->close_or_warn();
    if (const auto unheard = connection->close()) std::rethrow_exception(unheard);
  }

  void abort() override {
    const auto open = communicator_if_any();
    if (!open) return;
    connection()->streams()->expect_failures();
    open->abort();
  }

  /// The error that broke the group, if one has.
  std::optional<Error> error() const {
    const auto connection = connection_if_any();
    return connection ? connection->error() : std::nullopt;
  }

  std::shared_ptr<Communicator> communicator() const {
    auto open = connection()->communicator();
    TORCH_CHECK_WITH(DistBackendError, open, "This process group has been destroyed.");
    // Torch describes a group only after it has made it, and does not say when.
    std::call_once(named_, [&] {
      const std::string& description = getGroupDesc();
      if (!description.empty() && description != "undefined" && description != "default_pg")
        open->set_name(description);
      recorder_.attach(*this, *open);
    });
    return open;
  }

  /// Null before the group has ranks, and once it is destroyed.
  std::shared_ptr<Communicator> communicator_if_any() const {
    const auto connection = connection_if_any();
    return connection ? connection->communicator() : nullptr;
  }

  c10d::ErrorType getError() override {
    const auto broken = error();
    if (!broken) return c10d::ErrorType::SUCCESS;
    if (broken->kind() == ErrorKind::timeout) return c10d::ErrorType::TIMEOUT;
    return broken->kind() == ErrorKind::rank_lost ? c10d::ErrorType::REMOTE_ERROR : c10d::ErrorType::COMM_ERROR;
  }

  // Torch names the members of a split, merged, shrunk or reconfigured group, so they have nothing to agree on. All but
  // the first meet afresh through the store, which finds out at once whether they are all there.

  bool supportsSplitting() const override { return true; }

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) {
    for (const int rank : ranks) check_rank(rank);
    if (std::ranges::find(ranks, rank_) == ranks.end()) return nullptr;
    Rendezvous part = rendezvous_of(ranks, rank_, store, "split", timeout_in(options));
    part.parent = communicator();
    part.ranks_in_parent = ranks;
    return make(part);
  }

  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& options, const int& rank,
                                          const int& size) {
    return make({store, rendezvous_.name + "/merged", rank, size, timeout_in(options)});
  }

  bool supportsShrinking() const { return true; }

  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) {
    std::vector<int> ranks(static_cast<std::size_t>(size_));
    std::iota(ranks.begin(), ranks.end(), 0);
    for (const std::int64_t rank : excluded) std::erase(ranks, check_rank(rank));
    TORCH_CHECK_VALUE(std::ranges::find(ranks, rank_) != ranks.end(), "rank ", rank_,
                      " is excluded, so it must not call shrink.");
    const auto store = within_store(c10::str("without ", c10::IntArrayRef(excluded)));
    auto survivors = make(rendezvous_of(ranks, rank_, store, "shrunk", timeout_in(options)));
    if ((flags & kShrinkAbort) != 0) abort();
    return survivors;
  }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }

  c10d::ReconfigureHandle get_reconfigure_handle() const override { return handle_; }

  c10::intrusive_ptr<c10d::Work> reconfigure(const c10d::ReconfigureOptions& options) override {
    auto handles =
        std::visit([](const auto& given) { return std::vector(given.begin(), given.end()); }, options.handles);
    if (options.handles.index() == 0) std::ranges::sort(handles);
    TORCH_CHECK_VALUE(std::ranges::count(handles, handle_) == 1,
                      "reconfigure needs this rank's own handle among the handles, exactly once.");
    const Rendezvous rendezvous =
        rendezvous_of(handles, handle_, within_store(c10::str("configuration ", options.uuid)),
                      std::to_string(options.uuid), options.timeout.value_or(rendezvous_.timeout));
    if (const auto old = connection_if_any()) old->close_or_warn();
    auto connection = open(rendezvous);
    connection->communicator()->set_timeout(rendezvous_.timeout);
    rank_ = rendezvous.rank;
    size_ = rendezvous.size;
    const std::lock_guard lock(mutex_);
    connection_ = std::move(connection);
    return c10::make_intrusive<Bundle>(std::vector<c10::intrusive_ptr<Work>>());
  }
#endif

 protected:
  /// Another group of the same class.
  virtual c10::intrusive_ptr<c10d::Backend> make(const Rendezvous& rendezvous) const = 0;

  std::shared_ptr<Connection> connection() const {
    auto connection = connection_if_any();
    TORCH_CHECK_WITH(DistBackendError, connection, "This process group has no ranks yet. Reconfigure it first.");
    return connection;
  }

  /// Once the group has been asked for its communicator.
  const FlightRecorder& recorder() const { return recorder_; }

  int check_rank(std::int64_t rank) const {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "There is no rank ", rank, " in a group of ", size_, ".");
    return static_cast<int>(rank);
  }

 private:
  static constexpr int kShrinkAbort = 1;  // torch.distributed.distributed_c10d.SHRINK_ABORT

  static std::shared_ptr<Connection> open(const Rendezvous& rendezvous) {
    return with_torch_errors([&] { return Connection::open(meet(rendezvous)); });
  }

  std::shared_ptr<Connection> connection_if_any() const {
    const std::lock_guard lock(mutex_);
    return connection_;
  }

  std::chrono::milliseconds timeout_in(const c10::intrusive_ptr<Options>& options) const {
    return options ? options->timeout : rendezvous_.timeout;
  }

  c10::intrusive_ptr<c10d::Store> within_store(const std::string& prefix) const {
    return c10::make_intrusive<c10d::PrefixStore>(prefix, rendezvous_.store);
  }

  /// A rendezvous of `members`, ranked by their place in the list.
  template <class Id>
  Rendezvous rendezvous_of(const std::vector<Id>& members, const Id& own, c10::intrusive_ptr<c10d::Store> store,
                           const std::string& suffix, std::chrono::milliseconds timeout) const {
    return {.store = std::move(store),
            .name = rendezvous_.name + "/" + suffix,
            .rank = static_cast<int>(std::ranges::find(members, own) - members.begin()),
            .size = static_cast<int>(members.size()),
            .timeout = timeout};
  }

  /// The format's version, the first rank (so that sorted handles keep their order), and what makes it unique.
  static std::string make_handle(int rank) {
    std::random_device random;
    std::ostringstream handle;
    handle << "tutti:1:" << std::setfill('0') << std::setw(10) << rank << ':' << std::hex << random() << random();
    return handle.str();
  }

  Rendezvous rendezvous_;
  const std::string handle_ = make_handle(rank_);
  mutable std::mutex mutex_;
  mutable std::once_flag named_;
  mutable FlightRecorder recorder_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace tutti::pytorch
