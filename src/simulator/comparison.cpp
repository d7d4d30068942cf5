#include "simulator/comparison.hpp"

#include <algorithm>
#include <cmath>

#include "base/names.hpp"
#include "cost/compression.hpp"

namespace tutti {
namespace {

constexpr double kLargestSize = 0x1p40;
/// A reign over a narrower range of sizes may be missed.
constexpr double kSizeStride = 1.1;

}  // namespace

const Model& model_for(const Algorithm& algorithm, double bytes, const Cluster& cluster) {
  const bool compresses = cluster.compressed && bytes >= kSmallestCompressed && !algorithm.repeats_folds;
  return compresses ? *cluster.compressed : cluster.model;
}

std::vector<Entry> fastest_first(const std::vector<Entry>& entries) {
  std::vector<Entry> ranked;
  for (const Entry& entry : entries) {
    const auto is_slower = [&](const Entry& other) { return is_faster(entry.time(), other.time()); };
    ranked.insert(std::ranges::find_if(ranked, is_slower), entry);
  }
  return ranked;
}

std::vector<Entry> rank_algorithms(Collective collective, double bytes, const Cluster& cluster) {
  std::vector<Entry> entries;
  for (const Algorithm& algorithm : algorithms())
    if (algorithm.serves(collective))
      entries.push_back({&algorithm, predict(algorithm, bytes, cluster.shape, model_for(algorithm, bytes, cluster))});
  return fastest_first(entries);
}

const Algorithm* chosen_among(const std::vector<Entry>& ranked, Collective collective, const Shape& shape) {
  if (shape.hosts > 1 || !reduces(collective)) return ranked[0].algorithm;
  return std::ranges::find(ranked, Trait::rank_order, [](const Entry& entry) { return entry.algorithm->trait; })
      ->algorithm;
}

std::vector<Reign> find_reigns(Collective collective, const Cluster& cluster) {
  const auto winner_at = [&](double bytes) { return rank_algorithms(collective, bytes, cluster)[0].algorithm; };
  std::vector<Reign> reigns{{winner_at(1), 0}};
  double low = 1;  // the latest reign holds here
  while (low < kLargestSize) {
    double high = std::ceil(low * kSizeStride);
    if (winner_at(high) != reigns.back().algorithm) {
      while (high - low > 1) {
        const double middle = std::floor((low + high) / 2);
        (winner_at(middle) == reigns.back().algorithm ? low : high) = middle;
      }
      reigns.push_back({winner_at(high), high});
    }
    low = high;
  }
  return reigns;
}

}  // namespace tutti
