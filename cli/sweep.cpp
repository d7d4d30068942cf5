// A round rewrites the input, as a training step does, meets at a barrier, and times a burst of calls on the slowest
// rank. A measurement is the median over rounds.
#include "sweep.hpp"

#include <tutti/init.hpp>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <set>
#include <sstream>

#include "algorithms/algorithm.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/units.hpp"
#include "communicator/member.hpp"
#include "job.hpp"

namespace tutti::cli {
namespace {

// Algorithms take this many turns each, so that a spell of noise does not fall on one alone.
constexpr int kTurns = 3;
constexpr int kMostRoundsPerTurn = 33;
// A burst hides the skew of the barrier, and outlasts the credit that an idle, rate-limited link has saved up.
constexpr Seconds kBurstTime{20e-3};
constexpr double kMostCallsPerBurst = 100;
// Within a host, larger calls are timed one by one: a burst would find the input in its readers' caches.
constexpr std::size_t kBurstBelowBytes = 4096;
constexpr std::size_t kLongestTransports = 512;  // one rank's names of them

Seconds median_of(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

// One algorithm's rounds.
class Series {
 public:
  /// The calls are NCCL's if that is given.
  Series(Communicator& group, const Nccl* nccl, Communicator& referee, Trial& trial)
      : group_(group),
        nccl_(nccl),
        referee_(referee),
        trial_(trial),
        bursts_(trial.on_device() || trial.bytes() < kBurstBelowBytes || topology_of(group).hosts() > 1) {
    if (trial.on_device()) group_.prepare_device();  // whose own calls the ledger would count
    const Ledger before = group_.ledger();
    checked_call();  // which also opens connections and makes the plan
    const Ledger added = difference(group_.ledger(), before);
    if (!added.empty()) chosen_ = std::ranges::max_element(added, {}, &LedgerEntry::calls)->algorithm;
  }

  void take_turn(Seconds budget) {
    int calls = 1;
    const std::ptrdiff_t before = std::ssize(times_);
    for (int round = 0; round < kMostRoundsPerTurn && (round == 0 || budget > Seconds{}); ++round) {
      if (bursts_ && !times_.empty())
        calls = static_cast<int>(std::clamp(kBurstTime / times_.back(), 1.0, kMostCallsPerBurst));
      budget -= run_round(calls);
    }
    turns_.push_back(median_of({times_.begin() + before, times_.end()}));
    if (calls == 1)
      check();
    else
      checked_call();  // in place, a burst feeds its results back in
  }

  Measurement result(const Workload& workload, std::size_t count, const std::string& algorithm) {
    std::array wrong = {wrong_};
    referee_.all_reduce(wrong, wrong);
    const Seconds time = median_of(times_);
    const auto [fastest, slowest] = std::ranges::minmax(turns_);
    return {workload.collective,           workload.type, workload.op, count, algorithm, chosen_, time, wrong[0],
            (slowest - fastest) / time / 2};
  }

 private:
  Seconds run_round(int calls) {
    const Instant began = Clock::now();
    trial_.rewrite_input();
    referee_.barrier();
    const Instant start = Clock::now();
    make_calls(calls);
    std::array slowest = {since(start).count() / calls, since(began).count()};
    referee_.all_reduce(slowest, slowest, Op::max);  // so all ranks also decide alike
    times_.emplace_back(slowest[0]);
    return Seconds(slowest[1]);
  }

  void make_calls(int calls) {
    for (int call = 0; call < calls; ++call) nccl_ != nullptr ? trial_.make_call(*nccl_) : trial_.make_call(group_);
    trial_.finish_calls();
  }

  void check() {
    trial_.confirm_calls();
    wrong_ = std::max<std::uint64_t>(wrong_, trial_.count_wrong());
  }

  void checked_call() {
    trial_.rewrite_input();
    make_calls(1);
    check();
  }

  Communicator& group_;
  const Nccl* nccl_;
  Communicator& referee_;
  Trial& trial_;
  bool bursts_;
  std::string chosen_;
  std::vector<Seconds> times_;
  std::vector<Seconds> turns_;  // the median of each
  std::uint64_t wrong_ = 0;
};

}  // namespace

std::vector<std::string> algorithms_of(std::span<const Collective> collectives) {
  std::vector<std::string> names;
  for (const Algorithm& algorithm : algorithms())
    for (const Collective collective : collectives)
      if (algorithm.serves(collective) && std::ranges::count(names, algorithm.name) == 0)
        names.emplace_back(algorithm.name);
  return names;
}

std::vector<std::uint64_t> geometric_sizes(std::uint64_t first, std::uint64_t last, int factor) {
  std::vector<std::uint64_t> sizes = {first};
  while (sizes.back() <= last / factor && sizes.back() < last)
    sizes.push_back(std::max<std::uint64_t>(sizes.back() * factor, 1));
  return sizes;
}

Sweeper::Sweeper(Communicator& world, std::span<const std::string> algorithms, Seconds time_per_cell,
                 std::span<const int> ranks, const Nccl* nccl)
    : time_per_cell_(time_per_cell), nccl_(nccl) {
  const auto join = [&](const std::string& name, const std::string& algorithm) -> std::optional<Communicator> {
    world.barrier();  // no rank is still in an earlier rendezvous
    // Results are checked exactly, and a link's speed is read from the bytes of the buffer.
    Communicator all = init({.name = name, .settings = {{"ALGORITHM", algorithm}, {"COMPRESSION", "none"}}});
    if (ranks.empty()) return all;
    return all.split(std::ranges::find(ranks, all.rank()) == ranks.end() ? -1 : 0, 0, name);
  };
  referee_ = join("referee", std::string(kAutomatic));
  for (const std::string& algorithm : algorithms)
    if (std::optional<Communicator> group = join(algorithm, algorithm)) groups_.emplace(algorithm, std::move(*group));
}

std::vector<Measurement> Sweeper::measure(const Workload& workload, std::size_t count,
                                          std::span<const std::string> algorithms) {
  if (!referee_ || algorithms.empty()) return {};
  Trial trial(workload, count, referee_->rank(), referee_->size());
  std::vector<Series> all;
  all.reserve(algorithms.size());
  for (const std::string& algorithm : algorithms)
    algorithm == kNccl ? all.emplace_back(*referee_, nccl_, *referee_, trial)
                       : all.emplace_back(groups_.at(algorithm), nullptr, *referee_, trial);
  for (int turn = 0; turn < kTurns; ++turn)
    for (Series& series : all) series.take_turn(time_per_cell_ / kTurns);
  std::vector<Measurement> measurements(all.size());
  for (std::size_t index = 0; index < all.size(); ++index)
    measurements[index] = all[index].result(workload, count, algorithms[index]);
  return measurements;
}

std::string Sweeper::transports() {
  std::set<std::string> names;
  for (const auto& [algorithm, group] : groups_)
    for (int peer = 0; peer < group.size(); ++peer) names.insert(group.member().engine().transport(peer));
  std::string lines;
  for (const std::string& name : names) lines += name + "\n";
  lines.resize(kLongestTransports, '\n');
  // Not an all_gather, which would show in the log beside the one that is measured.
  std::string all(lines.size() * referee_->size(), '\0');
  all.replace(lines.size() * referee_->rank(), lines.size(), lines);
  const Output bytes(all.data(), all.size(), DataType::uint8);
  referee_->all_reduce(bytes, bytes, Op::bit_or);

  std::istringstream stream(all);
  for (std::string name; std::getline(stream, name);) names.insert(name);
  names.erase("");
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : " and ") + name;
  return text.empty() ? "none" : text;
}

Progress::Progress(const Communicator& world, std::size_t steps)
    : shown_(world.rank() == 0 && isatty(STDERR_FILENO) != 0), steps_(steps) {}

void Progress::begin_step(Collective collective, std::size_t bytes) {
  clear();
  if (shown_)
    fmt::print(stderr, "[{}/{}] {}, {}", ++begun_, steps_, label_of(collective),
               format_bytes(static_cast<double>(bytes)));
}

void Progress::clear() const {
  if (shown_) std::fputs("\r\033[K", stderr);
}

}  // namespace tutti::cli
