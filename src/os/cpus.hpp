// The processors that this thread may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tutti {

/// By this thread's affinity, in order.
std::vector<int> allowed_cpus();

struct CpuQuota {
  double cpus = 0;          // 0: there is none
  std::uint64_t owner = 0;  // processes of one machine that have the same owner share the quota
};

/// The tightest limit of this process's cgroup (v1 or v2) and its ancestors. Tests give another `root` than "/".
CpuQuota cpu_quota(const std::string& root = {});

/// Where a CPU sits in its machine. Without hwloc, all sit in one place.
struct CpuPlace {
  int numa_node = 0;
  int cache = 0;  // the last-level one
  std::size_t cache_bytes = 0;
  int socket = 0;
};

/// Asks hwloc about every CPU, by number. place_of() does so once.
std::map<int, CpuPlace> discover_places();
CpuPlace place_of(int cpu);

/// The NUMA node of this thread, if the machine has several and the thread is bound within one.
std::optional<int> own_numa_node();

/// Asks that these pages lie on a node while it has room, whichever process touches them first. Returns false if the
/// kernel refuses, or if the user has set a policy, as with numactl.
bool prefer_numa_node(std::span<std::byte> pages, int node);

/// The size of a core's second-level cache, or 0 if the system does not say.
std::size_t core_cache_bytes();

/// How much of its `share` of the last-level cache is worth writing through. A Xeon's is spread over dozens of cores,
/// which a virtual machine does not show, and is hardly quicker for one of them than memory.
std::size_t fast_cache_bytes(std::size_t share);

/// The same for all processes under one running kernel, containers too. It says nothing of what they can share.
std::string machine_id();

}  // namespace tutti
