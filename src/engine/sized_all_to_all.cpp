#include "engine/sized_all_to_all.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tutti {
namespace {

/// Before each padded block, and a multiple of every element's size. It holds the block's bytes.
constexpr std::size_t kPrefix = 16;
/// Larger blocks are never padded, which bounds the memory and the bytes that are wasted.
constexpr std::size_t kLargestPadded = 256 << 10;

Estimate agreement_by(const Planner& planner) {
  return choose({Collective::all_reduce, 2 * sizeof(std::uint64_t)}, planner.topology(), planner.model()).best;
}

std::size_t total_of(const Blocks& blocks) { return std::reduce(blocks.counts.begin(), blocks.counts.end()); }

}  // namespace

std::unique_ptr<SizedAllToAll> SizedAllToAll::where_it_pays(const Group& group, Planner& planner) {
  if (planner.topology().hosts() == 1) return nullptr;
  Question question{.collective = Collective::all_to_all, .bytes = std::nullopt, .forced = group.settings.algorithm};
  const Estimate blind = choose(question, planner.topology(), planner.model()).best;
  question.bytes = 2 * kPrefix * group.size();
  const Estimate sized = choose(question, planner.topology(), planner.model()).best;
  const bool pays = sized.algorithm->name == question.forced || sized.time + agreement_by(planner).time < blind.time;
  return pays && sized.algorithm->trait == Trait::relays ? std::make_unique<SizedAllToAll>(group, planner) : nullptr;
}

SizedAllToAll::SizedAllToAll(const Group& group, Planner& planner)
    : group_(group),
      planner_(planner),
      shape_(shape_of(planner.topology())),
      agreement_call_{.collective = Collective::all_reduce, .input = largest_, .output = largest_} {}

Plan& SizedAllToAll::agree(const CheckedCall& checked) {
  const Call& call = *checked.call;
  const std::size_t element = size_of(checked.signature.type);
  largest_ = {element * std::ranges::max(call.input_blocks.counts),
              element * std::max(total_of(call.input_blocks), total_of(call.output_blocks))};
  current_ = &agreement_call_;
  if (agreement_) return *agreement_;

  // No program can make an uneven all_reduce, so none of its calls has this fingerprint.
  const CheckedCall agreement{
      &agreement_call_,
      {.collective = Collective::all_reduce, .uneven = true, .type = DataType::uint64, .op = Op::max, .count = 2},
      true};
  const Schedule schedule = agreement_by(planner_).algorithm->schedule(group_.rank, planner_.topology(), 0);
  agreement_ = compile(schedule, agreement, planner_.context());
  bind(*agreement_, agreement, planner_.context());
  return *agreement_;
}

Planner::Entry& SizedAllToAll::exchange(const CheckedCall& checked) {
  const std::size_t padded_bytes = kPrefix + largest_[0];
  const Algorithm& algorithm = choose_by_size(padded_bytes);
  current_ = checked.call;
  if (algorithm.trait != Trait::relays) return planner_.plan_by(algorithm, checked);

  pad(*checked.call, padded_bytes);
  current_ = &padded_call_;
  CheckedCall even{&padded_call_, checked.signature};
  even.signature.uneven = false;
  even.signature.count = padded_bytes / size_of(even.signature.type);
  return planner_.plan_by(algorithm, even);
}

const Algorithm& SizedAllToAll::choose_by_size(std::size_t padded_bytes) const {
  const Model& model = planner_.model();
  std::optional<Estimate> best;
  for (const Algorithm& algorithm : algorithms()) {
    const bool pads = algorithm.trait == Trait::relays;
    if (!algorithm.serves(Collective::all_to_all) || (pads && largest_[0] > kLargestPadded)) continue;
    if (algorithm.name == group_.settings.algorithm) return algorithm;
    const auto bytes = static_cast<double>(pads ? padded_bytes * group_.size() : largest_[1]);
    const Seconds copies(pads ? 2 * bytes * model.ranks_per_cpu / model.within_host.bandwidth : 0);
    const Seconds time = predict(algorithm, bytes, shape_, model).time() + copies;
    if (!best || is_faster(time, best->time)) best = {&algorithm, time};
  }
  return *best->algorithm;
}

void SizedAllToAll::pad(const Call& call, std::size_t padded_bytes) {
  const DataType type = call.input.type;
  sent_.assign(padded_bytes * group_.size(), {});
  received_.resize(sent_.size());
  lay_out(call.input_blocks, type, blocks_);
  for (int rank = 0; rank < group_.size(); ++rank) {
    std::byte* const padded = &sent_[rank * padded_bytes];
    std::memcpy(padded, &blocks_[rank].bytes, sizeof(std::size_t));
    std::copy_n(static_cast<const std::byte*>(call.input.data) + blocks_[rank].offset, blocks_[rank].bytes,
                padded + kPrefix);
  }
  const std::size_t count = sent_.size() / size_of(type);
  padded_call_ = {.collective = Collective::all_to_all,
                  .input = {sent_.data(), count, type},
                  .output = {received_.data(), count, type}};
}

std::optional<int> SizedAllToAll::finish(const CheckedCall& checked) {
  if (current_ != &padded_call_) return std::nullopt;
  const Call& call = *checked.call;
  const std::size_t padded_bytes = received_.size() / group_.size();
  lay_out(call.output_blocks, call.output.type, blocks_);
  for (int rank = 0; rank < group_.size(); ++rank) {
    const std::byte* const padded = &received_[rank * padded_bytes];
    if (std::memcmp(padded, &blocks_[rank].bytes, sizeof(std::size_t)) != 0) return rank;
    std::copy_n(padded + kPrefix, blocks_[rank].bytes,
                static_cast<std::byte*>(call.output.data) + blocks_[rank].offset);
  }
  return std::nullopt;
}

}  // namespace tutti
