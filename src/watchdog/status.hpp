// How a tool sees the jobs that run on this host.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bootstrap/protocol.hpp"
#include "rpc/group.hpp"
#include "watchdog/report.hpp"
#include "watchdog/stragglers.hpp"

namespace tutti {

/// The question is a group's id, or 0 for none, and the answer a Status.
inline constexpr const char* kStatusService = "status/1";
/// How long a rank gets to answer before it is shown as stopped or cut off.
inline constexpr Seconds kStatusTimeout{1};

struct Status {
  struct Rank {
    PeerAddress address{};
    std::string report{};
  };

  std::vector<std::uint64_t> groups{};  // all that the answering rank is in
  std::string name{};                   // of the one asked for
  std::vector<Rank> ranks{};
};

auto fields(Like<Status::Rank> auto& it) { return std::tie(it.address, it.report); }
auto fields(Like<Status> auto& it) { return std::tie(it.groups, it.name, it.ranks); }

/// A group, seen from outside: it has no endpoint, and a report for every rank.
struct GroupSnapshot {
  Group group;
  Reports reports;
  std::vector<Timing> timings{};  // by rank; empty of one that did not answer
  Slowdowns findings{};
};

/// Nothing, if the status shows no group or is malformed.
std::optional<GroupSnapshot> to_snapshot(const Status& status);

/// What has gone wrong in the group or what it waits for, if anything.
std::optional<Verdict> assess(const GroupSnapshot& snapshot);

struct HostSnapshot {
  std::vector<GroupSnapshot> groups;
  std::vector<Attendance> servers;  // that are held on this host, and wait for some rank
  int starting = 0;                 // processes in init
  int unexplained = 0;              // processes that did not answer, and are in none of those groups
};

/// Every group of this user's that has a rank on this host. Its other ranks are asked through that one.
HostSnapshot snapshot_host();

}  // namespace tutti
