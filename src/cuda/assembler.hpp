#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "cuda/program.hpp"
#include "engine/plan.hpp"

namespace tutti::cuda {

/// How a kernel reaches a peer.
struct Route {
  Pipe pipe;
  bool relayed = false;
};

/// How a kernel's send or receive reaches the host, which may then choose a direct pipe for it.
struct MessageRoute {
  Pipe pipe;
  std::size_t bytes = 0;
  bool sends = false;
  std::uint8_t choice = kNoChoice;

  std::size_t tiles() const {
    return std::max<std::size_t>(1, (bytes + kMessageGeometry.tile_bytes() - 1) / kMessageGeometry.tile_bytes());
  }
  /// A message that fits one slot has one channel, and a pipe of only that. So a pipe's channels always keep in step,
  /// and the host finds each tile in one piece.
  bool is_narrow() const { return bytes <= kMessageGeometry.slot_bytes; }
  std::uint32_t channels() const { return is_narrow() ? 1 : kMessageChannels; }
  Geometry geometry() const { return {channels(), kMessageGeometry.slot_bytes}; }
};

/// How a group's tiles are cut among channels. The same on all its ranks.
struct TileGeometry {
  Geometry geometry;
  /// A call uses no more channels than can each have a slice of this size.
  std::uint32_t smallest_slice = 0;

  /// What binding needs to make plans for the kernel.
  PlanContext fit(PlanContext context) const;
};

/// Turns a call into a program, and into the part of a Launch that describes it.
class Assembly {
 public:
  /// A collective. `salt` joins its fingerprints, so ranks must agree on that too.
  Assembly(const Plan& plan, const CheckedCall& checked, const TileGeometry& tiling, Word salt, std::byte* scratch,
           const std::function<Route(int peer)>& route_to);
  /// Sends and receives.
  Assembly(std::span<const CheckedCall> messages, std::span<const MessageRoute> routes);

  const Launch& launch() const { return launch_; }
  bool needs_host() const { return std::ranges::any_of(ports_, &Port::relayed); }
  /// Writes launch().contents.bytes bytes.
  void write(std::byte* program) const;

 private:
  void add_task(const tutti::Task& task, const Plan& plan, const std::array<std::byte*, 3>& bases, Word salt);
  void lay_out();

  Launch launch_;
  std::vector<KernelTask> tasks_;
  std::vector<Port> ports_;
  std::vector<Operand> operands_;
  std::vector<Dependency> dependencies_;
  std::vector<std::uint32_t> users_;
};

}  // namespace tutti::cuda
