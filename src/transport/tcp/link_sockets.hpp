#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "os/per_process.hpp"
#include "os/socket.hpp"
#include "rpc/group.hpp"

namespace tutti {

/// The sockets under this process's TCP links. They tell the watchdog whether a peer that has ended may still have data
/// on the way: its end of the connection closes only after the last byte has arrived.
class LinkSockets {
 public:
  static void add(const Group& group, int peer, int socket) {
    auto& self = per_process<LinkSockets>();
    const std::lock_guard lock(self.mutex_);
    self.sockets_[&group][peer].push_back(socket);
  }

  static void forget(const Group& group) {
    auto& self = per_process<LinkSockets>();
    const std::lock_guard lock(self.mutex_);
    self.sockets_.erase(&group);
  }

  static bool may_deliver(const Group& group, int peer) {
    auto& self = per_process<LinkSockets>();
    const std::lock_guard lock(self.mutex_);
    const auto links = self.sockets_.find(&group);
    if (links == self.sockets_.end()) return false;
    std::ranges::for_each(links->second[peer], probe);
    return std::ranges::any_of(links->second[peer], is_open_and_empty);
  }

  /// Calls visit(peer, socket).
  static void for_each(const Group& group, const auto& visit) {
    auto& self = per_process<LinkSockets>();
    const std::lock_guard lock(self.mutex_);
    const auto links = self.sockets_.find(&group);
    if (links == self.sockets_.end()) return;
    for (const auto& [peer, sockets] : links->second)
      for (const int socket : sockets) visit(peer, socket);
  }

 private:
  // If only the peer's end was reset, its close never comes. Its host then answers a keep-alive probe with a reset.
  static void probe(int socket) {
    constexpr int kIdleSeconds = 1;  // the kernel's least
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &kIdleSeconds, sizeof(kIdleSeconds));
  }

  std::mutex mutex_;
  std::map<const Group*, std::map<int, std::vector<int>>> sockets_;
};

}  // namespace tutti
