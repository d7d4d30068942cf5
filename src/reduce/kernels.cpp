// One loop, instantiated for each format, op and instruction set. Highway compiles this file once per set.
#include "reduce/kernels.hpp"

#include <algorithm>
#include <cstring>

#include "reduce/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "reduce/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

// An op combines two vectors, and may finish the result before it is encoded.
struct BasicOp {
  template <class D, class V>
  HWY_INLINE V finish(D /*d*/, V value) const {
    return value;
  }
};

template <class T>
HWY_NOINLINE void divide_integers(std::span<T> values, int divisor) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  for (T& value : values) value = static_cast<T>(static_cast<Wide>(value) / static_cast<Wide>(divisor));
}

struct Sum : BasicOp {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Mean : Sum {
  int divisor;

  template <class D, class V>
  HWY_INLINE V finish(D d, V value) const {
    using T = hn::TFromD<D>;
    if constexpr (std::is_floating_point_v<T>) {
      return hn::Div(value, hn::Set(d, static_cast<T>(divisor)));
    } else {
      std::array<T, hn::MaxLanes(D())> lanes;
      hn::StoreU(value, d, lanes.data());
      divide_integers<T>(lanes, divisor);
      return hn::LoadU(d, lanes.data());
    }
  }
};

struct Scale : Sum {
  double factor;

  template <class D, class V>
  HWY_INLINE V finish(D d, V value) const {
    return hn::Mul(value, hn::Set(d, static_cast<hn::TFromD<D>>(factor)));
  }
};

struct Product : BasicOp {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

// Where neither float is less, or-ing their bits keeps an equal value, prefers -0 to +0, and keeps a NaN a NaN.
struct Minimum : BasicOp {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (std::is_floating_point_v<hn::TFromV<V>>)
      return hn::IfThenElse(hn::Lt(a, b), a, hn::IfThenElse(hn::Lt(b, a), b, hn::Or(a, b)));
    else
      return hn::Min(a, b);
  }
};

struct Maximum : BasicOp {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (std::is_floating_point_v<hn::TFromV<V>>)
      return hn::Neg(Minimum::combine(hn::Neg(a), hn::Neg(b)));
    else
      return hn::Max(a, b);
  }
};

template <Op Which>
struct Bitwise : BasicOp {
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return Which == Op::bit_and ? hn::And(a, b) : Which == Op::bit_or ? hn::Or(a, b) : hn::Xor(a, b);
  }
};

template <class Operation>
struct Pairwise {
  Operation op;

  template <class V>
  static HWY_INLINE Pair<V> combine(Pair<V> a, Pair<V> b) {
    return {Operation::combine(a.low, b.low), Operation::combine(a.high, b.high)};
  }
  template <class D, class V>
  HWY_INLINE Pair<V> finish(D d, Pair<V> pair) const {
    return {op.finish(d, pair.low), op.finish(d, pair.high)};
  }
};

constexpr std::size_t kUnroll = 4;        // vectors per pass over the lists of sources and destinations
constexpr std::size_t kWordBytes = 8;     // the step between whole vectors and single elements
constexpr std::size_t kShortBytes = 64;   // under this, setting up the vector loop costs more than it saves
constexpr std::size_t kLongBytes = 2048;  // from here, aligned stores repay the single elements before them

/// A core fetches only so far ahead in one stream of addresses, which limits what it can read from another core. So a
/// long fold of few buffers works on this many parts of them in turn. More would crowd the first-level cache.
constexpr std::size_t kParts = 3;
constexpr std::size_t kMostBuffersInParts = 4;
constexpr std::size_t kLeastBytesInParts = 6144;

