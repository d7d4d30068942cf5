// Times a workload over sizes and algorithms.
#pragma once

#include <tutti/communicator.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results.hpp"
#include "trial.hpp"

namespace tutti::cli {

/// The names of the algorithms that carry out any of `collectives`, each once.
std::vector<std::string> algorithms_of(std::span<const Collective> collectives);

/// `first`, then that times `factor` again and again, up to `last`.
std::vector<std::uint64_t> geometric_sizes(std::uint64_t first, std::uint64_t last, int factor);

/// Every rank of the job makes one, and the same calls on it.
class Sweeper {
 public:
  /// Only `ranks` take part, or all if none are listed. With `nccl`, kNccl may be measured as an algorithm too.
  Sweeper(Communicator& world, std::span<const std::string> algorithms, Seconds time_per_cell,
          std::span<const int> ranks = {}, const Nccl* nccl = nullptr);

  /// One measurement for each of `algorithms`, the same on all ranks that take part. The others get none.
  std::vector<Measurement> measure(const Workload& workload, std::size_t count,
                                   std::span<const std::string> algorithms);
  /// What has carried the calls, as in "shm and tcp". The ranks that take part call it together.
  std::string transports();

 private:
  Seconds time_per_cell_;
  const Nccl* nccl_;
  std::optional<Communicator> referee_;         // starts the rounds and collects their times
  std::map<std::string, Communicator> groups_;  // by the algorithm that is forced on them
};

/// A line on rank 0's standard error that says what is being measured, if that is a terminal.
class Progress {
 public:
  Progress(const Communicator& world, std::size_t steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void begin_step(Collective collective, std::size_t bytes);
  void clear() const;

 private:
  bool shown_;
  std::size_t steps_;
  std::size_t begun_ = 0;
};

}  // namespace tutti::cli
