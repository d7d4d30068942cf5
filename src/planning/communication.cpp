#include "planning/communication.hpp"

#include <algorithm>
#include <cmath>

#include "algorithms/choice.hpp"

namespace tutti::planning {
namespace {

constexpr double kBucketBytes = 25 << 20;  // what PyTorch's DDP puts in one all_reduce

/// Lists the calls that one rank of a stage makes along each axis.
class Calls {
 public:
  Calls(const TrainingJob& job, const Layout& layout, const Stage& stage)
      : job_(job),
        layout_(layout),
        stage_(stage),
        held_(layout.parameters(job, stage)),
        passes_(layout.micro_batches),
        layers_(std::ceil(stage.layers())),
        forwards_(layout.recompute == Recompute::full ? 2 : 1),
        token_bytes_(layout.tokens(job) * job.element_bytes),
        activations_(token_bytes_ * job.model.hidden) {}

  std::vector<Transfer> along(Axis axis) {
    using enum Collective;
    axis_ = axis;
    calls_.clear();
    const double parameters = held_.total() * job_.element_bytes;
    const double gradients = held_.total() * job_.gradient_bytes;
    switch (axis.strategy) {
      case Strategy::ddp: sum_gradients(held_.total()); break;
      case Strategy::zero1:
        in_buckets(reduce_scatter, "gradients", gradients, Cover::last_backward);
        in_buckets(all_gather, "updated parameters", parameters, Cover::none);
        break;
      case Strategy::zero2:  // with no room for whole gradients, it cannot add up micro-batches before it reduces them
        in_buckets(reduce_scatter, "gradients", gradients, Cover::backward);
        in_buckets(all_gather, "updated parameters", parameters, Cover::none);
        break;
      case Strategy::fsdp:
        in_each_pass(all_gather, "parameters, forward", layers_, parameters / layers_, Cover::forward);
        in_each_pass(all_gather, "parameters, backward", layers_, parameters / layers_, Cover::backward);
        in_each_pass(reduce_scatter, "gradients", layers_, gradients / layers_, Cover::backward);
        break;
      case Strategy::tp: tensor(); break;
      case Strategy::pp: pipeline(); break;
      case Strategy::moe:  // to the experts and back, in every pass
        in_each_pass(all_to_all, "tokens", 2 * (forwards_ + 1) * std::ceil(stage_.sparse_layers),
                     activations_ * job_.model.experts_per_token);
        sum_gradients(held_.dense);
        break;
      case Strategy::ulysses: ulysses(); break;
      case Strategy::cp: ring_attention(); break;
    }
    return calls_;
  }

 private:
  void add(const Transfer& transfer) {
    if (transfer.calls > 0 && transfer.bytes > 0) calls_.push_back(transfer);
  }

  void in_each_pass(Collective collective, std::string_view what, double calls, double bytes,
                    Cover cover = Cover::none) {
    add({axis_, collective, what, calls * passes_, bytes, cover});
  }

  void in_buckets(Collective collective, std::string_view what, double bytes, Cover cover) {
    constexpr double kRounding = 1 - 1e-12;  // so that a size which fills its last bucket opens no other
    const double count = std::max(1.0, std::ceil(bytes / kBucketBytes * kRounding));
    const bool once = cover != Cover::backward;
    add({axis_, collective, what, count * (once ? 1 : passes_), bytes / count, cover, once});
  }

  /// Ranks that hold the same parameters but see different tokens sum their gradients, each its own shard of them.
  void sum_gradients(double parameters) {
    in_buckets(Collective::all_reduce, "gradients", parameters * job_.gradient_bytes / layout_.shards(),
               Cover::last_backward);
  }

