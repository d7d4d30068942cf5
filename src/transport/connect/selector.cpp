#include "transport/connect/selector.hpp"

#include "base/error.hpp"
#include "transport/fabric/fabric_factory.hpp"
#include "transport/shm/shm_factory.hpp"

namespace tutti {
namespace {

bool on_one_host(const Group& group, int one, int other) {
  return group.peer(one).location.host == group.peer(other).location.host;
}

bool use_memory(const Group& group, int one, int other) {
  const Transport wanted = group.settings.transport;
  return (wanted == Transport::automatic || wanted == Transport::shm) && on_one_host(group, one, other) &&
         group.peer(one).shares_memory && group.peer(other).shares_memory;
}

void require_memory(const Group& group) {
  for (int rank = 0; rank < group.size(); ++rank) {
    if (use_memory(group, 0, rank) || group.size() == 1) continue;
    const std::string why =
        on_one_host(group, 0, rank)
            ? fmt::format("{} may not make shared memory", group.describe(group.peer(0).shares_memory ? rank : 0))
            : fmt::format(
                  "{} ({}) and {} ({}) are on different hosts, or in different "
                  "network namespaces",
                  group.describe(0), group.peer(0).host_name, group.describe(rank), group.peer(rank).host_name);
    refuse("TUTTI_TRANSPORT is shm, but {}. Unset it, and each pair of ranks uses the best that it has.", why);
  }
}

}  // namespace

TransportSelector::TransportSelector(const Group& group) : group_(group) {
  if (group.settings.transport == Transport::shm) require_memory(group);

  for (int peer = 0; peer < group.size() && !memory_; ++peer) {
    if (peer == group.rank || !use_memory(group, group.rank, peer)) continue;
    auto memory = std::make_unique<ShmFactory>(group);
    doorbell_ = &memory->doorbell();
    memory_ = std::move(memory);
  }
  network_ = std::make_unique<FabricFactory>(group, *doorbell_);
}

LinkFactory& TransportSelector::to(int peer) const {
  return use_memory(group_, group_.rank, peer) ? *memory_ : *network_;
}

}  // namespace tutti