// Folds Count vectors at byte `at`. Every width runs the same operations, which is why position cannot change an
// element's bits.
template <class Format, std::size_t Count, class D, class Operation>
HWY_INLINE void fold_block(D d, Operation op, const Fold& fold, std::size_t at) {
  using Stored = typename Format::Stored;
  constexpr auto kStored = kAs<Stored, D>;
  constexpr std::size_t kLanes = hn::MaxLanes(D());
  constexpr bool kCanStream = Count > 1 && kLanes * sizeof(Stored) >= 16;

  decltype(Format::decode(d, hn::Zero(kStored))) values[Count];
  const auto* from = reinterpret_cast<const Stored*>(fold.sources[0] + at);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < Count; ++i) values[i] = Format::decode(d, hn::LoadU(kStored, from + (i * kLanes)));
  for (const std::byte* source : fold.sources.subspan(1)) {
    from = reinterpret_cast<const Stored*>(source + at);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Count; ++i)
      values[i] = op.combine(values[i], Format::decode(d, hn::LoadU(kStored, from + (i * kLanes))));
  }

  hn::Vec<hn::Rebind<Stored, D>> results[Count];
#pragma GCC unroll 4
  for (std::size_t i = 0; i < Count; ++i) results[i] = Format::encode(d, op.finish(d, values[i]));
  for (std::size_t k = 0; k < fold.destinations.size(); ++k) {
    auto* to = reinterpret_cast<Stored*>(fold.destinations[k] + at);
    if (kCanStream && k < fold.streamed && bytes_to_cache_line(fold.destinations[k] + at) == 0) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Count; ++i) hn::Stream(results[i], kStored, to + (i * kLanes));
    } else {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Count; ++i) hn::StoreU(results[i], kStored, to + (i * kLanes));
    }
  }
}

// The loop. Folds from byte `at` in blocks of Count vectors, and returns where it stopped. With single vectors, that is
// where no more fit before `end`.
template <class Format, std::size_t Count, class D, class Operation>
HWY_INLINE std::size_t fold_blocks(D d, Operation op, const Fold& fold, std::size_t at, std::size_t end) {
  constexpr std::size_t kBlock = Count * hn::MaxLanes(D()) * sizeof(typename Format::Stored);
  if constexpr (Count == 1) {
    for (; end - at >= kBlock; at += kBlock) fold_block<Format, 1>(d, op, fold, at);
    return at;
  } else {
    // Stores past the cache must fill one line after another. An odd number of blocks puts the parts in different sets.
    const bool in_parts = end - at >= kLeastBytesInParts && fold.streamed == 0 &&
                          fold.sources.size() + fold.destinations.size() <= kMostBuffersInParts;
    const std::size_t part = kBlock * (in_parts ? ((end - at) / kBlock / kParts - 1) | 1 : (end - at) / kBlock);
    const std::size_t stop = at + (in_parts ? kParts : 1) * part;
    for (std::size_t first = at; first < at + part; first += kBlock)
      for (std::size_t block = first; block < stop; block += part) fold_block<Format, Count>(d, op, fold, block);
    return stop;
  }
}

// The same loop, for lists whose lengths the compiler knows. The loops over them then vanish.
template <class Format, std::size_t Count, std::size_t Sources, std::size_t Destinations, class D>
HWY_INLINE std::size_t sum_blocks(D d, const Fold& fold, std::size_t at) {
  std::array<const std::byte*, Sources> sources;
  std::array<std::byte*, Destinations> destinations;
  for (std::size_t i = 0; i < Sources; ++i) sources[i] = fold.sources[i];
  for (std::size_t i = 0; i < Destinations; ++i) destinations[i] = fold.destinations[i];
  return fold_blocks<Format, Count>(d, Sum{}, {.sources = sources, .destinations = destinations}, at, fold.bytes);
}

// Unrolled vectors. A sum of so many sources into one or two destinations, as two ranks make, has loops of its own.
template <class Format, std::size_t UsualSources, class D, class Operation>
HWY_INLINE std::size_t fold_unrolled(D d, Operation op, const Fold& fold, std::size_t at) {
  if constexpr (std::is_same_v<Operation, Sum> && std::is_same_v<Format, Native<typename Format::Stored>>)
    if (fold.sources.size() == UsualSources && fold.streamed == 0) {
      if (fold.destinations.size() == 1) return sum_blocks<Format, kUnroll, UsualSources, 1>(d, fold, at);
      if (fold.destinations.size() == 2) return sum_blocks<Format, kUnroll, UsualSources, 2>(d, fold, at);
    }
  const Fold unchanging = fold;  // so that the compiler knows that no store changes it
  return fold_blocks<Format, kUnroll>(d, op, unchanging, at, fold.bytes);
}

