// Commands that run as a job: as the ranks that a launcher started, or as ranks of their own.
#pragma once

#include <tutti/init.hpp>

#include <functional>
#include <string_view>

#include "cost/cost.hpp"
#include "cost/model.hpp"

namespace tutti::cli {

inline constexpr std::string_view kRanksHelp = "Start this many ranks on this host, unless a launcher has";

struct JobCommand {
  std::string_view ranks_flag;  // the text of -n, which may be empty
  int default_ranks = 2;
  /// Runs on every rank, and returns its exit code.
  std::function<int(Communicator& world)> body;
  /// Runs once, where rank 0 does and before it, so that a bad file name gets one error and wastes no measuring.
  std::function<void(const Shape& shape)> prepare = [](const Shape& /*shape*/) {};
};

int run_job(const JobCommand& job);

/// With the levels on which the group runs its algorithms.
Topology topology_of(const Communicator& group);

/// What the cost model takes the group's links to be before anything is measured.
Model untuned_model(const Communicator& group);
/// The model by which the group chooses its algorithms.
Model model_in_use(const Communicator& group);

}  // namespace tutti::cli
