#include "doctor.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <future>

#include "base/clock.hpp"
#include "command.hpp"
#include "communicator/member.hpp"
#include "job.hpp"
#include "os/cpus.hpp"
#include "rpc/endpoint.hpp"

namespace tutti::cli {
namespace {

constexpr Seconds kPatience{5};
constexpr Seconds kLongestMeasurement{30};  // of one pair: enough for a link of 1 Mbit/s
constexpr int kKnocksAtOnce = 32;
constexpr int kMostRanksForAllPairs = 16;

std::string obstacle_in(const RpcResult& answer) {
  switch (answer.outcome) {
    case RpcResult::Outcome::answered:
    case RpcResult::Outcome::no_service: return {};
    case RpcResult::Outcome::gone: return "its port refuses connections";
    case RpcResult::Outcome::silent: return "it takes connections but does not answer";
    case RpcResult::Outcome::unreachable: return "none of its addresses answers";
    case RpcResult::Outcome::failed: break;
  }
  return answer.message.text;
}

std::vector<std::string> knock_on_all(const Group& group) {
  std::vector<std::string> obstacles(group.size());
  for (int first = 0; group.endpoint && first < group.size(); first += kKnocksAtOnce) {
    std::vector<std::future<RpcResult>> knocks;
    for (int peer = first; peer < std::min(first + kKnocksAtOnce, group.size()); ++peer)
      knocks.push_back(group.endpoint->ask(group.peer(peer), "doctor", {}, kPatience));
    std::ranges::transform(knocks, obstacles.begin() + first, [](auto& knock) { return obstacle_in(knock.get()); });
  }
  return obstacles;
}

Checkup examine(const Group& group) {
  rlimit files{};
  rlimit locked{};
  getrlimit(RLIMIT_NOFILE, &files);
  getrlimit(RLIMIT_MEMLOCK, &locked);
  return {.cpus = allowed_cpus().size(),
          .quota_millicpus = static_cast<std::uint64_t>(cpu_quota().cpus * 1e3),
          .ranks_per_cpu = group.ranks_per_cpu,
          .cache_bytes = group.cache_bytes,
          .open_files = files.rlim_cur,
          .locked_bytes = locked.rlim_cur,
          .obstacles = knock_on_all(group)};
}

// Not a collective, which might need any of the links that cannot open.
std::vector<Checkup> collect(Communicator& world, const Checkup& own) {
  std::string bytes = pack(own);
  std::array<std::uint64_t, 1> length{bytes.size()};
  if (world.rank() != 0) {
    world.send(length, 0, 0);
    world.send(bytes, 0, 1);
    return {};
  }
  std::vector<Checkup> checkups(world.size(), own);
  for (int heard = 1; heard < world.size(); ++heard) {
    const int source = world.recv(length, kAnySource, 0).source;
    bytes.resize(length[0]);
    world.recv(bytes, source, 1);
    checkups[source] = unpack<Checkup>(bytes).value();
  }
  return checkups;
}

bool unhindered(const Checkup& checkup) { return std::ranges::all_of(checkup.obstacles, &std::string::empty); }

bool all_can_be_reached(Communicator& world, const std::vector<Checkup>& checkups) {
  std::array verdict{std::ranges::all_of(checkups, unhindered)};
  if (world.rank() != 0) world.recv(verdict, 0);
  for (int peer = 1; world.rank() == 0 && peer < world.size(); ++peer) world.send(verdict, peer);
  return verdict[0];
}

// To have met at rank 0 is not to reach it: a firewall may open MASTER_PORT alone. Each rank then reports for itself.
bool compare_notes(Communicator& world, const Checkup& own) {
  const Group& group = world.member().group();
  const int rounds_of_knocks = (world.size() + kKnocksAtOnce - 1) / kKnocksAtOnce;
  world.set_timeout(std::min(group.settings.timeout, (rounds_of_knocks + 1) * kPatience));
  try {
    return all_can_be_reached(world, collect(world, own));
  } catch (const Error&) {
    if (unhindered(own)) throw;
    throw SystemError(own_findings(group, own));
  }
}

// In a large job: each rank with the first of its host, and the first ranks with each other.
std::vector<PairSpeed> pairs_to_measure(const Topology& topology) {
  const auto first_of = [&](int rank) { return topology.ranks_on(topology.host_of(rank)).front(); };
  std::vector<PairSpeed> pairs;
  for (int one = 0; one < topology.size(); ++one)
    for (int other = one + 1; other < topology.size(); ++other)
      if (topology.size() <= kMostRanksForAllPairs || first_of(other) == one || first_of(one) == other ||
          (first_of(one) == one && first_of(other) == other))
        pairs.push_back({one, other});
  return pairs;
}

int run_doctor(Communicator& world) {
  const Group& group = world.member().group();
  Checkup own = examine(group);
  const bool reachable = compare_notes(world, own);
  world.set_timeout(std::min(group.settings.timeout, kLongestMeasurement));
  const Topology topology = group.topology();
  const std::vector<PairSpeed> speeds =
      reachable ? measure_pairs(world, topology, pairs_to_measure(topology)) : std::vector<PairSpeed>{};
  for (int peer = 0; peer < group.size(); ++peer) own.transports.push_back(world.member().engine().transport(peer));
  const std::vector<Checkup> checkups = collect(world, own);
  if (world.rank() == 0) {
    const Software software = reachable ? examine_software(group.settings) : Software{};  // else the others are waiting
    fmt::print("{}", doctors_report(group, checkups, speeds, software));
  }
  std::fflush(stdout);
  if (reachable) return 0;
  // A launcher may end the job as soon as one rank fails, so the others wait until the report is out.
  all_can_be_reached(world, checkups);
  throw SystemError("some ranks cannot reach each other. Rank 0's report says which.");
}

}  // namespace

Command doctor_command() {
  static std::string ranks;
  return {.name = "doctor",
          .help = "Check a job's hosts, limits, links, PyTorch and GPUs",
          .example = "tutti doctor -n 4\nsrun -N 8 tutti doctor",
          .flags = {{"-n,--ranks", &ranks, kRanksHelp}},
          .run = [] { return run_job({.ranks_flag = ranks, .body = run_doctor}); }};
}

}  // namespace tutti::cli
