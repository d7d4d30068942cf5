#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "status_views.hpp"

namespace tutti::cli {
namespace {

// The text format wants all samples of one metric together.
class Metric {
 public:
  /// One whose name ends in "_total" is a counter.
  Metric(std::string_view name, std::string_view help)
      : name_(name),
        text_(fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge")) {}

  void add(const std::string& labels, auto value) { text_ += fmt::format("{}{{{}}} {}\n", name_, labels, value); }
  const std::string& text() const { return text_; }

 private:
  std::string_view name_;
  std::string text_;
};

// Prometheus drops a whole scrape for one byte that is not UTF-8.
std::string label(std::string_view name, const std::string& value) {
  using Json = nlohmann::json;
  std::string text = fmt::format("{}=\"", name);
  for (const char letter :
       Json::parse(Json(plain(value)).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>()) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class Metrics {
 public:
  void add(const GroupSnapshot& snapshot) {
    const Group& group = snapshot.group;
    const std::string of_group = fmt::format("{},group_id=\"{:016x}\"", label("group", group.name), group.id);
    const auto of_rank = [&](int rank) {
      const PeerAddress& peer = group.peer(rank);
      return fmt::format("{},rank=\"{}\",{}", of_group, peer.job_rank, label("host", peer.host_name));
    };
    const Verdict* failure = nullptr;
    for (const auto& [rank, report] : snapshot.reports) {
      const GroupTiming* const timing = timing_in(snapshot, rank);
      up_.add(of_rank(rank), report.presence == Presence::present ? 1 : 0);
      if (report.presence == Presence::present) add_pending(of_rank(rank), report, timing);
      if (timing != nullptr) add_totals(of_rank(rank), *timing);
      if (failure == nullptr && report.verdict) failure = &*report.verdict;
    }
    stragglers_.add(of_group, snapshot.findings.stragglers.size());
    for (const Straggler& straggler : snapshot.findings.stragglers)
      lost_.add(fmt::format("{},cause=\"{}\"", of_rank(straggler.rank), name(straggler.cause)), straggler.share);
    failed_.add(of_group, failure != nullptr ? 1 : 0);
    if (failure == nullptr) return;
    for (const int rank : std::set(failure->ranks.begin(), failure->ranks.end())) at_fault_.add(of_rank(rank), 1);
  }

  std::string text() const {
    std::string all;
    for (const Metric* metric : {&calls_, &sent_, &received_, &time_, &blocked_, &waiting_, &oldest_, &stalled_,
                                 &stragglers_, &lost_, &up_, &failed_, &at_fault_})
      all += metric->text();
    return all;
  }

 private:
  void add_totals(const std::string& of_rank, const GroupTiming& timing) {
    waiting_.add(of_rank, from_microseconds(timing.waited).count());
    for (const CallTotals& usage : timing.usage) {
      const std::string labels = fmt::format("{},collective=\"{}\"", of_rank, name(usage.collective));
      calls_.add(labels, usage.calls);
      time_.add(labels, from_microseconds(usage.time).count());
      blocked_.add(labels, from_microseconds(usage.blocked).count());
      for (const auto& [tier, traffic] :
           {std::pair("within_host", usage.within_host), std::pair("between_hosts", usage.between_hosts)}) {
        sent_.add(fmt::format("{},tier=\"{}\"", labels, tier), traffic.bytes_sent);
        received_.add(fmt::format("{},tier=\"{}\"", labels, tier), traffic.bytes_received);
      }
    }
  }

  void add_pending(const std::string& of_rank, const Report& report, const GroupTiming* timing) {
    Seconds oldest{}, stalled{};
    if (!report.verdict) {  // else the error has ended its calls
      if (report.in_collective && timing != nullptr) oldest = from_microseconds(timing->collective_age);
      for (const Wait& wait : report.waits) {
        oldest = std::max(oldest, from_milliseconds(wait.milliseconds));
        if (wait.blocks_caller || wait.timeout_milliseconds != kNever || wait.call.collective())
          stalled = std::max(stalled, from_milliseconds(wait.milliseconds));
      }
    }
    oldest_.add(of_rank, oldest.count());
    stalled_.add(of_rank, stalled.count());
  }

  Metric calls_{"tutti_calls_total", "Calls that have completed."};
  Metric sent_{"tutti_sent_bytes_total", "Payload sent."};
  Metric received_{"tutti_received_bytes_total", "Payload received."};
  Metric time_{"tutti_call_seconds_total", "How long the completed calls ran."};
  Metric blocked_{"tutti_blocked_seconds_total", "The part of the calls' time for which a caller was blocked."};
  Metric waiting_{"tutti_waiting_seconds_total", "Time in which a caller, a callback or a stream waited for a call."};
  Metric oldest_{"tutti_oldest_pending_call_seconds", "The age of the oldest pending call."};
  Metric stalled_{"tutti_stalled_seconds", "How long a collective, or a needed message, has made no progress."};
  Metric stragglers_{"tutti_stragglers", "How many stragglers the group has."};
  Metric lost_{"tutti_straggler_lost_ratio", "The share of the time that the other ranks lose to this straggler."};
  Metric up_{"tutti_rank_up", "1 if the rank answers and is in the group."};
  Metric failed_{"tutti_group_failed", "1 if an error has broken the group."};
  Metric at_fault_{"tutti_rank_at_fault", "1 for each rank that the error of a broken group names."};
};

}  // namespace

std::string to_prometheus(const HostSnapshot& host) {
  Metrics metrics;
  for (const GroupSnapshot& snapshot : host.groups) metrics.add(snapshot);
  return metrics.text();
}

}  // namespace tutti::cli
