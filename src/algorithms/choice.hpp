// Which algorithm a call gets. Pure, so that ranks with the same model choose alike.
#pragma once

#include <tutti/types.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "algorithms/algorithm.hpp"
#include "cost/cost.hpp"
#include "cost/model.hpp"

namespace tutti {

/// What an algorithm's closed form says of one call.
struct Prediction {
  double steps = 0;
  double bytes_sent = 0;  // by the rank that sends most
  std::size_t tile = 0;   // bytes
  Seconds latency{};      // one latency for each step
  Seconds bandwidth{};    // the bytes through the busiest link or rank, and their reduction
  Seconds overhead{};     // further peers and messages in a round, congestion, and waits for a CPU
  Seconds fill{};         // the first tile's way along the longest path, as far as the rest does not hide it

  Seconds time() const { return latency + bandwidth + overhead + fill; }
};

/// `bytes` is the size of a rank's largest buffer.
Prediction predict(const Algorithm& algorithm, double bytes, const Shape& shape, const Model& model);

/// Two algorithms that come to the same schedule may differ by rounding. That is a tie.
inline bool is_faster(Seconds time, Seconds other) { return time < other * (1 - 1e-9); }

struct Question {
  Collective collective;
  /// The size of a rank's largest buffer. Unset for the uneven forms in which no rank need know all counts.
  std::optional<std::uint64_t> bytes;
  /// Only algorithms that fold in rank order, in one step, may reduce.
  bool rank_order = false;
  /// A name that wins where this collective has it and it can serve the call, whatever `rank_order` says.
  std::string_view forced{};
  /// Messages lose precision, so ranks that repeat a fold would not get the same bits. Only `forced` may.
  bool compressed = false;
};

struct Estimate {
  const Algorithm* algorithm;
  Seconds time;
};

struct Choice {
  Estimate best;
  std::optional<Estimate> runner_up;
};

Choice choose(const Question& question, const Topology& topology, const Model& model);

/// Whether all algorithms of that name that reduce do so in rank order.
bool is_reproducible(std::string_view name);

/// Refuses a name that no algorithm has, listing the good ones, and one that cannot be reproducible when it must.
void check_algorithm_name(std::string_view name, bool reproducible);

}  // namespace tutti
