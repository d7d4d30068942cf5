#include "watchdog/status_service.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "os/callers.hpp"
#include "watchdog/status.hpp"
#include "watchdog/timing_survey.hpp"
#include "watchdog/wording.hpp"

namespace tutti {
namespace {

constexpr std::size_t kWithdrawnKept = 256;  // a rank that left longer ago seems never to have come
constexpr std::size_t kMostAwaitedElsewhere = 16;

Elsewhere summarise(const Group& group, const Wait& wait) {
  Elsewhere elsewhere{heading(group, wait.call)};
  for (const int rank : wait.awaited)
    if (elsewhere.awaited.size() < kMostAwaitedElsewhere) elsewhere.awaited.push_back(identity(group.peer(rank)));
  return elsewhere;
}

// A broken group keeps the waits that its error ended. Only those of a deadlock still explain why other ranks wait.
std::vector<Wait> waits_that_hold_up_others(const FlightRecorder& recorder) {
  const std::optional<Verdict> verdict = recorder.verdict();
  return verdict && verdict->kind != ErrorKind::deadlock ? std::vector<Wait>{} : recorder.waits();
}

}  // namespace

std::shared_ptr<StatusService> StatusService::of(const std::shared_ptr<RpcEndpoint>& endpoint) {
  return endpoint ? one_per_endpoint<StatusService>(endpoint) : std::make_shared<StatusService>(nullptr);
}

StatusService::StatusService(std::shared_ptr<RpcEndpoint> endpoint) : endpoint_(std::move(endpoint)) {
  if (!endpoint_) return;
  const auto on_query = [this](const RpcMessage& question) { return RpcMessage{answer(question.text)}; };
  const auto on_status = [this](const RpcMessage& question, const RpcEndpoint::Reply& reply) {
    show_status(unpack<std::uint64_t>(question.text).value_or(0), reply);
  };
  services_ = {endpoint_->serve(kReportService, on_query), endpoint_->serve_with_reply(kStatusService, on_status)};
}

void StatusService::enrol(Entry entry) { entries_.emplace(entry.group.id, std::move(entry)); }

Report StatusService::withdraw(std::uint64_t group) {
  Report last = entries_.at(group).recorder.report();
  last.presence = Presence::left;
  if (withdrawn_.size() == kWithdrawnKept) withdrawn_.pop_back();
  withdrawn_.push_front({group, encode(last), entries_.at(group).group.rows, last.verdict});
  entries_.erase(group);
  return last;
}

Report StatusService::report(std::uint64_t group, std::optional<std::uint64_t> sequence) const {
  Report report = entries_.at(group).recorder.report(sequence);
  report.lone_thread = !report.waits.empty() && has_one_caller();
  for (const auto& [id, other] : entries_)
    for (const Wait& wait : waits_that_hold_up_others(other.recorder))
      if (id != group && wait.blocks_caller) report.elsewhere.push_back(summarise(other.group, wait));
  return report;
}

std::optional<Verdict> StatusService::parent_failure(const Group& child) const {
  if (child.split_from == 0) return std::nullopt;
  const auto living = entries_.find(child.split_from);
  const auto past = std::ranges::find(withdrawn_, child.split_from, &Withdrawn::group);
  if (living == entries_.end() && past == withdrawn_.end()) return std::nullopt;
  std::optional<Verdict> verdict = living != entries_.end() ? living->second.recorder.report().verdict : past->verdict;
  if (!verdict) return std::nullopt;
  const std::vector<int>& rows = living != entries_.end() ? living->second.group.rows : past->rows;
  for (const int culprit : std::exchange(verdict->ranks, {}))
    if (const auto row = std::ranges::find(child.rows, rows[culprit]); row != child.rows.end())
      verdict->ranks.push_back(static_cast<int>(row - child.rows.begin()));
  std::ranges::sort(verdict->ranks);
  return verdict;
}

std::string StatusService::answer(std::string_view question) {
  const std::optional<Query> query = decode_query(question);
  if (!query) return encode(Report{});
  if (const auto entry = entries_.find(query->group); entry != entries_.end()) {
    if (query->size != entry->second.group.size()) return encode(Report{});
    entry->second.hear(*query);
    const bool thorough = query->purpose == Query::Purpose::survey;
    Report own = report(query->group, thorough ? std::nullopt : std::optional(query->sequence));
    if (!query->news.timing.empty())
      keep_last_timing(entry->second.group, query->asker, query->news.timing);
    else if (query->purpose == Query::Purpose::timing)
      own.timing = timing_of(entry->second.group);
    return encode(own);
  }
  const auto past = std::ranges::find(withdrawn_, query->group, &Withdrawn::group);
  if (past == withdrawn_.end()) return encode(Report{.presence = Presence::not_yet});
  if (!past->verdict && query->size == std::ssize(past->rows)) past->verdict = query->news.verdict;
  return past->last_report;
}

void StatusService::show_status(std::uint64_t id, const RpcEndpoint::Reply& reply) {
  Status status;
  for (const auto& entry : entries_) status.groups.push_back(entry.first);
  if (!entries_.contains(id)) return reply({pack(status)}, {});

  const Group& group = entries_.at(id).group;
  status.name = group.name;
  for (int rank = 0; rank < group.size(); ++rank) status.ranks.push_back({group.peer(rank)});
  Report own = report(id);
  own.timing = timing_of(group);
  status.ranks[group.rank].report = encode(own);
  if (group.size() == 1) return reply({pack(status)}, {});

  const auto survey = surveys_.emplace(surveys_.end());
  survey->emplace(endpoint_.get(), group, others(group), Query{Query::Purpose::timing}, kStatusTimeout,
                  [this, survey, status, reply]() mutable {
                    for (const auto& [rank, report] : (*survey)->reports()) status.ranks[rank].report = encode(report);
                    reply({pack(status)}, {});
                    surveys_.erase(survey);
                  });
}

}  // namespace tutti
