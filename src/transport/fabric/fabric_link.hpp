#pragma once

#include <memory>
#include <string>

#include "transport/fabric/hub.hpp"

namespace tutti {

/// An endpoint is dear, so links share: one for each RDMA adapter, or one for each address of the tcp provider.
/// `adapter` is empty for the tcp provider on this end of `stream`.
std::shared_ptr<Hub> hub_for(const std::string& adapter, const ByteStream& stream);

/// The link that uses `channel`, which is connected.
std::unique_ptr<Link> make_fabric_link(std::shared_ptr<Hub> hub, Channel& channel);

}  // namespace tutti
