#include "os/tcp_counters.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace tutti {
namespace {

tcp_info full_info_of(int socket) {
  tcp_info info{};
  socklen_t length = sizeof(info);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length);
  return info;
}

}  // namespace

TcpCounters counters_of(int socket) {
  const tcp_info info = full_info_of(socket);
  return {info.tcpi_bytes_acked, info.tcpi_busy_time, info.tcpi_rwnd_limited};
}

std::chrono::microseconds shortest_round_trip_of(int socket) {
  const std::uint32_t shortest = full_info_of(socket).tcpi_min_rtt;
  return std::chrono::microseconds(shortest == UINT32_MAX ? 0 : shortest);
}

}  // namespace tutti
