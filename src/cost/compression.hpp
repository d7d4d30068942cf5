// Which calls may be compressed, and on which links it pays. Pure, so that all ranks decide alike.
#pragma once

#include <optional>

#include "base/signature.hpp"
#include "cost/cost.hpp"

namespace tutti {

/// Bytes in a rank's largest buffer. Smaller calls hold losses, norms and counts, which users expect to be exact.
inline constexpr std::uint32_t kSmallestCompressed = 64 << 10;

/// What a call gets, if it is large enough and has a slow link, in a group with that setting.
Compression compression_of(const Signature& signature, Compression setting);

/// The model with a wire_share under 1 for each uplink on which compression saves more time than it takes. Nothing if
/// the shape has none. Where a level pays, so do those above it.
std::optional<Model> compressed_model(Model model, const Shape& shape, Compression compression, DataType type);

}  // namespace tutti
