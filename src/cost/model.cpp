#include "cost/model.hpp"

#include <chrono>

#include "topology/stated_tree.hpp"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr Tier kSharedMemory{.latency = 0.2us, .bandwidth = 10e9, .overhead = 0.05us};
constexpr Tier kLoopback{.latency = 8us, .bandwidth = 3e9, .overhead = 5us};
constexpr Tier kEthernet{.latency = 25us, .bandwidth = 10e9 / 8, .overhead = 5us};
constexpr Tier kBridge{.latency = kLoopback.latency, .bandwidth = kEthernet.bandwidth, .overhead = kLoopback.overhead};
constexpr Tier kInterconnect{.latency = 0.4us, .bandwidth = 40e9, .overhead = kSharedMemory.overhead};

constexpr PerLevel<Tier Model::*> kUplinks = {{&Model::within_host, &Model::between_caches, &Model::between_numa_nodes,
                                               &Model::between_sockets, &Model::between_hosts, &Model::between_racks,
                                               &Model::between_zones, &Model::between_sites}};

}  // namespace

Tier& Model::uplink(Level level) { return this->*kUplinks[level]; }
const Tier& Model::uplink(Level level) const { return this->*kUplinks[level]; }

// A message to another host leaves through the host's link, and not through those within the host.
Tier Model::across(Level level) const {
  const Level first = level < Level::host ? Level::rank : Level::host;
  Tier way = uplink(first);
  for (const Level higher : kAllLevels) {
    if (higher <= first || higher > level || !uplink(higher).is_known()) continue;
    const double narrowest = std::min(way.bandwidth, uplink(higher).bandwidth);
    way = uplink(higher);
    way.bandwidth = narrowest;
  }
  return way;
}

Topology Model::tiers_of(Topology topology) const {
  for (const Level level : kWithinHost)
    if (!uplink(level).is_known()) topology.flatten(level);
  return topology;
}

std::size_t largest_tile(int local_size) {
  /// One tile for each neighbour. More would allow whole tiles with more than eight ranks to a host.
  constexpr std::size_t kTilesOfAllLinks = std::size_t{2} << 20;
  constexpr std::size_t kSmallestTile = 4096;
  return std::clamp(std::bit_floor(kTilesOfAllLinks / static_cast<std::size_t>(local_size)), kSmallestTile,
                    static_cast<std::size_t>(Tiling::kCeiling));
}

// A tile and its copy fit in a core's cache. The smallest still takes far longer to move than its message to start.
Tiling Model::tiling(int ranks_per_host) const {
  constexpr double kShareOfOverhead = 0.01;
  const auto cached = static_cast<std::size_t>(std::clamp(core_cache / 2, Tiling::kFloor, Tiling::kCeiling));
  const auto largest = static_cast<double>(std::min(std::bit_ceil(cached), largest_tile(ranks_per_host)));
  const double worth_a_message = within_host.overhead.count() * within_host.bandwidth / kShareOfOverhead;
  return {.smallest = std::clamp(worth_a_message, std::min(static_cast<double>(cached) / 4, largest), largest),
          .largest = largest};
}

Model Model::for_buffer(double bytes) const {
  const double cached = bytes > cache ? cache / bytes : 1;
  Model model = *this;
  model.within_host.bandwidth /= cached + (1 - cached) * memory_slowdown;
  return model;
}

Model default_model(bool shared_memory, bool one_kernel) {
  return {.within_host = shared_memory ? kSharedMemory : kLoopback,
          .between_hosts = one_kernel ? kBridge : kEthernet,
          .multicast = shared_memory,
          .congestion = 0.1,
          .reduction_bandwidth = shared_memory ? 100e9 : 25e9,  // part of a copy, or a pass of its own
          .per_message = 0.05us,
          .between_sockets = shared_memory ? kInterconnect : Tier{}};
}

}  // namespace tutti
