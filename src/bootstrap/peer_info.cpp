#include "bootstrap/peer_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <set>

#include "base/error.hpp"
#include "os/cpus.hpp"
#include "os/network.hpp"
#include "transport/shm/outbox.hpp"

namespace tutti {
namespace {

constexpr std::size_t kLargestProfile = std::size_t{1} << 20;

std::vector<SharedSetting> shared_settings_of(const Settings& settings) {
  return {{"ALGORITHM", settings.algorithm.empty() ? "auto" : settings.algorithm},
          {"TRANSPORT", std::string(name(settings.transport))},
          {"REPRODUCIBLE", settings.reproducible ? "1" : "0"},
          {"REORDER", settings.reorder ? "1" : "0"},
          {"COMPRESSION", std::string(name(settings.compression))},
          {"TLS", settings.tls ? "1" : "0"}};
}

std::string read_profile(const std::string& path) {
  std::ifstream file(path);
  std::string text(kLargestProfile + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) throw_errno(fmt::format("read TUTTI_PROFILE \"{}\"", path));
  if (!file.eof()) refuse("TUTTI_PROFILE \"{}\" is over 1 MiB, so it is not a file from `tutti tune`.", path);
  return text.substr(0, file.gcount());
}

int ranks_per_cpu(const std::vector<const PeerInfo*>& neighbours) {
  std::set<int> allowed;
  std::map<std::uint64_t, double> quotas;
  for (const PeerInfo* info : neighbours) {
    allowed.insert(info->cpus.begin(), info->cpus.end());
    quotas[info->quota_owner] =
        info->quota_millicpus == 0 ? INFINITY : static_cast<double>(info->quota_millicpus) / 1e3;
  }
  double paid_for = 0;
  for (const auto& [owner, cpus] : quotas) paid_for += cpus;
  const double cpus = std::min(static_cast<double>(std::max<std::size_t>(allowed.size(), 1)), paid_for);
  return static_cast<int>(std::ceil(static_cast<double>(neighbours.size()) / cpus));
}

// Ranks that are not bound all name the first cache, but spread over all that they may use.
std::size_t cache_share(const PeerInfo& own, const std::vector<const PeerInfo*>& neighbours) {
  std::set<int> caches;
  for (const int cpu : own.cpus) caches.insert(place_of(cpu).cache);
  const std::size_t sharers = std::count_if(neighbours.begin(), neighbours.end(), [&](const PeerInfo* info) {
    return caches.contains(info->address.location.cache);
  });
  return place_of(own.cpus.front()).cache_bytes * caches.size() / std::max(sharers, caches.size());
}

}  // namespace

PeerInfo own_peer_info(const Settings& settings, int rank) {
  PeerInfo info;
  info.shared_settings = shared_settings_of(settings);
  if (rank == 0 && !settings.profile.empty()) info.profile = read_profile(settings.profile);
  info.machine = machine_id();
  info.cpus = allowed_cpus();
  const CpuQuota quota = cpu_quota();
  info.quota_millicpus = static_cast<std::uint64_t>(std::ceil(quota.cpus * 1e3));
  info.quota_owner = quota.owner;
  info.core_cache_bytes = core_cache_bytes();

  const CpuPlace place = place_of(info.cpus.front());
  info.address.host_name = host_name();
  info.address.pid = getpid();
  info.address.location = {.numa_node = place.numa_node, .cache = place.cache, .socket = place.socket};
  info.address.shares_memory = can_share_memory();
  return info;
}

void check_shared_settings(std::span<const PeerInfo> infos, const Group& group) {
  std::map<std::string, std::map<std::string, std::vector<int>>> holders;  // by name, then by value
  for (int rank = 0; rank < std::ssize(infos); ++rank)
    for (const SharedSetting& setting : infos[rank].shared_settings)
      holders[setting.name][setting.value].push_back(rank);

  std::string table;
  std::set<int> odd_ones;
  for (const auto& [name, values] : holders) {
    if (values.size() == 1) continue;
    const auto usual = std::max_element(values.begin(), values.end(), [](const auto& one, const auto& other) {
      return std::pair(one.second.size(), other.second.front()) < std::pair(other.second.size(), one.second.front());
    });
    for (const auto& [value, ranks] : values) {
      table += fmt::format("  {:<14}TUTTI_{}={}\n", group.describe(ranks) + "  ", name, value);
      if (value != usual->first) odd_ones.insert(ranks.begin(), ranks.end());
    }
  }
  if (table.empty()) return;
  throw Mismatch("the ranks' settings disagree.\n" + table + "Give every rank the same value.",
                 {odd_ones.begin(), odd_ones.end()});
}

void check_addresses(const Group& group) {
  std::map<std::vector<std::string>, int> first_with;
  for (int rank = 0; rank < group.size(); ++rank) {
    const PeerAddress& own = group.peer(rank);
    const int first = first_with.emplace(own.addresses, rank).first->second;
    const PeerAddress& other = group.peer(first);
    // Two users of one machine count as two hosts, and do reach each other.
    if (!own.addresses.empty() && own.location.host != other.location.host && own.host_name != other.host_name)
      throw SystemError(
          fmt::format("{} ({}) and {} ({}) cannot reach each other: both hosts offer the address "
                      "{} and none that differs. Unset TUTTI_INTERFACE, or name a network that joins them.",
                      group.describe(first), other.host_name, group.describe(rank), own.host_name,
                      own.addresses.front()),
          {first, rank});
  }
}

void apply_peer_infos(std::span<const PeerInfo> infos, Group& group) {
  std::map<std::string, std::vector<const PeerInfo*>> machines;
  // A kernel that does not name itself is taken to run one host.
  const auto machine_of = [&](const PeerInfo& info) -> auto& {
    return machines[info.machine.empty() ? std::to_string(info.address.location.host) : info.machine];
  };
  std::vector<PeerAddress> peers;
  for (const PeerInfo& info : infos) {
    peers.push_back(info.address);
    machine_of(info).push_back(&info);
  }
  group.set_peers(std::move(peers));
  const PeerInfo& own = infos[group.rank];
  group.profile = infos.front().profile;
  group.ranks_per_cpu = ranks_per_cpu(machine_of(own));
  for (const auto& [id, neighbours] : machines)
    group.most_ranks_per_cpu = std::max(group.most_ranks_per_cpu, ranks_per_cpu(neighbours));
  group.one_kernel = machines.size() == 1;
  group.cache_bytes = cache_share(own, machine_of(own));
  group.core_cache_bytes = std::ranges::min(infos, {}, &PeerInfo::core_cache_bytes).core_cache_bytes;
}

}  // namespace tutti
