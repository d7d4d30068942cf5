#include "simulator/explain.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <tutti/explain.hpp>

#include "base/names.hpp"
#include "base/settings.hpp"
#include "base/units.hpp"
#include "cost/compression.hpp"
#include "os/files.hpp"
#include "simulator/comparison.hpp"

namespace tutti {
namespace {

/// When all algorithms are simulated, each gets about a second.
constexpr std::uint64_t kBudgetAmongMany = 2'500'000;

constexpr std::array kOptions = {
    Option{"bytes", "The size of a rank's largest buffer, as in 25MiB"},
    Option{"algorithm", "Only this algorithm, or with auto the one that Tutti would run"},
    Option{"compression", "none, bf16, fp8 or int8 (default: what TUTTI_COMPRESSION gives the collective)"},
    Option{"dtype", "The type of the elements, for --compression (default: float32)"},
    Option{"root", "The root, for --simulate and --steps (default: 0)"},
    Option{"simulate", "Replay the schedules on a discrete-event model", true},
    Option{"stragglers", "Simulate late or slow ranks, as in 3:2ms,7:4x"},
    Option{"steps", "Show who holds and sends which chunk in every round", true},
    Option{"svg", "Draw the steps in this file too"},
    Option{"json", "Print one JSON object", true},
};

Collective collective_of(std::string_view text) {
  if (text.empty()) refuse("name a collective, as in `tutti explain all_reduce --ranks 8 --bytes 25MiB`.");
  const Collective collective = parse_collective(text);
  if (is_point_to_point(collective))
    refuse("{} has no algorithms to compare: it takes alpha + bytes / bandwidth.", name(collective));
  return collective;
}

int parse_rank(std::string_view text, const Shape& shape) {
  const std::uint64_t rank = parse_count(text);
  if (rank >= static_cast<std::uint64_t>(shape.ranks)) refuse("there is no rank {} among {}.", rank, shape.ranks);
  return static_cast<int>(rank);
}

LateStart parse_straggler(std::string_view text, const Shape& shape) {
  const std::size_t colon = text.find(':');
  if (colon == std::string_view::npos)
    refuse("\"{}\" is not a straggler. Write 3:2ms for a rank that is late, or 3:4x for one that is slow.", text);
  LateStart straggler{parse_rank(text.substr(0, colon), shape)};
  const std::string fault = keyword(text.substr(colon + 1));
  if (!fault.ends_with('x')) return {straggler.rank, parse_time(fault)};
  const auto [end, error] = std::from_chars(fault.data(), &fault.back(), straggler.slowdown);
  const bool is_sane = straggler.slowdown >= 1 && straggler.slowdown <= 1e6;
  if (error != std::errc{} || end != &fault.back() || !is_sane)
    refuse("\"{}\" is not a slowdown from 1x to 1000000x.", fault);
  return straggler;
}

std::vector<LateStart> parse_stragglers(std::string_view text, const Shape& shape) {
  std::vector<LateStart> stragglers;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    stragglers.push_back(parse_straggler(text.substr(begin, end - begin), shape));
    begin = end + 1;
  }
  return stragglers;
}

void keep_only(std::string_view wanted, Comparison& comparison) {
  std::vector<std::string_view> names(comparison.entries.size());
  std::ranges::transform(comparison.entries, names.begin(), [](const Entry& entry) { return entry.algorithm->name; });
  if (keyword(wanted) == "auto") wanted = comparison.chosen->name;
  const std::string what = fmt::format("algorithm of {}", name(comparison.collective));
  comparison.entries = {comparison.entries[parse_keyword(wanted, names, what)]};
  comparison.is_single = true;
}

void add_simulations(Scenario scenario, Comparison& comparison) {
  const Topology topology = comparison.cluster.topology();
  if (!comparison.is_single) scenario.budget = kBudgetAmongMany;
  for (Entry& entry : comparison.entries)
    entry.simulation =
        simulate(*entry.algorithm, topology, model_for(*entry.algorithm, scenario.bytes, comparison.cluster), scenario);
  comparison.is_simulated = true;
  comparison.entries = fastest_first(comparison.entries);
  if (comparison.is_single && !comparison.entries[0].simulation)
    refuse(
        "{} on {} ranks has more than {} steps or messages, too many to simulate. The closed form answers without "
        "--simulate.",
        comparison.entries[0].algorithm->name, topology.size(), scenario.budget);
}

void apply_compression(const TextOptions& options, Comparison& comparison) {
  const Signature signature{
      .collective = comparison.collective,
      .type = parse_option(options, "dtype", parse_data_type).value_or(DataType::float32),
      .compression = parse_option(options, "compression", parse_compression).value_or(Compression::by_setting)};
  const Compression setting = load_settings().compression;
  comparison.compression = compression_of(signature, setting);
  Cluster& cluster = comparison.cluster;
  cluster.compressed = compressed_model(cluster.model, cluster.shape, comparison.compression, signature.type);
}

Comparison compare(std::string_view collective, const TextOptions& options) {
  refuse_unknown(options, {explain_options(), cluster_options()});
  Comparison comparison{collective_of(collective), describe_cluster(options)};
  const Shape& shape = comparison.cluster.shape;
  const bool with_steps = is_given(options, "steps") || is_given(options, "svg");
  const bool has_size = comparison.collective != Collective::barrier;
  const std::optional<std::uint64_t> bytes = parse_option(options, "bytes", parse_bytes);
  if (!bytes && has_size && !with_steps) refuse("say how large a rank's largest buffer is, as in --bytes 25MiB.");
  comparison.bytes = has_size ? static_cast<double>(bytes.value_or(0)) : 0;

  apply_compression(options, comparison);
  comparison.entries = rank_algorithms(comparison.collective, comparison.bytes, comparison.cluster);
  comparison.chosen = chosen_among(comparison.entries, comparison.collective, shape);
  if (is_given(options, "algorithm")) keep_only(text_of(options, "algorithm"), comparison);
  if (!comparison.is_single && has_size) comparison.reigns = find_reigns(comparison.collective, comparison.cluster);

  const int root = parse_option(options, "root", [&](auto text) { return parse_rank(text, shape); }).value_or(0);
  const auto stragglers = parse_option(options, "stragglers", [&](auto text) { return parse_stragglers(text, shape); });
  if (is_given(options, "simulate") || stragglers)
    add_simulations({comparison.bytes, root, stragglers.value_or(std::vector<LateStart>{})}, comparison);
  if (!with_steps) return comparison;

  if (shape.ranks > kMostRanksShown)
    refuse("steps are shown for up to {} ranks, not {}.", kMostRanksShown, shape.ranks);
  comparison.storyboard = storyboard_of(*comparison.entries[0].algorithm, comparison.cluster.topology(), root);
  return comparison;
}

}  // namespace

std::span<const Option> explain_options() { return kOptions; }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released
std::string explain(std::string_view collective, TextOptions flags) {
  const Comparison comparison = compare(collective, flags);
  if (is_given(flags, "svg")) write_file(std::string(text_of(flags, "svg")), to_svg(comparison.storyboard.value()));
  return is_given(flags, "json") ? to_json(comparison) : to_text(comparison);
}

}  // namespace tutti
