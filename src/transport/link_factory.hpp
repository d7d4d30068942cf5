#pragma once

#include <functional>
#include <memory>
#include <string>

#include "os/stream.hpp"
#include "rpc/message.hpp"
#include "transport/link.hpp"

namespace tutti {

/// Makes links over one transport. The two ends swap offers in one RPC, and each then makes its own end.
/// Called on the control thread, or while that is paused.
class LinkFactory {
 public:
  virtual ~LinkFactory() = default;

  /// What carries the links to `peer`, once one is made.
  virtual std::string name(int peer) const = 0;
  /// Whether the offers travel over TCP even within a host.
  virtual bool over_tcp() const = 0;
  /// Null if this end is ready to dial. If not, it works at that while the result lives, and `then` says when to drop
  /// the result and ask again.
  virtual std::shared_ptr<void> prepare(int /*peer*/, Lane, const std::function<void()>& /*then*/) { return nullptr; }
  /// May be called several times for one link.
  virtual RpcMessage offer(int peer, Lane lane) = 0;
  /// `connection` carried the offers, and may go on to carry the data.
  virtual std::unique_ptr<Link> link(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection) = 0;

  /// Takes a function that makes the link, or throws.
  using Finish = std::function<void(const std::function<std::unique_ptr<Link>()>& make)>;
  /// As link(), for a transport whose ends have more to settle first. They do that while the result lives.
  virtual std::shared_ptr<void> open(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection,
                                     const Finish& finish) {
    finish([&] { return link(peer, lane, std::move(peers_offer), std::move(connection)); });
    return nullptr;
  }
};

}  // namespace tutti
