#include "transport/fabric/adapters.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <tuple>

namespace tutti {

Adapter locate_adapter(std::string name, const std::string& device, double bits_per_second) {
  const std::string folder = "/sys/class/infiniband/" + device + "/device";
  std::error_code absent;
  Adapter adapter{std::move(name), bits_per_second, -1, std::filesystem::canonical(folder, absent).string()};
  if (int node = 0; std::ifstream(folder + "/numa_node") >> node) adapter.numa_node = node;
  return adapter;
}

std::vector<std::string> deal_adapters(std::vector<Adapter> adapters, std::span<const int> numa_nodes) {
  const double fastest = std::ranges::max(adapters, {}, &Adapter::bits_per_second).bits_per_second;
  std::erase_if(adapters, [&](const Adapter& adapter) { return adapter.bits_per_second < fastest; });
  std::ranges::sort(adapters, {}, [](const Adapter& adapter) { return std::tie(adapter.bus_path, adapter.name); });

  std::vector<std::string> dealt(numa_nodes.size());
  // In each round an adapter takes one rank: first a near one if there is any, and then whichever is left.
  for (std::size_t left = dealt.size(); left > 0;) {
    std::vector<bool> taken(adapters.size());
    for (const bool near_only : {true, false})
      for (std::size_t rank = 0; rank < dealt.size(); ++rank)
        for (std::size_t index = 0; index < adapters.size() && dealt[rank].empty(); ++index) {
          if (taken[index] || (near_only && adapters[index].numa_node != numa_nodes[rank])) continue;
          dealt[rank] = adapters[index].name;
          taken[index] = true;
          --left;
        }
  }
  return dealt;
}

}  // namespace tutti
