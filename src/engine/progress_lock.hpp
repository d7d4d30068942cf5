#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "os/ticks.hpp"

namespace tutti {

/// Whoever holds it is the driver. Unlike a mutex it is released by a plain store, which does not wait for the
/// messages just written to reach other cores. It is held for one pass or one short spin, never while asleep.
class ProgressLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) contend();  // pairs with unlock()
  }
  void unlock() { held_.store(false, std::memory_order_release); }
  bool is_wanted() const { return contenders_.load(std::memory_order_relaxed) > 0; }

  /// Takes it after all who wait for it already. A thread that drives in a loop would otherwise starve them.
  ProgressLock& lock_in_turn() {
    for (int attempt = 0; is_wanted() && attempt < kYields; ++attempt) std::this_thread::yield();
    lock();
    return *this;
  }

 private:
  static constexpr int kYields = 50;

  [[gnu::noinline]] void contend() {
    contenders_.fetch_add(1, std::memory_order_relaxed);
    for (int attempt = 0; held_.exchange(true, std::memory_order_acquire); ++attempt)
      attempt < kYields ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(50));
    contenders_.fetch_sub(1, std::memory_order_relaxed);
  }

  std::atomic<bool> held_{false};
  std::atomic<int> contenders_{0};
};

/// A short wait with the lock held. It ends after so many looks, or when another thread wants the lock.
class SpinWait {
 public:
  SpinWait(const ProgressLock& lock, int looks) : lock_(lock), looks_(looks) {}

  /// After a look that found nothing: whether to look again.
  bool again() {
    if (--looks_ < 0 || lock_.is_wanted()) return false;
    relax_cpu();
    return true;
  }

 private:
  const ProgressLock& lock_;
  int looks_;
};

}  // namespace tutti
