#include "watchdog/wait_meter.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "transport/tcp/link_sockets.hpp"
#include "watchdog/timing.hpp"
#include "watchdog/timing_survey.hpp"

namespace tutti {
namespace {

constexpr Seconds kShortestInterval{1.0 / 16};
/// A smaller call shows a link's latency, and how long the peer's kernel delays its acknowledgements, but not its rate.
constexpr std::size_t kLargeCall = std::size_t{128} << 10;
/// Reading the sockets' counters takes about 1% of the time at most: twice for each run of large calls.
constexpr Ticks kRestPerReading = 200;

std::uint64_t microseconds_in(Ticks span) { return to_microseconds(tick_length() * static_cast<double>(span)); }

// Two cores' counters may differ a little.
std::uint64_t microseconds_since(Ticks start) { return microseconds_in(std::max(ticks(), start) - start); }

bool spans_hosts(const Group& group) {
  const int own = group.peer(group.rank).location.host;
  return std::ranges::any_of(group.rows, [&](int row) { return (*group.table)[row].location.host != own; });
}

std::vector<CallTotals> usage_in(const Ledger& ledger) {
  std::vector<CallTotals> all;
  for (const LedgerEntry& entry : ledger) {
    if (all.empty() || all.back().collective != entry.collective) all.push_back({entry.collective});
    CallTotals& usage = all.back();
    usage.calls += entry.calls;
    for (const auto bytes : {&Traffic::bytes_sent, &Traffic::bytes_received}) {
      usage.within_host.*bytes += entry.within_host.*bytes;
      usage.between_hosts.*bytes += entry.between_hosts.*bytes;
    }
    usage.time += to_microseconds(entry.time);
    usage.blocked += to_microseconds(entry.blocked);
  }
  return all;
}

// After small calls, the kernel holds back the acknowledgement of each tile's last bytes, in the hope of a reply to
// carry it. The sender would count all that time as sending.
void acknowledge_promptly(int socket) {
  constexpr int kOn = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &kOn, sizeof(kOn));
}

/// What a group's TCP connections to other hosts carry from start() to stop().
class LinkMeter {
 public:
  explicit LinkMeter(const Group& group) : group_(group) {}

  void start(Ticks now) {
    if (running_ || now < rested_) return;
    running_ = true;
    for_each_socket([&](int /*peer*/, int socket) {
      at_start_[socket] = counters_of(socket);
      acknowledge_promptly(socket);
    });
    rested_ = now + kRestPerReading * (std::max(ticks(), now) - now);
  }

  void stop() {
    if (!std::exchange(running_, false)) return;
    std::map<int, TcpCounters> run;
    for_each_socket([&](int peer, int socket) {
      const auto before = at_start_.find(socket);
      const TcpCounters after = counters_of(socket);
      if (before == at_start_.end() || after.bytes <= before->second.bytes) return;
      // A peer's connections work side by side.
      run[peer].bytes += after.bytes - before->second.bytes;
      for (const auto time : {&TcpCounters::sending, &TcpCounters::refused})
        run[peer].*time = std::max(run[peer].*time, std::max(after.*time, before->second.*time) - before->second.*time);
    });
    for (const auto& [peer, counters] : run) sent_[peer] += counters;
  }

  /// By peer, since it was last taken.
  std::map<int, TcpCounters> take() {
    stop();
    return std::exchange(sent_, {});
  }

 private:
  void for_each_socket(const auto& visit) const {
    LinkSockets::for_each(group_, [&](int peer, int socket) {
      if (group_.peer(peer).location.host != group_.peer(group_.rank).location.host) visit(peer, socket);
    });
  }

  const Group& group_;
  bool running_ = false;
  Ticks rested_ = 0;
  std::map<int, TcpCounters> at_start_;  // by socket
  std::map<int, TcpCounters> sent_;
};

}  // namespace

struct WaitMeter::History {
  std::function<Ledger()> ledger;
  LinkMeter links;
  Ticks shortest_interval = static_cast<Ticks>(kShortestInterval / tick_length());
  Ticks waited_before = 0;  // the open interval

  std::mutex mutex{};  // for the rest
  std::vector<Interval> intervals{};
  Ticks last_end = 0;
};

WaitMeter::WaitMeter(const Group& group, std::function<Ledger()> ledger)
    : messages_(group.rows.size()),
      spans_hosts_(spans_hosts(group)),
      group_(group),
      history_(new History{std::move(ledger), LinkMeter(group)}) {
  history_->intervals.reserve(Interval::kMostKept);
  enrol(*this);
}

WaitMeter::~WaitMeter() { withdraw(*this); }

void WaitMeter::follow_links(const Call& call, Ticks now) {
  const std::size_t bytes =
      std::max(call.input.count * size_of(call.input.type), call.output.count * size_of(call.output.type));
  bytes >= kLargeCall ? history_->links.start(now) : history_->links.stop();
}

void WaitMeter::end_interval(Ticks now) {
  const Ticks waited = waited_.load(std::memory_order_relaxed);
  Interval interval{.length = microseconds_in(now - history_->last_end),
                    .waited = microseconds_in(waited - std::exchange(history_->waited_before, waited)),
                    .collectives = std::exchange(collectives_, 0)};
  const std::map<int, TcpCounters> sent = history_->links.take();
  for (int peer = 0; peer < std::ssize(messages_); ++peer) {
    const Messages messages = std::exchange(messages_[peer], {});
    const auto link = sent.find(peer);
    interval.messages += messages.sends + messages.receives;
    if (messages.sends + messages.receives > 0 || link != sent.end())
      interval.peers.push_back({peer, messages.sends, messages.receives, microseconds_in(messages.waited),
                                link != sent.end() ? link->second : TcpCounters{}});
  }
  interval_ends_ = now + history_->shortest_interval;

  const std::lock_guard lock(history_->mutex);
  // The history begins when the first call ends, as that one waits for the job to start.
  if (std::exchange(history_->last_end, now) != 0) extend(history_->intervals, std::move(interval));
}

GroupTiming WaitMeter::read(bool with_usage) const {
  GroupTiming timing{.id = group_.id,
                     .name = group_.name,
                     .rank = group_.rank,
                     .size = group_.size(),
                     .waited = microseconds_in(waited_.load(std::memory_order_relaxed)),
                     .collective_age = microseconds_since(collective_began_.load(std::memory_order_relaxed))};
  if (with_usage) timing.usage = usage_in(history_->ledger());
  const std::lock_guard lock(history_->mutex);
  timing.intervals = history_->intervals;
  timing.age = microseconds_since(history_->last_end);
  return timing;
}

}  // namespace tutti