  /// After attention and after the MLP in every pass; after the embedding, and for the gradient of the head's input.
  void tensor() {
    const double tables = job_.model.vocabulary > 0 ? (stage_.has_embedding ? 1 : 0) + (stage_.has_head ? 1 : 0) : 0;
    const double sums = 2 * (forwards_ + 1) * layers_ + tables;
    if (layout_.sequence_parallel) {
      const Cover cover = job_.tp_overlap ? Cover::matrices : Cover::none;
      in_each_pass(Collective::all_gather, "activations", sums, activations_, cover);
      in_each_pass(Collective::reduce_scatter, "activations", sums, activations_, cover);
    } else {
      in_each_pass(Collective::all_reduce, "activations", sums, activations_);
    }
  }

  /// A middle stage sends both ways. Of two stages, each has one run of layers that sends only one way.
  void pipeline() {
    const double bytes = activations_ * layout_.share_between_matrices();
    const double runs = layout_.interleave;
    in_each_pass(Collective::send, "activations", runs, bytes, Cover::forward);
    in_each_pass(Collective::send, "their gradients", axis_.ranks == 2 ? runs - 1 : runs, bytes, Cover::backward);
    if (!job_.model.tied_embeddings) return;
    const double table = job_.model.vocabulary * job_.model.hidden / layout_.along(Strategy::tp) / layout_.shards();
    add({axis_, Collective::send, "tied gradients", 1, table * job_.gradient_bytes, Cover::none, true});
  }

  /// Queries, keys, values and the result, in every pass.
  void ulysses() {
    const Attention& attention = job_.model.attention;
    const double sharing = 1.0 * layout_.along(Strategy::tp) * axis_.ranks;
    const double queries = token_bytes_ * attention.queries_and_results(sharing) * axis_.ranks / 2;
    const double keys = token_bytes_ * attention.keys_and_values(sharing) * axis_.ranks / 2;
    const double calls = 2 * (forwards_ + 1) * layers_;
    if (queries == keys) {
      in_each_pass(Collective::all_to_all, "heads", 2 * calls, queries);
    } else {
      in_each_pass(Collective::all_to_all, "queries and results", calls, queries);
      in_each_pass(Collective::all_to_all, "keys and values", calls, keys);
    }
    sum_gradients(held_.total());
  }

  /// Each rank's keys and values go round the ring whenever attention runs. Backward, their gradients go with them.
  void ring_attention() {
    const double sharing = 1.0 * layout_.along(Strategy::tp) * layout_.along(Strategy::ulysses);
    const double block =
        token_bytes_ * layout_.along(Strategy::ulysses) * job_.model.attention.keys_and_values(sharing);
    const double laps = layout_.recompute == Recompute::none ? 3 : 4;
    in_each_pass(Collective::send, "keys and values", laps * (axis_.ranks - 1) * layers_, block, Cover::attention);
    sum_gradients(held_.total());
  }

