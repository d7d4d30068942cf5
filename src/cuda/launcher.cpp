#include "cuda/launcher.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace tutti::cuda {
namespace {

/// Holds the programs of about as many launches as CUDA itself queues.
constexpr std::size_t kRingBytes = std::size_t{4} << 20;
constexpr std::size_t kSmallestGrowth = std::size_t{1} << 20;
constexpr std::size_t kCountersBytes = kMostChannels * sizeof(Counter);
constexpr std::size_t kMostCaptured = (std::size_t{1} << kCapturedBits) - 1;
constexpr Seconds kLongestStop{0.2};
constexpr Seconds kLongestTimeout{1e9};
constexpr std::chrono::microseconds kNap{100};

Lease make_counters(bool on_device) {
  if (!on_device) return Lease::pinned(kCountersBytes);
  Lease counters = Lease::on_device(kCountersBytes);
  runtime().clear(counters.data(), kCountersBytes, service_stream());
  runtime().synchronize(service_stream());
  return counters;
}

}  // namespace

/// What a stream calls just before a kernel that needs the host. A late stream or a graph may outlive the launcher.
class Launcher::Alarm {
 public:
  explicit Alarm(const Hooks& hooks) : hooks_(&hooks) {}

  void detach() {
    const std::lock_guard lock(mutex_);
    hooks_ = nullptr;
  }

  template <bool Replay>
  static void ring(void* alarm) {
    Alarm& self = *static_cast<Alarm*>(alarm);
    const std::lock_guard lock(self.mutex_);
    if (self.hooks_ != nullptr) Replay ? self.hooks_->replays.ring() : self.hooks_->wake();
  }

  /// Keeps it until the process ends.
  static void forfeit(std::unique_ptr<Alarm> alarm) {
    static std::atomic<Alarm*> newest{nullptr};
    Alarm* const kept = alarm.release();
    kept->older_ = newest.exchange(kept);
  }

 private:
  std::mutex mutex_;
  const Hooks* hooks_;
  Alarm* older_ = nullptr;
};

Launcher::Launcher(Hooks hooks, bool counts_on_device)
    : hooks_(std::move(hooks)),
      log_(*reinterpret_cast<Status*>(keep(Lease::pinned(sizeof(Status)))), hooks_.replays),
      counters_(reinterpret_cast<Counter*>(keep(make_counters(counts_on_device)))),
      alarm_(std::make_unique<Alarm>(hooks_)),
      last_launch_(runtime().create_event()),
      last_captured_(runtime().create_event()) {}

Launcher::~Launcher() {
  alarm_->detach();
  runtime().destroy(last_captured_);
  if (!stop()) {
    std::ranges::for_each(leases_, &Lease::forfeit);
    Alarm::forfeit(std::move(alarm_));
  }
  if (!in_graphs_) runtime().destroy(last_launch_);
}

bool Launcher::stop() noexcept {
  if (stopped_) return *stopped_;
  store_relaxed(status().abort, 1);
  stopped_ = false;
  if (in_graphs_ || in_turn_) return false;
  try {
    for (const Instant deadline = after(kLongestStop); !runtime().has_happened(last_launch_);
         std::this_thread::sleep_for(kNap))
      if (Clock::now() > deadline) return false;
  } catch (const std::exception&) {
    return false;
  }
  stopped_ = true;
  return true;
}

std::byte* Launcher::keep(Lease lease) { return leases_.emplace_back(std::move(lease)).data(); }

// The smaller memory is kept, since queued kernels and graphs may use it. Doubling bounds that waste.
std::byte* Launcher::grow(std::span<std::byte>& memory, std::size_t bytes) {
  if (bytes > memory.size()) {
    const std::size_t size = std::bit_ceil(std::max(bytes, kSmallestGrowth));
    memory = {keep(Lease::on_device(size)), size};
  }
  return memory.data();
}

Pipe Launcher::make_pipe(Geometry geometry) {
  std::byte* const inboxes = keep(Lease::pinned(2 * geometry.inbox_bytes()));
  return {inboxes, inboxes + geometry.inbox_bytes()};
}

void Launcher::allocate_for(const Assembly& assembly) {
  const Contents& contents = assembly.launch().contents;
  if (contents.bytes > kRingBytes)
    throw SystemError(
        fmt::format("a call's program for the GPU has {} bytes, and the most is {}. Choose an algorithm "
                    "with fewer steps, such as TUTTI_ALGORITHM=hierarchical.",
                    contents.bytes, kRingBytes));
  if (contents.bytes > kInlineProgramBytes && programs_ == nullptr) programs_ = keep(Lease::pinned(kRingBytes));
  if (contents.working_bytes() > kSharedProgramBytes)
    grow(workspace_, std::size_t{contents.working_bytes()} * assembly.launch().channels);
}

