// How long a rank computes in one step, were communication free.
#pragma once

#include "planning/layout.hpp"

namespace tutti::planning {

/// The times are those of the slowest stage, for all micro-batches together. All are 0 unless
/// TrainingJob::knows_compute().
struct Compute {
  Stage stage{};
  Seconds forward{};
  Seconds backward{};   // with what it recomputes
  Seconds attention{};  // the part of those two that is attention itself, without its projections
  Seconds matrices{};   // the other part, nearly all of it products with weights
  Seconds optimizer{};
  /// How long the stage stands idle while the others compute, as a pipeline fills and drains.
  Seconds bubble{};

  Seconds total() const { return forward + backward + optimizer; }
};

Compute compute_of(const TrainingJob& job, const Layout& layout);

}  // namespace tutti::planning
