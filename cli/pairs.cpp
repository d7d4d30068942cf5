#include "pairs.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/clock.hpp"

namespace tutti::cli {
namespace {

constexpr std::size_t kLargestProbe = std::size_t{8} << 20;
constexpr Seconds kLongEnough{0.02};  // a transfer that takes this long shows the link's rate

// The fastest of `trips` there and back, halved. Both ends return the first rank's figure, and so decide alike.
double one_way_time(Communicator& world, const PairSpeed& pair, std::span<std::byte> buffer, int trips) {
  const bool leads = world.rank() == pair.one;
  const int peer = leads ? pair.other : pair.one;
  std::array fastest{1e9};
  for (int trip = 0; trip < trips; ++trip) {
    const Instant start = Clock::now();
    if (leads) world.send(buffer, peer);
    world.recv(buffer, peer);
    if (!leads) world.send(buffer, peer);
    fastest[0] = std::min(fastest[0], since(start).count() / 2);
  }
  leads ? world.send(fastest, peer) : world.recv(fastest, peer);
  return fastest[0];
}

void measure(Communicator& world, PairSpeed& pair, std::span<std::byte> buffer) {
  pair.latency = one_way_time(world, pair, buffer.first(8), 30);
  double time = 0;
  for (std::size_t bytes = kLargestProbe / 16; bytes <= kLargestProbe && time < kLongEnough.count(); bytes *= 4) {
    time = one_way_time(world, pair, buffer.first(bytes), 3);
    pair.bytes_per_second = static_cast<double>(bytes) / time;
  }
}

}  // namespace

std::vector<PairSpeed> measure_pairs(Communicator& world, const Topology& topology, std::vector<PairSpeed> pairs) {
  std::vector<double> figures(2 * pairs.size());
  std::vector<std::byte> buffer(kLargestProbe);
  std::vector<bool> done(pairs.size());
  while (std::ranges::count(done, false) > 0) {
    std::set<int> busy;
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      PairSpeed& pair = pairs[index];
      const std::array hosts{topology.host_of(pair.one), topology.host_of(pair.other)};
      if (done[index] || busy.contains(hosts[0]) || busy.contains(hosts[1])) continue;
      busy.insert(hosts.begin(), hosts.end());
      done[index] = true;
      if (world.rank() == pair.one || world.rank() == pair.other) measure(world, pair, buffer);
      figures[2 * index] = pair.latency;
      figures[2 * index + 1] = pair.bytes_per_second;
    }
    world.barrier();
  }
  world.all_reduce(figures, figures, Op::max);
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    pairs[index].latency = figures[2 * index];
    pairs[index].bytes_per_second = figures[2 * index + 1];
  }
  return pairs;
}

}  // namespace tutti::cli
