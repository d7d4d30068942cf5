// A comparison, for people and as JSON.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/names.hpp"
#include "base/units.hpp"
#include "cost/compression.hpp"
#include "cost/profile.hpp"
#include "simulator/comparison.hpp"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

std::string heading_of(const Comparison& comparison) {
  const Shape& shape = comparison.cluster.shape;
  const std::string size = comparison.bytes > 0 ? " of " + format_bytes(comparison.bytes) : "";
  std::string places = shape.hosts == shape.ranks && shape.hosts > 1 ? "each on a host of its own"
                                                                     : "on " + count_of(shape.hosts, "host");
  for (const Level level : kAboveHost)
    if (shape.has(level)) places += ", in " + count_of(comparison.cluster.placement->domains(level), name(level));
  return fmt::format("{}{} over {}, {}\n{}\n", name(comparison.collective), size, count_of(shape.ranks, "rank"), places,
                     describe(comparison.cluster));
}

std::string table_of(const Comparison& comparison) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:<19} {:>7} {:>11} {:>9} {:>10} {:>9} {:>9} {:>9}", cells...);
  };
  std::string text = row("algorithm", "steps", "sent/rank", "latency", "bandwidth", "overhead", "fill", "time");
  if (comparison.is_simulated) text += "  simulated";
  for (const Entry& entry : comparison.entries) {
    const Prediction& terms = entry.prediction;
    const auto minor = [&](Seconds term) { return term > terms.time() / 1e4 ? format_time(term) : "-"; };
    text += '\n';
    text += row(entry.algorithm->name, std::llround(terms.steps), format_bytes(terms.bytes_sent),
                format_time(terms.latency), minor(terms.bandwidth), minor(terms.overhead), minor(terms.fill),
                format_time(terms.time()));
    if (comparison.is_simulated)
      text += fmt::format(" {:>10}", entry.simulation ? format_time(entry.simulation->time) : "*");
  }
  return text + "\n";
}

bool is_compressed(const Entry& entry, const Comparison& comparison) {
  return &model_for(*entry.algorithm, comparison.bytes, comparison.cluster) != &comparison.cluster.model;
}

std::string note_on_compression(const Comparison& comparison) {
  if (comparison.compression == Compression::none) return "";
  if (!comparison.cluster.compressed)
    return fmt::format("\nNothing is compressed: {} does not pay on these links.\n", name(comparison.compression));
  if (comparison.bytes < kSmallestCompressed)
    return fmt::format("\nNothing is compressed in a call under {}.\n", format_bytes(kSmallestCompressed));
  std::vector<std::string_view> plain;
  for (const Entry& entry : comparison.entries)
    if (!is_compressed(entry, comparison)) plain.push_back(entry.algorithm->name);
  return fmt::format("\nSlow links carry {}{}{}.\n", name(comparison.compression),
                     plain.empty() ? "" : ", but not for ", join(plain));
}

std::string notes_on_simulation(const Comparison& comparison) {
  std::string text;
  for (const Entry& entry : comparison.entries) {
    if (!entry.simulation) continue;
    for (const Level level : kAllLevels)
      if (const double bytes = entry.simulation->bytes_leaving[level];
          comparison.is_single && level != Level::rank && bytes > 0)
        text += fmt::format("The busiest {} sends {} to others.\n", name(level), format_bytes(bytes));
    if (entry.simulation->tile_bytes > comparison.cluster.model.tiling().largest)
      text += fmt::format("To finish in time, {} was simulated in larger tiles, of {}.\n", entry.algorithm->name,
                          format_bytes(entry.simulation->tile_bytes));
  }
  if (comparison.is_simulated && std::ranges::any_of(comparison.entries, [](const Entry& e) { return !e.simulation; }))
    text += "* Too many messages to simulate along with the others. Name it with --algorithm.\n";
  return text.empty() ? text : "\n" + text;
}

