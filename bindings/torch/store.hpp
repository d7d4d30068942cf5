// Meeting the other ranks through torch's store.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <tutti/init.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "work.hpp"

namespace tutti::pytorch {

class TorchStore : public Store {
 public:
  explicit TorchStore(c10::intrusive_ptr<c10d::Store> store) : store_(std::move(store)) {}

  void set(const std::string& key, const std::string& value) override { store_->set(key, value); }

  /// Polls, because torch's stores take a wait that runs out for a fault: they log it and throw.
  std::optional<std::string> get(const std::string& key, Seconds patience) override {
    const auto start = Clock::now();
    while (!store_->check({key})) {
      const Seconds waited = Clock::now() - start;
      if (waited >= patience) return std::nullopt;
      std::this_thread::sleep_for(std::min(std::clamp(waited / 4, kShortestPause, kLongestPause), patience - waited));
    }
    return store_->get_to_str(key);
  }

 private:
  static constexpr Seconds kShortestPause{0.0002};  // these two trade the time to meet against load on the store
  static constexpr Seconds kLongestPause{0.05};

  c10::intrusive_ptr<c10d::Store> store_;
};

/// All that the ranks of a new group need to find each other.
struct Rendezvous {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  int rank = 0;
  int size = 1;
  std::chrono::milliseconds timeout = kBackendDefaultTimeout;
  int job_rank = rank;  // what errors call this process
  /// A group whose ranks include these, and which they are. They then need not meet again.
  std::shared_ptr<Communicator> parent{};
  std::vector<int> ranks_in_parent{};
  bool settings_changed = false;  // since the parent was made, so they must meet again after all

  /// Torch passes a timeout whether or not the user gave one. Its default must not win over the user's setting.
  bool sets_timeout() const { return timeout != kBackendDefaultTimeout || std::getenv("TUTTI_TIMEOUT") == nullptr; }
};

/// A rank whose settings have not changed would never come to meet. It uses `part`, and its first call there differs
/// from this one, which no program makes.
inline void check_that_all_meet_again(Communicator& part) try {
  std::array<std::uint8_t, 3> nothing{};
  part.all_reduce(nothing, nothing, Op::bit_xor);
} catch (const Mismatch& mismatch) {
  throw Mismatch(std::string("new_group: this rank has changed a TUTTI_* setting since init_process_group, and some "
                             "rank has not. Change it on all ranks.\n") +
                     mismatch.what(),
                 mismatch.ranks());
}

inline Communicator meet(const Rendezvous& rendezvous) {
  const ReleaseGil released;
  if (rendezvous.parent) {
    Communicator part = rendezvous.parent->subgroup(rendezvous.ranks_in_parent, rendezvous.name);
    if (rendezvous.sets_timeout()) part.set_timeout(rendezvous.timeout);
    if (!rendezvous.settings_changed) return part;
    check_that_all_meet_again(part);
  }
  Options options{.rank = rendezvous.rank,
                  .size = rendezvous.size,
                  .store = std::make_shared<TorchStore>(rendezvous.store),
                  .name = rendezvous.name};
  if (rendezvous.sets_timeout()) options.settings["TIMEOUT"] = std::to_string(rendezvous.timeout.count()) + "ms";
  return init(options, rendezvous.job_rank);
}

}  // namespace tutti::pytorch
