#include "os/network.hpp"

#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <memory>
#include <tuple>

#include "base/error.hpp"

namespace tutti {
namespace {

// Empty unless it is IPv4, or IPv6 that means the same on every host.
std::string numeric(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return {};
  const bool v6 = address->sa_family == AF_INET6;
  if (v6 && IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr)) return {};
  std::array<char, NI_MAXHOST> text{};
  const socklen_t length = v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  return getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0 ? text.data() : "";
}

double speed_of(const std::string& interface) {
  double megabits = 0;
  std::ifstream("/sys/class/net/" + interface + "/speed") >> megabits;
  return std::max(megabits, 0.0) * 1e6 / 8;
}

bool serves_containers(const std::string& interface) {
  constexpr std::array kPrefixes = {"docker", "br-", "virbr", "cni", "flannel", "podman", "lxcbr", "lxdbr", "kube-"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(), [&](auto prefix) { return interface.starts_with(prefix); });
}

auto preference(const NetworkAddress& entry) {
  const bool v6 = entry.address.find(':') != std::string::npos;
  return std::tuple(entry.loopback, serves_containers(entry.interface), -entry.bytes_per_second, v6);
}

}  // namespace

std::vector<NetworkAddress> network_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::vector<NetworkAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::string address = numeric(entry->ifa_addr);
    if (address.empty() || (entry->ifa_flags & IFF_UP) == 0) continue;
    const bool loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0;
    found.push_back({entry->ifa_name, std::move(address), loopback, speed_of(entry->ifa_name)});
  }
  std::stable_sort(found.begin(), found.end(), [](auto& a, auto& b) { return preference(a) < preference(b); });
  return found;
}

std::vector<std::string> resolve(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    if (std::string address = numeric(entry->ai_addr); !address.empty()) addresses.push_back(std::move(address));
  return addresses;
}

bool has_rdma_device() {
  glob_t found{};
  const bool any = glob("/dev/infiniband/uverbs*", 0, nullptr, &found) == 0;
  globfree(&found);
  return any;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace tutti
