// The arithmetic and copying under every step, in SIMD chosen at run time. No pointer need be aligned.
#pragma once

#include <tutti/types.hpp>

#include <cstddef>
#include <cstring>
#include <span>

#include "reduce/float_mode.hpp"

namespace tutti {

/// A destination may be exactly one of the sources. No other overlap is allowed.
struct Fold {
  std::span<const std::byte* const> sources;
  std::span<std::byte* const> destinations;
  std::size_t bytes = 0;
  /// The result is divided by this before it is rounded. Integers truncate toward zero.
  int divisor = 1;
  /// This many leading destinations will not be read soon, and are written past the cache. The kernel fences them.
  std::size_t streamed = 0;
};

/// Combines two or more sources from left to right, narrow floats in fp32 with one rounding, in one pass over memory.
/// An element's bits never depend on its position, on alignment or on the instruction set.
using FoldKernel = void (*)(const Fold&);

/// Sum serves avg and premul_sum. Refuses, by name, a type and op that make no sense together.
FoldKernel fold_kernel(DataType type, Op op);

/// Runs a kernel in the default floating-point mode, whatever this thread's is, so that all ranks get the same bits.
inline void fold(FoldKernel kernel, const Fold& operands) {
  const DefaultFloatMode mode;
  kernel(operands);
}

/// The fold of one source, of any type.
FoldKernel best_copy();

/// Whether fold_kernel accepts the pair.
bool can_reduce(DataType type, Op op);

/// Writes the source to every destination, in one pass over memory. `streamed` is as in Fold.
inline void copy(const std::byte* source, std::span<std::byte* const> destinations, std::size_t bytes,
                 std::size_t streamed = 0) {
  constexpr std::size_t kShortBytes = 1024;  // stay in the first-level cache from one destination to the next
  if (bytes > kShortBytes) {
    best_copy()({.sources = {&source, 1}, .destinations = destinations, .bytes = bytes, .streamed = streamed});
  } else if (bytes > 0) {
    for (std::byte* destination : destinations)
      if (destination != source) std::memcpy(destination, source, bytes);
  }
}

/// The first half of premul_sum: each element times `factor`, rounded to `type`.
void multiply(DataType type, double factor, std::span<const std::byte> source, std::byte* destination);

}  // namespace tutti
