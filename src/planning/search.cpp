#include "planning/search.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/units.hpp"

namespace tutti::planning {
namespace {

// Beyond these, matrices get too small or gain nothing more, and only the search grows.
constexpr int kMostTensorRanks = 64;
constexpr int kMostStages = 256;
constexpr int kMostContextRanks = 256;
constexpr int kMostExpertRanks = 1024;
constexpr int kFewestTokensOnARank = 1024;  // of a sequence that is split
constexpr int kLargestMicroBatch = 64;
constexpr int kMostInterleave = 8;
constexpr std::array kHostsThatShard = {1, 8};  // in hybrid sharding

/// Ascending, and none above `most`.
std::vector<int> divisors(double number, double most) {
  std::vector<int> found{1};
  for (int divisor = 2; divisor <= std::min(number, most); ++divisor)
    if (divides(divisor, number)) found.push_back(divisor);
  return found;
}

Mesh with(Mesh mesh, Strategy strategy, int ranks) {
  if (ranks > 1) mesh.push_back({strategy, ranks});
  return mesh;
}

int ranks_of(const Mesh& mesh) { return Layout{mesh}.ranks(); }

bool is_better(const Step& step, const Step& other) {
  return std::tuple(step.time(), step.memory.total()) < std::tuple(other.time(), other.memory.total());
}

/// Axes lie in the order tp, context, experts, data, pipeline: the more one sends, the nearer its ranks are.
class Search {
 public:
  Search(const TrainingJob& job, const Constraints& fixed, std::size_t rows, Network& network)
      : job_(job),
        fixed_(fixed),
        rows_(rows),
        network_(network),
        ranks_(static_cast<int>(job.hardware.cluster.shape.ranks)),
        batch_(fixed.global_batch.value()),
        data_ranks_(divisors(batch_ / fixed.micro_batch_size.value_or(1), ranks_)) {}

  Ranking run() {
    for (const bool may_idle : {false, true}) {
      for (const Mesh& inner : inner_meshes())
        for (int stages = 1; stages <= std::min<double>(job_.model.layers, kMostStages); ++stages)
          try_split(inner, stages, may_idle);
      if (!ranking_.steps.empty()) to_beat_ = ranking_.steps.front().time();
    }
    if (!ranking_.steps.empty()) return ranking_;
    if (!smallest_)
      refuse("no layout of up to {} ranks can run a global batch of {} with these flags.{}", ranks_, batch_,
             flaw_.empty() ? "" : " In the last that was tried, " + flaw_);
    refuse("no layout fits. The smallest, {}, needs {} on a rank, and {} can be used. Give it more ranks{}.",
           label(smallest_->first), format_bytes(smallest_->second), format_bytes(job_.hardware.device.usable_memory()),
           fixed_.recompute || fixed_.micro_batch_size ? ", or leave --recompute and --micro-batch-size open" : "");
  }

 private:
  /// All ways to split one layer. None copies keys and values, which not every framework can do.
  std::vector<Mesh> inner_meshes() const {
    const Transformer& model = job_.model;
    const double heads = model.is_generic() ? kMostTensorRanks : model.attention.key_value_heads;
    const double most_context = std::min<double>(job_.sequence / kFewestTokensOnARank, kMostContextRanks);
    const std::vector<int> expert_ranks = divisors(model.sparse_layers > 0 ? model.experts : 1, kMostExpertRanks);
    std::vector<Mesh> meshes;
    const auto add = [&](const Mesh& attention) {
      for (const int ranks : expert_ranks) meshes.push_back(with(attention, Strategy::moe, ranks));
    };
    for (const int tp : divisors(heads, kMostTensorRanks)) {
      const Mesh tensor = with({}, Strategy::tp, tp);
      for (const int context : divisors(job_.sequence, most_context)) {
        add(with(tensor, Strategy::cp, context));
        if (context > 1 && divides(tp * context, heads)) add(with(tensor, Strategy::ulysses, context));
      }
    }
    return meshes;
  }

  /// The most data-parallel ranks that the batch and the cluster allow; 0 if none.
  int data_ranks_for(const Mesh& inner, int stages, bool may_idle) const {
    const int experts = Layout{inner}.along(Strategy::moe);
    const int others = ranks_of(inner) / experts;
    const int room = ranks_ / others / stages;
    for (auto ranks = std::ranges::upper_bound(data_ranks_, room); ranks != data_ranks_.begin();) {
      if (*--ranks % experts != 0) continue;
      const bool idles = *ranks * others * stages < ranks_;
      return idles == may_idle ? *ranks / experts : 0;
    }
    return 0;
  }

  std::vector<Mesh> data_parallel_meshes(const Mesh& inner, int ranks) const {
    if (ranks == 1) {  // context and expert ranks can still shard the optimizer among themselves
      Mesh mesh = inner;
      if (ranks_of(inner) > Layout{inner}.along(Strategy::tp)) mesh.push_back({Strategy::zero1, 1});
      return {mesh};
    }
    std::vector<Mesh> meshes;
    for (const Strategy strategy : {Strategy::zero1, Strategy::fsdp, Strategy::ddp, Strategy::zero2})
      meshes.push_back(with(inner, strategy, ranks));
    int previous = 1;
    for (const int hosts : kHostsThatShard) {
      const auto room = static_cast<int>(hosts * job_.hardware.cluster.shape.ranks_per_host / ranks_of(inner));
      const int shards = std::gcd(ranks, room);
      if (shards <= previous || shards == ranks) continue;
      meshes.push_back(with(with(inner, Strategy::fsdp, shards), Strategy::ddp, ranks / shards));
      previous = shards;
    }
    return meshes;
  }

