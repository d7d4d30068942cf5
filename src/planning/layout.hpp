// A training job, and one way to lay it out on its ranks.
#pragma once

#include <tutti/types.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "planning/hardware.hpp"
#include "planning/transformer.hpp"

namespace tutti::planning {

enum class Strategy : std::uint8_t { ddp, zero1, zero2, fsdp, tp, pp, moe, ulysses, cp };
inline constexpr auto kStrategyNames =
    std::to_array<std::string_view>({"ddp", "zero1", "zero2", "fsdp", "tp", "pp", "moe", "ulysses", "cp"});

/// What the backward pass computes again: nothing, attention's scores, or every layer from its input.
enum class Recompute : std::uint8_t { none, selective, full };
inline constexpr auto kRecomputeNames = std::to_array<std::string_view>({"none", "selective", "full"});

/// Eager attention writes its scores to memory, and flash attention never does.
enum class AttentionKernel : std::uint8_t { flash, eager };
inline constexpr auto kAttentionNames = std::to_array<std::string_view>({"flash", "eager"});

inline std::string_view name(Strategy value) { return kStrategyNames.at(static_cast<std::size_t>(value)); }
inline std::string_view name(Recompute value) { return kRecomputeNames.at(static_cast<std::size_t>(value)); }
inline std::string_view name(AttentionKernel value) { return kAttentionNames.at(static_cast<std::size_t>(value)); }

constexpr bool shards(Strategy strategy) {
  return strategy == Strategy::zero1 || strategy == Strategy::zero2 || strategy == Strategy::fsdp;
}

/// All that is the same in every layout.
struct TrainingJob {
  Transformer model;
  Hardware hardware;
  double sequence = 1;       // tokens
  double element_bytes = 2;  // of parameters and activations
  double gradient_bytes = 2;
  AttentionKernel attention = AttentionKernel::flash;
  bool tp_overlap = false;           // tp's calls are cut into pieces, which run behind those of the matrix products
  std::string algorithm{};           // wins where a collective has it
  std::optional<Seconds> compute{};  // as the user measured it: the whole step on one rank, were communication free

  /// For each parameter: Adam's two moments, and a float32 copy of a narrower parameter.
  double optimizer_bytes() const { return element_bytes < 4 ? 3 * 4 : 2 * element_bytes; }
  /// The device's peak for this job's type. float32 matrices are multiplied as TF32, at half the 16-bit rate.
  double peak_flops() const { return hardware.device.flops * 2 / element_bytes; }
  bool knows_compute() const { return compute || hardware.device.flops > 0; }
};

struct Axis {
  Strategy strategy;
  int ranks;
};

/// Neighbouring ranks differ along the first axis. At most one axis shards.
using Mesh = std::vector<Axis>;

/// As in "tp=8", and "tp=8,pp=4".
std::string label(const Axis& axis);
std::string label(const Mesh& mesh);

struct Layout {
  Mesh mesh;
  double micro_batch_size = 1;  // sequences
  double micro_batches = 1;     // in a step
  double interleave = 1;        // how many separate runs of layers a pipeline stage has
  Recompute recompute = Recompute::none;
  /// tp's ranks also share out the tokens, in the norms and residuals between its matrices.
  bool sequence_parallel = false;

  /// 1 if the mesh has no such axis.
  int along(Strategy strategy) const;
  int ranks() const;
  /// The ranks of the axis that shards.
  int shards() const { return along(Strategy::zero1) * along(Strategy::zero2) * along(Strategy::fsdp); }
  /// How many ranks share one sequence.
  int context_ranks() const { return along(Strategy::cp) * along(Strategy::ulysses); }
  /// How many micro-batches run side by side.
  int data_ranks() const { return along(Strategy::ddp) * shards() * along(Strategy::moe); }
  double global_batch() const { return micro_batch_size * micro_batches * data_ranks(); }

  /// Those of one micro-batch on one rank, and the share of them that it has between tp's matrices.
  double tokens(const TrainingJob& job) const { return micro_batch_size * job.sequence / context_ranks(); }
  double share_between_matrices() const { return sequence_parallel ? 1.0 / along(Strategy::tp) : 1; }
  Parameters parameters(const TrainingJob& job, const Stage& stage) const {
    return parameters_of(job.model, stage, along(Strategy::tp), along(Strategy::moe));
  }
  /// Those of them whose optimizer state this rank holds.
  double parameters_to_update(const TrainingJob& job, const Stage& stage) const;
};

inline bool divides(double divisor, double number) { return std::fmod(number, divisor) == 0; }

/// Why the job cannot run in this layout, however much memory there is.
std::optional<std::string> flaw_in(const TrainingJob& job, const Layout& layout);

/// A mesh as the user typed it, as in "tp=8,pp=4,dp".
class Mix {
 public:
  explicit Mix(std::string_view text);

  bool empty() const { return terms_.empty(); }
  /// Unless one strategy goes without its number.
  std::optional<int> ranks() const;
  bool has_hsdp() const;
  Mesh on(const Shape& shape) const;

 private:
  struct Term {
    Strategy strategy;
    bool hybrid;               // hsdp, which is fsdp within a host and ddp between hosts
    std::optional<int> ranks;  // unset: as many as the other axes leave
  };

  static Term parse_term(std::string_view text);

  std::vector<Term> terms_;
  int ranks_typed_ = 1;  // the product of the numbers
};

}  // namespace tutti::planning
