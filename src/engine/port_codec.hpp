// A codec on a plan's ports. The schedule stays as it is: the tasks that touch such a port, or that must round a
// result, run their tiles through a coded fold in place of the plain one.
#pragma once

#include <vector>

#include "engine/plan.hpp"

namespace tutti {

struct PortCodec {
  Compression compression;
  std::vector<bool> peers;  // by rank: whether what passes between it and this rank is encoded
};

/// As compile(). In the schedule's algorithm, each result must be made by one rank.
Plan compile(const Schedule& schedule, const CheckedCall& checked, const PlanContext& context, const PortCodec& codec);

/// How many bytes of a tile travel through a port.
inline std::size_t bytes_through(const Port& port, const Plan& plan, std::size_t bytes) {
  return port.encoded ? encoded_bytes(plan.compression, bytes / size_of(plan.type)) : bytes;
}

}  // namespace tutti
