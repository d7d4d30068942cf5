// The two ends of a link over each transport, in one process.
#pragma once

#include <array>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "os/doorbell.hpp"
#include "os/stream.hpp"
#include "transport/fabric/handshake.hpp"
#include "transport/link.hpp"

namespace tutti::testing {

struct LinkEnd {
  std::shared_ptr<Doorbell> doorbell = std::make_shared<Doorbell>();
  std::unique_ptr<Link> link;
};

struct LinkPair {
  LinkEnd near;
  LinkEnd far;
};

struct LinkKind {
  std::string name;
  LinkPair (*make)();
  bool sees_close = true;                   // broken() tells when the other end is gone
  bool (*prepare)() = [] { return true; };  // false if this build lacks the transport

  friend std::ostream& operator<<(std::ostream& out, const LinkKind& kind) { return out << kind.name; }
};

std::vector<LinkKind> link_kinds();
/// What the set-up gives each end, for the doorbells of `pair`.
std::array<FabricOutcome, 2> try_fabric(const LinkPair& pair, Seconds patience);
LinkPair fabric_pair();

/// The ends of a loopback connection. `kernel_buffer`, if not 0, is the size of its send and receive buffers.
std::array<ByteStream, 2> connected_streams(int kernel_buffer = 0);

}  // namespace tutti::testing
