#include "cuda/paths.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <random>

#include "base/error.hpp"
#include "cost/profile.hpp"
#include "cuda/known_answer.hpp"
#include "engine/planner.hpp"
#include "os/per_process.hpp"
#include "transport/shm/outbox.hpp"

namespace tutti::cuda {
namespace {

constexpr std::uint32_t kSlotBytes = 64 << 10;
/// Enough to fill a PCIe link. Each channel costs the host a message per tile.
constexpr std::uint32_t kMostRelayedChannels = 8;
/// Channels wait for each other, so all must be running at once. They leave most of the GPU to the model.
constexpr int kMultiprocessorsPerChannel = 4;
constexpr int kUsualChannels = 32;
/// From a kernel's write to the host's seeing it, and back. An assumption.
constexpr Seconds kRelayLatency{5e-6};
/// From a stream's reaching a kernel to its first load, and from its last store to the next one's start. Likewise.
constexpr Seconds kLaunch{4e-6};
/// A GPU that writes to several others at once shares PCIe's switches and root ports with them all. Likewise.
constexpr double kPcieContention = 0.5;

/// Tells processes apart even where they have one pid in different containers.
struct ProcessName {
  Word value = Word{std::random_device()()} << 32 | static_cast<Word>(getpid());
};

/// How a neighbour finds a rank's inboxes.
struct Address {
  Word process = 0;
  int device = 0;
  std::byte* pointer = nullptr;
  IpcHandle handle{};
};

class Negotiation {
 public:
  Negotiation(Communicator& communicator, const Group& group, const CallOptions& options)
      : communicator_(communicator),
        options_(options),
        group_(group),
        topology_(group.topology()),
        local_ranks_(topology_.ranks_on(topology_.host_of(group.rank))) {}

  Paths agree() {
    const std::vector<Wish> wishes =
        gather_from_all(Wish{runtime().describe(), group_.settings.device_path, group_.settings.device_blocks});
    for (const Wish& wish : wishes) {
      most_channels_ = std::min(most_channels_, channels_for(wish, wishes));
      path_ = std::max(path_, wish.path);
    }
    const std::string obstacle = obstacle_to_direct(wishes);
    if (obstacle.empty())
      if (Paths paths = direct(); connect(paths) && passes_check(paths)) return finish_direct(std::move(paths), wishes);
    say(LogLevel::info, "device calls take the staged path{}{}", obstacle.empty() ? "" : ", as ", obstacle);
    return staged();
  }

 private:
  struct Wish {
    DeviceInfo card;
    DevicePath path{};
    int blocks = 0;
  };

  /// Ranks that share a GPU need room for all their blocks at once.
  static std::uint32_t channels_for(const Wish& wish, const std::vector<Wish>& wishes) {
    const auto sharers =
        std::ranges::count_if(wishes, [&](const Wish& other) { return other.card.uuid == wish.card.uuid; });
    const int usual = std::min(kUsualChannels, wish.card.multiprocessors / kMultiprocessorsPerChannel);
    return std::min(wish.blocks > 0 ? wish.blocks : usual, wish.card.multiprocessors / static_cast<int>(sharers));
  }

  template <class T>
  std::vector<T> gather_from_all(const T& own) {
    std::vector<T> all(communicator_.size());
    communicator_.submit({.collective = Collective::all_gather,
                          .input = {&own, sizeof own, DataType::uint8},
                          .output = {all.data(), all.size() * sizeof own, DataType::uint8}},
                         options_);
    return all;
  }

  // All ranks find the same, so one speaks for them.
  template <class... Arguments>
  void say(LogLevel level, fmt::format_string<Arguments...> message, Arguments&&... arguments) const {
    group_.log()(group_.rank == 0 ? level : LogLevel::trace, message, std::forward<Arguments>(arguments)...);
  }

  std::string obstacle_to_direct(const std::vector<Wish>& wishes) const {
    if (path_ == DevicePath::staged) return "TUTTI_DEVICE_PATH says so";
    if (topology_.most_ranks_on_a_host() == 1) return "no two ranks share a host";
    if (topology_.most_ranks_on_a_host() > kMostNeighbours)
      return fmt::format("a host has over {} ranks", kMostNeighbours);
    // Kernels of different processes take turns on one GPU, so each message between them would cost a time slice.
    for (int host = 0; host < topology_.hosts() && path_ != DevicePath::direct; ++host)
      for (const int one : topology_.ranks_on(host))
        for (const int other : topology_.ranks_on(host))
          if (one < other && wishes[one].card.uuid == wishes[other].card.uuid)
            return fmt::format("rank {} and rank {} share a GPU", one, other);
    return {};
  }

  std::uint32_t channels(std::uint32_t most) const { return std::bit_floor(std::clamp(most_channels_, 1U, most)); }

