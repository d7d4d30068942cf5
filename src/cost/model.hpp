#pragma once

#include <tutti/types.hpp>

#include <algorithm>
#include <bit>
#include <limits>
#include <string>
#include <string_view>

#include "topology/topology.hpp"

namespace tutti {

/// A message of n bytes takes latency + n / bandwidth.
struct Tier {
  Seconds latency{};
  double bandwidth = 0;  // bytes per second, each way
  /// What each further peer adds to a round: on sockets, a system call.
  Seconds overhead{};
  /// Bytes that travel for each byte of data: under 1 where a codec compresses them.
  double wire_share = 1;

  /// Whether the model has figures for it.
  bool is_known() const { return bandwidth > 0; }
};

/// How a chunk is cut into the tiles that follow each other through a schedule. Sizes are in bytes.
/// Plans, predictions and the simulator all take their tile from here.
struct Tiling {
  /// The range of `largest`, whatever a cache claims.
  static constexpr double kFloor = 64 << 10;
  static constexpr double kCeiling = 256 << 10;
  static constexpr double kSmallestOneWay = 16 << 10;
  /// For a call whose size not every rank knows.
  static constexpr double kUnknownChunk = std::numeric_limits<double>::infinity();

  double smallest;
  double largest;        // a power of two
  double per_chunk = 4;  // within those limits, so that a reader starts well before the writer ends

  /// For a message through shared memory. Only smaller tiles let its two copies overlap, as no other work fills the
  /// wait.
  Tiling one_way() const {
    return {.smallest = std::min(smallest, kSmallestOneWay), .largest = largest, .per_chunk = 8};
  }
  std::size_t tile_for(double chunk) const {
    return std::bit_ceil(static_cast<std::size_t>(std::min(largest, std::max(smallest, chunk / per_chunk))));
  }
};

/// The largest payload of a link in shared memory, between ranks that are `local_size` to a host. It shrinks as they
/// grow in number, so that memory grows with the number of ranks and not with its square.
std::size_t largest_tile(int local_size);

struct Model {
  Tier within_host;    // per rank
  Tier between_hosts;  // per host: its ranks share the link
  /// Ranks of one host write a value once however many of them read it, as in shared memory.
  bool multicast = false;
  /// The share by which a host's link slows down when several hosts send to it.
  double congestion = 0;
  /// Bytes per second that a rank folds into a result, on top of moving them.
  double reduction_bandwidth = std::numeric_limits<double>::infinity();
  /// What each further message to the same peer adds to a round.
  Seconds per_message{};
  /// Above 1, a rank must wait for a CPU before it can act on a message. The same on all ranks, like the rest.
  int ranks_per_cpu = 1;
  /// Bytes. A host's link that is rate-limited saves up credit for this many while it is idle, and passes them at once.
  double burst = 0;
  /// Bytes. Within a host, the part of a buffer beyond this size moves `memory_slowdown` times slower.
  double cache = 2 << 20;
  double memory_slowdown = 1;
  /// Bytes: the smallest second-level cache among the ranks.
  double core_cache = 1 << 20;
  /// What a call costs before its first message: on a GPU, the launch of its kernel.
  Seconds launch{};
  /// The share by which a rank's link within a host slows down when it sends to several peers at once, as on PCIe.
  double contention = 0;
  // The other uplinks, where they are known. All ranks of a domain share its uplink, and the latency is that of a whole
  // message between two such domains.
  Tier between_caches{};
  Tier between_numa_nodes{};
  Tier between_sockets{};
  Tier between_racks{};
  Tier between_zones{};
  Tier between_sites{};

  /// What joins a domain to its siblings. For a rank that is `within_host`, and for a host `between_hosts`.
  Tier& uplink(Level level);
  const Tier& uplink(Level level) const;
  /// What a lone message sees whose ends differ up to `level`, as Topology::level_between gives it: the highest known
  /// uplink on its way, with the bandwidth of the narrowest.
  Tier across(Level level) const;
  /// Without the levels within a host for which this model has no figures. Algorithms are chosen and run on this.
  Topology tiers_of(Topology topology) const;

  Tiling tiling(int ranks_per_host = 1) const;

  /// With the bandwidth within a host that a buffer of this size sees.
  Model for_buffer(double bytes) const;
};

/// What to assume without a profile. Ranks of one host talk through shared memory or else through sockets.
/// Between hosts that share `one_kernel`, a message has no wire to cross.
Model default_model(bool shared_memory, bool one_kernel = false);

/// The model in the text of a profile. `origin` is the file's name, for errors.
Model parse_profile(std::string_view text, std::string_view origin);

}  // namespace tutti
