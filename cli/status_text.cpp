#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"
#include "status_views.hpp"
#include "watchdog/wording.hpp"

namespace tutti::cli {
namespace {

std::string state_of(const Report& report) {
  switch (report.presence) {
    case Presence::present: break;
    case Presence::left: return "left";
    case Presence::not_yet: return "starting";
    case Presence::gone: return "gone";
    case Presence::silent: return "stopped";
    case Presence::unreachable: return "unreachable";
    case Presence::unknown: return "unknown";
  }
  if (report.verdict) return "failed";
  if (!report.waits.empty()) return "waiting";
  return report.in_collective ? "running" : "idle";
}

std::span<const Record> last_calls(const Report& report, std::size_t count) {
  return std::span(report.history).last(std::min(count, report.history.size()));
}

std::size_t host_width(const Group& group) {
  std::size_t width = 4;
  for (const PeerAddress& peer : *group.table) width = std::max(width, peer.host_name.size());
  return width;
}

std::string list_calls(const GroupSnapshot& snapshot, std::size_t history) {
  const Group& group = snapshot.group;
  const std::size_t width = host_width(group);
  std::string text = fmt::format("  rank  {:<{}}      pid  state        call\n", "host", width);
  for (const auto& [rank, report] : snapshot.reports) {
    const auto [state, call, wait] = activity_of(report);
    std::string doing =
        call == nullptr ? "-" : (wait == nullptr && !report.in_collective ? "after " : "") + describe(group, *call);
    if (wait != nullptr)
      doing += fmt::format(", for {}, on {}", format_time(from_milliseconds(wait->milliseconds)),
                           describe_awaited(group, *wait));
    const PeerAddress& peer = group.peer(rank);
    if (peer.job_rank != rank) doing += fmt::format(" [rank {} in this group]", rank);
    text += fmt::format("  {:>4}  {:<{}}  {:>7}  {:<11}  {}\n", peer.job_rank, peer.host_name, width, peer.pid, state,
                        doing);
    for (const Record& past : last_calls(report, history))
      text += fmt::format("{:{}}{}\n", "", width + 34, describe(group, past));
  }
  return text;
}

struct Totals {
  double calls = 0, sent = 0, received = 0;
  Seconds waited{};
};

std::optional<Totals> totals_of(const GroupSnapshot& snapshot, int rank) {
  const GroupTiming* const timing = timing_in(snapshot, rank);
  if (timing == nullptr) return std::nullopt;
  Totals totals{.waited = from_microseconds(timing->waited)};
  for (const CallTotals& usage : timing->usage) {
    totals.calls += static_cast<double>(usage.calls);
    totals.sent += static_cast<double>(usage.within_host.bytes_sent + usage.between_hosts.bytes_sent);
    totals.received += static_cast<double>(usage.within_host.bytes_received + usage.between_hosts.bytes_received);
  }
  // A wait is metered only once it is over.
  if (const Wait* wait = activity_of(snapshot.reports.at(rank)).wait;
      wait != nullptr && (wait->blocks_caller || wait->call.collective()))
    totals.waited += from_milliseconds(wait->milliseconds);
  return totals;
}

// `earlier` is null for a group that was made since.
std::string list_rates(const GroupSnapshot& snapshot, const GroupSnapshot* earlier, Seconds span) {
  const auto row = [width = host_width(snapshot.group)](const auto& rank, const auto& host, const auto&... cells) {
    return fmt::format("  {0:>4}  {1:<{2}}  {3:<11}  {4:>9}  {5:>11}  {6:>11}  {7:>7}\n", rank, host, width, cells...);
  };
  std::string text = row("rank", "host", "state", "calls/s", "sent", "received", "waiting");
  for (const auto& [rank, report] : snapshot.reports) {
    const PeerAddress& peer = snapshot.group.peer(rank);
    const std::string state = activity_of(report).state;
    const std::optional<Totals> now = totals_of(snapshot, rank);
    const std::optional<Totals> before = earlier != nullptr ? totals_of(*earlier, rank) : Totals{};
    if (!now || !before) {
      text += row(peer.job_rank, peer.host_name, state, "-", "-", "-", "-");
      continue;
    }
    const auto rate = [&](double Totals::* total) { return ((*now).*total - (*before).*total) / span.count(); };
    text += row(peer.job_rank, peer.host_name, state, fmt::format("{:.1f}", rate(&Totals::calls)),
                format_bandwidth(rate(&Totals::sent)), format_bandwidth(rate(&Totals::received)),
                fmt::format("{:.0f}%", 100 * std::clamp((now->waited - before->waited) / span, 0.0, 1.0)));
  }
  return text;
}

std::string list_stacks(const HostSnapshot& host, Stacks stacks) {
  std::string text;
  for (const GroupSnapshot& snapshot : host.groups)
    for (const PeerAddress& peer : *snapshot.group.table)
      if (const auto stack = stacks.extract(identity(peer)))
        text += fmt::format("Stack of {}:\n{}\n\n", locate(peer.job_rank, peer), stack.mapped());
  return text;
}

std::string describe_host(const HostSnapshot& host, const Stacks& stacks, const auto& list_ranks) {
  const bool any_straggler =
      std::ranges::any_of(host.groups, [](const GroupSnapshot& one) { return !one.findings.stragglers.empty(); });
  std::string text;
  for (const GroupSnapshot& snapshot : host.groups) {
    const Group& group = snapshot.group;
    const std::optional<Verdict> verdict = assess(snapshot);
    text += fmt::format("group \"{}\", size {}\n{}Verdict: {}\n", group.name, group.size(), list_ranks(snapshot),
                        verdict ? verdict->message : "no call is stalled.");
    for (const Straggler& straggler : snapshot.findings.stragglers)
      text += "Straggler: " + straggler.description + "\n";
    for (const Victim& victim : any_straggler ? snapshot.findings.victims : std::vector<Victim>{})
      text += fmt::format("Not at fault: {} is late here only because it waits in group \"{}\".\n",
                          group.describe(victim.rank), victim.waits_in);
    text += '\n';
  }
  text += list_stacks(host, stacks);
  for (const Attendance& attendance : host.servers)
    text += fmt::format("A group of size {} is starting, and waits for {}.\n", attendance.size,
                        describe_ranks(attendance.absent));
  if (host.starting > 0) text += fmt::format("Processes that wait in init for other ranks: {}.\n", host.starting);
  if (host.unexplained > 0)
    text += fmt::format("Other processes that use Tutti but do not answer, and are probably stopped: {}.\n",
                        host.unexplained);
  return text.empty() ? "No job of yours with two or more ranks runs on this host.\n" : plain(text);
}

}  // namespace

Activity activity_of(const Report& report) {
  Activity activity{state_of(report)};
  if (!report.history.empty()) activity.call = report.in_collective ? report.last_collective() : &report.history.back();
  for (const Wait& wait : report.waits)
    if (activity.wait == nullptr || std::pair(wait.blocks_caller, wait.milliseconds) >
                                        std::pair(activity.wait->blocks_caller, activity.wait->milliseconds))
      activity.wait = &wait;
  if (activity.wait != nullptr) activity.call = &activity.wait->call;
  if (report.verdict) activity.wait = nullptr;  // the error has ended it
  return activity;
}

const GroupTiming* timing_in(const GroupSnapshot& snapshot, int rank) {
  const auto found = std::ranges::find(snapshot.timings[rank], snapshot.group.id, &GroupTiming::id);
  return found != snapshot.timings[rank].end() ? &*found : nullptr;
}

std::string plain(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7f; }, '?');
  return text;
}

std::string to_text(const HostSnapshot& host, std::size_t history, const Stacks& stacks) {
  return describe_host(host, stacks, [&](const GroupSnapshot& snapshot) { return list_calls(snapshot, history); });
}

std::string to_rates(const HostSnapshot& host, const HostSnapshot& earlier, Seconds span, const Stacks& stacks) {
  return describe_host(host, stacks, [&](const GroupSnapshot& snapshot) {
    const auto same = std::ranges::find_if(earlier.groups, [&](const GroupSnapshot& one) {
      return one.group.id == snapshot.group.id && one.group.size() == snapshot.group.size();
    });
    return list_rates(snapshot, same != earlier.groups.end() ? &*same : nullptr, span);
  });
}

}  // namespace tutti::cli