  void try_split(const Mesh& inner, int stages, bool may_idle) {
    const int data_ranks = data_ranks_for(inner, stages, may_idle);
    if (data_ranks == 0) return;
    std::optional<Step> best;
    for (const Mesh& data : data_parallel_meshes(inner, data_ranks)) {
      const Mesh mesh = with(data, Strategy::pp, stages);
      try_mesh(mesh.empty() ? Mesh{{Strategy::ddp, 1}} : mesh, best);
    }
    if (!best || best->time() >= to_beat_) return;
    std::vector<Step>& steps = ranking_.steps;
    steps.insert(std::ranges::upper_bound(steps, *best, is_better), *best);
    if (steps.size() > rows_) steps.pop_back();
  }

  std::vector<int> micro_batch_sizes_for(double sequences) const {
    if (fixed_.micro_batch_size) return {static_cast<int>(*fixed_.micro_batch_size)};
    return divisors(sequences, kLargestMicroBatch);
  }

  /// Those that cut the longer or the shorter stages into equal runs.
  std::vector<int> interleaves_for(int stages) const {
    if (fixed_.interleave || stages == 1) return {static_cast<int>(fixed_.interleave.value_or(1))};
    const double layers = job_.model.layers / stages;
    std::vector<int> both;
    std::ranges::set_union(divisors(std::floor(layers), kMostInterleave), divisors(std::ceil(layers), kMostInterleave),
                           std::back_inserter(both));
    return both;
  }

  void try_mesh(const Mesh& mesh, std::optional<Step>& best) {
    Layout layout{mesh};
    layout.sequence_parallel = layout.along(Strategy::tp) > 1 && fixed_.sequence_parallel.value_or(true);
    const int stages = layout.along(Strategy::pp);
    const double sequences = batch_ / layout.data_ranks();
    const std::vector<int> interleaves = interleaves_for(stages);
    bool runs = false;
    bool fits = false;
    for (const int size : micro_batch_sizes_for(sequences)) {
      layout.micro_batch_size = size;
      layout.micro_batches = sequences / size;
      bool size_fits = false;
      for (const int interleave : interleaves) {
        layout.interleave = interleave;
        if (std::optional<std::string> flaw = flaw_in(job_, layout)) {
          flaw_ = std::move(*flaw);
          break;  // more interleaving mends nothing
        }
        runs = true;
        const std::optional<Memory> memory = make_fit(layout);
        if (!memory && interleave == 1) break;  // any interleaving takes more memory, though more of it takes less
        if (!memory) continue;
        fits = size_fits = true;
        try_layout(layout, *memory, best);
      }
      if (!size_fits) break;  // larger micro-batches take more memory
    }
    ranking_.meshes += runs ? 1 : 0;
    ranking_.meshes_that_fit += fits ? 1 : 0;
  }

  /// Sets the least recomputation with which the layout fits.
  std::optional<Memory> make_fit(Layout& layout) {
    for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
      if (fixed_.recompute.value_or(recompute) != recompute) continue;
      layout.recompute = recompute;
      const Memory memory = memory_of(job_, layout);
      if (memory.fits(job_.hardware.device).value()) return memory;
      if (!smallest_ || memory.total() < smallest_->second) smallest_ = {layout.mesh, memory.total()};
    }
    return std::nullopt;
  }

  void try_layout(const Layout& layout, const Memory& memory, std::optional<Step>& best) {
    const Compute compute = compute_of(job_, layout);
    const Seconds at_least = compute.total() + compute.bubble;
    if (at_least > to_beat_ || (best && at_least > best->time())) return;
    if (ranking_.steps.size() == rows_ && at_least > ranking_.steps.back().time()) return;
    Step step = step_of(layout, memory, compute, network_);
    if (!best || is_better(step, *best)) best = std::move(step);
  }

  const TrainingJob& job_;
  const Constraints& fixed_;
  std::size_t rows_;
  Network& network_;
  int ranks_;
  double batch_;
  std::vector<int> data_ranks_;  // all that the batch can be divided among
  Ranking ranking_;
  Seconds to_beat_ = Seconds::max();                 // by a layout that leaves ranks idle
  std::optional<std::pair<Mesh, double>> smallest_;  // of those that do not fit, with its bytes
  std::string flaw_;                                 // of the latest layout that cannot run
};

}  // namespace

Ranking search(const TrainingJob& job, const Constraints& constraints, std::size_t rows, Network& network) {
  Ranking ranking = Search(job, constraints, std::max<std::size_t>(rows, 2), network).run();
  if (ranking.steps.size() > 1) ranking.runner_up = ranking.steps[1];
  if (ranking.steps.size() > rows) ranking.steps.pop_back();
  return ranking;
}

}  // namespace tutti::planning
