#include "watchdog/timing_survey.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <list>
#include <set>

#include "os/poller.hpp"
#include "rpc/endpoint.hpp"
#include "watchdog/status.hpp"
#include "watchdog/status_query.hpp"
#include "watchdog/stragglers.hpp"

namespace tutti {
namespace {

/// All ranks' timings together, so that they fit in one answer to `tutti status`.
constexpr std::size_t kMostBytes = std::size_t{32} << 20;
constexpr std::size_t kClosedKept = 64;

/// A timing that grows older while it is kept.
struct Kept {
  Timing timing;
  Instant at = Clock::now();

  Timing now() const {
    Timing aged = timing;
    for (GroupTiming& group : aged) group.age += to_microseconds(since(at));
    return aged;
  }
};

struct Enrolled {
  const WaitMeter* meter;
  int owner;  // meters that have the same belong to one rank
  bool judged = false;
  std::map<int, Kept> departed{};  // by rank

  const Group& group() const { return meter->group(); }
};

/// Used on the control thread, or with that paused.
struct Meters {
  std::list<Enrolled> open;
  std::deque<std::pair<int, Kept>> closed;  // by owner, the latest first
  std::string sentences;                    // for the exit
};

Meters& meters() { return per_process<Meters>(); }

template <class Action>
auto while_paused(const Action& action) {
  const std::shared_ptr<Poller> poller = Poller::shared();
  const auto paused = poller->pause();
  return action();
}

auto process_of(const PeerAddress& address) { return std::pair(std::string_view(address.host_name), address.pid); }

// A process is one rank, whatever its numbers in its groups, unless it runs several ranks of one job.
int owner_of(const Group& group) {
  const PeerAddress& own = group.peer(group.rank);
  return std::ranges::count(*group.table, process_of(own), process_of) > 1 ? own.job_rank : -1;
}

Timing timing_of(const Enrolled& asked) {
  Timing timing = {asked.meter->read(true)};
  for (const Enrolled& other : meters().open)
    if (&other != &asked && other.owner == asked.owner) timing.push_back(other.meter->read(false));
  for (const auto& [owner, kept] : meters().closed)
    if (owner == asked.owner) timing.push_back(kept.now().front());
  return timing;
}

std::string encoded_timing_of(const Enrolled& asked) {
  return encode(timing_of(asked), kMostBytes / asked.group().rows.size());
}

bool contains(const Group& whole, const Group& part) {
  std::set<std::pair<std::string_view, int>> processes;
  for (const int row : whole.rows) processes.insert(process_of((*whole.table)[row]));
  return std::ranges::all_of(part.rows, [&](int row) { return processes.contains(process_of((*part.table)[row])); });
}

// The first of the largest groups that have all its ranks. Their waits elsewhere tell a cause from its victims.
const Enrolled& widest_around(const Enrolled& part) {
  const Enrolled* widest = nullptr;
  for (const Enrolled& other : meters().open)
    if (other.owner == part.owner && other.group().size() > (widest ? widest->group().size() : 0) &&
        other.group().size() >= part.group().size() && contains(other.group(), part.group()))
      widest = &other;
  return *widest;  // `part` is one of them
}

Reports ask(const Group& group, std::span<const int> ranks, const std::string& last_timing = {}) {
  if (ranks.empty() || !group.endpoint) return {};
  std::promise<void> answered;
  std::optional<StatusQuery> query;
  const Query question{.purpose = Query::Purpose::timing, .news = {.timing = last_timing}};
  while_paused([&] {
    query.emplace(group.endpoint.get(), group, ranks, question, kStatusTimeout, [&] { answered.set_value(); });
  });
  answered.get_future().wait();
  return while_paused([&] { return std::move(std::exchange(query, std::nullopt)->reports()); });
}

Enrolled* find(const Group& group) {
  const auto found = std::ranges::find_if(
      meters().open, [&](const Enrolled& one) { return one.group().id == group.id && one.group().rank == group.rank; });
  return found != meters().open.end() ? &*found : nullptr;
}

// `group` is a copy, as the meter's own may go meanwhile.
std::map<std::uint64_t, Slowdowns> survey(const Group& group) {
  std::vector<Timing> timings(group.rows.size());
  for (const auto& [rank, report] : ask(group, others(group))) timings[rank] = decode_timing(report.timing);
  while_paused([&] {
    const Enrolled* const own = find(group);
    if (own == nullptr) return;
    timings[group.rank] = timing_of(*own);
    for (const auto& [rank, kept] : own->departed) timings[rank] = kept.now();
  });
  return find_stragglers(group, timings);
}

// Copies of the open groups that lie in no other, and that `wanted` accepts.
std::vector<Group> widest_groups(const auto& wanted) {
  return while_paused([&] {
    std::vector<Group> groups;
    for (Enrolled& one : meters().open)
      if (&widest_around(one) == &one && wanted(one)) groups.push_back(one.group());
    return groups;
  });
}

// If a rank has left `group`, as before a shrink, those of this rank's largest group in it that still has all of its
// own.
std::vector<Straggler> stragglers_within(const Group& group) {
  auto found = survey(group);
  std::uint64_t best = group.id;
  if (!found.contains(best))
    while_paused([&] {
      int most = 0;
      for (const Enrolled& one : meters().open)
        if (found.contains(one.group().id) && one.group().size() > most)
          std::tie(best, most) = std::pair(one.group().id, one.group().size());
    });
  return found[best].stragglers;
}

// Rank 0 gets each timing, whoever goes first: a rank that no longer answers it has left its timing here.
void judge_for_exit(const WaitMeter* only) {
  const auto is_due = [&](Enrolled& one) {
    return (only == nullptr || one.meter == only) && one.group().settings.ledger && !std::exchange(one.judged, true);
  };
  for (const Group& group : widest_groups(is_due)) {
    if (group.rank != 0) {
      const auto own_timing = [&] { return find(group) != nullptr ? encoded_timing_of(*find(group)) : ""; };
      ask(group, std::array{0}, while_paused(own_timing));
      continue;
    }
    auto found = survey(group);
    for (const Straggler& straggler : found[group.id].stragglers)
      while_paused([&] { meters().sentences += "tutti straggler: " + straggler.description + "\n"; });
  }
}

}  // namespace

void enrol(const WaitMeter& meter) {
  const int owner = owner_of(meter.group());
  while_paused([&] { meters().open.push_back({&meter, owner}); });
}

void withdraw(const WaitMeter& meter) {
  if (meter.group().settings.ledger) judge_for_exit(&meter);
  while_paused([&] {
    Meters& all = meters();
    const auto own = std::ranges::find(all.open, &meter, &Enrolled::meter);
    if (own == all.open.end()) return;  // in a forked child
    if (GroupTiming last = meter.read(false); !last.intervals.empty())
      all.closed.emplace_front(own->owner, Kept{{std::move(last)}});
    if (all.closed.size() > kClosedKept) all.closed.pop_back();
    all.open.erase(own);
  });
}

std::string timing_of(const Group& group) {
  const Enrolled* const own = find(group);
  return own != nullptr ? encoded_timing_of(*own) : std::string();
}

void keep_last_timing(const Group& group, int rank, std::string_view timing) {
  if (Enrolled* const own = find(group)) own->departed[rank] = {decode_timing(timing)};
}

std::vector<Straggler> survey_stragglers(const Group& group) {
  const Group widest =
      while_paused([&] { return find(group) != nullptr ? widest_around(*find(group)).group() : group; });
  auto found = survey(widest);
  if (!found.contains(group.id) && widest.id != group.id) found = survey(group);  // some rank has left the wider one
  return found[group.id].stragglers;
}

std::vector<Straggler> process_stragglers() {
  std::vector<Straggler> all;
  std::set<std::uint64_t> seen;  // by several ranks of this process
  for (const Group& group : widest_groups([&](const Enrolled& one) { return seen.insert(one.group().id).second; }))
    std::ranges::move(stragglers_within(group), std::back_inserter(all));
  return all;
}

std::string stragglers_at_exit() {
  judge_for_exit(nullptr);
  return while_paused([] { return meters().sentences; });
}

}  // namespace tutti
