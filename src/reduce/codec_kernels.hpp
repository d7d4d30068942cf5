// The codec's kernels for each instruction set. They convert whole blocks between float32 and another format.
#pragma once

#include <string_view>

#include "reduce/codec.hpp"

namespace tutti {

struct BlockFormat {
  std::size_t block_bytes;
  void (*decode)(const std::byte* from, float* to, std::size_t blocks);
  /// Values in the range of `holder` decode within it. With `exactly`, it must store the given values as they are, and
  /// then stores the decoded ones too.
  void (*encode)(const float* from, std::byte* to, std::size_t blocks, DataType holder, bool exactly);
};

struct CodecKernels {
  /// Both take only what shrinks() accepts.
  BlockFormat (*plain)(DataType type);
  BlockFormat (*encoded)(Compression compression);
  /// residual += (exact - rounded) * weight, where that product is finite.
  void (*add_loss)(std::span<float> residual, const float* exact, const float* rounded, float weight);
};

/// For the name of one of supported_kernels().
const CodecKernels& codec_kernels(std::string_view instruction_set);

}  // namespace tutti
