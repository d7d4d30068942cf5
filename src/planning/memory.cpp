// Activations are counted as by Korthikanti et al. (arXiv 2205.05198): for a GPT layer in 16 bits, 34 bytes for each
// token and unit of width, and 5 for each of eager attention's scores.
#include "planning/memory.hpp"

#include <algorithm>

namespace tutti::planning {
namespace {

constexpr double kFloatBytes = 4;
constexpr double kMaskBytes = 1;  // of dropout

/// The bytes that one layer's backward pass needs of one micro-batch.
struct Saved {
  double input = 0;
  double scores = 0;
  double rest = 0;

  double kept(Recompute recompute) const {
    return input + (recompute == Recompute::full ? 0 : rest) + (recompute == Recompute::none ? scores : 0);
  }
  double recomputed(Recompute recompute) const { return kept(Recompute::none) - kept(recompute); }
};

Saved saved_by(const TrainingJob& job, const Layout& layout, const Layer& layer) {
  const Transformer& model = job.model;
  const Attention& attention = model.attention;
  const double element = job.element_bytes;
  const double tp = layout.along(Strategy::tp);

  // For each token: the inputs of the second norm, of attention and of the MLP, and then latents and routing.
  double between = 3 * model.hidden * element + (model.residual_dropout ? 2 * model.hidden * kMaskBytes : 0);
  for (const Linear& linear : layer.linears)
    if (linear.split == Split::none) between += 2 * linear.outputs * element;
  double within = attention.queries_and_results(tp) + attention.keys_and_values(tp) +
                  (model.gated_mlp ? 3 : 2) * layer.mlp_width / tp;
  if (&layer == &model.sparse) within += 2 * model.experts_per_token * model.hidden;  // into the experts and out

  const double per_score = element + (attention.dropout ? kMaskBytes + element : 0);
  const double per_query = job.attention == AttentionKernel::eager ? job.sequence * per_score : kFloatBytes;
  const double tokens = layout.tokens(job);
  return {.input = tokens * layout.share_between_matrices() * model.hidden * element,
          .scores = tokens * attention.heads / tp * per_query,
          .rest = tokens * (layout.share_between_matrices() * between + within * element)};
}

/// How many micro-batches have been through a stage forward and not yet backward, in the 1F1B schedule.
double in_flight(const Layout& layout, const Stage& stage) {
  const double stages = layout.along(Strategy::pp);
  const double later = stages - stage.index - 1;
  const double runs = layout.interleave;
  return std::min(layout.micro_batches, runs == 1 ? later + 1 : (2 * later + (runs - 1) * stages + 1) / runs);
}

double activations_of(const TrainingJob& job, const Layout& layout, const Stage& stage) {
  const Transformer& model = job.model;
  const Saved dense = stage.dense_layers > 0 ? saved_by(job, layout, model.dense) : Saved{};
  const Saved sparse = stage.sparse_layers > 0 ? saved_by(job, layout, model.sparse) : Saved{};
  const Recompute recompute = layout.recompute;
  const double kept = stage.dense_layers * dense.kept(recompute) + stage.sparse_layers * sparse.kept(recompute);
  const double logits = stage.has_head ? layout.tokens(job) * model.vocabulary / layout.along(Strategy::tp) : 0;
  return in_flight(layout, stage) * kept + std::max(dense.recomputed(recompute), sparse.recomputed(recompute)) +
         logits * (job.element_bytes + kFloatBytes);
}

/// The parameters of the stage's largest layer or table.
double largest_unit(const TrainingJob& job, const Layout& layout, const Stage& stage) {
  const auto size = [&](const Stage& unit) { return layout.parameters(job, unit).total(); };
  return std::max({size({.dense_layers = std::min(1.0, stage.dense_layers)}),
                   size({.sparse_layers = std::min(1.0, stage.sparse_layers)}),
                   size({.has_embedding = stage.has_embedding}), size({.has_head = stage.has_head})});
}

Memory memory_of(const TrainingJob& job, const Layout& layout, const Stage& stage) {
  const double parameters = layout.parameters(job, stage).total();
  const int parameter_shards = layout.along(Strategy::fsdp);
  const int gradient_shards = parameter_shards * layout.along(Strategy::zero2);
  Memory memory{.parameters = parameters * job.element_bytes / parameter_shards,
                .gradients = parameters * job.gradient_bytes / gradient_shards,
                .optimizer = layout.parameters_to_update(job, stage) * job.optimizer_bytes(),
                .activations = activations_of(job, layout, stage)};
  // One layer's gradients before they are reduced; with fsdp also that layer, and the next, which is prefetched.
  if (gradient_shards > 1)
    memory.buffers =
        largest_unit(job, layout, stage) * (job.gradient_bytes + (parameter_shards > 1 ? 2 * job.element_bytes : 0));
  return memory;
}

}  // namespace

Memory memory_of(const TrainingJob& job, const Layout& layout) {
  Memory most;
  for (const Stage& stage : critical_stages(job.model, layout.along(Strategy::pp)))
    if (const Memory memory = memory_of(job, layout, stage); memory.total() > most.total()) most = memory;
  return most;
}

}  // namespace tutti::planning
