#include "algorithms/choice.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/names.hpp"

namespace tutti {
namespace {

/// From one rank's giving up a CPU to the next one's running on it.
constexpr Seconds kContextSwitch{1e-6};
/// Of the time that a link stands idle. Under 1, so that of two algorithms that saturate it the brisker still wins.
constexpr double kShareMadeUp = 0.9;

/// Where ranks share CPUs, a call takes no less than one CPU needs for the work of all its ranks.
Prediction taking_turns(Prediction prediction, const Cost& cost, const Shape& shape, int ranks_per_cpu) {
  const double share_of_host = ranks_per_cpu / static_cast<double>(shape.ranks_per_host);
  prediction.overhead += std::max(share_of_host * cost.all_calls - cost.latency - cost.overhead, Seconds{});
  prediction.overhead += cost.steps * (ranks_per_cpu - 1) * kContextSwitch;
  prediction.bandwidth = std::max(prediction.bandwidth, share_of_host * cost.all_copies);
  return prediction;
}

/// A link that saves up credit passes the first tile at once, and makes up for the time that it stood idle.
Prediction bursting(Prediction prediction, const Cost& cost, const Model& model) {
  const Seconds link = cost.uplinks[Level::host];
  if (link == Seconds{}) return prediction;
  const Seconds credit(model.burst / model.between_hosts.bandwidth);
  prediction.fill -= std::min(credit, prediction.fill);
  const Seconds idle = prediction.time() - prediction.bandwidth;
  prediction.bandwidth -= std::min(credit, kShareMadeUp * std::min(idle, link));
  return prediction;
}

bool changes_the_fold(const Algorithm& algorithm) {
  return reduces(algorithm.collective) && algorithm.trait != Trait::rank_order;
}

std::string list_names(bool reproducible) {
  std::string list;
  for (const std::string_view name : algorithm_names())
    if (!reproducible || is_reproducible(name)) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

}  // namespace

Prediction predict(const Algorithm& algorithm, double bytes, const Shape& shape, const Model& model) {
  const Model sized = model.for_buffer(bytes);
  const Cost cost = algorithm.cost(Pricing(shape, sized, std::max(bytes, 1.0)));  // empty chunks travel too
  const Seconds busiest = std::max(cost.rank, std::ranges::max(cost.uplinks));
  const std::size_t tile = model.tiling(shape.ranks_per_host).tile_for(cost.chunk);
  const double tiles = std::max(1.0, cost.chunk / static_cast<double>(tile));
  const bool congested = cost.feeders > 1 && shape.hosts > 2;
  Prediction prediction{.steps = cost.steps,
                        .bytes_sent = bytes > 0 ? cost.sent : 0,
                        .tile = tile,
                        .latency = cost.latency + model.launch,
                        .bandwidth = busiest,
                        .overhead = cost.overhead,
                        .fill = std::max(cost.path - busiest, Seconds{}) / tiles};
  if (model.ranks_per_cpu > 1) prediction = taking_turns(prediction, cost, shape, model.ranks_per_cpu);
  prediction = bursting(prediction, cost, model);
  if (congested) prediction.overhead += model.congestion * cost.uplinks[Level::host];
  return prediction;
}

Choice choose(const Question& question, const Topology& topology, const Model& model) {
  const bool in_rank_order = question.rank_order && reduces(question.collective);
  const auto beats = [&](const Estimate& estimate, const std::optional<Estimate>& other) {
    if (!other || estimate.algorithm->name == question.forced) return true;
    return other->algorithm->name != question.forced && is_faster(estimate.time, other->time);
  };
  const Shape shape = shape_of(topology);
  std::optional<Estimate> best;
  std::optional<Estimate> runner_up;
  for (const Algorithm& algorithm : algorithms()) {
    if (!algorithm.serves(question.collective)) continue;
    if (!question.bytes && algorithm.trait == Trait::relays) continue;
    if (in_rank_order && changes_the_fold(algorithm) && algorithm.name != question.forced) continue;
    if (question.compressed && algorithm.repeats_folds && algorithm.name != question.forced) continue;
    const auto bytes = static_cast<double>(question.bytes.value_or(0));
    const Estimate estimate{&algorithm, predict(algorithm, bytes, shape, model).time()};
    if (beats(estimate, best))
      runner_up = std::exchange(best, estimate);
    else if (beats(estimate, runner_up))
      runner_up = estimate;
  }
  if (!best) refuse("{} is not a collective, so it has no algorithm", name(question.collective));
  return {*best, runner_up};
}

bool is_reproducible(std::string_view name) {
  return std::ranges::none_of(
      algorithms(), [&](const Algorithm& algorithm) { return algorithm.name == name && changes_the_fold(algorithm); });
}

void check_algorithm_name(std::string_view name, bool reproducible) {
  if (name.empty()) return;
  if (std::ranges::find(algorithms(), name, &Algorithm::name) == algorithms().end())
    refuse("\"{}\" is not an algorithm. Use one of: {}.", name, list_names(false));
  if (reproducible && !is_reproducible(name))
    refuse(
        "the algorithm {} does not fold in rank order, as TUTTI_REPRODUCIBLE asks. Unset one of the two, or use: {}.",
        name, list_names(true));
}

}  // namespace tutti
