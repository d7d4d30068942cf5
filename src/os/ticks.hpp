// The cheapest clock that the CPU has, for timing calls that last a fraction of a microsecond, and its hints.
#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace tutti {

using Ticks = std::uint64_t;

inline Ticks ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  Ticks count;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#else
  return static_cast<Ticks>(Clock::now().time_since_epoch().count());
#endif
}

/// One tick, as measured against the system's clock. Always the same in one process.
Seconds tick_length();

inline void prefetch(const void* line) { __builtin_prefetch(line); }

/// Starts to take a cache line from the other cores, so that a later store need not wait for it.
inline void prefetch_for_writing(const void* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));  // the builtin gives this only with -march
#else
  __builtin_prefetch(line, 1);
#endif
}

/// Whether the CPU has demote(), as Xeons do from Sapphire Rapids on.
bool can_demote();

/// Moves a line from this core's caches to the shared one, where another core finds it sooner.
inline void demote([[maybe_unused]] const void* line) {
#if defined(__x86_64__)
  asm volatile("cldemote %0" : : "m"(*static_cast<const char*>(line)) : "memory");
#endif
}

/// Tells the CPU that this thread is spinning.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace tutti
