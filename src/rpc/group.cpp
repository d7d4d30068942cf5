#include "rpc/group.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace tutti {

void Group::set_peers(std::vector<PeerAddress> peers) {
  rows.resize(peers.size());
  std::iota(rows.begin(), rows.end(), 0);
  for (const int row : rows)
    if (peers[row].job_rank < 0) peers[row].job_rank = row;
  table = std::make_shared<std::vector<PeerAddress>>(std::move(peers));
}

bool Group::all_share_memory() const {
  return std::ranges::all_of(rows, [this](int row) { return (*table)[row].shares_memory; });
}

Topology Group::topology() const {
  std::vector<Location> locations(rows.size());
  for (int member = 0; member < size(); ++member) locations[member] = peer(member).location;
  return Topology(std::move(locations));
}

Seconds Group::known_round_trip(const Topology& topology) const {
  std::vector<std::uint64_t> to_root(topology.hosts(), UINT64_MAX);
  for (int member = 0; member < size(); ++member) {
    std::uint64_t& least = to_root[topology.host_of(member)];
    least = std::min(least, peer(member).microseconds_to_root);
  }
  return std::chrono::microseconds(std::ranges::max(to_root) - std::ranges::min(to_root));
}

Log Group::log() const { return Log(settings.debug, fmt::format("{} {}/{}", name, rank, size())); }

Group Group::subgroup(std::span<const int> ranks, std::uint64_t new_id, std::string new_name) const {
  Group part = *this;
  part.id = new_id;
  part.split_from = 0;
  part.name = std::move(new_name);
  part.rank = static_cast<int>(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
  part.rows = std::vector<int>(ranks.size());
  std::transform(ranks.begin(), ranks.end(), part.rows.begin(), [this](int member) { return rows[member]; });
  return part;
}

std::string Group::describe(int member) const { return describe(std::span(&member, 1)); }

std::string Group::describe(std::span<const int> members) const {
  std::vector<int> in_job(members.size());
  std::ranges::transform(members, in_job.begin(), [this](int member) { return peer(member).job_rank; });
  if (std::ranges::equal(members, in_job)) return describe_ranks(in_job);
  const std::string in_group = describe_ranks(members);
  return fmt::format("{} ({} in this group)", describe_ranks(in_job), in_group.substr(in_group.find(' ') + 1));
}

std::string Group::locate(int member) const { return tutti::locate(member, peer(member)); }

std::string locate(int rank, const PeerAddress& address) {
  const std::string process = fmt::format("host {}, pid {}", address.host_name, address.pid);
  if (address.job_rank < 0 || address.job_rank == rank) return fmt::format("rank {} ({})", rank, process);
  return fmt::format("rank {} ({} in this group, {})", address.job_rank, rank, process);
}

}  // namespace tutti
