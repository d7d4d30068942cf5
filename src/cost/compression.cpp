#include "cost/compression.hpp"

#include <algorithm>

#include "base/names.hpp"
#include "reduce/codec.hpp"

namespace tutti {
namespace {

/// Elements per second that one rank encodes and decodes. It is set low, so that a doubtful link stays exact.
double codec_rate(Compression compression) {
  return compression == Compression::bf16 ? 1.2e9 : compression == Compression::int8 ? 0.9e9 : 0.65e9;
}

}  // namespace

Compression compression_of(const Signature& signature, Compression setting) {
  using enum Collective;
  const bool follows_setting = signature.collective == all_reduce || signature.collective == reduce_scatter;
  if (signature.compression == Compression::by_setting && !follows_setting) return Compression::none;
  const Compression wanted = signature.compression == Compression::by_setting ? setting : signature.compression;
  const bool adds_or_moves = signature.op == Op::sum || signature.op == Op::avg;
  const bool applies = adds_or_moves && !is_point_to_point(signature.collective) && shrinks(wanted, signature.type);
  return applies ? wanted : Compression::none;
}

std::optional<Model> compressed_model(Model model, const Shape& shape, Compression compression, DataType type) {
  if (!shrinks(compression, type)) return std::nullopt;
  const auto element = static_cast<double>(size_of(type));
  const double share = static_cast<double>(encoded_bytes(compression, kBlockElements)) / kBlockElements / element;
  bool pays = false;
  for (const Level level : kAllLevels) {
    Tier& uplink = model.uplink(level);
    const bool joins_ranks = shape.has(level) && (level < Level::host ? shape.ranks_per_host : shape.hosts) > 1;
    // All ranks of a host work for the link that they share.
    const auto coders = static_cast<double>(level < Level::host ? 1 : shape.ranks_per_host);
    const double codec_bandwidth = coders * element * codec_rate(compression);
    // A network carries one tile while the next is encoded. Within a host, the same core does both.
    const double spare = level < Level::host ? 1 - share : 1;
    pays |= joins_ranks && uplink.is_known() && uplink.bandwidth < spare * codec_bandwidth;
    if (!pays) continue;
    uplink.wire_share = share;
    uplink.bandwidth = std::min(uplink.bandwidth, share * codec_bandwidth);
  }
  return pays ? std::optional(model) : std::nullopt;
}

}  // namespace tutti
