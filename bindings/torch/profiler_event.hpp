// A call's event in torch.profiler. The profiler frees its events when it stops, and ending one after that would write
// to their memory. A call may well outlast a profile, so its event is ended only while that is still there.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace tutti::pytorch {

class ProfilerEvent {
 public:
  /// Made on the thread that began the event, which `end` ends.
  explicit ProfilerEvent(std::function<void()> end) : end_(std::move(end)) {}
  ProfilerEvent(const ProfilerEvent&) = delete;
  ProfilerEvent& operator=(const ProfilerEvent&) = delete;
  ~ProfilerEvent() { end(); }

  void end() {
    if (!end_) return;
    if (profile_ == nullptr || profile_->profilerType() != torch::profiler::impl::ActiveProfilerType::KINETO)
      return std::exchange(end_, nullptr)();
    // Blocking on the mutex could deadlock, as a profiler that stops takes the GIL while it holds that.
    for (; Insides::is_recording(*profile_); std::this_thread::yield())
      if (const std::unique_lock lock(Insides::mutex_of(*profile_), std::try_to_lock);
          lock && Insides::is_recording(*profile_))
        return std::exchange(end_, nullptr)();
    // Destroying the event ends it too, but does nothing on a thread that has no profiler.
    const auto own = DebugInfo::current();
    DebugInfo::_forceCurrentDebugInfo(nullptr);
    end_ = nullptr;
    DebugInfo::_forceCurrentDebugInfo(own);
  }

 private:
  using DebugInfo = c10::ThreadLocalDebugInfo;
  using Profile = torch::profiler::impl::ProfilerStateBase;

  /// A profiler that stops first removes its callback, and then frees its events under its mutex.
  struct Insides : Profile {
    static bool is_recording(Profile& profile) { return profile.*&Insides::handle_ != 0; }
    static std::mutex& mutex_of(Profile& profile) { return profile.*&Insides::state_mutex_; }
  };

  const std::shared_ptr<DebugInfo> owner_ = DebugInfo::current();  // of profile_
  Profile* const profile_ = static_cast<Profile*>(DebugInfo::get(c10::DebugInfoKind::PROFILER_STATE));
  std::function<void()> end_;
};

}  // namespace tutti::pytorch
