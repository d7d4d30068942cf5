// Deals a host's RDMA adapters to its ranks.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace tutti {

struct Adapter {
  std::string name;  // libfabric's, of the domain
  double bits_per_second = 0;
  int numa_node = -1;
  std::string bus_path{};  // in /sys; adapters under one PCI switch sort together
};

/// `device` is the kernel's name for it.
Adapter locate_adapter(std::string name, const std::string& device, double bits_per_second);

/// The adapter of each rank of a host, given their NUMA nodes. Only the fastest adapters are used, and those evenly.
/// Within that, a rank gets one on its own node, and ranks get them in the order of the bus, as they do GPUs.
std::vector<std::string> deal_adapters(std::vector<Adapter> adapters, std::span<const int> numa_nodes);

}  // namespace tutti
