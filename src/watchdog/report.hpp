// What one rank tells another about its calls.
#pragma once

#include <tutti/errors.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/names.hpp"
#include "base/signature.hpp"
#include "rpc/verdict.hpp"

namespace tutti {

/// A call that a rank made.
struct Record {
  Signature signature{};
  std::uint64_t sequence = 0;  // collectives only
  int tag = 0;                 // send and recv only

  bool operator==(const Record&) const = default;
  bool collective() const { return !is_point_to_point(signature.collective); }
};

/// A call that makes no progress.
struct Wait {
  Record call{};
  std::vector<int> awaited{};  // empty for a receive from any source
  std::vector<int> broken{};   // those of them whose link broke
  bool blocks_caller = false;
  std::uint64_t milliseconds = 0;
  std::uint64_t timeout_milliseconds = kNever;
  bool timeout_from_program = false;
  std::uint64_t pending = 0;  // see Stall
  std::string link_error{};

  bool timed_out() const { return milliseconds >= timeout_milliseconds; }
};

/// The elements that a rank sends to and expects from each rank in an uneven call. A list is empty if unknown.
struct Counts {
  std::uint64_t sequence = 0;
  std::vector<std::uint64_t> to_each{};
  std::vector<std::uint64_t> from_each{};
};

/// How many sends to a peer, and receives that name it, a rank has ever posted.
struct Tally {
  int peer = 0;
  std::uint64_t sends = 0;
  std::uint64_t receives = 0;
};

/// A call on another group that blocks a thread of the same process.
struct Elsewhere {
  std::string description{};
  std::vector<std::uint64_t> awaited{};  // by identity(PeerAddress), as ranks mean nothing across groups
};

enum class Presence : std::uint8_t {
  unknown,      // asking failed on this side
  present,      // the rest of the report is filled in
  left,         // it destroyed the group, and the report is its last
  not_yet,      // its process answers, but has not made the group
  gone,         // nothing listens where it did
  silent,       // its host answers but its process does not
  unreachable,  // its host does not answer
};

struct Report {
  Presence presence = Presence::unknown;
  std::uint64_t calls = 0;        // how many it has ever made
  std::vector<Record> history{};  // the last of them, oldest first
  bool in_collective = false;     // the last collective of those has not ended
  std::vector<Wait> waits{};
  std::vector<Counts> counts{};
  std::vector<Tally> tallies{};
  std::vector<Elsewhere> elsewhere{};
  bool buffer_full = false;
  bool lone_thread = false;  // the process has one thread that could make calls
  std::optional<Verdict> verdict{};
  std::string timing{};  // an encoded Timing, if that was asked for
  /// Set by the asker: the rank said the same in the round before, so it was in this state all the time between.
  bool steady = false;
  bool delivering = false;  // likewise: it has departed, but its last bytes may be on the way
  std::string trouble{};    // likewise: why asking failed

  const Record* last_collective() const;
  const Record* collective(std::uint64_t sequence) const;
  bool has_begun(std::uint64_t sequence) const;
  bool is_in(std::uint64_t sequence) const { return in_collective && last_collective()->sequence == sequence; }
  bool departed() const { return presence == Presence::gone || presence == Presence::left; }
  /// Whether nothing but the time has changed.
  bool repeats(const Report& earlier) const;
};

/// By rank. Those that were not asked are missing.
using Reports = std::map<int, Report>;

/// What a rank is asked. The answer is always its report.
struct Query {
  enum class Purpose : std::uint8_t {
    look,      // routine
    survey,    // the asker is writing a verdict
    verdict,   // `news` holds one
    farewell,  // `news` is the asker's last report
    timing,    // the answer has it too; `news` has the asker's, if that is leaving
  };

  Purpose purpose = Purpose::look;
  std::uint64_t group = 0;
  int size = 0;
  int asker = 0;
  std::uint64_t sequence = 0;  // the call whose counts are of interest
  Report news{};
};

auto fields(Like<Signature> auto& s) {
  return std::tie(s.collective, s.uneven, s.type, s.op, s.root, s.count, s.on_device, s.compression);
}
auto fields(Like<Record> auto& r) { return std::tie(r.signature, r.sequence, r.tag); }
auto fields(Like<Wait> auto& w) {
  return std::tie(w.call, w.awaited, w.broken, w.blocks_caller, w.milliseconds, w.timeout_milliseconds,
                  w.timeout_from_program, w.pending, w.link_error);
}
auto fields(Like<Counts> auto& c) { return std::tie(c.sequence, c.to_each, c.from_each); }
auto fields(Like<Tally> auto& t) { return std::tie(t.peer, t.sends, t.receives); }
auto fields(Like<Elsewhere> auto& e) { return std::tie(e.description, e.awaited); }
auto fields(Like<Query> auto& q) { return std::tie(q.purpose, q.group, q.size, q.asker, q.sequence, q.news); }
auto fields(Like<Report> auto& r) {
  return std::tie(r.presence, r.calls, r.history, r.in_collective, r.waits, r.counts, r.tallies, r.elsewhere,
                  r.buffer_full, r.lone_thread, r.verdict, r.timing);
}

/// The decoders return nothing unless every enum is in range and every rank is below the group's size.
std::string encode(const Report& report);
std::string encode(const Query& query);
std::optional<Report> decode_report(std::string_view bytes, int size);
std::optional<Query> decode_query(std::string_view bytes);

}  // namespace tutti
