// A slow link holds up all ranks alike, so their waits do not show it. The kernel's counters do: a flow over a sound
// link sends what it is given and falls idle, while one over the slow link still has data to send.
//
//   host 0 ==> host 1 --> host 2 --> host 3 ==> host 0       Both flows of host 2 are slow, and the hosts at their
//                                                            other ends have faster ones.
#include <algorithm>
#include <numeric>
#include <optional>

#include "watchdog/timed_job.hpp"

namespace tutti {
namespace {

/// Of the usual rate. A link at half rate measures a little more, as bursts pass at full speed.
constexpr double kSlow = 0.75;
constexpr double kLeastShare = 0.02;  // of the time, lost
constexpr double kLeastBytes = 256 << 10;
/// Flows are compared only if neither carries this many times the other's bytes, as small messages reach lower rates.
constexpr double kComparable = 4;
/// A host that carries this many times the bytes of its peers, as a root may, is the bottleneck by design.
constexpr double kBusier = 1.25;
constexpr double kKernelTick = 4000;  // microseconds: how coarsely it counts
/// A link must be slow in the whole window, in the last of these parts, and in all but one of them.
constexpr std::size_t kParts = 4;

/// What one rank sent to another in a stretch of time.
struct Flow {
  std::uint64_t group;
  int from, to;  // ranks of the whole
  int from_host, to_host;
  double bytes, sending, refused;

  // In bytes a microsecond. While the receiver's window is full, either the link or the receiver may be the limit.
  double least_rate() const { return bytes / (sending + kKernelTick); }
  double most_rate() const { return bytes / std::max(sending - refused - kKernelTick, 1.0); }
  int other_end(int host) const { return from_host == host ? to_host : from_host; }
};

using Flows = std::vector<Flow>;
using FlowsByHost = std::map<int, Flows>;  // each flow is listed at both ends

std::vector<FlowsByHost> flows_in_each_batch(const TimedJob& job, const TimeWindow& window) {
  std::vector<FlowsByHost> batches(window.batches());
  for (const auto& [id, group] : job.groups)
    for (const GroupTiming* timing : group.timings)
      for (const int peer : peers_of(*timing)) {
        const auto sum = [&](std::uint64_t TcpCounters::* counter) {
          return window.sum(*timing, peer, [counter](const PeerInterval& one) { return one.sent.*counter; });
        };
        const PerBatch bytes = sum(&TcpCounters::bytes), sending = sum(&TcpCounters::sending);
        const PerBatch refused = sum(&TcpCounters::refused);
        const int from = group.ranks[timing->rank], to = group.ranks[peer];
        const int from_host = job.whole.peer(from).location.host, to_host = job.whole.peer(to).location.host;
        for (std::size_t batch = 0; batch < batches.size(); ++batch)
          for (const int host : {from_host, to_host})
            if (bytes[batch] >= kLeastBytes)
              batches[batch][host].push_back(
                  {id, from, to, from_host, to_host, bytes[batch], sending[batch], refused[batch]});
      }
  return batches;
}

// Over a host's flows in one direction, whichever gives more.
double total(int host, const FlowsByHost& all, const auto& amount) {
  double out = 0, in = 0;
  for (const Flow& flow : all.at(host)) (flow.from_host == host ? out : in) += std::invoke(amount, flow);
  return std::max(out, in);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

struct SlowLink {
  Flows flows;
  double rate, usual_rate;  // of one flow, in bytes a microsecond
  double lost;              // microseconds
};

std::optional<SlowLink> check(int host, const FlowsByHost& all) {
  if (!all.contains(host)) return std::nullopt;
  Flows own = all.at(host);
  const double largest = std::ranges::max(own, {}, &Flow::bytes).bytes;
  const auto is_comparable = [&](const Flow& flow) {
    return flow.bytes * kComparable >= largest && flow.bytes <= largest * kComparable;
  };
  std::erase_if(own, std::not_fn(is_comparable));

  std::set<int> peers;
  for (const Flow& flow : own) peers.insert(flow.other_end(host));
  std::vector<double> usual_rates, peers_rates, peers_bytes;
  for (const int peer : peers) {
    const std::size_t before = usual_rates.size();
    for (const Flow& flow : all.at(peer))
      if (flow.other_end(peer) != host && is_comparable(flow)) usual_rates.push_back(flow.least_rate());
    if (usual_rates.size() == before) continue;
    peers_rates.push_back(total(peer, all, &Flow::least_rate));
    peers_bytes.push_back(total(peer, all, &Flow::bytes));
  }
  if (peers_rates.size() < 2) return std::nullopt;  // with one peer, the fault may be at either end

  const Flow fastest = std::ranges::max(own, {}, &Flow::most_rate);
  const double usual = median(usual_rates);
  const bool has_many_flows = total(host, all, &Flow::most_rate) > kSlow * median(peers_rates);
  const bool is_busier = total(host, all, &Flow::bytes) > kBusier * median(peers_bytes);
  if (fastest.most_rate() > kSlow * usual || has_many_flows || is_busier) return std::nullopt;
  return SlowLink{own, fastest.least_rate(), usual, fastest.bytes / fastest.most_rate() - fastest.bytes / usual};
}

std::vector<Blame> find_in(const TimedJob& job, const TimeWindow& window) {
  std::vector<Blame> blames;
  const FlowsByHost whole = flows_in_each_batch(job, window.coarser(1)).front();
  std::vector<FlowsByHost> parts;
  for (const auto& entry : whole) {
    const int host = entry.first;
    const std::optional<SlowLink> link = check(host, whole);
    const double share = link ? link->lost / window.lengths().sum() : 0;
    if (share < kLeastShare) continue;
    if (parts.empty()) parts = flows_in_each_batch(job, window.coarser(kParts));
    const auto is_sound = [&](const FlowsByHost& part) { return !check(host, part); };
    if (is_sound(parts.front()) || std::ranges::count_if(parts, is_sound) > 1) continue;
    for (const Flow& flow : link->flows)
      blames.push_back({flow.group, flow.from_host == host ? flow.from : flow.to, Straggler::Cause::link, share,
                        window.length(), link->rate * 1e6, link->usual_rate * 1e6});
  }
  return blames;
}

std::uint64_t bytes_sent(const GroupTiming& timing) {
  std::uint64_t bytes = 0;
  for (const Interval& interval : timing.intervals)
    for (const PeerInterval& peer : interval.peers) bytes += peer.sent.bytes;
  return bytes;
}

}  // namespace

std::vector<Blame> find_slow_links(const TimedJob& job) {
  // The windows are those of the rank that has sent the most, among those that have any.
  std::vector<TimeWindow> windows;
  std::uint64_t most = 0;
  for (const auto& [id, group] : job.groups)
    for (const GroupTiming* timing : group.timings)
      if (const std::uint64_t bytes = bytes_sent(*timing); bytes > most && !TimeWindow::of(*timing).empty())
        std::tie(windows, most) = std::pair(TimeWindow::of(*timing), bytes);
  for (const TimeWindow& window : windows)
    if (std::vector<Blame> blames = find_in(job, window); !blames.empty()) return blames;
  return {};
}

}  // namespace tutti
