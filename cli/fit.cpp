// The fit goes through the same closed forms that choose algorithms, so it knows nothing of their insides: it scales
// one figure at a time while that helps, by ever smaller factors.
#include "fit.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace tutti::cli {
namespace {

constexpr double kFirstFactor = 4;
constexpr double kLastFactor = 1.002;
// Errors below this count as noise, by their square. Larger ones count by their size, so that an outlier moves little.
constexpr double kNoise = 0.1;
// What a move must gain for each unit of its logarithm. A figure that the measurements hardly show then stays put.
constexpr double kLeastGain = 0.002;
constexpr double kSmallestCache = 256 << 10;
constexpr double kPacketBytes = 1500;  // where the search for a burst starts, since none cannot be scaled

using Scale = void (*)(Model& model, double factor);

std::vector<Scale> figures_of(const Shape& shape) {
  if (shape.hosts > 1)
    return {[](Model& model, double factor) { model.between_hosts.bandwidth *= factor; },
            [](Model& model, double factor) { model.between_hosts.latency *= factor; },
            [](Model& model, double factor) { model.between_hosts.overhead *= factor; },
            [](Model& model, double factor) { model.congestion = std::min(model.congestion * factor, 1.0); },
            [](Model& model, double factor) { model.burst = std::max(model.burst, kPacketBytes) * factor; }};
  std::vector<Scale> figures = {
      [](Model& model, double factor) { model.within_host.bandwidth *= factor; },
      [](Model& model, double factor) { model.within_host.latency *= factor; },
      [](Model& model, double factor) { model.within_host.overhead *= factor; },
      [](Model& model, double factor) { model.reduction_bandwidth *= factor; },
      [](Model& model, double factor) { model.per_message *= factor; },
      [](Model& model, double factor) {
        model.memory_slowdown = std::clamp(model.memory_slowdown * factor, 1.0, 10.0);
      },
      [](Model& model, double factor) { model.cache = std::max(model.cache * factor, kSmallestCache); }};
  if (shape.has(Level::socket))
    figures.insert(figures.end(), {[](Model& model, double factor) { model.between_sockets.bandwidth *= factor; },
                                   [](Model& model, double factor) { model.between_sockets.latency *= factor; }});
  return figures;
}

/// The algorithms that were measured for one call.
struct Contest {
  Seconds least_predicted = Seconds::max();
  Seconds favourites_time{};
  Seconds least_time = Seconds::max();
};

// By ratio, so that 8 bytes weigh as much as 64 MiB. Beside the errors it counts what the model's choices would lose,
// since two algorithms can both be predicted well and yet in the wrong order.
double misfit(const Model& model, const Shape& shape, std::span<const Measurement> measurements) {
  double errors = 0;
  std::map<std::pair<Collective, std::size_t>, Contest> contests;
  for (const Measurement& one : measurements) {
    const Seconds predicted = one.predicted(shape, model);
    errors += std::hypot(std::log(predicted / one.time), kNoise);
    Contest& contest = contests[{one.collective, one.count}];
    if (predicted < contest.least_predicted) contest = {predicted, one.time, contest.least_time};
    contest.least_time = std::min(contest.least_time, one.time);
  }
  double losses = 0;
  for (const auto& [call, contest] : contests)
    losses += std::max(std::log(contest.favourites_time / contest.least_time) - kNoise, 0.0);
  return errors / static_cast<double>(measurements.size()) + losses / static_cast<double>(contests.size());
}

}  // namespace

Model fit(Model start, const Shape& shape, std::span<const Measurement> measurements) {
  Model best = start;
  double least = misfit(best, shape, measurements);
  const auto try_move = [&](Scale scale, double factor) {
    Model moved = best;
    scale(moved, factor);
    const double now = misfit(moved, shape, measurements);
    const bool gains = least - now > kLeastGain * std::abs(std::log(factor));
    if (gains) {
      best = moved;
      least = now;
    }
    return gains;
  };
  for (double factor = kFirstFactor; factor > kLastFactor;) {
    bool moved = false;
    for (const Scale scale : figures_of(shape)) moved |= try_move(scale, factor) || try_move(scale, 1 / factor);
    if (!moved) factor = std::sqrt(factor);
  }
  return best;
}

double median_error(const Model& model, const Shape& shape, std::span<const Measurement> measurements) {
  std::vector<double> errors;
  for (const Measurement& one : measurements) errors.push_back(std::abs(one.predicted(shape, model) / one.time - 1));
  std::ranges::sort(errors);
  return errors.empty() ? 0 : errors[errors.size() / 2];
}

}  // namespace tutti::cli
