#pragma once

#include <tutti/types.hpp>

#include <cstdint>
#include <string>

#include "base/hash.hpp"

namespace tutti {

/// What all ranks of one collective call must agree on. Fields that the collective lacks keep their defaults.
struct Signature {
  Collective collective = Collective::barrier;
  bool uneven = false;
  DataType type = DataType::uint8;
  Op op = Op::sum;
  std::int32_t root = 0;  // for send and recv, the peer
  /// As the C API takes it: per rank where the buffers have one block per rank. For all_gather_v and
  /// reduce_scatter_v, a hash of the counts; for the other uneven forms 0, as no rank need know them all.
  std::uint64_t count = 0;
  bool on_device = false;  // collectives only
  /// What this one call asks for, where that is not what the group's setting gives it.
  Compression compression = Compression::by_setting;

  bool operator==(const Signature&) const = default;

  std::uint64_t fingerprint() const {
    const auto byte = [](auto field, int place) { return static_cast<std::uint64_t>(field) << (8 * place); };
    const std::uint64_t kind = byte(collective, 0) | byte(uneven, 1) | byte(type, 2) | byte(op, 3) | byte(root, 4);
    return mix(mix((on_device ? ~0ULL : 0) ^ byte(compression, 7), kind), count);
  }
};

/// As in "all_reduce(count=1000, float32, sum)".
std::string to_string(const Signature& signature);

}  // namespace tutti
