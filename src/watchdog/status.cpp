#include "watchdog/status.hpp"

#include <algorithm>
#include <future>
#include <set>
#include <utility>

#include "bootstrap/server.hpp"
#include "rpc/endpoint.hpp"
#include "watchdog/diagnosis.hpp"

namespace tutti {
namespace {

Status interpret(const RpcResult& answer) {
  return answer.outcome == RpcResult::Outcome::answered ? unpack<Status>(answer.message.text).value_or(Status{})
                                                        : Status{};
}

std::vector<Attendance> ask_bootstrap_servers(RpcEndpoint& tool) {
  std::vector<Attendance> attendances;
  for (const PeerAddress& server : RpcEndpoint::on_this_host(kBootstrapPrefix)) {
    const RpcResult answer = tool.ask_and_wait(server, kAttendanceService, {pack(kMostRanks)}, kStatusTimeout);
    if (auto attendance = unpack<Attendance>(answer.message.text); attendance && !attendance->absent.empty())
      attendances.push_back(std::move(*attendance));
  }
  return attendances;
}

// A group is judged within the largest one around it, whose ranks' waits tell a cause from its victims.
void add_findings(std::vector<GroupSnapshot>& snapshots) {
  std::vector<GroupSnapshot*> by_size;
  for (GroupSnapshot& snapshot : snapshots) by_size.push_back(&snapshot);
  std::ranges::stable_sort(by_size, std::greater{}, [](const GroupSnapshot* one) { return one->group.size(); });
  std::map<std::uint64_t, Slowdowns> findings;
  for (GroupSnapshot* snapshot : by_size) {
    if (!findings.contains(snapshot->group.id)) findings.merge(find_stragglers(snapshot->group, snapshot->timings));
    snapshot->findings = findings[snapshot->group.id];
  }
}

}  // namespace

std::optional<GroupSnapshot> to_snapshot(const Status& status) {
  GroupSnapshot snapshot;
  std::vector<PeerAddress> peers;
  snapshot.group.name = status.name;
  for (const Status::Rank& rank : status.ranks) {
    std::optional<Report> report = decode_report(rank.report, static_cast<int>(status.ranks.size()));
    if (!report) return std::nullopt;
    snapshot.timings.push_back(decode_timing(std::exchange(report->timing, {})));
    snapshot.reports[static_cast<int>(peers.size())] = std::move(*report);
    peers.push_back(rank.address);
  }
  snapshot.group.set_peers(std::move(peers));
  return status.ranks.empty() ? std::nullopt : std::optional(std::move(snapshot));
}

std::optional<Verdict> assess(const GroupSnapshot& snapshot) {
  Group group = snapshot.group;
  const Wait* longest = nullptr;
  for (const auto& [rank, report] : snapshot.reports) {
    if (report.verdict) return report.verdict;
    for (const Wait& wait : report.waits)
      if (longest == nullptr || wait.milliseconds > longest->milliseconds) {
        longest = &wait;
        group.rank = rank;
      }
  }
  if (const auto mismatch = find_mismatch(group, snapshot.reports)) return mismatch->verdict;
  if (longest == nullptr) return std::nullopt;
  return explain(group, snapshot.reports, *longest);
}

HostSnapshot snapshot_host() {
  const std::shared_ptr<RpcEndpoint> tool = RpcEndpoint::tool();
  const std::vector<PeerAddress> locals = RpcEndpoint::on_this_host();
  std::vector<std::future<RpcResult>> lists;
  lists.reserve(locals.size());
  for (const PeerAddress& local : locals) lists.push_back(tool->ask(local, kStatusService, {pack(0)}, kStatusTimeout));

  HostSnapshot host;
  host.servers = ask_bootstrap_servers(*tool);
  std::map<std::uint64_t, std::future<RpcResult>> surveys;
  std::set<std::string> silent;
  for (std::size_t index = 0; index < locals.size(); ++index) {
    const RpcResult answer = lists[index].get();
    if (answer.outcome == RpcResult::Outcome::silent) silent.insert(locals[index].local_socket);
    if (answer.outcome == RpcResult::Outcome::no_service) ++host.starting;
    for (const std::uint64_t group : interpret(answer).groups)
      if (!surveys.contains(group))
        surveys[group] = tool->ask(locals[index], kStatusService, {pack(group)}, 5 * kStatusTimeout);
  }

  for (auto& [id, survey] : surveys)
    if (std::optional<GroupSnapshot> snapshot = to_snapshot(interpret(survey.get()))) {
      for (const PeerAddress& address : *snapshot->group.table) silent.erase(address.local_socket);
      snapshot->group.id = id;
      host.groups.push_back(std::move(*snapshot));
    }
  std::stable_sort(host.groups.begin(), host.groups.end(), [](const GroupSnapshot& a, const GroupSnapshot& b) {
    return std::pair(a.group.peer(0).pid, -a.group.size()) < std::pair(b.group.peer(0).pid, -b.group.size());
  });
  add_findings(host.groups);
  host.unexplained = static_cast<int>(silent.size());
  return host;
}

}  // namespace tutti
