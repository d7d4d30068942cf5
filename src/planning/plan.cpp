#include "planning/plan.hpp"

#include <algorithm>
#include <cmath>
#include <tutti/explain.hpp>

#include "algorithms/algorithm.hpp"
#include "base/names.hpp"
#include "base/units.hpp"
#include "os/files.hpp"
#include "planning/report.hpp"

namespace tutti::planning {
namespace {

constexpr std::array kOptions = {
    Option{"model", "A Hugging Face config.json, or its folder"},
    Option{"sequence", "Tokens in a sequence (default: 4096)"},
    Option{"global-batch", "Sequences in a step, on all ranks together"},
    Option{"micro-batch-size", "Sequences in a micro-batch (default: 1, or the best in a search)"},
    Option{"interleave", "Separate runs of layers on a pipeline stage (default: 1, or the best in a search)"},
    Option{"recompute", "none, selective or full (default: none, or the least that fits in a search)"},
    Option{"attention", "flash or eager (default: flash)"},
    Option{"sequence-parallel", "on or off (default: on in a search, and for a --model unless it recomputes in full)"},
    Option{"tp-overlap", "tp's calls run behind its matrix products, which needs sequence parallelism", true},
    Option{"dtype", "The type of parameters, gradients and activations (default: bfloat16)"},
    Option{"gradient-dtype", "The type of gradients, if it differs"},
    Option{"params", "In place of --model: the parameters, as in 7e9 or 7B"},
    Option{"layers", "With --params: transformer layers (default: what is usual for that many parameters)"},
    Option{"hidden", "With --params: their width (default: likewise)"},
    Option{"experts", "With --params: the experts in a layer (default: one for each rank of moe)"},
    Option{"expert-params", "With --params: how many of the parameters are in experts (default: two thirds)"},
    Option{"top-k", "With --params: how many experts a token visits (default: 2)"},
    Option{"tokens", "In a micro-batch: its sequences times their length"},
    Option{"micro-batches", "In a step, in place of --global-batch (default: 1, or 4 for each pipeline stage)"},
    Option{"compute", "One step's time on one rank without communication, as in 800ms (default: from the device)"},
    Option{"algorithm", "Use this one wherever a collective has it"},
    Option{"top", "How many layouts a search lists (default: 10)"},
    Option{"report", "Draw the time and the memory in this HTML file"},
    Option{"json", "Print one JSON object", true},
};

constexpr std::uint64_t kLargestCount = 1'000'000'000'000'000;
constexpr std::uint64_t kLargestSetting = 1'000'000'000;  // of a batch or a pipeline
constexpr std::uint64_t kMostRows = 1000;
constexpr double kUsualRows = 10;
constexpr double kUsualSequence = 4096;
constexpr double kWidthPerLayer = 128;       // as in most transformers: 32 layers of 4096, 96 of 12288
constexpr double kSquareMatrices = 12;       // in a layer: 4 in attention, 8 in the MLP
constexpr double kMicroBatchesPerStage = 4;  // what keeps a pipeline's bubble near a fifth
constexpr int kHybridHosts = 8;              // ranks, since hsdp means nothing on hosts of one

std::optional<double> number(const TextOptions& options, std::string_view name, std::uint64_t most = kLargestCount) {
  return parse_option(options, name, [&](std::string_view text) {
    const std::uint64_t count = parse_count(text);
    if (count < 1 || count > most) refuse("\"{}\" is not a number from 1 to {:g}.", text, static_cast<double>(most));
    return static_cast<double>(count);
  });
}

template <class Enum>
std::optional<Enum> choice(const TextOptions& options, std::string_view name, std::span<const std::string_view> names) {
  return parse_option(options, name, [&](auto text) { return static_cast<Enum>(parse_keyword(text, names, "value")); });
}

void refuse_any(const TextOptions& options, std::initializer_list<std::string_view> names, std::string_view reason) {
  for (const std::string_view name : names)
    if (is_given(options, name)) refuse("--{} {}", name, reason);
}

/// `mesh` is empty in a search.
Size size_from(const TextOptions& options, const Mesh& mesh) {
  const Layout layout{mesh};
  const double parameters = number(options, "params").value();
  const double stages = layout.along(Strategy::pp);
  const double squares = parameters / kSquareMatrices;  // layers x hidden x hidden
  const std::optional<double> hidden = number(options, "hidden");
  const double width = hidden.value_or(std::cbrt(squares * kWidthPerLayer));
  const double layers =
      number(options, "layers").value_or(stages * std::max(1.0, std::round(squares / (width * width) / stages)));
  Size size{.parameters = parameters,
            .layers = layers,
            .hidden = hidden.value_or(kWidthPerLayer *
                                      std::max(1.0, std::round(std::sqrt(squares / layers) / kWidthPerLayer))),
            .expert_parameters = number(options, "expert-params").value_or(std::round(parameters * 2 / 3)),
            .experts_per_token = number(options, "top-k").value_or(2)};
  if (size.expert_parameters > parameters) refuse("--expert-params are a part of --params, so they cannot be more.");

  const std::optional<double> experts = number(options, "experts", kLargestSetting);
  const double expert_ranks = layout.along(Strategy::moe);
  if (experts && *experts < size.experts_per_token)
    refuse("a token cannot visit {} of {} experts. Lower --top-k.", size.experts_per_token, *experts);
  size.experts = experts.value_or(expert_ranks * std::ceil(size.experts_per_token / expert_ranks));
  if (!experts && expert_ranks == 1) size.expert_parameters = 0;
  return size;
}

Transformer model_from(const TextOptions& options, const Mesh& mesh) {
  if (!is_given(options, "model")) {
    if (!is_given(options, "params")) refuse("say which model it is, as in --model config.json or --params 7e9.");
    return generic_transformer(size_from(options, mesh));
  }
  refuse_any(options, {"params", "layers", "hidden", "experts", "expert-params", "top-k"},
             "describes a model that has no config. Leave it out, or --model.");
  return parse_option(options, "model", read_config).value();
}

/// Empty for Tutti's own choice.
std::string parse_algorithm(std::string_view text) {
  std::vector<std::string_view> names = algorithm_names();
  names.insert(names.begin(), "auto");
  const std::size_t index = parse_keyword(text, names, "algorithm");
  return std::string(index == 0 ? "" : names[index]);
}

Constraints constraints_from(const TextOptions& options) {
  constexpr auto kSwitch = std::to_array<std::string_view>({"off", "on"});
  Constraints fixed{.global_batch = number(options, "global-batch", kLargestSetting),
                    .micro_batch_size = number(options, "micro-batch-size", kLargestSetting),
                    .interleave = number(options, "interleave", kLargestSetting),
                    .recompute = choice<Recompute>(options, "recompute", kRecomputeNames),
                    .sequence_parallel = choice<bool>(options, "sequence-parallel", kSwitch)};
  if (fixed.sequence_parallel == false) refuse_any(options, {"tp-overlap"}, "needs sequence parallelism.");
  const std::optional<double> tokens = number(options, "tokens");
  const std::optional<double> sequence = number(options, "sequence");
  if (tokens && sequence) {
    if (!divides(*sequence, *tokens) || *sequence * fixed.micro_batch_size.value_or(*tokens / *sequence) != *tokens)
      refuse("--tokens {} is not --micro-batch-size times --sequence {}. Leave it out.", *tokens, *sequence);
    fixed.micro_batch_size = *tokens / *sequence;
  }
  if (fixed.global_batch && !divides(fixed.micro_batch_size.value_or(1), *fixed.global_batch))
    refuse("a global batch of {} cannot be cut into micro-batches of {}.", *fixed.global_batch,
           *fixed.micro_batch_size);
  return fixed;
}

double sequence_from(const TextOptions& options, const Transformer& model, const Constraints& fixed) {
  if (const std::optional<double> sequence = number(options, "sequence")) return *sequence;
  if (const std::optional<double> tokens = number(options, "tokens")) {
    const double size = fixed.micro_batch_size.value_or(1);
    if (!divides(size, *tokens)) refuse("--tokens {} cannot be cut into {} equal sequences.", *tokens, size);
    return *tokens / size;
  }
  return model.learned_positions > 0 ? std::min(model.learned_positions, kUsualSequence) : kUsualSequence;
}

TrainingJob job_from(const TextOptions& options, Hardware hardware, const Mesh& mesh, const Constraints& fixed) {
  const DataType type = parse_option(options, "dtype", parse_data_type).value_or(DataType::bfloat16);
  TrainingJob job{
      .model = model_from(options, mesh),
      .hardware = std::move(hardware),
      .element_bytes = static_cast<double>(size_of(type)),
      .gradient_bytes =
          static_cast<double>(size_of(parse_option(options, "gradient-dtype", parse_data_type).value_or(type))),
      .attention = choice<AttentionKernel>(options, "attention", kAttentionNames).value_or(AttentionKernel::flash),
      .tp_overlap = is_given(options, "tp-overlap"),
      .algorithm = parse_option(options, "algorithm", parse_algorithm).value_or(""),
      .compute = parse_option(options, "compute", [](auto text) { return parse_time(text); })};
  job.sequence = sequence_from(options, job.model, fixed);
  if (job.compute == Seconds{}) job.compute.reset();
  if (job.hardware.device.flops > 0 && job.model.sparse_layers == 0)
    refuse_any(options, {"expert-params", "top-k"},
               "needs --experts, or moe in the strategy, to tell what a token computes.");
  if (type != DataType::bfloat16 && type != DataType::float16 && type != DataType::float32) {
    if (job.hardware.device.flops > 0 && !job.compute)
      refuse("a device's speed is known for bfloat16, float16 and float32. For {}, give --compute.", tutti::name(type));
    job.hardware.device.flops = 0;
  }
  return job;
}

double micro_batches_from(const TextOptions& options, const Layout& layout, std::optional<double> global_batch) {
  const std::optional<double> typed = number(options, "micro-batches");
  const int stages = layout.along(Strategy::pp);
  if (!global_batch) return typed.value_or(stages > 1 ? kMicroBatchesPerStage * stages : 1);
  const double at_once = layout.data_ranks() * layout.micro_batch_size;
  if (!divides(at_once, *global_batch))
    refuse(
        "a global batch of {} cannot be divided among {} data-parallel ranks in micro-batches of {}. "
        "Make it a multiple of {}.",
        *global_batch, layout.data_ranks(), layout.micro_batch_size, at_once);
  if (typed && *typed != *global_batch / at_once)
    refuse("--micro-batches is {}, but --global-batch {} makes {}. Leave one out.", *typed, *global_batch,
           *global_batch / at_once);
  return *global_batch / at_once;
}

Step explain_one(const TrainingJob& job, const Mesh& mesh, const Constraints& fixed, const TextOptions& options,
                 Network& network) {
  refuse_any(options, {"top"}, "goes with a search. Leave it out, or the strategy.");
  Layout layout{.mesh = mesh,
                .micro_batch_size = fixed.micro_batch_size.value_or(1),
                .interleave = fixed.interleave.value_or(1),
                .recompute = fixed.recompute.value_or(Recompute::none)};
  const bool is_usual = job.tp_overlap || (!job.model.is_generic() && layout.recompute != Recompute::full);
  layout.sequence_parallel = layout.along(Strategy::tp) > 1 && fixed.sequence_parallel.value_or(is_usual);
  // The mesh's own flaws come first: no batch would mend them.
  if (const auto flaw = flaw_in(job, {mesh})) refuse("{}", *flaw);
  layout.micro_batches = micro_batches_from(options, layout, fixed.global_batch);
  if (const auto flaw = flaw_in(job, layout)) refuse("{}", *flaw);
  return step_of(layout, memory_of(job, layout), compute_of(job, layout), network);
}

void check_device_for_search(const TextOptions& options) {
  const auto given = [&](std::string_view name) { return is_given(options, name); };
  if (!given("cluster") && !given("device") && !(given("device-memory") && given("device-flops")))
    refuse(
        "name a strategy, as in `tutti plan fsdp --params 7e9 --ranks 64`. To search for the best, give the "
        "devices' memory and speed, as in --cluster dgx-h100 or --device h100.");
}

Ranking search_all(const TrainingJob& job, const Constraints& fixed, const TextOptions& options, Network& network) {
  refuse_any(options, {"tokens", "micro-batches", "compute"}, "depends on the layout, so it goes with a strategy.");
  if (!fixed.global_batch)
    refuse("a search compares steps of one size. Give it in sequences, as in --global-batch 512.");
  return search(job, fixed, static_cast<std::size_t>(number(options, "top", kMostRows).value_or(kUsualRows)), network);
}

}  // namespace

std::span<const Option> plan_options() { return kOptions; }

}  // namespace tutti::planning

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released
std::string tutti::plan(std::string_view strategies, TextOptions flags) {
  using namespace planning;
  refuse_unknown(flags, {plan_options(), hardware_options(), cluster_options()});
  const Mix mix(strategies);
  if (mix.empty()) check_device_for_search(flags);
  const Constraints fixed = constraints_from(flags);
  Hardware hardware =
      describe_hardware(flags, mix.ranks(), mix.has_hsdp() ? std::optional(kHybridHosts) : std::nullopt);
  const Mesh mesh = mix.on(hardware.cluster.shape);
  const TrainingJob job = job_from(flags, std::move(hardware), mesh, fixed);

  Network network(job);
  const Report report{
      job, network,
      mix.empty() ? search_all(job, fixed, flags, network) : Ranking{{explain_one(job, mesh, fixed, flags, network)}}};
  if (is_given(flags, "report")) write_file(std::string(text_of(flags, "report")), to_html(report));
  return is_given(flags, "json") ? to_json(report) : to_text(report);
}
