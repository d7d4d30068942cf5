// What the kernel has counted on a TCP connection. Apart from socket.hpp, as only <linux/tcp.h> has these fields.
#pragma once

#include <chrono>
#include <cstdint>

namespace tutti {

struct TcpCounters {
  std::uint64_t bytes = 0;    // that the peer has acknowledged
  std::uint64_t sending = 0;  // microseconds in which some were unsent or unacknowledged
  std::uint64_t refused = 0;  // the part of those in which the peer's receive window was full

  void operator+=(const TcpCounters& more) {
    bytes += more.bytes;
    sending += more.sending;
    refused += more.refused;
  }
};

// These give zeros where the kernel does not say.
TcpCounters counters_of(int socket);
std::chrono::microseconds shortest_round_trip_of(int socket);

}  // namespace tutti
