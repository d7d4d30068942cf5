#include "os/cpus.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <memory>

#include "os/cgroup.hpp"

#ifdef TUTTI_HAVE_HWLOC
#include <hwloc.h>
#endif

namespace tutti {
namespace {

constexpr int kMostCpus = 8192;                            // the kernel's own limit
constexpr std::size_t kUsualCache = std::size_t{8} << 20;  // where the system does not say

CpuQuota quota_in(const std::string& folder) {
  double quota = 0;  // "max" leaves it 0
  double period = 0;
  if (std::ifstream v2(folder + "/cpu.max"); v2) {
    v2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    if (quota > 0) std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  struct stat status{};
  if (quota <= 0 || period <= 0 || stat(folder.c_str(), &status) != 0) return {};
  return {quota / period, status.st_ino};
}

const std::map<int, CpuPlace>& known_places() {
  static const std::map<int, CpuPlace> places = discover_places();
  return places;
}

}  // namespace

std::map<int, CpuPlace> discover_places() {
  std::map<int, CpuPlace> places;
#ifdef TUTTI_HAVE_HWLOC
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return places;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(machine, hwloc_topology_destroy);
  // That component would move this thread to every CPU in turn.
  hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  // Ranks in different cpusets must number the caches alike.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(machine) != 0) return places;

  for (hwloc_obj_t cpu = nullptr; (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    CpuPlace& place = places[static_cast<int>(cpu->os_index)];
    place.numa_node = hwloc_bitmap_first(cpu->nodeset);
    if (const hwloc_obj* const socket = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_PACKAGE, cpu))
      place.socket = static_cast<int>(socket->logical_index);
    for (hwloc_obj_t above = cpu; above != nullptr; above = above->parent)
      if (hwloc_obj_type_is_dcache(above->type) != 0) {
        place.cache = static_cast<int>(above->logical_index);
        place.cache_bytes = above->attr->cache.size;
      }
  }
#endif
  return places;
}

std::vector<int> allowed_cpus() {
  std::vector<cpu_set_t> mask(kMostCpus / CPU_SETSIZE);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  const bool known = sched_getaffinity(0, bytes, mask.data()) == 0;
  const long online = known ? 0 : std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu)
    if (known ? CPU_ISSET_S(cpu, bytes, mask.data()) : cpu < online) cpus.push_back(cpu);
  return cpus;
}

CpuQuota cpu_quota(const std::string& root) {
  CpuQuota tightest;
  for (const std::string& folder : cgroup_folders("cpu", root)) {
    const CpuQuota quota = quota_in(folder);
    if (quota.cpus > 0 && (tightest.cpus == 0 || quota.cpus <= tightest.cpus)) tightest = quota;
  }
  return tightest;
}

CpuPlace place_of(int cpu) {
  const std::map<int, CpuPlace>& places = known_places();
  const auto found = places.find(cpu);
  CpuPlace place = found != places.end() ? found->second : CpuPlace{};
  if (place.cache_bytes == 0) {
    const long reported = std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE));
    place.cache_bytes = reported > 0 ? reported : kUsualCache;
  }
  return place;
}

std::optional<int> own_numa_node() {
  const std::vector<int> cpus = allowed_cpus();
  const int node = place_of(cpus.front()).numa_node;
  const auto is_elsewhere = [&](int cpu) { return place_of(cpu).numa_node != node; };
  const bool has_others = std::ranges::any_of(known_places(), [&](const auto& cpu) { return is_elsewhere(cpu.first); });
  return has_others && node >= 0 && std::ranges::none_of(cpus, is_elsewhere) ? std::optional(node) : std::nullopt;
}

bool prefer_numa_node(std::span<std::byte> pages, int node) {
  constexpr std::size_t kBits = CHAR_BIT * sizeof(unsigned long);
  int policy = MPOL_DEFAULT;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != MPOL_DEFAULT) return false;
  std::vector<unsigned long> mask(node / kBits + 1);
  mask.back() = 1UL << node % kBits;
  const std::size_t bits = mask.size() * kBits + 1;  // the kernel reads one fewer
  return syscall(SYS_mbind, pages.data(), pages.size(), long{MPOL_PREFERRED}, mask.data(), bits, 0UL) == 0;
}

std::size_t core_cache_bytes() {
  if (const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE); reported > 0) return reported;
  std::size_t kibibytes = 0;  // on Arm only the kernel knows; the first two entries are the first level's
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kibibytes;
  return kibibytes << 10;
}

std::size_t fast_cache_bytes(std::size_t share) {
#if defined(__x86_64__)
  constexpr std::size_t kOnXeon = std::size_t{4} << 20;  // where streaming begins to win on Sapphire Rapids
  if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f")) return std::min(share, kOnXeon);
#endif
  return share;
}

std::string machine_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace tutti
