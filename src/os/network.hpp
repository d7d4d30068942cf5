// This host's place on the network.
#pragma once

#include <string>
#include <vector>

namespace tutti {

struct NetworkAddress {
  std::string interface;
  std::string address;  // numeric, IPv4 or IPv6
  bool loopback = false;
  double bytes_per_second = 0;  // 0 where the interface does not say
};

/// The addresses of the interfaces that are up, without link-local ones. Those most likely to serve a peer well come
/// first: fast before slow, IPv4 before IPv6, and bridges for containers and then loopback last.
std::vector<NetworkAddress> network_addresses();

/// The numeric addresses of `host`; none if it does not resolve. It may block.
std::vector<std::string> resolve(const std::string& host);

std::string host_name();

/// Whether this process can see an RDMA adapter's device file.
bool has_rdma_device();

}  // namespace tutti
