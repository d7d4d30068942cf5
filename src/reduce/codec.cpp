#include "reduce/codec.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "reduce/codec_kernels.hpp"
#include "reduce/kernels.hpp"

namespace tutti {
namespace {

/// Elements that go through all stages together, so that only the first and the last leave the first-level cache.
constexpr std::size_t kRunElements = 48 * kBlockElements;

/// One CodedFold, a run of blocks at a time.
class CodedFolder {
 public:
  CodedFolder(const CodedFold& operands, const CodecKernels& kernels)
      : fold_(operands),
        kernels_(kernels),
        plain_(kernels.plain(operands.type)),
        encoded_(kernels.encoded(operands.compression)) {}

  void run() {
    for (first_ = 0; first_ < fold_.count; first_ += kRunElements) {
      count_ = std::min(kRunElements, fold_.count - first_);
      blocks_ = (count_ + kBlockElements - 1) / kBlockElements;
      sum_sources();
      const bool shared = fold_.rounding == Rounding::shared;
      if (shared || !fold_.encoded_destinations.empty()) encode();
      for (std::byte* const destination : fold_.plain_destinations) store(shared ? other_ : sum_, destination);
    }
  }

 private:
  using Run = std::array<float, kRunElements>;

  std::size_t offset_in(const BlockFormat& format) const { return first_ / kBlockElements * format.block_bytes; }
  bool ends_in_a_block() const { return count_ % kBlockElements != 0; }

  void load(const std::byte* source, Run& run) {
    source += offset_in(plain_);
    if (ends_in_a_block()) {
      std::memset(bytes_.data(), 0, blocks_ * plain_.block_bytes);
      std::memcpy(bytes_.data(), source, count_ * size_of(fold_.type));
    }
    plain_.decode(ends_in_a_block() ? bytes_.data() : source, run.data(), blocks_);
  }

  void store(const Run& run, std::byte* destination) {
    destination += offset_in(plain_);
    plain_.encode(run.data(), ends_in_a_block() ? bytes_.data() : destination, blocks_, fold_.type, false);
    if (ends_in_a_block()) std::memcpy(destination, bytes_.data(), count_ * size_of(fold_.type));
  }

  void sum_sources() {
    const std::size_t plain = fold_.plain_sources.size(), all = plain + fold_.encoded_sources.size();
    const std::array destinations = {reinterpret_cast<std::byte*>(sum_.data())};
    const std::array<const std::byte*, 2> terms = {destinations[0], reinterpret_cast<std::byte*>(other_.data())};
    for (std::size_t index = 0; index < all; ++index) {
      Run& run = index == 0 ? sum_ : other_;
      if (index < plain)
        load(fold_.plain_sources[index], run);
      else
        encoded_.decode(fold_.encoded_sources[index - plain] + offset_in(encoded_), run.data(), blocks_);
      if (index > 0) add_({terms, destinations, count_ * sizeof(float), index + 1 == all ? fold_.divisor : 1});
    }
  }

  /// Leaves in other_ what the sum decodes to, if that is needed.
  void encode() {
    const bool exactly = fold_.rounding != Rounding::partial;
    const float* values = sum_.data();
    if (exactly && fold_.type != DataType::float32) {  // so that a sum which the type cannot hold becomes infinity
      plain_.encode(values, bytes_.data(), blocks_, fold_.type, false);
      plain_.decode(bytes_.data(), other_.data(), blocks_);
      values = other_.data();
    }
    encoded_.encode(values, bytes_.data(), blocks_, fold_.type, exactly);
    for (std::byte* const destination : fold_.encoded_destinations)
      std::memcpy(destination + offset_in(encoded_), bytes_.data(), blocks_ * encoded_.block_bytes);

    if (fold_.rounding == Rounding::shared || fold_.residual != nullptr)
      encoded_.decode(bytes_.data(), other_.data(), blocks_);
    if (fold_.residual != nullptr)
      kernels_.add_loss({fold_.residual + first_, count_}, sum_.data(), other_.data(),
                        static_cast<float>(fold_.divisor));
  }

  const CodedFold& fold_;
  const CodecKernels& kernels_;
  const BlockFormat plain_;
  const BlockFormat encoded_;
  const FoldKernel add_ = fold_kernel(DataType::float32, Op::sum);

  // Of the current run.
  std::size_t first_ = 0;  // element
  std::size_t count_ = 0;
  std::size_t blocks_ = 0;
  alignas(kCacheLineBytes) Run sum_;
  alignas(kCacheLineBytes) Run other_;
  alignas(kCacheLineBytes) std::array<std::byte, sizeof(Run)> bytes_;
};

}  // namespace

void fold(const CodedFold& operands, const CodecKernels* kernels) {
  static const CodecKernels& best = codec_kernels(supported_kernels().front().name);
  const DefaultFloatMode mode;
  CodedFolder(operands, kernels != nullptr ? *kernels : best).run();
}

}  // namespace tutti
