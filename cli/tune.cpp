// Measures from the inside out: the ranks of one host alone, which gives the tier within hosts; then those of one rack
// or site, or all ranks where there are none, for the tier between hosts; then the uplinks above.
#include <algorithm>
#include <cstdlib>

#include "base/units.hpp"
#include "bootstrap/locate_hosts.hpp"
#include "command.hpp"
#include "communicator/member.hpp"
#include "cost/profile.hpp"
#include "fit.hpp"
#include "job.hpp"
#include "os/files.hpp"
#include "sweep.hpp"
#include "tiers.hpp"

namespace tutti::cli {
namespace {

// One that folds and one that only moves, so that the two costs can be told apart.
constexpr std::array kCollectivesToFit = {Collective::all_reduce, Collective::all_gather};
constexpr std::uint64_t kSmallest = 16;
constexpr int kFactor = 8;
constexpr Seconds kTimePerCell{45e-3};
// An algorithm goes no further once a call takes this long: its bandwidth shows by then.
constexpr Seconds kLongEnough{15e-3};

struct TuneFlags {
  std::string ranks;
  std::string output = "tutti-profile.json";
  std::string largest = "32MiB";
};

std::vector<Measurement> measure(Communicator& world, std::span<const int> ranks, std::uint64_t largest) {
  const int size = static_cast<int>(ranks.size());
  const std::vector<std::uint64_t> sizes = geometric_sizes(kSmallest, largest, kFactor);
  Sweeper sweeper(world, algorithms_of(kCollectivesToFit), kTimePerCell,
                  size == world.size() ? std::span<const int>() : ranks);
  Progress progress(world, kCollectivesToFit.size() * sizes.size());
  std::vector<Measurement> all;
  for (const Collective collective : kCollectivesToFit) {
    const Workload workload{.collective = collective};
    std::vector<std::string> algorithms = algorithms_of({&collective, 1});
    for (const std::uint64_t bytes : sizes) {
      progress.begin_step(collective, bytes);
      for (const Measurement& one : sweeper.measure(workload, workload.count_for(bytes, size), algorithms)) {
        if (one.wrong > 0) throw SystemError(fmt::format("{} by {} gave a wrong result.", one.title(), one.algorithm));
        if (one.time > kLongEnough) std::erase(algorithms, one.algorithm);
        all.push_back(one);
      }
    }
  }
  world.barrier();
  return all;
}

void report(const Communicator& world, std::string_view title, const Tier& tier, std::string_view remark) {
  if (world.rank() == 0)
    fmt::print("{:<15}latency {}, bandwidth {}; {}\n", title, format_time(tier.latency),
               format_bandwidth(tier.bandwidth), remark);
}

/// The first of those with the most domains of `unit`.
std::span<const int> fullest(const Topology& topology, Level level, Level unit) {
  std::span<const int> found = topology.ranks_in(level, 0);
  for (int domain = 1; domain < topology.domains(level); ++domain)
    if (topology.domains_among(unit, topology.ranks_in(level, domain)) > topology.domains_among(unit, found))
      found = topology.ranks_in(level, domain);
  return found;
}

// Fits the slowest tier among `ranks`. The result reaches every rank.
Model tune_tier(Communicator& world, const Topology& topology, std::span<const int> ranks, std::uint64_t largest,
                Model model) {
  const std::vector<Measurement> measurements = measure(world, ranks, largest);
  const Shape shape = shape_of(topology.among(ranks));
  if (world.rank() == ranks.front()) model = fit(model, shape, measurements);
  struct {
    Model model;
    double error;
  } found{model, median_error(model, shape, measurements)};
  world.broadcast(std::as_writable_bytes(std::span(&found, 1)), ranks.front());
  report(world, shape.hosts > 1 ? "Between hosts" : "Within a host",
         shape.hosts > 1 ? found.model.between_hosts : found.model.within_host,
         fmt::format("the model is a median of {:.0f}% off the measurements", found.error * 100));
  return found.model;
}

void tune_uplinks(Communicator& world, const FoundTiers& found, Model& model) {
  for (const Level level : kAboveHost) {
    if (!found.topology.has(level)) continue;
    const PairSpeed& pair = found.slowest[level];
    model.uplink(level) = {std::max(Seconds(pair.latency), model.between_hosts.latency),
                           measure_uplink(world, found.topology, level, pair), model.between_hosts.overhead};
    report(world, "Between " + plural_key(level), model.uplink(level),
           fmt::format("{} {}, the largest of {} hosts", found.topology.domains(level), plural_key(level),
                       shape_of(found.topology).others[level].size));
  }
}

int tune(Communicator& world, const std::string& output, std::uint64_t largest) {
  const FoundTiers found = find_tiers(world, topology_of(world));
  const Topology& topology = found.topology;
  const auto lowest = std::ranges::upper_bound(topology.levels(), Level::host);
  const auto near_hosts =
      lowest == topology.levels().end() ? topology.order() : fullest(topology, *lowest, Level::host);
  Model model = untuned_model(world);
  if (topology.most_ranks_on_a_host() > 1)
    model = tune_tier(world, topology, fullest(topology, Level::host, Level::rank), largest, model);
  if (topology.hosts() > 1) model = tune_tier(world, topology, near_hosts, largest, model);
  tune_uplinks(world, found, model);
  if (world.rank() != 0) return 0;
  write_file(output, format_profile(model, topology, distinct_labels(world.member().group(), topology)));
  if (topology.most_ranks_on_a_host() == 1) fmt::print("Within a host  not measured: each host has one rank\n");
  if (topology.hosts() == 1) fmt::print("Between hosts  not measured: all ranks are on one host\n");
  if (topology.hosts() > kMostHostsForTiers)
    fmt::print("Racks and sites are sought among up to {} hosts. Add any to the file.\n", kMostHostsForTiers);
  fmt::print("Saved. Use it with TUTTI_PROFILE={}\n", output);
  return 0;
}

int run(const TuneFlags& flags) {
  constexpr std::uint64_t kLeastLargest = 64 << 10;
  const std::uint64_t largest = parse_flag("-e", flags.largest, parse_bytes);
  if (largest < kLeastLargest)
    refuse("-e must be at least {}, or bandwidth will not show.", format_bytes(kLeastLargest));
  unsetenv("TUTTI_PROFILE");       // it may name the file that is about to be made
  unsetenv("TUTTI_REPRODUCIBLE");  // which would refuse most algorithms
  return run_job({.ranks_flag = flags.ranks,
                  .body = [&](Communicator& world) { return tune(world, flags.output, largest); },
                  .prepare =
                      [&](const Shape& shape) {
                        if (shape.ranks < 2) refuse("one rank has no link to measure. Start two or more.");
                        check_writable(flags.output);
                      }});
}

}  // namespace

Command tune_command() {
  static TuneFlags flags;
  return {
      .name = "tune",
      .help = "Measure this job's links and save a profile for the cost model",
      .example = "tutti tune -n 8\nsrun -N 4 --ntasks-per-node 8 tutti tune -o cluster.json",
      .flags = {{"-n,--ranks", &flags.ranks, kRanksHelp},
                {"-o,--output", &flags.output, "Where rank 0 saves the profile"},
                {"-e,--max-bytes", &flags.largest, "The largest size to measure"}},
      .run = [] { return run(flags); },
  };
}

}  // namespace tutti::cli
