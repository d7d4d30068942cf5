// Where the ranks' calls differ.
#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "watchdog/diagnosis.hpp"
#include "watchdog/wording.hpp"

namespace tutti {
namespace {

/// The ranks that made one and the same call.
struct Faction {
  Signature signature;
  std::vector<int> ranks;
};

const Counts* counts_of(const Report& report, std::uint64_t sequence) {
  for (const Counts& counts : report.counts)
    if (counts.sequence == sequence) return &counts;
  return nullptr;
}

std::optional<std::uint64_t> first_difference(const Reports& reports) {
  std::map<std::uint64_t, Signature> seen;
  std::optional<std::uint64_t> first;
  for (const auto& [rank, report] : reports)
    for (const Record& call : report.history)
      if (call.collective() && seen.try_emplace(call.sequence, call.signature).first->second != call.signature)
        first = std::min(call.sequence, first.value_or(call.sequence));
  return first;
}

/// Largest first. Of two equal ones, that with the lower rank is taken to be right.
std::vector<Faction> factions_of(const Reports& reports, std::uint64_t sequence) {
  std::vector<Faction> factions;
  for (const auto& [rank, report] : reports) {
    const Record* call = report.collective(sequence);
    if (call == nullptr) continue;
    auto own = std::find_if(factions.begin(), factions.end(), [&](auto& f) { return f.signature == call->signature; });
    if (own == factions.end()) own = factions.insert(own, {call->signature, {}});
    own->ranks.push_back(rank);
  }
  std::stable_sort(factions.begin(), factions.end(), [](auto& a, auto& b) { return a.ranks.size() > b.ranks.size(); });
  return factions;
}

std::string what_must_agree(const Signature& a, const Signature& b) {
  if (a.collective != b.collective || a.uneven != b.uneven) return "make the same calls in the same order";
  if (a.on_device != b.on_device) return "pass the same kind of memory";
  if (a.type != b.type) return "pass the same type";
  if (a.op != b.op) return "pass the same op";
  if (a.compression != b.compression) return "ask for the same compression";
  if (a.root != b.root) return "pass the same root";
  return a.uneven ? "pass the same counts" : "pass the same count";
}

/// A signature holds only a hash of uneven counts. This gives the first of them in which `rank` and `other` differ.
std::string differing_count(const Reports& reports, std::uint64_t sequence, int rank, int other) {
  const Counts* own = counts_of(reports.at(rank), sequence);
  const Counts* others = counts_of(reports.at(other), sequence);
  if (own == nullptr || others == nullptr || reports.at(rank).collective(sequence)->signature.count == 0) return "";
  const auto& counts = own->to_each;
  const auto at = std::mismatch(counts.begin(), counts.end(), others->to_each.begin(), others->to_each.end()).first;
  return at == counts.end() ? "" : fmt::format(" with counts[{}]={}", at - counts.begin(), *at);
}

Disagreement differing_calls(const Group& group, const Reports& reports, std::uint64_t sequence) {
  const std::vector<Faction> factions = factions_of(reports, sequence);
  Table table;
  std::vector<int> odd;
  for (const Faction& faction : std::vector(factions.rbegin(), factions.rend())) {
    const bool largest = faction.signature == factions[0].signature;
    const int other = factions[largest ? 1 : 0].ranks[0];
    table.emplace_back(group.describe(faction.ranks),
                       to_string(faction.signature) + differing_count(reports, sequence, faction.ranks[0], other));
    if (!largest) odd.insert(odd.end(), faction.ranks.begin(), faction.ranks.end());
  }
  std::sort(odd.begin(), odd.end());

  std::vector<int> behind;
  for (const auto& [rank, report] : reports)
    if (report.presence == Presence::not_yet || (report.presence == Presence::present && !report.has_begun(sequence)))
      behind.push_back(rank);
  if (!behind.empty()) table.emplace_back(group.describe(behind), "not at this call yet");

  const std::string message =
      fmt::format("{}: the ranks disagree.\n{}Every rank must {}. Check what {} did differently before this call.",
                  heading(group, {factions[0].signature, sequence}), render(table),
                  what_must_agree(factions[0].signature, factions[1].signature), group.describe(odd));
  return {{ErrorKind::mismatch, message, odd}, behind.empty()};
}

/// In scatter_v, gather_v and all_to_all_v, each block has a sender and a receiver who must agree on its size.
bool block_travels(const Signature& signature, int sender, int receiver) {
  if (signature.collective == Collective::scatter) return sender == signature.root;
  if (signature.collective == Collective::gather) return receiver == signature.root;
  return signature.collective == Collective::all_to_all;
}

std::optional<Disagreement> differing_blocks(const Group& group, const Reports& reports, std::uint64_t sequence) {
  std::vector<std::pair<int, const Counts*>> known;
  for (const auto& [rank, report] : reports)
    if (const Counts* counts = counts_of(report, sequence); counts != nullptr && report.collective(sequence) != nullptr)
      known.emplace_back(rank, counts);
  if (known.empty()) return std::nullopt;

  const Record& call = *reports.at(known[0].first).collective(sequence);
  Table table;
  std::set<int> parties;
  for (const auto& [sender, sent] : known)
    for (const auto& [receiver, expected] : known) {
      if (!block_travels(call.signature, sender, receiver) || sent->to_each.empty() || expected->from_each.empty() ||
          sent->to_each[receiver] == expected->from_each[sender])
        continue;
      table.emplace_back(group.describe(sender),
                         fmt::format("sends count={} to {}, which expects count={}", sent->to_each[receiver],
                                     group.describe(receiver), expected->from_each[sender]));
      parties.insert({sender, receiver});
    }
  if (table.empty()) return std::nullopt;

  const std::string message = fmt::format(
      "{}: the ranks disagree on the splits.\n{}What one rank sends to another must be what that rank expects from "
      "it. Check how the two compute their counts.",
      heading(group, call), render(table));
  return Disagreement{{ErrorKind::mismatch, message, {parties.begin(), parties.end()}}, true};
}

}  // namespace

std::optional<Disagreement> find_mismatch(const Group& group, const Reports& reports) {
  const std::optional<std::uint64_t> difference = first_difference(reports);
  std::set<std::uint64_t> uneven;
  for (const auto& [rank, report] : reports)
    for (const Counts& counts : report.counts)
      if (!difference || counts.sequence < *difference) uneven.insert(counts.sequence);

  for (const std::uint64_t sequence : uneven)
    if (auto disagreement = differing_blocks(group, reports, sequence)) return disagreement;
  if (!difference || factions_of(reports, *difference).size() < 2) return std::nullopt;
  return differing_calls(group, reports, *difference);
}

Verdict unexplained_mismatch(const Group& group, const Reports& reports, int peer) {
  const Record* last = reports.at(group.rank).last_collective();
  const Record own = last == nullptr ? Record{} : *last;
  const std::string absence = describe_absence(reports.contains(peer) ? reports.at(peer).presence : Presence::unknown);
  const Table table = {
      {group.locate(peer), "sent data for a different call, and " + (absence.empty() ? "is far ahead" : absence)},
      {group.locate(group.rank), to_string(own.signature)}};
  return {ErrorKind::mismatch,
          fmt::format("{}: the ranks disagree.\n{}Every rank must make the same calls with the same arguments. Check "
                      "what {} did differently, in this call or before it.",
                      heading(group, own), render(table), group.describe(peer)),
          {peer}};
}

}  // namespace tutti
