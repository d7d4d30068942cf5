#pragma once

#include <tutti/types.hpp>

#include <atomic>
#include <cstdint>

namespace tutti {

/// A futex with a waiter bit: ringing costs one load unless somebody sleeps. It works across processes.
///
/// The sleeper calls arm(), looks for work once more, and then calls sleep().
class alignas(64) Doorbell {
 public:
  /// Wakes the sleeper for certain.
  void ring() {
    // A read-modify-write, like the one in arm(): either this sees the bit, or the sleeper sees the caller's stores.
    if (armed_.exchange(0, std::memory_order_acq_rel) != 0) wake();
  }

  /// For the message path, which cannot afford a fence. It can miss a sleeper who arms in the same instant, so the
  /// first sleep after arm() must be short.
  void ring_lightly() {
    if (armed_.load(std::memory_order_relaxed) != 0) ring();
  }

  /// Returns whether it was armed already, that is, whether nobody has rung since the last call.
  bool arm() { return armed_.exchange(1, std::memory_order_acq_rel) != 0; }
  /// Returns when rung, or after `longest`.
  void sleep(Seconds longest);

 private:
  void wake();

  std::atomic<std::uint32_t> armed_{0};
};

}  // namespace tutti
