// Sets up a link over libfabric, and proves that it carries a write each way before anything depends on it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/settings.hpp"
#include "os/doorbell.hpp"
#include "os/stream.hpp"
#include "transport/link.hpp"

namespace tutti {

struct FabricChoice {
  std::string provider{};  // empty if there is none. Two ranks that have the same one can try a link.
  std::string adapter{};   // empty for the tcp provider
  std::string problem{};   // why an adapter that this host has goes unused
};

/// What a rank uses under `settings`. `numa_nodes` are those of all the ranks on its host. Left to choose, it takes
/// only a real RDMA adapter, and loads nothing on a host without one. Throws if the settings demand libfabric and it
/// cannot be had.
FabricChoice choose_fabric(const Settings& settings, std::span<const int> numa_nodes, std::size_t local_rank);

struct FabricAttempt {
  std::string adapter;
  Seconds patience;             // for the first write
  std::string known_problem{};  // if there is one, nothing is tried
};

/// Both ends get a link, or neither does.
struct FabricOutcome {
  std::unique_ptr<Link> link{};
  ByteStream stream{};        // if there is no link: it is free for other use, or broken
  std::string own_problem{};  // both are empty if the peer has gone
  std::string peers_problem{};
  bool unreachable = false;  // the problem is the path between the two
};

/// The peer holds the other end of `stream`. It works while the result lives, and later calls `then` on the control
/// thread. Call it on that thread, or while that is paused. `doorbell` outlives the link.
[[nodiscard]] std::shared_ptr<void> open_fabric_link(FabricAttempt attempt, ByteStream stream, Doorbell& doorbell,
                                                     std::function<void(FabricOutcome)> then);

}  // namespace tutti
