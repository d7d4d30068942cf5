// Finds the fastest layouts that fit.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "planning/step.hpp"

namespace tutti::planning {

/// What the user has fixed. A search tries the values of what is unset.
struct Constraints {
  std::optional<double> global_batch;
  std::optional<double> micro_batch_size;
  std::optional<double> interleave;
  std::optional<Recompute> recompute;
  std::optional<bool> sequence_parallel;
};

struct Ranking {
  /// The fastest first. Each splits the model in another way, with the data parallelism and settings that suit it best.
  std::vector<Step> steps;
  std::optional<Step> runner_up{};  // also if only one row was asked for
  int meshes = 0;                   // that the job can run on
  int meshes_that_fit = 0;
};

/// Needs the global batch and all of the device's figures. A layout that leaves ranks idle is listed only if it beats
/// all that use every rank. Refuses if nothing fits.
Ranking search(const TrainingJob& job, const Constraints& constraints, std::size_t rows, Network& network);

}  // namespace tutti::planning