  const TrainingJob& job_;
  const Layout& layout_;
  const Stage& stage_;
  Parameters held_;
  double passes_;
  double layers_;
  double forwards_;     // how often a layer runs forward for one micro-batch
  double token_bytes_;  // of one element for each of the rank's tokens
  double activations_;  // bytes between two layers, for one micro-batch
  Axis axis_{};
  std::vector<Transfer> calls_;
};

/// Of the groups of `size` ranks that lie `stride` apart, one that crosses the most uplinks: the others wait for it.
Topology widest_group(int size, int stride, const Topology& everyone) {
  const auto is_far = [](Level level) { return level >= Level::host; };
  const auto far_levels = static_cast<int>(std::ranges::count_if(everyone.levels(), is_far));
  const auto crossings = [&](int first) {
    int count = 0;
    for (const Level level : everyone.levels().last(far_levels))
      for (int rank = first + stride; rank < first + size * stride; rank += stride)
        if (everyone.domain_of(level, rank) != everyone.domain_of(level, rank - stride)) ++count;
    return count;
  };
  std::pair widest{0, 0};  // its crossings and its first rank
  for (int block = 0; block + size * stride <= everyone.size(); block += size * stride)
    for (int first = block; first < block + stride && widest.first < far_levels * (size - 1); ++first)
      if (const int count = crossings(first); count > widest.first) widest = {count, first};

  std::vector<int> ranks(size);
  for (int index = 0; index < size; ++index) ranks[index] = widest.second + index * stride;
  return everyone.among(ranks);
}

/// Gives each transfer what is left of the pass that covers it. Its first or last call has nothing to run behind.
void hide(std::vector<Transfer>& transfers, const Layout& layout, const Compute& compute) {
  Seconds forward = compute.forward;
  Seconds backward = compute.backward;
  Seconds last_backward = backward / layout.micro_batches;
  for (Transfer& transfer : transfers) {
    if (transfer.cover == Cover::none) continue;
    // Of a ring's N blocks of work, each but the last covers the way of the next. tp's two rows share the matrices.
    if (transfer.cover == Cover::attention || transfer.cover == Cover::matrices) {
      const Seconds work = transfer.cover == Cover::attention ? compute.attention : compute.matrices / 2;
      transfer.hidden = std::min(transfer.time, work * (1 - 1.0 / transfer.axis.ranks));
      continue;
    }
    Seconds& left = transfer.cover == Cover::forward ? forward : backward;
    transfer.hidden = std::min(left, transfer.time * (1 - 1 / transfer.calls));
    if (transfer.cover == Cover::last_backward) {
      transfer.hidden = std::min(transfer.hidden, last_backward);
      last_backward -= transfer.hidden;
    }
    left -= transfer.hidden;
  }
}

}  // namespace

std::vector<Transfer> Network::transfers_of(const Layout& layout, const Compute& compute) {
  Calls calls(job_, layout, compute.stage);
  std::vector<Transfer> transfers;
  int stride = 1;
  for (const Axis& axis : layout.mesh) {
    if (axis.ranks == 1) continue;
    Group& group = group_of(axis.ranks, stride);
    for (const Transfer& transfer : calls.along(axis)) price(transfers.emplace_back(transfer), group);
    stride *= axis.ranks;
  }
  hide(transfers, layout, compute);
  return transfers;
}

Seconds Network::time_within_host(const Transfer& transfer) const {
  const int size = transfer.axis.ranks;
  return transfer.calls * price_of_one_call(transfer, Topology::uniform(size, size)).time;
}

Network::Group& Network::group_of(int size, int stride) {
  if (const auto known = groups_.find({size, stride}); known != groups_.end()) return known->second;
  return groups_.emplace(std::pair(size, stride), Group{widest_group(size, stride, everyone_)}).first->second;
}

Network::Price Network::price_of_one_call(const Transfer& transfer, const Topology& group) const {
  // All groups of an axis run at once, so this one gets only its ranks' part of an uplink.
  Model model = job_.hardware.cluster.model;
  const Shape shape = shape_of(group), &whole = job_.hardware.cluster.shape;
  for (const Level level : group.levels())
    model.uplink(level).bandwidth *=
        static_cast<double>(shape.ranks_in(level)) / static_cast<double>(whole.ranks_in(level));

  if (transfer.collective == Collective::send) {
    const Tier tier = model.across(group.level_between(group.order().front(), group.order().back()));
    return {"direct", transfer.bytes, tier.latency + Seconds(transfer.bytes / tier.bandwidth)};
  }
  const Question question{.collective = transfer.collective,
                          .bytes = static_cast<std::uint64_t>(transfer.bytes),
                          .rank_order = group.hosts() == 1,
                          .forced = job_.algorithm};
  const Algorithm& algorithm = *choose(question, group, model).best.algorithm;
  const Prediction prediction = predict(algorithm, transfer.bytes, shape, model);
  return {algorithm.name, prediction.bytes_sent, prediction.time()};
}

void Network::price(Transfer& transfer, Group& group) const {
  const auto [entry, is_new] = group.prices.try_emplace({transfer.collective, transfer.bytes});
  Price& call = entry->second;
  if (is_new) call = price_of_one_call(transfer, group.topology);
  transfer.algorithm = call.algorithm;
  transfer.crosses_hosts = group.topology.hosts() > 1;
  transfer.bytes_sent = transfer.calls * call.bytes_sent;
  transfer.time = transfer.calls * call.time;
}

}  // namespace tutti::planning