template <class Format>
using Word = hn::CappedTag<typename Format::Lane, kWordBytes / sizeof(typename Format::Stored)>;

template <class Format, class Operation>
HWY_NOINLINE void fold_short(Operation op, const Fold& fold, std::size_t at, std::size_t end) {
  if constexpr (hn::MaxLanes(Word<Format>()) > 1) at = fold_blocks<Format, 1>(Word<Format>(), op, fold, at, end);
  fold_blocks<Format, 1>(hn::CappedTag<typename Format::Lane, 1>(), op, fold, at, end);
}

// Blocks start on a cache line of the first destination. Another destination is streamed if it is aligned like it.
template <class Format, class Operation>
HWY_NOINLINE void fold_long(Operation op, const Fold& fold) {
  constexpr hn::ScalableTag<typename Format::Lane> kFull;
  std::size_t at = 0;
  if (fold.bytes >= kLongBytes && !fold.destinations.empty()) {
    at = bytes_to_cache_line(fold.destinations[0]) & ~(sizeof(typename Format::Stored) - 1);
    if (at > 0) fold_short<Format>(op, fold, 0, at);
  }
  if constexpr (std::is_same_v<Format, BFloat16>)
    at = fold_unrolled<BFloat16Pairs, 2>(kFull, Pairwise<Operation>{op}, fold, at);
  else
    at = fold_unrolled<Format, 2>(kFull, op, fold, at);
  if constexpr (hn::MaxLanes(kFull) > 1) at = fold_blocks<Format, 1>(kFull, op, fold, at, fold.bytes);
  if (at < fold.bytes) fold_short<Format>(op, fold, at, fold.bytes);
  if (fold.streamed > 0) hwy::FlushStream();
}

template <class Format, class Operation>
HWY_INLINE void fold_with(Operation op, const Fold& fold) {
  if (fold.bytes >= kShortBytes) {
    fold_long<Format>(op, fold);
  } else if (std::is_same_v<Operation, Sum> && fold.bytes % kWordBytes == 0 && fold.sources.size() == 2 &&
             fold.destinations.size() == 1) {
    sum_blocks<Format, 1, 2, 1>(Word<Format>(), fold, 0);  // the commonest short fold
  } else {
    fold_short<Format>(op, fold, 0, fold.bytes);
  }
}

template <class Format, class Operation>
void kernel(const Fold& fold) {
  fold_with<Format>(Operation{}, fold);
}

// Signed and unsigned sums have the same bits, and so share a kernel until there is a division.
template <class Format, class Undivided = Format>
void sum(const Fold& fold) {
  if (fold.divisor == 1)
    fold_with<Undivided>(Sum{}, fold);
  else
    fold_with<Format>(Mean{{}, fold.divisor}, fold);
}

template <class Format>
void scale(const Fold& fold, double factor) {
  fold_with<Format>(Scale{{}, factor}, fold);
}

FoldKernel boolean_kernel(Op op) {
  switch (op) {
    case Op::sum:
    case Op::max:
    case Op::bit_or: return kernel<Boolean, Bitwise<Op::bit_or>>;
    case Op::product:
    case Op::min:
    case Op::bit_and: return kernel<Boolean, Bitwise<Op::bit_and>>;
    case Op::bit_xor: return kernel<Boolean, Bitwise<Op::bit_xor>>;
    default: return nullptr;
  }
}

template <class T>
FoldKernel integer_kernel(Op op) {
  using Unsigned = Native<std::make_unsigned_t<T>>;
  using Bytes = Native<std::uint8_t>;
  switch (op) {
    case Op::sum:
    case Op::avg: return sum<Native<T>, Unsigned>;
    case Op::product: return kernel<std::conditional_t<sizeof(T) == 1, WideByte, Unsigned>, Product>;
    case Op::min: return kernel<Native<T>, Minimum>;
    case Op::max: return kernel<Native<T>, Maximum>;
    case Op::bit_and: return kernel<Bytes, Bitwise<Op::bit_and>>;
    case Op::bit_or: return kernel<Bytes, Bitwise<Op::bit_or>>;
    case Op::bit_xor: return kernel<Bytes, Bitwise<Op::bit_xor>>;
    default: return nullptr;
  }
}

