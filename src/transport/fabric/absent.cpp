// Takes the place of this folder's other sources in a build without libfabric's headers.
#include "base/error.hpp"
#include "os/network.hpp"
#include "transport/fabric/handshake.hpp"

namespace tutti {
namespace {

constexpr const char* kNoLibfabric = "this build of Tutti has no libfabric. Install libfabric-dev and build again";

}  // namespace

FabricChoice choose_fabric(const Settings& settings, std::span<const int> /*numa_nodes*/, std::size_t /*local_rank*/) {
  if (settings.transport == Transport::fabric) refuse("{}, or leave TUTTI_TRANSPORT unset.", kNoLibfabric);
  if (settings.transport != Transport::automatic || settings.tls || !has_rdma_device()) return {};
  return {.problem = fmt::format("{}.", kNoLibfabric)};
}

// NOLINTBEGIN(performance-unnecessary-value-param): as declared
std::shared_ptr<void> open_fabric_link(FabricAttempt /*attempt*/, ByteStream /*stream*/, Doorbell& /*doorbell*/,
                                       std::function<void(FabricOutcome)> /*then*/) {
  refuse("{}.", kNoLibfabric);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace tutti
