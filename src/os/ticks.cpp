#include "os/ticks.hpp"

#include <thread>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tutti {
namespace {

/// Both clocks at one moment.
struct Reading {
  Instant time;
  Ticks count;
};

Reading read_both() noexcept {
  constexpr std::chrono::microseconds kPreempted{5};
  constexpr int kAttempts = 100;
  for (int attempt = 1;; ++attempt) {
    const Reading reading{Clock::now(), ticks()};
    if (since(reading.time) < kPreempted || attempt == kAttempts) return reading;
  }
}

const Reading at_load = read_both();

}  // namespace

Seconds tick_length() {
  static const Seconds length = [] {
    constexpr std::chrono::milliseconds kShortestBaseline{5};
    std::this_thread::sleep_until(at_load.time + kShortestBaseline);
    const Reading now = read_both();
    return Seconds(now.time - at_load.time) / static_cast<double>(now.count - at_load.count);
  }();
  return length;
}

// Asked once, since a hypervisor takes microseconds to answer.
bool can_demote() {
#if defined(__x86_64__)
  static const bool has_instruction = [] {
    unsigned unused = 0, features = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) != 0 && (features & bit_CLDEMOTE) != 0;
  }();
  return has_instruction;
#else
  return false;
#endif
}

}  // namespace tutti
