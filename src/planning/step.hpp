// One training step in one layout: its memory, and where its time goes.
#pragma once

#include <vector>

#include "planning/communication.hpp"
#include "planning/memory.hpp"

namespace tutti::planning {

struct Step {
  Layout layout;
  Memory memory;
  Seconds compute;
  Seconds bubble;
  std::vector<Transfer> transfers;

  template <class Value>
  Value sum(Value Transfer::* field) const {
    Value total{};
    for (const Transfer& transfer : transfers) total += transfer.*field;
    return total;
  }

  Seconds exposed() const { return sum(&Transfer::time) - sum(&Transfer::hidden); }
  Seconds exposed(Strategy strategy) const {
    Seconds total{};
    for (const Transfer& transfer : transfers)
      if (transfer.axis.strategy == strategy) total += transfer.exposed();
    return total;
  }

  Seconds time() const { return compute + bubble + exposed(); }
  double tokens_per_second(const TrainingJob& job) const {
    return layout.global_batch() * job.sequence / time().count();
  }
  /// Model FLOPs utilization: the arithmetic that the model needs, as a share of the devices' peak.
  double mfu(const TrainingJob& job) const {
    return tokens_per_second(job) * flops_per_token(job.model, job.sequence) / (layout.ranks() * job.peak_flops());
  }
};

/// While a pipeline fills and drains, a stage also waits for what the others communicate.
inline Step step_of(const Layout& layout, const Memory& memory, const Compute& compute, Network& network) {
  Step step{layout, memory, compute.total(), compute.bubble, network.transfers_of(layout, compute)};
  const double idle_share = (layout.along(Strategy::pp) - 1) / (layout.interleave * layout.micro_batches);
  for (const Transfer& transfer : step.transfers)
    if (!transfer.after_last_pass) step.bubble += idle_share * transfer.exposed();
  return step;
}

}  // namespace tutti::planning