std::size_t Launcher::find_room(std::size_t bytes) {
  for (;; std::this_thread::sleep_for(kNap)) {
    while (!placed_.empty() && placed_.front().ticket->finished()) placed_.pop_front();
    if (placed_.empty()) return 0;
    const std::size_t oldest = placed_.front().begin, end = placed_.back().end;
    const bool wrapped = placed_.back().begin < oldest;
    if (end + bytes <= (wrapped ? oldest : kRingBytes)) return end;
    if (!wrapped && bytes <= oldest) return 0;
    hooks_.check();
  }
}

bool Launcher::launch(const Assembly& assembly, Seconds timeout, Stream stream, const Follower& follower,
                      std::span<Launcher* const> others, std::optional<Word> shape) {
  allocate_for(assembly);
  Launch launch = assembly.launch();
  launch.workspace = workspace_.data();
  launch.status = &status();
  launch.counters = counters_;
  launch.timeout = static_cast<Word>(std::min(timeout, kLongestTimeout) / std::chrono::nanoseconds(1));
  const std::size_t bytes = launch.contents.bytes;
  const bool fetched = bytes > kInlineProgramBytes;
  std::byte* program = reinterpret_cast<std::byte*>(launch.inline_program);

  const Word capture = runtime().capture_of(stream);
  if (capture != 0) {
    launch.captured = remember({follower, launch.channels}, shape);
    if (fetched) program = keep(Lease::pinned(bytes));
  } else {
    const auto ticket = std::make_shared<Ticket>(log_, launch.channels, ++enqueued_);
    if (fetched) {
      const std::size_t begin = find_room(bytes);
      placed_.push_back({ticket, begin, begin + bytes});
      program = programs_ + begin;
    }
    follower(ticket);
  }
  assembly.write(program);
  if (fetched) launch.program = program;

  wait_for_turn(stream, capture);
  for (Launcher* other : others) other->wait_for_turn(stream, capture);
  if (assembly.needs_host())
    runtime().call_host(capture != 0 ? Alarm::ring<true> : Alarm::ring<false>, alarm_.get(), stream);
  runtime().launch(launch, stream);
  end_turn(stream, capture);
  for (Launcher* other : others) other->end_turn(stream, capture);
  return capture == 0;
}

// A graph's first kernel waits for whatever was launched before the replay, and its others for each other.
void Launcher::wait_for_turn(Stream stream, Word capture) {
  in_turn_ = true;
  if (capture == 0) return runtime().wait(stream, last_launch_);
  in_graphs_ = true;
  capture == capture_ ? runtime().wait(stream, last_captured_) : runtime().wait_on_replay(stream, last_launch_);
}

void Launcher::end_turn(Stream stream, Word capture) {
  if (capture == 0) {
    runtime().record(last_launch_, stream);
  } else {
    runtime().record_on_replay(last_launch_, stream);
    runtime().record(last_captured_, stream);
    capture_ = capture;
  }
  in_turn_ = false;
}

std::uint32_t Launcher::remember(Captured captured, std::optional<Word> shape) {
  const std::lock_guard lock(captured_mutex_);
  if (const auto found = shape ? captured_by_shape_.find(*shape) : captured_by_shape_.end();
      found != captured_by_shape_.end())
    return found->second;
  if (captured_.size() == kMostCaptured)
    throw SystemError(fmt::format("graphs hold {} different calls of one group, which is the most.", kMostCaptured));
  captured_.push_back(std::move(captured));
  const auto number = static_cast<std::uint32_t>(captured_.size());
  if (shape) captured_by_shape_.emplace(*shape, number);
  return number;
}

bool Launcher::follow_replays() {
  bool any = false;
  for (; const auto replay = log_.next_replay(); any = true) {
    const std::lock_guard lock(captured_mutex_);
    const Captured& captured = captured_.at(replay->captured - 1);
    captured.follower(std::make_shared<Ticket>(log_, captured.channels, *replay));
    log_.pass(*replay);
  }
  return any;
}

void Launcher::check_device(int device) {
  if (!in_graphs_ && log_.has_finished(enqueued_)) return;
  runtime().set_device(device);
  runtime().has_happened(last_launch_);
}

}  // namespace tutti::cuda
