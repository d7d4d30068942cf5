#include "cost/cost.hpp"

#include <algorithm>
#include <functional>

namespace tutti {
namespace {

template <class Combine>
PerLevel<Seconds> combined(PerLevel<Seconds> one, const PerLevel<Seconds>& other, Combine combine) {
  std::ranges::transform(one, other, one.begin(), combine);
  return one;
}

}  // namespace

std::int64_t Shape::ranks_in(Level level) const {
  if (level < Level::host) return level == Level::rank ? 1 : others[level].size;
  return level == Level::host ? ranks_per_host : others[level].size * ranks_per_host;
}

std::int64_t Shape::siblings(Level level) const {
  if (level != Level::rank && level != Level::host) return others[level].siblings;
  for (const Level above : kAllLevels)
    if (above > level && has(above)) return above == Level::host ? ranks_per_host : others[above].size;
  return hosts;
}

std::int64_t Shape::domains(Level level) const {
  std::int64_t count = 1;
  for (const Level above : kAllLevels)
    if (above >= level && has(above)) count *= siblings(above);
  return std::min(count, level < Level::host ? ranks : hosts);
}

Shape shape_of(const Topology& topology) {
  Shape shape{topology.size(), topology.hosts(), topology.most_ranks_on_a_host()};
  for (const Level level : topology.levels()) {
    if (shape.has(level)) continue;
    const Level unit = level < Level::host ? Level::rank : Level::host;
    int fullest = 0;
    for (int domain = 0; domain < topology.domains(level); ++domain)
      fullest = std::max(fullest, topology.domains_among(unit, topology.ranks_in(level, domain)));
    shape.others[level] = {fullest, topology.most_siblings(level)};
  }
  return shape;
}

Cost Cost::sending(double bytes) const {
  Cost cost = *this;
  cost.sent = steps > 0 ? bytes : 0;
  return cost;
}

Cost operator+(const Cost& first, const Cost& second) {
  return {.steps = first.steps + second.steps,
          .sent = first.sent + second.sent,
          .chunk = std::max(first.chunk, second.chunk),
          .feeders = first.feeders + second.feeders,
          .latency = first.latency + second.latency,
          .overhead = first.overhead + second.overhead,
          .path = first.path + second.path,
          .rank = first.rank + second.rank,
          .uplinks = combined(first.uplinks, second.uplinks, std::plus()),
          .all_calls = first.all_calls + second.all_calls,
          .all_copies = first.all_copies + second.all_copies};
}

Cost relay(double hops, const Cost& cost) {
  if (hops == 0) return {};
  Cost all = cost;
  all.steps *= hops;
  all.latency *= hops;
  all.overhead *= hops;
  all.path *= hops;
  return all;
}

Cost operator*(double times, const Cost& cost) {
  Cost all = relay(times, cost);
  all.sent *= times;
  all.rank *= times;
  for (Seconds& uplink : all.uplinks) uplink *= times;
  all.all_calls *= times;
  all.all_copies *= times;
  return all;
}

Cost at_once(const Cost& one, const Cost& other) {
  return {.steps = std::max(one.steps, other.steps),
          .sent = std::max(one.sent, other.sent),
          .chunk = std::max(one.chunk, other.chunk),
          .feeders = std::max(one.feeders, other.feeders),
          .latency = std::max(one.latency, other.latency),
          .overhead = std::max(one.overhead, other.overhead),
          .path = std::max(one.path, other.path),
          .rank = std::max(one.rank, other.rank),
          .uplinks = combined(one.uplinks, other.uplinks, std::ranges::max),
          .all_calls = std::max(one.all_calls, other.all_calls),
          .all_copies = std::max(one.all_copies, other.all_copies)};
}

Cost overlapped(const Cost& first, const Cost& second) {
  const Cost busier = at_once(first, second);
  Cost cost = first + second;
  cost.sent = busier.sent;
  cost.feeders = busier.feeders;
  cost.rank = busier.rank;
  cost.uplinks = busier.uplinks;
  return cost;
}

Pricing Pricing::one_host() const {
  Shape host{shape_.ranks_per_host, 1, shape_.ranks_per_host};
  for (const Level level : kAllLevels)
    if (level < Level::host) host.others[level] = shape_.others[level];
  return among(host);
}

Pricing Pricing::one_rank_per_host() const {
  Shape leaders{shape_.hosts, shape_.hosts, 1};
  for (const Level level : kAllLevels)
    if (level > Level::host) leaders.others[level] = shape_.others[level];
  return among(leaders);
}

Cost Pricing::round(const Round& round) const {
  if (shape_.ranks == 1) return {};
  const bool crosses = shape_.hosts > 1 && round.reach >= Level::host;
  const bool stays = !crosses || round.crossing < static_cast<double>(shape_.ranks_per_host);
  PerLevel<double> flows{};
  for (const Level level : kAllLevels)
    if (shape_.has(level) && level <= round.reach && (level < Level::host ? stays : crosses))
      flows[level] = std::min(round.crossing, static_cast<double>(shape_.ranks_in(level))) * round.peers;
  return price(round, stays ? round.peers : 0, crosses ? round.peers : 0, flows);
}

Cost Pricing::round_with_all(Round round) const {
  if (shape_.ranks == 1) return {};
  const auto local_size = static_cast<double>(shape_.ranks_per_host);
  round.peers = ranks() - 1;
  round.crossing = round.flow == Flow::both_ways ? kEveryRank : 1;
  PerLevel<double> flows{};
  for (const Level level : kAllLevels) {
    if (!shape_.has(level)) continue;
    const auto inside = static_cast<double>(shape_.ranks_in(level));
    const double outside = (level < Level::host ? local_size : ranks()) - inside;
    // Where domains are unequal, the fullest may seem to hold all ranks.
    flows[level] = std::min(round.crossing, inside) * std::max(outside, shape_.others[level].siblings - 1.0);
  }
  Cost cost = price(round, local_size - 1, ranks() - local_size, flows);
  return round.flow == Flow::in ? cost : cost.sending(round.bytes * wire_shares_of_all());
}

double Pricing::wire_shares_of_all() const {
  auto counted = static_cast<double>(shape_.ranks_per_host);
  double shares = (counted - 1) * model_->within_host.wire_share;
  for (const Level level : kAllLevels) {
    if (level < Level::host || !shape_.has(level)) continue;
    const double within_parent =
        std::min(ranks(), static_cast<double>(shape_.ranks_in(level) * shape_.siblings(level)));
    shares += (within_parent - counted) * model_->uplink(level).wire_share;
    counted = within_parent;
  }
  return shares;
}

Cost Pricing::relayed(Round hop, double (*hops)(double members)) const {
  Cost all = relay(hops(ranks()), round(hop));
  all.latency = all.path = {};
  double counted = 0;
  for (auto level = kAllLevels.rbegin(); level != kAllLevels.rend(); ++level) {
    if (!shape_.has(*level)) continue;
    hop.reach = *level;
    const auto domains = static_cast<double>(shape_.domains(*level));
    const double so_far = std::min({hops(2 * domains - 1), domains - 1, hops(ranks())});  // a tree's depth, rounded up
    const Cost these = relay(so_far - counted, round(hop));
    all.latency += these.latency;
    all.path += these.path;
    counted = so_far;
  }
  return all;
}

Cost Pricing::price(const Round& round, double near_peers, double far_peers, const PerLevel<double>& flows) const {
  PerLevel<Seconds> uplinks{};
  Level near_reach = Level::rank, far_reach = Level::host;
  for (const Level level : kAllLevels) {
    const Tier& uplink = model_->uplink(level);
    if (level == Level::rank || flows[level] <= 0 || !uplink.is_known()) continue;
    uplinks[level] = Seconds(flows[level] * round.bytes * uplink.wire_share / uplink.bandwidth);
    (level < Level::host ? near_reach : far_reach) = level;
  }
  const auto start = [&](const Tier& tier, double peers) -> Cost {
    if (peers == 0) return {};
    return {.latency = tier.latency,
            .overhead = (peers - 1) * tier.overhead + peers * (round.messages - 1) * model_->per_message};
  };
  const bool written_once = round.flow == Flow::multicast && model_->multicast;
  const bool receives = round.flow == Flow::both_ways || round.flow == Flow::in;
  const double crowding = near_peers > 1 ? 1 + model_->contention : 1;
  const double near_bytes = round.bytes * model_->within_host.wire_share;
  const Seconds near((written_once ? std::min(near_peers, 1.0) : near_peers) * near_bytes * crowding /
                     model_->within_host.bandwidth);
  const Seconds folding(round.folds * round.peers * round.bytes / model_->reduction_bandwidth);
  // The rank that sends most has as few of its peers far away as any.
  const bool all_reach = round.crossing >= static_cast<double>(shape_.ranks_in(far_reach));
  const double far_bytes = round.bytes * model_->uplink(all_reach ? far_reach : Level::host).wire_share;

  Cost cost = at_once(start(model_->uplink(near_reach), near_peers), start(model_->uplink(far_reach), far_peers));
  cost.steps = 1;
  cost.sent = round.flow == Flow::in ? 0 : near_peers * near_bytes + (round.peers - near_peers) * far_bytes;
  cost.chunk = round.bytes / round.messages;
  cost.feeders = receives ? far_peers : 0;
  cost.path = std::max(near, std::ranges::max(uplinks)) + folding;
  cost.rank = near + folding;
  cost.uplinks = uplinks;
  add_work_of_host(cost, round, near_peers, far_peers);
  return cost;
}

void Pricing::add_work_of_host(Cost& cost, const Round& round, double near_peers, double far_peers) const {
  const auto local_size = static_cast<double>(shape_.ranks_per_host);
  const auto hosts = static_cast<double>(shape_.hosts);
  // Peers, summed over an average host's ranks. A one-way flow is a tree, with one for each rank but its root.
  const bool is_tree = round.flow != Flow::both_ways;
  const double near = is_tree ? std::min(near_peers, 1.0) * (local_size - 1) / hosts : near_peers * local_size;
  const double far = is_tree ? std::min(far_peers, 1.0) * (ranks() - local_size) / hosts
                             : far_peers * std::min(round.crossing, local_size);
  cost.all_calls = 2 * (near * model_->within_host.overhead + far * model_->between_hosts.overhead) +
                   (near + far) * (round.messages - 1) * model_->per_message;
  cost.all_copies = round.bytes * Seconds(near / model_->within_host.bandwidth +
                                          (near + far) * round.folds / model_->reduction_bandwidth);
}

}  // namespace tutti
