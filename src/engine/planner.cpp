#include "engine/planner.hpp"

#include <algorithm>
#include <bit>

#include "base/units.hpp"
#include "cost/compression.hpp"
#include "os/cpus.hpp"

namespace tutti {
namespace {

/// A training step has tens of different calls.
constexpr std::size_t kMostPlans = 512;
static_assert(Tiling::kCeiling <= kLargestTile, "a link must carry every tile");

/// Whether partial results may well overflow the type, in which they would travel, though the result fits.
bool outgrows_its_type(const Signature& signature) {
  const bool eight_bits = signature.type == DataType::float8_e4m3 || signature.type == DataType::float8_e5m2;
  return eight_bits ? signature.op != Op::min && signature.op != Op::max
                    : signature.type == DataType::float16 && signature.op == Op::avg;
}

/// Whether every order of folding gives the same bits.
bool is_exact(const Signature& signature) {
  return signature.type < DataType::float8_e4m3 || signature.op == Op::min || signature.op == Op::max;
}

/// Twice what a link must carry to stay busy until a turn's first tile has come through the next rank.
std::size_t tiles_per_turn(const Group& group, const Topology& topology, const Model& model, const Tiling& tiling) {
  constexpr double kLongestTurn = 16 << 20;  // bytes: trades memory against the rate over the longest ways
  const Tier widest = model.across(topology.levels().back());
  const Seconds round_trip = std::max(group.known_round_trip(topology), 2 * widest.latency);
  if (topology.hosts() == 1 || round_trip < kLongRoundTrip) return kTilesPerTurn;
  const double in_flight = std::min(round_trip.count() * widest.bandwidth, kLongestTurn);
  return std::max(kTilesPerTurn, std::bit_ceil(static_cast<std::size_t>(in_flight / tiling.largest)));
}

}  // namespace

PlanContext context_of(const Group& group) {
  const Topology topology = group.topology();
  std::vector<bool> remote(group.size());
  for (int rank = 0; rank < group.size(); ++rank) remote[rank] = topology.host_of(rank) != topology.host_of(group.rank);
  const Model model = model_of(group);
  PlanContext context{group.rank, group.size(), remote, fast_cache_bytes(group.cache_bytes),
                      model.tiling(topology.most_ranks_on_a_host())};
  context.tiles_per_turn = tiles_per_turn(group, topology, model, context.tiling);
  return context;
}

Model model_of(const Group& group) {
  const bool shared_memory = group.settings.transport != Transport::tcp &&
                             group.settings.transport != Transport::fabric && group.all_share_memory();
  Model model = group.profile.empty() ? default_model(shared_memory, group.one_kernel)
                                      : parse_profile(group.profile, "TUTTI_PROFILE");
  model.ranks_per_cpu = group.most_ranks_per_cpu;
  if (group.core_cache_bytes > 0) model.core_cache = static_cast<double>(group.core_cache_bytes);
  return model;
}

Planner::Planner(const Group& group, Stats& stats, const Model& model, PlanContext context)
    : group_(group),
      stats_(stats),
      topology_(model.tiers_of(group.topology())),
      model_(model),
      context_(std::move(context)),
      by_call_(kMostPlans),
      by_shape_(kMostPlans) {
  if (!group.settings.algorithm.empty()) check_algorithm_name(group.settings.algorithm, group.settings.reproducible);
  if (context_.tiles_per_turn > kTilesPerTurn && group.rank == 0)
    group.log()(LogLevel::info, "the hosts are far apart: a step may run {} ahead of the next",
                format_bytes(static_cast<double>(context_.tiles_per_turn) * context_.tiling.largest));
}

// Counts share a plan if they are within a power of two, or uneven. So a program that alternates a small call and a
// large one binds neither anew.
void Planner::look_up(const CheckedCall& checked) {
  const auto by_shape = [&] {
    const Method method = choose_for(checked);
    Key shape{checked.signature, checked.in_place, method.compressed.has_value(), method.algorithm};
    shape.signature.count = checked.signature.uneven ? 0 : std::bit_width(checked.signature.count);
    return by_shape_.get(shape, [&] { return make(checked, method); });
  };
  last_ = nullptr;
  last_call_ = {checked.signature, checked.in_place};
  last_ = by_call_.get(last_call_, by_shape).get();
}

Planner::Entry& Planner::plan_by(const Algorithm& algorithm, const CheckedCall& checked) {
  Key any_count{checked.signature, checked.in_place, false, &algorithm};
  any_count.signature.count = 0;
  Entry& entry = *by_shape_.get(any_count, [&] { return make(checked, {&algorithm, std::nullopt}); });
  bind(entry.plan, checked, context_);
  entry.bound_count = checked.signature.count;
  return entry;
}

Planner::Method Planner::choose_for(const CheckedCall& checked) {
  const Signature& signature = checked.signature;
  const bool may_relay = group_.settings.reorder || (model_.contention > 0 && is_exact(signature));
  const bool rank_order =
      group_.settings.reproducible || (topology_.hosts() == 1 && !may_relay) || outgrows_its_type(signature);
  Question question{.collective = signature.collective,
                    .bytes = agreed_bytes(checked, group_.size()),
                    .rank_order = rank_order,
                    .forced = group_.settings.algorithm};
  Choice choice = choose(question, topology_, model_);
  std::optional<Model> compressed = compressed_model_for(checked);
  if (compressed) {
    question.compressed = true;
    const Choice other = choose(question, topology_, *compressed);
    const bool is_better = !other.best.algorithm->repeats_folds && !is_faster(choice.best.time, other.best.time);
    is_better ? void(choice = other) : compressed.reset();
  }
  const auto describe = [](const Estimate& estimate) {
    return fmt::format("{} (predicted {})", estimate.algorithm->name, format_time(estimate.time));
  };
  // All ranks choose alike, so one speaks for them.
  if (announced_.emplace(signature.collective, choice.best.algorithm, compressed.has_value()).second)
    group_.log()(group_.rank == 0 ? LogLevel::info : LogLevel::trace, "{} uses algorithm {}{}{}", to_string(signature),
                 describe(choice.best), compressed ? ", compressed" : "",
                 choice.runner_up ? "; runner-up " + describe(*choice.runner_up) : "");
  return {choice.best.algorithm, compressed};
}

std::optional<Model> Planner::compressed_model_for(const CheckedCall& checked) {
  const Compression compression = compression_of(checked.signature, group_.settings.compression);
  if (compression == Compression::none) return std::nullopt;
  if (agreed_bytes(checked, group_.size()).value_or(kSmallestCompressed) < kSmallestCompressed) return std::nullopt;
  auto compressed = compressed_model(model_, shape_of(topology_), compression, checked.signature.type);
  if (!compressed || !checked.signature.on_device) return compressed;
  if (!std::exchange(warned_of_gpu_, true) && group_.rank == 0)
    group_.log()(LogLevel::warn, "TUTTI_COMPRESSION is {}, but buffers on a GPU travel uncompressed.",
                 name(compression));
  return std::nullopt;
}

PortCodec Planner::codec_of(const Signature& signature, const Model& compressed) const {
  PortCodec codec{compression_of(signature, group_.settings.compression), std::vector<bool>(group_.size())};
  for (int peer = 0; peer < group_.size(); ++peer)
    codec.peers[peer] = compressed.across(topology_.level_between(group_.rank, peer)).wire_share < 1;
  return codec;
}

std::shared_ptr<Planner::Entry> Planner::make(const CheckedCall& checked, const Method& method) {
  const Algorithm& algorithm = *method.algorithm;
  const Schedule schedule = algorithm.schedule(group_.rank, topology_, checked.signature.root);
  Account& account = stats_.account(checked.signature.collective, algorithm.name);
  Entry entry{{algorithm.name, &account, schedule.communication_rounds()},
              method.compressed ? compile(schedule, checked, context_, codec_of(checked.signature, *method.compressed))
                                : compile(schedule, checked, context_)};
  for (Port& port : entry.plan.ports) port.bytes = &account.bytes(port.outbound, port.remote);
  return std::make_shared<Entry>(std::move(entry));
}

}  // namespace tutti
