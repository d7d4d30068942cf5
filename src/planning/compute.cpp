// A kernel takes the time of its launch, plus that of its arithmetic, plus that of its operands' way through memory.
// Small or narrow matrices move more bytes for each operation, so efficiency follows from the shapes.
#include "planning/compute.hpp"

#include <algorithm>

namespace tutti::planning {
namespace {

// These and Device::sustained were chosen to match published runs. bench/check_plan.py prints the errors.
constexpr Seconds kLaunch{5e-6};
constexpr double kBandwidthShare = 0.8;  // of the memory's peak
constexpr double kFlashShare = 0.65;     // of the rate of large matrices, since softmax runs between the products

// These count work.
constexpr double kFlashBackward = 2.5;      // five products against two, as it computes the scores again
constexpr double kPointwiseBackward = 1.5;  // it reads a gradient as well
constexpr double kBytesPerLogit = 20;       // the float32 cross-entropy, both ways

struct Passes {
  Seconds forward{};
  Seconds backward{};

  Seconds both() const { return forward + backward; }
  friend Passes operator+(Passes one, Passes other) {
    return {one.forward + other.forward, one.backward + other.backward};
  }
  friend Passes operator*(double times, Passes passes) { return {times * passes.forward, times * passes.backward}; }
  Passes recomputed_if(bool again) const { return {forward, again ? both() : backward}; }
};

/// The kernels of one micro-batch on one rank.
class Kernels {
 public:
  Kernels(const TrainingJob& job, const Layout& layout)
      : job_(job),
        model_(job.model),
        layout_(layout),
        tp_(layout.along(Strategy::tp)),
        tokens_(layout.tokens(job)),
        flops_(job.peak_flops() * job.hardware.device.sustained),
        bandwidth_(job.hardware.device.bandwidth * kBandwidthShare),
        attention_((job.attention == AttentionKernel::flash ? flash_attention() : eager_attention())
                       .recomputed_if(layout.recompute != Recompute::none)),
        dense_(model_.sparse_layers < model_.layers ? layer(model_.dense) : Passes{}),
        sparse_(model_.sparse_layers > 0 ? layer(model_.sparse) : Passes{}) {}

  Seconds attention(const Stage& stage) const { return stage.layers() * attention_.both(); }

  Passes passes(const Stage& stage) const {
    const Passes layers = stage.dense_layers * dense_ + stage.sparse_layers * sparse_;
    if (!stage.has_head || model_.vocabulary == 0) return layers;
    const Seconds loss = stream(tokens_ * model_.vocabulary / tp_ * kBytesPerLogit);
    return layers + product(tokens_, model_.hidden, model_.vocabulary / tp_) + Passes{loss / 2, loss / 2};
  }

  /// Adam reads each gradient, once more to clip it; reads and writes its state; and writes the parameter.
  Seconds optimizer(const Stage& stage) const {
    const double bytes = 2 * job_.gradient_bytes + 2 * job_.optimizer_bytes() + job_.element_bytes;
    return stream(layout_.parameters_to_update(job_, stage) * bytes);
  }

 private:
  Seconds stream(double bytes) const { return kLaunch + Seconds(bytes / bandwidth_); }

  Passes pointwise(double elements) const {
    const Seconds forward = stream(elements * job_.element_bytes);
    return {forward, kPointwiseBackward * forward};
  }

  /// `batch` products of a rows x inner and an inner x columns matrix. Each factor's gradient takes another.
  Passes product(double rows, double inner, double columns, double batch = 1) const {
    const double elements = rows * inner + inner * columns + rows * columns;
    const Seconds forward =
        stream(batch * elements * job_.element_bytes) + Seconds(batch * 2 * rows * inner * columns / flops_);
    return {forward, 2 * forward};
  }

  Passes flash_attention() const {
    const double width = model_.attention.queries_and_results(tp_);
    const double pairs = layout_.micro_batch_size * model_.attention.pairs(job_.sequence) / layout_.context_ranks();
    const Seconds forward = kLaunch + Seconds(2 * pairs * width / (flops_ * kFlashShare));
    // In a ring, each further block of keys reads the queries again and is merged into the results.
    return Passes{forward, kFlashBackward * forward} +
           (layout_.along(Strategy::cp) - 1) * pointwise(2 * tokens_ * width);
  }

