#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "cuda/assembler.hpp"
#include "cuda/launch_log.hpp"
#include "cuda/memory.hpp"

namespace tutti::cuda {

/// Launches kernels on the current device so that they run one at a time, whatever their streams and graphs, and owns
/// what they use. One thread at a time launches.
class Launcher {
 public:
  /// Told of a run of a kernel. If that is enqueued, it is told first: CUDA may not return from the launch until the
  /// kernel is over, and that may need the host.
  using Follower = std::function<void(const std::shared_ptr<Ticket>&)>;

  struct Hooks {
    std::function<void()> check;  // while a launch waits for room; it throws to end that
    std::function<void()> wake;   // on a thread of CUDA's, when a stream reaches a kernel that needs the host
    Doorbell& replays;            // rung when follow_replays() is due
  };

  /// The kernels count themselves in device memory, which is quicker for them but takes a stream to clear, or else in
  /// pinned memory.
  Launcher(Hooks hooks, bool counts_on_device);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  /// Device memory for the next launch alone.
  std::byte* scratch(std::size_t bytes) { return grow(scratch_, bytes); }
  /// A new pipe from kernels to the host.
  Pipe make_pipe(Geometry geometry);
  /// After this, launch() allocates nothing for the assembly, unless it is captured.
  void allocate_for(const Assembly& assembly);
  /// The kernel also takes its turn among those of `others`. Returns false if the stream is being captured. `follower`
  /// then hears of each replay, as may an earlier one in its place that has the same `shape`.
  bool launch(const Assembly& assembly, Seconds timeout, Stream stream, const Follower& follower,
              std::span<Launcher* const> others = {}, std::optional<Word> shape = {});

  /// Ends all kernels. Returns whether they are over for good, which one is not if its stream is busy with other work,
  /// or if a graph holds it. After a refused launch they never count as over.
  bool stop() noexcept;

  // Another thread may call these.
  /// Tells the followers of the replays that have started. Returns whether there were any.
  bool follow_replays();
  bool is_in_graphs() const { return in_graphs_; }
  /// Throws if the device has crashed while a kernel may be under way.
  void check_device(int device);
  Status& status() const { return log_.status(); }

 private:
  struct Placed {
    std::shared_ptr<Ticket> ticket;
    std::size_t begin;
    std::size_t end;
  };
  struct Captured {
    Follower follower;
    std::uint32_t channels;
  };
  class Alarm;

  std::byte* keep(Lease lease);
  std::byte* grow(std::span<std::byte>& memory, std::size_t bytes);
  std::size_t find_room(std::size_t bytes);
  std::uint32_t remember(Captured captured, std::optional<Word> shape);
  void wait_for_turn(Stream stream, Word capture);
  void end_turn(Stream stream, Word capture);

  const Hooks hooks_;
  std::vector<Lease> leases_;
  LaunchLog log_;
  Counter* const counters_;
  std::unique_ptr<Alarm> alarm_;
  std::span<std::byte> scratch_, workspace_;
  std::byte* programs_ = nullptr;  // a ring of those that are too large for a launch
  std::deque<Placed> placed_;
  std::atomic<Word> enqueued_{0};
  std::optional<bool> stopped_;
  bool in_turn_ = false;  // stays set if a launch is refused, as no event then follows what it has enqueued

  const Event last_launch_;    // that was enqueued or replayed
  const Event last_captured_;  // in this capture:
  Word capture_ = 0;
  std::atomic<bool> in_graphs_{false};
  std::mutex captured_mutex_;
  std::deque<Captured> captured_;
  std::map<Word, std::uint32_t> captured_by_shape_;
};

}  // namespace tutti::cuda
