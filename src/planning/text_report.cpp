#include <algorithm>

#include "base/units.hpp"
#include "planning/report.hpp"

namespace tutti::planning {
namespace {

constexpr std::string_view kTransferRow = "{:<11} {:<15} {:<21} {:>7} {:>10}  {:<19} {:<15} {:>10} {:>9} {:>9}\n";
constexpr std::string_view kLayoutRow = "{:<{}} {:>9} {:>10}  {:<9} {:>9} {:>9} {:>9} {:>6} {:>9} {:>9}  {}\n";
constexpr double kTie = 1e-4;  // of a step's time

std::string count_of(double count, std::string_view noun) { return tutti::count_of(std::llround(count), noun); }

std::string ranks_and_hosts(const TrainingJob& job) {
  const Shape& shape = job.hardware.cluster.shape;
  return fmt::format("{} on {}", tutti::count_of(shape.ranks, "rank"),
                     shape.hosts == 1 ? "one host" : fmt::format("{} hosts of {}", shape.hosts, shape.ranks_per_host));
}

std::string describe_model(const TrainingJob& job) {
  const Transformer& model = job.model;
  const double parameters = parameters_of(model);
  std::string text = fmt::format(
      "  model          {}{}{:.4g} parameters ({}), {} of width {}", model.architecture, model.is_generic() ? "" : ", ",
      parameters, format_bytes(parameters * job.element_bytes), count_of(model.layers, "layer"), model.hidden);
  if (model.sparse_layers > 0) text += fmt::format(", {} of {} experts", model.experts_per_token, model.experts);
  return text + "\n";
}

std::string describe_hardware(const TrainingJob& job) {
  const Device& device = job.hardware.device;
  std::string figures = device.memory > 0 ? ", " + format_bytes(device.memory) : "";
  if (device.flops > 0)
    figures +=
        fmt::format(", {:.4g} TFLOPS, memory at {}", job.peak_flops() / 1e12, format_bandwidth(device.bandwidth));
  return (figures.empty() ? "" : fmt::format("  device         {}{}\n", device.name, figures)) +
         describe(job.hardware.cluster);
}

std::string describe_batch(const TrainingJob& job, const Layout& layout) {
  std::string text = fmt::format("  batch          {} x {} tokens, of {} in all\n", layout.micro_batches,
                                 layout.micro_batch_size * job.sequence, count_of(layout.global_batch(), "sequence"));
  text += fmt::format("  settings       {} attention, recompute {}", name(job.attention), name(layout.recompute));
  if (layout.along(Strategy::tp) > 1)
    text += layout.sequence_parallel ? ", sequence parallel" : ", not sequence parallel";
  if (layout.interleave > 1) text += fmt::format(", interleave {}", layout.interleave);
  return text + "\n";
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string transfer_table(const TrainingJob& job, const Step& step) {
  const auto hidden = [&](Seconds time) { return job.knows_compute() ? format_time(time) : "-"; };
  std::string text = fmt::format(kTransferRow, "group", "primitive", "moves", "calls", "each", "algorithm", "tier",
                                 "sent/rank", "time", "hidden");
  for (const Transfer& row : step.transfers)
    text += fmt::format(kTransferRow, label(row.axis), tutti::name(row.collective), row.what, row.calls,
                        format_bytes(row.bytes), row.algorithm, row.crosses_hosts ? "between hosts" : "within a host",
                        format_bytes(row.bytes_sent), format_time(row.time), hidden(row.hidden));
  return text + fmt::format(kTransferRow, "total", "", "", "", "", "", "",
                            format_bytes(step.sum(&Transfer::bytes_sent)), format_time(step.sum(&Transfer::time)),
                            hidden(step.sum(&Transfer::hidden)));
}

std::string waits_across_hosts(const Report& report) {
  std::string text;
  for (const Transfer& row : report.best().transfers) {
    if (!row.crosses_hosts || row.cover != Cover::none || row.after_last_pass) continue;
    if (const Seconds near = report.network.time_within_host(row); row.time > near)
      text +=
          fmt::format("{} waits for its {} across hosts: {}, against {} within one host ({:.1f}x).\n", label(row.axis),
                      tutti::name(row.collective), format_time(row.time), format_time(near), row.time / near);
  }
  return text;
}

std::string verdict_on_time(const TrainingJob& job, const Step& step) {
  if (!job.knows_compute()) return "Give --cluster, --device or --compute to see how long a step takes.\n";
  const std::string bubble =
      step.bubble > Seconds{} ? fmt::format(". The pipeline's bubble adds {}", format_time(step.bubble)) : "";
  std::string text = fmt::format("{} of compute hides {} and leaves {}{}, so a step takes {}.\n",
                                 format_time(step.compute), format_time(step.sum(&Transfer::hidden)),
                                 format_time(step.exposed()), bubble, format_time(step.time()));
  if (job.hardware.device.flops == 0) return text;
  return text + fmt::format("That is {:.0f} tokens a second, and an MFU of {}.\n", step.tokens_per_second(job),
                            percent(step.mfu(job)));
}

std::string verdict_on_memory(const TrainingJob& job, const Step& step) {
  const Memory& memory = step.memory;
  const Device& device = job.hardware.device;
  const std::string text = fmt::format(
      "A rank needs {}: parameters {}, gradients {}, optimizer {}, activations {}{}.\n", format_bytes(memory.total()),
      format_bytes(memory.parameters), format_bytes(memory.gradients), format_bytes(memory.optimizer),
      format_bytes(memory.activations), memory.buffers > 0 ? ", buffers " + format_bytes(memory.buffers) : "");
  const std::optional<bool> fits = memory.fits(device);
  if (!fits) return text + "Give --cluster, --device or --device-memory to see whether that fits.\n";
  const std::string room = fmt::format("the {} that can be used of the device's {}",
                                       format_bytes(device.usable_memory()), format_bytes(device.memory));
  if (*fits) return text + fmt::format("It fits in {}.\n", room);
  Layout leaner = step.layout;
  leaner.recompute = Recompute::full;
  return text + fmt::format("It does not fit in {}. {}\n", room,
                            memory_of(job, leaner).fits(device).value()
                                ? "It would with --recompute full."
                                : "Leave out the strategy to search for one that does.");
}

std::string one_layout(const Report& report) {
  const TrainingJob& job = report.job;
  const Step& step = report.best();
  return fmt::format("One step of {}: {}\n", label(step.layout.mesh), ranks_and_hosts(job)) + describe_model(job) +
         describe_batch(job, step.layout) + describe_hardware(job) + "\n" + transfer_table(job, step) + "\n" +
         waits_across_hosts(report) + verdict_on_time(job, step) + verdict_on_memory(job, step);
}

std::string layout_table(const Report& report) {
  std::size_t width = std::string_view("layout").size();
  for (const Step& step : report.ranking.steps) width = std::max(width, label(step.layout.mesh).size());
  std::string text = fmt::format(kLayoutRow, "layout", width, "batches", "interleave", "recompute", "memory", "step",
                                 "tokens/s", "MFU", "compute", "bubble", "exposed communication");
  for (const Step& step : report.ranking.steps) {
    const Layout& layout = step.layout;
    std::string exposed;
    for (const Axis& axis : layout.mesh)
      if (axis.ranks > 1)
        exposed += fmt::format("{}{} {}", exposed.empty() ? "" : ", ", name(axis.strategy),
                               format_time(step.exposed(axis.strategy)));
    text += fmt::format(kLayoutRow, label(layout.mesh), width,
                        fmt::format("{} x {}", layout.micro_batches, layout.micro_batch_size), layout.interleave,
                        name(layout.recompute), format_bytes(step.memory.total()), format_time(step.time()),
                        std::round(step.tokens_per_second(report.job)), percent(step.mfu(report.job)),
                        format_time(step.compute), step.bubble > Seconds{} ? format_time(step.bubble) : "-", exposed);
  }
  return text;
}

/// What to add to the search's command line.
std::string arguments_for(const Report& report) {
  const Layout& layout = report.best().layout;
  std::string text = fmt::format("{} --micro-batch-size {} --recompute {}", label(layout.mesh), layout.micro_batch_size,
                                 name(layout.recompute));
  if (layout.interleave > 1) text += fmt::format(" --interleave {}", layout.interleave);
  if (layout.sequence_parallel) text += " --sequence-parallel on";
  return text;
}

std::string all_layouts(const Report& report) {
  const TrainingJob& job = report.job;
  const Layout& best = report.best().layout;
  std::string text = fmt::format("The fastest layouts of {}\n", ranks_and_hosts(job)) + describe_model(job) +
                     fmt::format("  batch          {} of {} tokens, with {} attention\n",
                                 count_of(best.global_batch(), "sequence"), job.sequence, name(job.attention)) +
                     describe_hardware(job) + "\n" + layout_table(report) + "\n";
  text += fmt::format("Layouts that fit in a rank's usable {}: {} of {}.\n",
                      format_bytes(job.hardware.device.usable_memory()), report.ranking.meshes_that_fit,
                      report.ranking.meshes);
  const bool idles = best.ranks() < job.hardware.cluster.shape.ranks;
  if (idles)
    text += fmt::format("None that uses all {} ranks fits and is as fast as the best, which uses {}.\n",
                        job.hardware.cluster.shape.ranks, best.ranks());
  if (const Shape& shape = job.hardware.cluster.shape; shape.hosts > 1 && shape.ranks_per_host == 1)
    text += "Each rank is taken to be a host of its own. If not, give --cluster, or --ranks-per-host and the links.\n";
  return text + fmt::format("{}\nTo see its calls, {}add: {}\n", why_the_best_wins(report),
                            idles ? fmt::format("give --ranks {} and ", best.ranks()) : "", arguments_for(report));
}

/// A part of a step's time, and how much less of it the winner has.
struct Saving {
  std::string_view on;
  Seconds time;
};

std::vector<Saving> savings_of(const Step& best, const Step& next) {
  using enum Strategy;
  const auto waiting = [&](std::initializer_list<Strategy> strategies) {
    Seconds saved{};
    for (const Strategy strategy : strategies) saved += next.exposed(strategy) - best.exposed(strategy);
    return saved;
  };
  const bool recomputes_alike = best.layout.recompute == next.layout.recompute;
  const bool recomputation_explains = (best.layout.recompute < next.layout.recompute) == (best.compute < next.compute);
  return {{!recomputes_alike && recomputation_explains ? "on compute and recomputation" : "on compute",
           next.compute - best.compute},
          {"in the pipeline's bubble", next.bubble - best.bubble},
          {"waiting for data parallelism", waiting({ddp, zero1, zero2, fsdp})},
          {"waiting for tensor parallelism", waiting({tp})},
          {"waiting for context parallelism", waiting({cp, ulysses})},
          {"waiting for expert parallelism", waiting({moe})},
          {"waiting for the pipeline's sends", waiting({pp})}};
}

}  // namespace

std::string why_the_best_wins(const Report& report) {
  const Step& best = report.best();
  const std::string winner = label(best.layout.mesh);
  if (!report.ranking.runner_up)
    return fmt::format("{} wins: no other split of the model fits on these ranks.", winner);
  const Step& next = *report.ranking.runner_up;
  if (next.time() - best.time() < kTie * best.time())
    return fmt::format("{} wins, but {} is as fast.", winner, label(next.layout.mesh));
  const std::vector<Saving> savings = savings_of(best, next);
  const auto [loss, gain] = std::ranges::minmax(savings, {}, &Saving::time);
  const bool has_loss = -loss.time > gain.time / 10;
  return fmt::format("{} wins: against {} it spends {} less {}{}.", winner, label(next.layout.mesh),
                     format_time(gain.time), gain.on,
                     has_loss ? fmt::format(", for {} more {}", format_time(-loss.time), loss.on) : "");
}

std::string to_text(const Report& report) { return report.is_search() ? all_layouts(report) : one_layout(report); }

}  // namespace tutti::planning
