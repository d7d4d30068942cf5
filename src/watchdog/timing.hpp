// What one rank tells another about how long it has waited. All times are spans in microseconds on the teller's own
// clock, so no clocks need agree.
#pragma once

#include <tutti/ledger.hpp>

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "os/tcp_counters.hpp"
#include "rpc/packing.hpp"

namespace tutti {

struct PeerInterval {
  int peer = 0;
  std::uint64_t sends = 0;  // that completed
  std::uint64_t receives = 0;
  std::uint64_t waited = 0;  // for those
  TcpCounters sent{};        // during large calls, if the peer is on another host
};

/// From the end of one call to the end of a later one.
struct Interval {
  /// It lists the busiest peers only.
  static constexpr std::size_t kMostPeers = 16;
  /// In one history.
  static constexpr std::size_t kMostKept = 150;

  std::uint64_t length = 0;
  std::uint64_t weight = 1;  // how many of the shortest intervals have been merged into it
  std::uint64_t waited = 0;
  std::uint64_t collectives = 0;
  std::uint64_t messages = 0;
  std::vector<PeerInterval> peers{};

  void operator+=(const Interval& next);
};

/// A rank's ledger for one collective.
struct CallTotals {
  Collective collective = Collective::barrier;
  std::uint64_t calls = 0;
  Traffic within_host{};
  Traffic between_hosts{};
  std::uint64_t time = 0;
  std::uint64_t blocked = 0;
};

struct GroupTiming {
  std::uint64_t id = 0;
  std::string name{};
  int rank = 0;
  int size = 0;
  std::vector<Interval> intervals{};  // oldest first, and without gaps
  std::uint64_t age = 0;              // since the last of them ended
  std::uint64_t waited = 0;           // ever
  std::uint64_t collective_age = 0;   // since the last collective began
  std::vector<CallTotals> usage{};    // only of the group that was asked about
};

/// Of all groups of one rank, the one that was asked about first.
using Timing = std::vector<GroupTiming>;

inline Seconds from_microseconds(std::uint64_t count) { return Seconds(static_cast<double>(count) / 1e6); }
inline std::uint64_t to_microseconds(Seconds span) { return static_cast<std::uint64_t>(span.count() * 1e6); }

/// Adds the interval that follows a history. The older ones are, the more of them are merged into one, so that a few
/// reach back over 8,192 of the shortest.
void extend(std::vector<Interval>& history, Interval next);

/// All that its intervals list.
std::set<int> peers_of(const GroupTiming& timing);

/// At most `most_bytes`, for which it gives up the oldest intervals.
std::string encode(Timing timing, std::size_t most_bytes);
/// Empty, unless every enum is in range and every rank is below its group's size.
Timing decode_timing(std::string_view bytes);

auto fields(Like<Traffic> auto& it) { return std::tie(it.bytes_sent, it.bytes_received); }
auto fields(Like<PeerInterval> auto& it) {
  return std::tie(it.peer, it.sends, it.receives, it.waited, it.sent.bytes, it.sent.sending, it.sent.refused);
}
auto fields(Like<Interval> auto& it) {
  return std::tie(it.length, it.weight, it.waited, it.collectives, it.messages, it.peers);
}
auto fields(Like<CallTotals> auto& it) {
  return std::tie(it.collective, it.calls, it.within_host, it.between_hosts, it.time, it.blocked);
}
auto fields(Like<GroupTiming> auto& it) {
  return std::tie(it.id, it.name, it.rank, it.size, it.intervals, it.age, it.waited, it.collective_age, it.usage);
}

}  // namespace tutti