template <class Format>
FoldKernel float_kernel(Op op) {
  switch (op) {
    case Op::sum:
    case Op::avg:
    case Op::premul_sum: return sum<Format>;
    case Op::product: return kernel<Format, Product>;
    case Op::min: return kernel<Format, Minimum>;
    case Op::max: return kernel<Format, Maximum>;
    default: return nullptr;
  }
}

template <class Part>
FoldKernel complex_kernel(Op op) {
  return op == Op::sum || op == Op::avg ? float_kernel<Native<Part>>(op) : nullptr;
}

FoldKernel find_fold(DataType type, Op op) {
  switch (type) {
    case DataType::boolean: return boolean_kernel(op);
    case DataType::int8: return integer_kernel<std::int8_t>(op);
    case DataType::uint8: return integer_kernel<std::uint8_t>(op);
    case DataType::int16: return integer_kernel<std::int16_t>(op);
    case DataType::uint16: return integer_kernel<std::uint16_t>(op);
    case DataType::int32: return integer_kernel<std::int32_t>(op);
    case DataType::uint32: return integer_kernel<std::uint32_t>(op);
    case DataType::int64: return integer_kernel<std::int64_t>(op);
    case DataType::uint64: return integer_kernel<std::uint64_t>(op);
    case DataType::float8_e4m3: return float_kernel<Float8E4M3>(op);
    case DataType::float8_e5m2: return float_kernel<Float8E5M2>(op);
    case DataType::float16: return float_kernel<Float16>(op);
    case DataType::bfloat16: return float_kernel<BFloat16>(op);
    case DataType::float32: return float_kernel<Native<float>>(op);
    case DataType::float64: return float_kernel<Native<double>>(op);
    case DataType::complex64: return complex_kernel<float>(op);
    case DataType::complex128: return complex_kernel<double>(op);
  }
  return nullptr;
}

ScaleKernel find_scale(DataType type) {
  switch (type) {
    case DataType::float8_e4m3: return scale<Float8E4M3>;
    case DataType::float8_e5m2: return scale<Float8E5M2>;
    case DataType::float16: return scale<Float16>;
    case DataType::bfloat16: return scale<BFloat16>;
    case DataType::float32: return scale<Native<float>>;
    case DataType::float64: return scale<Native<double>>;
    default: return nullptr;
  }
}

void copy_range(const Fold& fold, std::size_t at, std::size_t end) {
  for (std::byte* destination : fold.destinations) std::memmove(destination + at, fold.sources[0] + at, end - at);
}

// A copy is the sum of one source, with ends that need not be whole elements.
void copy_kernel(const Fold& fold) {
  if (fold.destinations.empty()) return;
  std::size_t at = std::min(fold.bytes, bytes_to_cache_line(fold.destinations[0]));
  if (at > 0) copy_range(fold, 0, at);
  at = fold_unrolled<Native<std::uint64_t>, 1>(hn::ScalableTag<std::uint64_t>(), Sum{}, fold, at);
  if (at < fold.bytes) copy_range(fold, at, fold.bytes);
  if (fold.streamed > 0) hwy::FlushStream();
}

constexpr Kernels kKernels = {.name = {}, .fold = find_fold, .scale = find_scale, .copy = copy_kernel};

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

// Asking the compiler's run time about the CPU, rather than Highway's, leaves no shared library to install.
std::vector<Kernels> supported_kernels() {
  std::vector<Kernels> sets;
  const auto add = [&](std::string_view name, const Kernels& kernels) { sets.emplace_back(kernels).name = name; };
#if HWY_ARCH_X86_64
  __builtin_cpu_init();
  [[maybe_unused]] const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
#if HWY_TARGETS & HWY_AVX3
  if (avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw"))
    add("avx512", N_AVX3::kKernels);
#endif
#if HWY_TARGETS & HWY_AVX2
  if (avx2) add("avx2", N_AVX2::kKernels);
#endif
#endif
  add("portable", HWY_STATIC_DISPATCH(kKernels));
  return sets;
}

}  // namespace tutti
#endif
