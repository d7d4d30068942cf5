#pragma once

#include <set>

#include "transport/fabric/handshake.hpp"
#include "transport/tcp/tcp_factory.hpp"

namespace tutti {

/// Links over libfabric if both ends have the same provider and a write gets through each way, and otherwise over TCP.
class FabricFactory : public LinkFactory {
 public:
  FabricFactory(const Group& group, Doorbell& doorbell);

  std::string name(int peer) const override;
  bool over_tcp() const override { return true; }
  std::shared_ptr<void> prepare(int peer, Lane lane, const std::function<void()>& then) override;
  RpcMessage offer(int peer, Lane lane) override;
  std::shared_ptr<void> open(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection,
                             const Finish& finish) override;
  /// Over TCP.
  std::unique_ptr<Link> link(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection) override;

 private:
  std::unique_ptr<Link> fall_back(int peer, Lane lane, std::string tcp_offer, FabricOutcome outcome);

  const Group& group_;
  Doorbell& doorbell_;
  bool required_;
  FabricChoice choice_;
  TcpFactory tcp_;
  std::set<int> peers_;  // that are reached over libfabric
};

}  // namespace tutti
