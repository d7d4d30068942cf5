#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "status_views.hpp"
#include "watchdog/wording.hpp"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

Json rank_entry(const Group& group, int rank, const Report& report, const Stacks& stacks) {
  const PeerAddress& peer = group.peer(rank);
  const auto [state, call, wait] = activity_of(report);
  Json entry = {{"rank", rank}, {"host", peer.host_name}, {"pid", peer.pid}, {"state", state}};
  entry["job_rank"] = peer.job_rank;
  entry["call"] = call != nullptr && (wait != nullptr || report.in_collective) ? Json(describe(group, *call)) : Json();
  entry["stalled_seconds"] = wait != nullptr ? from_milliseconds(wait->milliseconds).count() : 0.0;
  entry["waits_for"] = wait != nullptr ? wait->awaited : std::vector<int>{};
  entry["history"] = Json::array();
  for (const Record& past : report.history) entry["history"].push_back(describe(group, past));
  if (const auto stack = stacks.find(identity(peer)); stack != stacks.end()) entry["stack"] = stack->second;
  return entry;
}

Json straggler_entry(const Straggler& straggler) {
  return {{"rank", straggler.rank},   {"job_rank", straggler.job_rank},
          {"host", straggler.host},   {"cause", name(straggler.cause)},
          {"share", straggler.share}, {"window_seconds", straggler.window.count()},
          {"group", straggler.group}, {"description", straggler.description}};
}

}  // namespace

std::string to_json(const HostSnapshot& host, const Stacks& stacks) {
  Json groups = Json::array();
  for (const GroupSnapshot& snapshot : host.groups) {
    Json ranks = Json::array();
    for (const auto& [rank, report] : snapshot.reports)
      ranks.push_back(rank_entry(snapshot.group, rank, report, stacks));
    Json stragglers = Json::array(), victims = Json::array();
    for (const Straggler& straggler : snapshot.findings.stragglers) stragglers.push_back(straggler_entry(straggler));
    for (const Victim& victim : snapshot.findings.victims)
      victims.push_back({{"rank", victim.rank}, {"waits_in", victim.waits_in}});
    const std::optional<Verdict> verdict = assess(snapshot);
    groups.push_back({{"name", snapshot.group.name},
                      {"id", fmt::format("{:016x}", snapshot.group.id)},
                      {"ranks", ranks},
                      {"verdict", verdict ? Json{{"message", verdict->message}, {"ranks", verdict->ranks}} : Json()},
                      {"stragglers", stragglers},
                      {"victims", victims}});
  }
  Json meetings = Json::array();
  for (const Attendance& attendance : host.servers)
    meetings.push_back({{"size", attendance.size}, {"absent", attendance.absent}});
  const Json all = {{"version", 1},
                    {"groups", groups},
                    {"meetings", meetings},
                    {"starting_processes", host.starting},
                    {"silent_processes", host.unexplained}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti::cli
