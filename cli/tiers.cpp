#include "tiers.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/clock.hpp"
#include "topology/stated_tree.hpp"

namespace tutti::cli {
namespace {

/// A link this many times slower than the next faster one begins a tier. Noise stays below it, and half the rate above.
constexpr double kClearlySlower = 1.8;
constexpr Seconds kLongEnough{0.2};  // for an exchange to outlast a link's burst and TCP's slow start
constexpr std::size_t kLargestExchange = 32 << 20;

/// So that a long way counts as well as a narrow one.
double time_of_tile(const PairSpeed& pair) { return pair.latency + Tiling::kCeiling / pair.bytes_per_second; }

/// Which hosts have been joined so far.
class Components {
 public:
  explicit Components(const Topology& flat) : flat_(flat), of_host_(flat.hosts()) {
    std::iota(of_host_.begin(), of_host_.end(), 0);
  }

  int of(int rank) const { return of_host_[flat_.host_of(rank)]; }
  /// Returns whether they were apart.
  bool join(const PairSpeed& pair) {
    const int one = of(pair.one), other = of(pair.other);
    std::ranges::replace(of_host_, one, other);
    return one != other;
  }

 private:
  const Topology& flat_;
  std::vector<int> of_host_;
};

/// The places in a sorted tree before which the widest gaps lie, in ascending order.
std::vector<std::size_t> cuts_in(std::span<const PairSpeed> tree) {
  const auto gap = [&](std::size_t index) { return time_of_tile(tree[index]) / time_of_tile(tree[index - 1]); };
  std::vector<std::size_t> cuts;
  for (std::size_t index = 1; index < tree.size(); ++index)
    if (gap(index) >= kClearlySlower) cuts.push_back(index);
  std::ranges::stable_sort(cuts, std::greater(), gap);
  cuts.resize(std::min(cuts.size(), kAboveHost.size()));
  std::ranges::sort(cuts);
  return cuts;
}

}  // namespace

std::vector<PairSpeed> spanning_tree(const Topology& flat, std::vector<PairSpeed> pairs) {
  std::ranges::stable_sort(pairs, {}, time_of_tile);
  Components components(flat);
  std::vector<PairSpeed> tree;
  for (const PairSpeed& pair : pairs)
    if (components.join(pair)) tree.push_back(pair);
  return tree;
}

FoundTiers cut_into_tiers(const Topology& flat, std::vector<PairSpeed> tree) {
  std::ranges::stable_sort(tree, {}, time_of_tile);
  const std::vector<std::size_t> cuts = cuts_in(tree);
  std::vector<Location> locations(flat.size());
  for (int rank = 0; rank < flat.size(); ++rank)
    for (const Level level : flat.levels())
      if (level != Level::rank) locations[rank][level] = flat.domain_of(level, rank);

  PerLevel<PairSpeed> slowest{};
  Components components(flat);
  for (std::size_t cut = 0, joined = 0; cut < cuts.size(); ++cut) {
    const bool is_highest = cut + 1 == cuts.size();
    const Level level = is_highest ? Level::site : kAboveHost[cut];
    for (; joined < cuts[cut]; ++joined) components.join(tree[joined]);
    for (int rank = 0; rank < flat.size(); ++rank) locations[rank][level] = components.of(rank);
    slowest[level] = tree[(is_highest ? tree.size() : cuts[cut + 1]) - 1];
  }
  return {Topology(std::move(locations)), slowest};
}

FoundTiers find_tiers(Communicator& world, const Topology& flat) {
  if (flat.hosts() < 3 || flat.hosts() > kMostHostsForTiers) return {flat};
  std::vector<PairSpeed> pairs;
  for (int one = 0; one < flat.hosts(); ++one)
    for (int other = one + 1; other < flat.hosts(); ++other)
      pairs.push_back({flat.ranks_on(one).front(), flat.ranks_on(other).front()});
  std::vector<PairSpeed> tree = spanning_tree(flat, measure_pairs(world, flat, pairs));
  // Pairs that were measured together may have shared an uplink or a CPU, so those that decide get a turn alone.
  for (PairSpeed& pair : tree)
    pair = std::ranges::min(pair, measure_pairs(world, flat, {pair}).front(), {}, time_of_tile);
  return cut_into_tiers(flat, std::move(tree));
}

double measure_uplink(Communicator& world, const Topology& topology, Level level, const PairSpeed& pair) {
  const std::span<const int> here = topology.ranks_in(level, topology.domain_of(level, pair.one));
  const std::span<const int> there = topology.ranks_in(level, topology.domain_of(level, pair.other));
  const std::size_t flows = std::min(here.size(), there.size());
  std::optional<int> partner;
  for (std::size_t flow = 0; flow < flows; ++flow)
    if (world.rank() == here[flow] || world.rank() == there[flow]) partner = here[flow] + there[flow] - world.rank();

  const auto exchange = [&](std::size_t bytes) {
    std::vector<std::byte> sent(partner ? bytes : 0), received(sent.size());
    Batch batch;
    if (partner) {
      batch.recv(received, *partner);
      batch.send(sent, *partner);
    }
    world.barrier();
    const Instant start = Clock::now();
    world.run(batch);
    std::array slowest{since(start).count()};
    world.all_reduce(slowest, slowest, Op::max);
    return Seconds(slowest[0]);
  };
  auto bytes = static_cast<std::size_t>(Tiling::kCeiling);
  Seconds time = exchange(bytes);
  const Seconds latency(pair.latency);
  while (bytes < kLargestExchange && time < kLongEnough + 20 * latency) time = exchange(bytes *= 2);
  time = std::min(time, exchange(bytes));
  return static_cast<double>(flows * bytes) / std::max(time - latency, time / 2).count();
}

}  // namespace tutti::cli