  Paths staged() const {
    const auto slot = std::min(kSlotBytes, static_cast<std::uint32_t>(largest_tile(topology_.most_ranks_on_a_host())));
    Model model = model_of(group_);
    model.launch = kLaunch;
    model.multicast = false;
    model.reduction_bandwidth = Model().reduction_bandwidth;
    model.within_host.latency += kRelayLatency;
    for (const Level level : {Level::host, Level::rack, Level::zone, Level::site})
      model.uplink(level).latency += kRelayLatency;
    model.between_caches = model.between_numa_nodes = model.between_sockets = {};  // of CPUs
    return {.tiling = {{channels(kMostRelayedChannels), slot}, slot / 2}, .model = model};
  }

  Paths direct() const {
    Paths paths = staged();
    paths.direct = true;
    paths.model.ranks_per_cpu = 1;
    if (topology_.hosts() == 1) paths.tiling = {{channels(kMostChannels), kSlotBytes}, kFlaggedBytes};
    return paths;
  }

  /// Runs `step`, which is this rank's part of something that all must succeed in.
  bool all_succeed(LogLevel level, std::string_view what, const std::function<void()>& step) {
    std::array<char, 200> cause{};
    try {
      if (local_ranks_.size() > 1) step();
    } catch (const std::exception& error) {
      std::string_view(error.what()).copy(cause.data(), cause.size() - 1);
    }
    const auto causes = gather_from_all(cause);
    const auto failed = std::ranges::find_if(causes, [](const auto& text) { return text[0] != 0; });
    if (failed == causes.end()) return true;
    say(level, "device calls will go through host memory, which is slower: rank {} {}: {}", failed - causes.begin(),
        what, std::string_view(failed->data(), strnlen(failed->data(), failed->size())));
    return false;
  }

  bool connect(Paths& paths) {
    Address own{.process = per_process<ProcessName>().value, .device = runtime().current_device()};
    const auto make_inboxes = [&] {
      paths.inboxes =
          std::make_unique<Inboxes>(paths.tiling.geometry, topology_.local_rank_of(group_.rank), local_ranks_.size());
      known_answer_.emplace(paths.tiling, topology_.local_rank_of(group_.rank), local_ranks_.size());
      own.pointer = paths.inboxes->data();
      own.handle = runtime().share(own.pointer);
    };
    // Many machines have no peer access, which is worth a warning only to one who asked for it.
    const LogLevel level = path_ == DevicePath::direct ? LogLevel::warn : LogLevel::info;
    if (!all_succeed(level, "cannot share its GPU's memory", make_inboxes)) return give_back(paths);
    const std::vector<Address> addresses = gather_from_all(own);
    const auto meet_all = [&] {
      for (const int rank : local_ranks_) {
        const Address& other = addresses[rank];
        if (other.process == own.process && other.device != own.device) runtime().enable_access_to(other.device);
        paths.inboxes->meet(topology_.local_rank_of(rank),
                            other.process == own.process ? other.pointer : open_shared(other.handle));
      }
    };
    return all_succeed(level, "cannot reach a neighbour's GPU", meet_all) || give_back(paths);
  }

  static bool give_back(const Paths& paths) {
    if (paths.inboxes) paths.inboxes->discard();
    return false;
  }

  bool passes_check(const Paths& paths) {
    return all_succeed(LogLevel::warn, "failed the check of the direct path",
                       [&] { known_answer_->run(*paths.inboxes, communicator_.timeout() / 2); });
  }

  Paths finish_direct(Paths paths, const std::vector<Wish>& wishes) {
    const bool own = std::ranges::all_of(
        local_ranks_, [&](int rank) { return rank == group_.rank || runtime().has_nvlink_to(wishes[rank].card.uuid); });
    const bool nvlink = std::ranges::count(gather_from_all(int{own}), 0) == 0;
    paths.model.within_host = parse_tier(nvlink ? "nvlink3" : "pcie4");
    paths.model.contention = nvlink ? 0 : kPcieContention;
    say(LogLevel::info, "device calls take the direct path, over {}, with up to {} blocks", nvlink ? "NVLink" : "PCIe",
        paths.tiling.geometry.channels);
    return paths;
  }

  Communicator& communicator_;
  const CallOptions& options_;
  const Group& group_;
  const Topology topology_;
  const std::span<const int> local_ranks_;
  std::uint32_t most_channels_ = kMostChannels;
  std::optional<KnownAnswer> known_answer_;
  DevicePath path_ = DevicePath::automatic;
};

}  // namespace

Paths agree_on_paths(Communicator& communicator, const Group& group, const CallOptions& options) {
  return Negotiation(communicator, group, options).agree();
}

}  // namespace tutti::cuda
