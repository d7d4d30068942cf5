#include "os/tcp_counters.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace tutti {

TcpCounters counters_of(int socket) {
  tcp_info info{};
  socklen_t length = sizeof(info);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length);
  return {info.tcpi_bytes_acked, info.tcpi_busy_time, info.tcpi_rwnd_limited};
}

}  // namespace tutti
