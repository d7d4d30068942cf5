// Every algorithm of a collective, side by side on one cluster.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/choice.hpp"
#include "simulator/cluster.hpp"
#include "simulator/simulator.hpp"
#include "simulator/storyboard.hpp"

namespace tutti {

struct Entry {
  const Algorithm* algorithm;
  Prediction prediction;
  std::optional<Simulation> simulation{};

  Seconds time() const { return simulation ? simulation->time : prediction.time(); }
};

/// An algorithm that is the fastest from this size on, until the next one's.
struct Reign {
  const Algorithm* algorithm;
  double from_bytes;
};

struct Comparison {
  Collective collective;
  Cluster cluster;
  double bytes = 0;
  Compression compression = Compression::none;  // as asked for
  std::vector<Entry> entries{};                 // the fastest first
  const Algorithm* chosen = nullptr;            // what the library would run
  /// The user asked about one algorithm, which is the only entry.
  bool is_single = false;
  bool is_simulated = false;
  std::vector<Reign> reigns{};
  std::optional<Storyboard> storyboard{};
};

/// The model by which a call is priced: the compressed one, if the library would compress it.
const Model& model_for(const Algorithm& algorithm, double bytes, const Cluster& cluster);

/// Those that tie keep their order.
std::vector<Entry> fastest_first(const std::vector<Entry>& entries);

/// The fastest first. Of those that tie, the one that choose() takes.
std::vector<Entry> rank_algorithms(Collective collective, double bytes, const Cluster& cluster);

/// What choose() takes of the result of rank_algorithms(). On one host it keeps to those that fold in rank order.
const Algorithm* chosen_among(const std::vector<Entry>& ranked, Collective collective, const Shape& shape);

/// Which algorithm is the fastest at which size, up to a tebibyte.
std::vector<Reign> find_reigns(Collective collective, const Cluster& cluster);

std::string to_text(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace tutti