std::string verdict_of(const Comparison& comparison) {
  const Algorithm* winner = comparison.entries[0].algorithm;
  std::string text = fmt::format("\n{} wins.", winner->name);
  const bool keeps_rank_order =
      comparison.cluster.shape.hosts == 1 && reduces(comparison.collective) && winner->trait != Trait::rank_order;
  if (comparison.chosen != winner)
    text += fmt::format(
        " Tutti runs {}, {}.", comparison.chosen->name,
        keeps_rank_order ? "since on one host it folds in rank order" : "since it chooses by the closed forms");
  text += '\n';
  if (comparison.reigns.empty()) return text;
  if (comparison.reigns.size() == 1 && !comparison.is_simulated) return text + "It wins at every size.\n";
  text += comparison.is_simulated ? "\nThe winner by size, in closed form:\n" : "\nThe winner by size:\n";
  for (const Reign& reign : comparison.reigns)
    text += fmt::format("  from {:<10}{}\n", format_bytes(reign.from_bytes), reign.algorithm->name);
  return text;
}

/// A whole number where it is one but for rounding.
Json number(double value) {
  const bool is_whole = value < 0x1p53 && std::abs(value - std::round(value)) <= 1e-12 * value;
  return is_whole ? Json(std::llround(value)) : Json(value);
}

Json json_of(const Entry& entry, const Comparison& comparison) {
  const Prediction& terms = entry.prediction;
  Json json = {{"algorithm", entry.algorithm->name},
               {"steps", number(terms.steps)},
               {"bytes_sent_per_rank", number(terms.bytes_sent)},
               {"seconds", terms.time().count()},
               {"latency_seconds", terms.latency.count()},
               {"bandwidth_seconds", terms.bandwidth.count()},
               {"overhead_seconds", terms.overhead.count()},
               {"fill_seconds", terms.fill.count()},
               {"simulated", entry.simulation.has_value()}};
  if (is_compressed(entry, comparison)) json["compression"] = name(comparison.compression);
  if (!entry.simulation) return json;
  json["steps"] = entry.simulation->steps;
  json["bytes_sent_per_rank"] = number(entry.simulation->bytes_sent);
  json["seconds"] = entry.simulation->time.count();
  json["closed_form_seconds"] = terms.time().count();
  json["bytes_sent_per_host"] = number(entry.simulation->bytes_leaving[Level::host]);
  for (const Level level : kAllLevels)
    if (level != Level::rank && level != Level::host && entry.simulation->bytes_leaving[level] > 0)
      json["bytes_sent_between_" + plural_key(level)] = number(entry.simulation->bytes_leaving[level]);
  json["tile_bytes"] = number(entry.simulation->tile_bytes);
  return json;
}

Json json_of(const Storyboard& storyboard) {
  Json frames = Json::array();
  for (const Frame& frame : storyboard.frames) {
    Json sends = Json::array();
    for (const Transfer& transfer : frame.transfers)
      sends.push_back({{"from", transfer.from}, {"to", transfer.to}, {"chunks", transfer.chunks}});
    frames.push_back({{"sends", sends}, {"holds", frame.holdings}});
  }
  return frames;
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  if (comparison.storyboard && comparison.bytes == 0) return to_text(*comparison.storyboard);
  std::string text =
      heading_of(comparison) + table_of(comparison) + note_on_compression(comparison) + notes_on_simulation(comparison);
  if (!comparison.is_single) text += verdict_of(comparison);
  if (comparison.storyboard) text += fmt::format("\n{}", to_text(*comparison.storyboard));
  return text;
}

std::string to_json(const Comparison& comparison) {
  const Shape& shape = comparison.cluster.shape;
  Json json = {
      {"version", kJsonVersion}, {"collective", name(comparison.collective)}, {"ranks", shape.ranks},
      {"hosts", shape.hosts},    {"ranks_per_host", shape.ranks_per_host},    {"bytes", number(comparison.bytes)}};
  if (comparison.is_single) {
    json.update(json_of(comparison.entries[0], comparison));
  } else {
    json["winner"] = comparison.entries[0].algorithm->name;
    json["chosen"] = comparison.chosen->name;
    for (const Entry& entry : comparison.entries) json["algorithms"].push_back(json_of(entry, comparison));
    for (const Reign& reign : comparison.reigns)
      json["winners"].push_back({{"from_bytes", number(reign.from_bytes)}, {"algorithm", reign.algorithm->name}});
  }
  if (comparison.storyboard) json["rounds"] = json_of(*comparison.storyboard);
  return json.dump(2) + "\n";
}

}  // namespace tutti
