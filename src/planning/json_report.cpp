#include <nlohmann/json.hpp>

#include <cmath>

#include "planning/report.hpp"

namespace tutti::planning {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

Json integer(double number) { return number < 0x1p62 ? Json(std::llround(number)) : Json(number); }

/// Null for what the flags leave unknown.
Json only_if(bool is_known, double number) { return is_known ? Json(number) : Json(); }

Json json_of(const Transfer& transfer, const Network& network) {
  return {{"strategy", name(transfer.axis.strategy)},
          {"ranks", transfer.axis.ranks},
          {"collective", tutti::name(transfer.collective)},
          {"moves", transfer.what},
          {"calls", integer(transfer.calls)},
          {"bytes", integer(transfer.bytes)},
          {"algorithm", transfer.algorithm},
          {"tier", transfer.crosses_hosts ? "between_hosts" : "within_host"},
          {"bytes_sent_per_rank", integer(transfer.bytes_sent)},
          {"seconds", transfer.time.count()},
          {"seconds_within_host", network.time_within_host(transfer).count()},
          {"hidden_seconds", transfer.hidden.count()}};
}

Json json_of(const Memory& memory) {
  return {{"parameters", integer(memory.parameters)},
          {"gradients", integer(memory.gradients)},
          {"optimizer", integer(memory.optimizer)},
          {"activations", integer(memory.activations)},
          {"buffers", integer(memory.buffers)}};
}

Json json_of(const TrainingJob& job, const Step& step) {
  const Layout& layout = step.layout;
  const bool is_timed = job.knows_compute();
  const std::optional<bool> fits = step.memory.fits(job.hardware.device);
  Json exposed = Json::object();
  for (const Axis& axis : layout.mesh) exposed[std::string(name(axis.strategy))] = step.exposed(axis.strategy).count();
  return {{"strategy", label(layout.mesh)},
          {"ranks", layout.ranks()},
          {"tokens", integer(layout.micro_batch_size * job.sequence)},
          {"micro_batches", integer(layout.micro_batches)},
          {"micro_batch_size", integer(layout.micro_batch_size)},
          {"interleave", integer(layout.interleave)},
          {"recompute", name(layout.recompute)},
          {"sequence_parallel", layout.sequence_parallel},
          {"fits", fits ? Json(*fits) : Json()},
          {"memory_bytes_per_rank", integer(step.memory.total())},
          {"memory_bytes", json_of(step.memory)},
          {"step_seconds", only_if(is_timed, step.time().count())},
          {"compute_seconds", only_if(is_timed, step.compute.count())},
          {"bubble_seconds", only_if(is_timed, step.bubble.count())},
          {"tokens_per_second", only_if(is_timed, step.tokens_per_second(job))},
          {"mfu", job.hardware.device.flops > 0 ? Json(step.mfu(job)) : Json()},
          {"bytes_sent_per_rank", integer(step.sum(&Transfer::bytes_sent))},
          {"seconds", step.sum(&Transfer::time).count()},
          {"hidden_seconds", step.sum(&Transfer::hidden).count()},
          {"exposed_seconds", step.exposed().count()},
          {"exposed_seconds_by_strategy", exposed}};
}

}  // namespace

std::string to_json(const Report& report) {
  const TrainingJob& job = report.job;
  const Step& best = report.best();
  const double parameters = parameters_of(job.model);
  Json json = {{"version", kJsonVersion},
               {"hosts", job.hardware.cluster.shape.hosts},
               {"parameters", integer(parameters)},
               {"parameter_bytes", integer(parameters * job.element_bytes)},
               {"layers", integer(job.model.layers)},
               {"hidden", integer(job.model.hidden)},
               {"sequence", integer(job.sequence)},
               {"global_batch", integer(best.layout.global_batch())},
               {"attention", name(job.attention)}};
  json.update(json_of(job, best));
  json["transfers"] = Json::array();
  for (const Transfer& transfer : best.transfers) json["transfers"].push_back(json_of(transfer, report.network));
  if (report.is_search()) {
    json["why"] = why_the_best_wins(report);
    for (const Step& step : report.ranking.steps) json["layouts"].push_back(json_of(job, step));
  }
  return json.dump(2) + "\n";
}

}  // namespace tutti::planning