  Passes eager_attention() const {
    const Attention& attention = model_.attention;
    const double batch = layout_.micro_batch_size * attention.heads / tp_ / layout_.along(Strategy::ulysses);
    const double queries = job_.sequence / layout_.along(Strategy::cp);
    const double scores = batch * queries * job_.sequence;
    const double element = job_.element_bytes;
    const double dropout = attention.dropout ? 2 * element + 1 : 0;  // bytes for each score, with its mask
    const Passes softmax{stream(scores * (2 * element + dropout)), stream(scores * (3 * element + dropout))};
    return product(queries, attention.key_size, job_.sequence, batch) + softmax +
           product(queries, job_.sequence, attention.value_size, batch);
  }

  Passes linear(const Linear& whole) const {
    const Linear part = whole.part(tp_);
    if (whole.split == Split::none)
      return product(tokens_ * layout_.share_between_matrices(), part.inputs, part.outputs);
    if (!whole.routed) return product(tokens_, part.inputs, part.outputs);
    const double experts = model_.experts / layout_.along(Strategy::moe);
    return product(tokens_ * model_.experts_per_token / experts, part.inputs, part.outputs, experts);
  }

  Passes layer(const Layer& layer) const {
    const Attention& attention = model_.attention;
    const double between = tokens_ * layout_.share_between_matrices() * model_.hidden;
    const Passes norm = pointwise(2 * between);
    const Passes residual = pointwise((3 + (model_.residual_dropout ? 1 / job_.element_bytes : 0)) * between);
    const Passes reshaping =
        pointwise(2 * tokens_ * (attention.queries_and_results(tp_) + attention.keys_and_values(tp_)));
    const Passes activation = pointwise((model_.gated_mlp ? 3 : 2) * tokens_ * layer.mlp_width / tp_);
    Passes rest = 2 * (norm + residual) + reshaping + activation;
    for (const Linear& matrix : layer.linears) rest = rest + linear(matrix);
    if (&layer == &model_.sparse)  // tokens are sorted by expert, and back
      rest = rest + 2 * pointwise(2 * tokens_ * model_.experts_per_token * model_.hidden);
    return attention_ + rest.recomputed_if(layout_.recompute == Recompute::full);
  }

  const TrainingJob& job_;
  const Transformer& model_;
  const Layout& layout_;
  double tp_;
  double tokens_;
  double flops_;
  double bandwidth_;
  Passes attention_;
  Passes dense_;
  Passes sparse_;
};

/// With the user's own figure, all stages are equal, and each forward pass is half a backward one.
Compute measured(Seconds total, const Layout& layout, const Stage& stage) {
  const double passes = layout.recompute == Recompute::full ? 4 : 3;
  return {.stage = stage,
          .forward = total / passes,
          .backward = total - total / passes,
          // The parts are unknown, so each may hide as much as the whole.
          .attention = total,
          .matrices = total,
          .bubble = total * (layout.along(Strategy::pp) - 1) / (layout.interleave * layout.micro_batches)};
}

}  // namespace

Compute compute_of(const TrainingJob& job, const Layout& layout) {
  const std::vector<Stage> stages = critical_stages(job.model, layout.along(Strategy::pp));
  if (job.compute || !job.knows_compute()) {
    const auto size = [&](const Stage& stage) { return layout.parameters(job, stage).total(); };
    return measured(job.compute.value_or(Seconds{}), layout, std::ranges::max(stages, {}, size));
  }
  const Kernels kernels(job, layout);
  const Stage slowest = std::ranges::max(stages, {}, [&](const Stage& stage) { return kernels.passes(stage).both(); });
  const Passes own = kernels.passes(slowest);
  return {.stage = slowest,
          .forward = layout.micro_batches * own.forward,
          .backward = layout.micro_batches * own.backward,
          .attention = layout.micro_batches * kernels.attention(slowest),
          .matrices = layout.micro_batches * (own.both() - kernels.attention(slowest)),
          .optimizer = kernels.optimizer(slowest),
          .bubble = (kernels.passes(whole(job.model)).both() - own.both()) / layout.interleave};
}

}  // namespace tutti::planning
