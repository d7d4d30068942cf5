#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "rpc/packing.hpp"
#include "topology/topology.hpp"

namespace tutti {

class RpcEndpoint;

/// Beyond any within a data centre.
inline constexpr std::chrono::microseconds kLongRoundTrip{1500};

/// Who a rank is and how to reach it.
struct PeerAddress {
  std::string host_name;
  int pid = 0;
  int job_rank = -1;  // the number that the user knows it by
  /// Ranks are on one host if they reach each other's Unix sockets. Rack, zone and site are not sent: the profile has
  /// them.
  Location location;
  bool shares_memory = false;
  std::string local_socket;
  std::vector<std::string> addresses;
  std::uint16_t port = 0;
  std::uint64_t microseconds_to_root = 0;  // there and back, as timed at init
  std::uint64_t origin = 0;                // not sent: if the rank came here through grow(), who it was at first
};

auto fields(Like<PeerAddress> auto& it) {
  return std::tie(it.host_name, it.pid, it.job_rank, it.location.host, it.location.numa_node, it.location.cache,
                  it.location.socket, it.shares_memory, it.local_socket, it.addresses, it.port,
                  it.microseconds_to_root);
}

/// One rank's view of a group. Plain data: making a subgroup needs no communication.
struct Group {
  std::uint64_t id = 0;  // the same on all its ranks, and unlike any other group's
  std::string name;
  int rank = 0;
  std::shared_ptr<std::vector<PeerAddress>> table;  // of the whole job; all its subgroups share it
  std::vector<int> rows;                            // of the table, by rank
  std::uint64_t split_from = 0;                     // the id of its parent, if split() made it
  Settings settings;
  bool timeout_from_program = false;      // and not from TUTTI_TIMEOUT
  std::string profile;                    // the text of rank 0's profile, so that all ranks choose alike; may be empty
  int ranks_per_cpu = 1;                  // of the whole job on this host, by affinity and cgroup quota, rounded up
  int most_ranks_per_cpu = 1;             // the largest of those, which is the same on all ranks
  bool one_kernel = false;                // the whole job, so its hosts are containers on one machine
  std::size_t cache_bytes = 0;            // this rank's share of the last-level cache
  std::size_t core_cache_bytes = 0;       // the smallest second-level cache in the job; 0 if one is unknown
  std::shared_ptr<RpcEndpoint> endpoint;  // null in a job of one rank

  int size() const { return static_cast<int>(rows.size()); }
  const PeerAddress& peer(int member) const { return (*table)[rows[member]]; }
  /// Starts a new table. A peer without a job rank gets its index.
  void set_peers(std::vector<PeerAddress> peers);
  bool all_share_memory() const;
  Topology topology() const;
  /// Some two of its hosts are at least this far apart, going by their distances from the root.
  Seconds known_round_trip(const Topology& topology) const;
  Log log() const;
  /// The group of `ranks`, in that order. This rank is among them.
  Group subgroup(std::span<const int> ranks, std::uint64_t id, std::string name) const;

  /// Ranks of this group as users know them: "rank 5", or "rank 5 (1 in this group)" where the job's number differs.
  std::string describe(int member) const;
  std::string describe(std::span<const int> members) const;
  /// "rank 2 (host node7, pid 4711)", or "rank 5 (1 in this group, host node7, pid 4711)".
  std::string locate(int member) const;
};

/// As Group::locate.
std::string locate(int rank, const PeerAddress& address);

}  // namespace tutti
