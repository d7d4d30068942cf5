// Torch's flight recorder: a group's entries in it, and its dump after a failure.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <tutti/communicator.hpp>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "calls.hpp"
#include "python.hpp"

// Each is null where torch does not have it. Their own headers differ by version, and are slow to compile.
namespace c10d {
// After 2.14.
[[gnu::weak]] TORCH_API bool try_dump_fr_trace_file(bool calls, bool stacks, bool only_active, const std::string&);

// In 2.14.
[[gnu::weak]] TORCH_API std::string dump_fr_trace(bool calls, bool stacks, bool only_active);
struct TORCH_API FlightRecorderHook {
  [[gnu::weak]] static std::shared_ptr<FlightRecorderHook> attach(c10::intrusive_ptr<ProcessGroup> group);
};
struct TORCH_API DebugInfoWriter {
  virtual ~DebugInfoWriter() = default;
  virtual void write(const std::string& dump) = 0;
  [[gnu::weak]] static DebugInfoWriter& getWriter(int rank);
};
}  // namespace c10d

namespace tutti::pytorch {

/// Torch after 2.14 makes a backend's entries itself, from Work::getFutureResult(), and this does nothing.
///
/// Torch 2.14 lets only its FlightRecorderHook write entries, and that retires one as soon as the call has been made.
/// So the hook is attached to a process group that makes no calls, and is fired from here when a call begins and ends.
class FlightRecorder {
 public:
  static bool is_needed() {
    return &c10d::FlightRecorderHook::attach != nullptr &&
           c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, 1) > 0;
  }

#ifdef C10D_BACKEND_HAS_HOOKS
  void attach(const c10d::Backend& backend, const Communicator& communicator) {
    if (!is_needed()) return;
    group_ = c10::make_intrusive<c10d::ProcessGroup>(backend.getRank(), backend.getSize());
    group_->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, c10::make_intrusive<Description>(communicator));
    group_->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
    group_->setGroupName(backend.getGroupUid());
    group_->setGroupDesc(backend.getGroupDesc());
    hook_ = c10d::FlightRecorderHook::attach(group_);
  }

  /// Returns the Work that `start` does. A call that fails is never retired, as on later versions.
  auto record(const Label& label, int peer, const auto& start) const {
    if (!hook_) return start();
    using enum c10d::HookOpName;
    static constexpr std::array<c10d::HookOpName, kCollectives> kNames = {
        BARRIER, BROADCAST, SCATTER, GATHER, REDUCE, ALLREDUCE, REDUCE_SCATTER, ALLGATHER, ALLTOALL, SEND, RECV};
    const c10d::HookOpName name = kNames[static_cast<std::size_t>(label.collective)];
    const ReleaseGil released;  // the hook takes it under a mutex
    const std::int64_t entry = group_->firePreHook(name, true, peer, label.inputs.vec(), label.results.vec());
    auto work = start();
    work->getFutureResult()->addCallback([self = *this, name, entry](c10::ivalue::Future& result) {
      if (result.constValue().toInt() == static_cast<std::int64_t>(c10d::WorkResult::SUCCESS))
        self.group_->firePostHook(name, true, entry, nullptr);
    });
    return work;
  }

 private:
  /// The hook asks a backend for the group's ranks and timeout.
  struct Description : c10d::Backend {
    explicit Description(const Communicator& group) : c10d::Backend(group.rank(), group.size()) {
      constexpr Seconds kLongest = std::chrono::years(30);
      options->timeout = std::chrono::round<std::chrono::milliseconds>(std::min(group.timeout(), kLongest));
      for (const int rank : group.job_ranks()) options->global_ranks_in_group.push_back(rank);
    }
    const std::string getBackendName() const override { return "tutti"; }
    c10::intrusive_ptr<Options> getBackendOptions() override { return options; }

    const c10::intrusive_ptr<Options> options = c10::make_intrusive<Options>("tutti");
  };

  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::shared_ptr<c10d::FlightRecorderHook> hook_;
#else
  void attach(const c10d::Backend& /*backend*/, const Communicator& /*communicator*/) {}
  auto record(const Label& /*label*/, int /*peer*/, const auto& start) const { return start(); }
#endif
};

/// A process has one file, so it keeps the first dump, which is nearest to the cause. The settings are NCCL's.
class FailureDump {
 public:
  /// The file is named after this process's rank in its first group.
  static void name_after(const Communicator& group) {
    if (rank_ < 0) rank_ = group.job_ranks()[static_cast<std::size_t>(group.rank())];
  }

  static void write(const Error& error) {
    using enum ErrorKind;
    if (rank_ < 0 || error.kind() == invalid_argument || error.kind() == aborted || error.kind() == interrupted) return;
    const ReleaseGil released;  // the thread that writes needs it for the stacks
    std::call_once(written_, [] {
      if (!try_write(true)) try_write(false);  // for the stacks torch imports modules, which may fail at exit
    });
  }

 private:
  static bool try_write(bool may_have_stacks) try {
    if (!c10d::getCvarBool({"TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT"}, true)) return true;
    const bool stacks = may_have_stacks && c10d::getCvarBool({"TORCH_INCLUDE_STACK_TRACE"}, true);
    const bool only_active = c10d::getCvarBool({"TORCH_INCLUDE_ONLY_ACTIVE"}, false);
    if (&c10d::try_dump_fr_trace_file != nullptr) {
      c10d::try_dump_fr_trace_file(true, stacks, only_active, "tutti");
    } else if (FlightRecorder::is_needed() && &c10d::dump_fr_trace != nullptr) {
      c10d::DebugInfoWriter::getWriter(rank_).write(c10d::dump_fr_trace(true, stacks, only_active));
    }
    return true;
  } catch (const std::exception& cause) {
    if (!may_have_stacks) LOG(WARNING) << "tutti could not dump the flight recorder: " << cause.what();
    return false;
  }

  static inline std::atomic<int> rank_{-1};
  static inline std::once_flag written_;
};

}  // namespace tutti::pytorch
