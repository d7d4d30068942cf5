#include "results.hpp"

#include <nlohmann/json.hpp>
#include <tutti/init.hpp>

#include <array>

#include "algorithms/choice.hpp"
#include "base/error.hpp"
#include "base/names.hpp"

namespace tutti::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr int kDeepestNesting = 8;

Json to_json(const Measurement& one, const Shape& shape, const Model& model) {
  return {{"collective", label_of(one.collective)},
          {"type", name(one.type)},
          {"op", reduces(one.collective) ? Json(name(one.op)) : Json()},
          {"algorithm", one.algorithm},
          {"chosen", one.chosen},
          {"bytes", one.count * size_of(one.type)},
          {"count", one.count},
          {"seconds", one.time.count()},
          {"predicted_seconds", one.algorithm == kNccl ? Json() : Json(one.predicted(shape, model).count())},
          {"algbw", one.algorithm_bandwidth() / 1e9},
          {"busbw", one.bus_bandwidth(shape.ranks) / 1e9},
          {"wrong", one.wrong},
          {"noise", one.noise}};
}

template <class Number>
Number number_in(const Json& object, const char* key, double least, double most) {
  const Json& value = object.at(key);
  if (!value.is_number() || value < least || value > most)
    refuse("\"{}\" must be a number from {} to {}.", key, least, most);
  return value.get<Number>();
}

Measurement measurement_from(const Json& entry) {
  const Collective collective = parse_label(entry.at("collective").get<std::string>());
  return {.collective = collective,
          .type = parse_data_type(entry.at("type").get<std::string>()),
          .op = reduces(collective) ? parse_op(entry.at("op").get<std::string>()) : Op::sum,
          .count = number_in<std::size_t>(entry, "count", 0, 1e15),
          .algorithm = entry.at("algorithm"),
          .chosen = entry.at("chosen"),
          .time = Seconds(number_in<double>(entry, "seconds", 1e-12, 1e9)),
          .wrong = entry.at("wrong"),
          .noise = entry.contains("noise") ? number_in<double>(entry, "noise", 0, 1e15) : 0};
}

}  // namespace

std::string_view label_of(Collective collective) {
  return is_point_to_point(collective) ? "send_recv" : name(collective);
}

Collective parse_label(std::string_view text) {
  if (keyword(text) == "send" || keyword(text) == "recv") return Collective::send;
  std::array<std::string_view, static_cast<int>(Collective::send) + 1> labels;
  for (std::size_t index = 0; index < labels.size(); ++index) labels[index] = label_of(static_cast<Collective>(index));
  return static_cast<Collective>(parse_keyword(text, labels, "collective"));
}

std::string Measurement::title() const {
  if (collective == Collective::barrier) return "barrier";
  return fmt::format("{}, {}{}", label_of(collective), name(type),
                     reduces(collective) ? fmt::format(", {}", name(op)) : "");
}

double Measurement::bus_bandwidth(std::int64_t ranks) const {
  using enum Collective;
  if (collective == broadcast || collective == reduce || collective == send) return algorithm_bandwidth();
  const double others_share = 1 - 1 / static_cast<double>(ranks);
  return algorithm_bandwidth() * others_share * (collective == all_reduce ? 2 : 1);
}

Seconds Measurement::predicted(const Shape& shape, const Model& model) const {
  for (const Algorithm& candidate : algorithms())
    if (candidate.serves(collective) && candidate.name == chosen)
      return predict(candidate, bytes(), shape, model).time();
  const Tier& tier = shape.hosts > 1 ? model.between_hosts : model.within_host;  // a plain message
  return tier.latency + Seconds(bytes() / tier.bandwidth);
}

std::string Results::conditions() const {
  const auto further = [](const std::string& fact) { return fact.empty() ? "" : ", " + fact; };
  return fmt::format("{} rank{} on {} host{}, transport {}{}{}{}{}{}", shape.ranks, shape.ranks == 1 ? "" : "s",
                     shape.hosts, shape.hosts == 1 ? "" : "s", transport_used.empty() ? transport : transport_used,
                     in_place ? ", in place" : "", shared_buffers ? ", shared buffers" : "",
                     on_device ? ", on GPUs" : "", further(cpu), further(date));
}

std::string table_heading(const Measurement& first) {
  constexpr std::string_view kColumns = "#{:>11}{:>12}{:>13}{:>12}{:>9}{:>9}{:>7}{}\n";
  return fmt::format("#\n# {}\n", first.title()) +
         fmt::format(kColumns, "size", "count", "type", "time", "algbw", "busbw", "wrong", "  algorithm") +
         fmt::format(kColumns, "(B)", "(elements)", "", "(us)", "(GB/s)", "(GB/s)", "", "");
}

std::string table_row(const Measurement& measurement, std::int64_t ranks) {
  const bool says_both = !measurement.chosen.empty() && measurement.chosen != measurement.algorithm;
  return fmt::format("{:>12.0f}{:>12}{:>13}{:>12.2f}{:>9.3f}{:>9.3f}{:>7}  {}{}\n", measurement.bytes(),
                     measurement.count, name(measurement.type), measurement.time.count() * 1e6,
                     measurement.algorithm_bandwidth() / 1e9, measurement.bus_bandwidth(ranks) / 1e9, measurement.wrong,
                     measurement.algorithm, says_both ? ":" + measurement.chosen : "");
}

std::string to_json(const Results& results, const Model& model) {
  Json file = {{"version", kVersion},
               {"tutti", version()},
               {"ranks", results.shape.ranks},
               {"hosts", results.shape.hosts},
               {"transport", results.transport},
               {"transport_used", results.transport_used},
               {"cpu", results.cpu},
               {"date", results.date},
               {"in_place", results.in_place},
               {"shared_buffers", results.shared_buffers},
               {"device", results.on_device ? "cuda" : "cpu"},
               {"results", Json::array()}};
  for (const Measurement& one : results.measurements) file["results"].push_back(to_json(one, results.shape, model));
  return file.dump(1) + "\n";
}

Results results_from_json(std::string_view text, std::string_view origin) {
  std::string place(origin);
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > kDeepestNesting) refuse("it nests deeper than any results do.");
    return true;
  };
  try {
    const Json file = Json::parse(text, limit_depth, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (!file.contains("version") || !file.contains("results")) refuse("it is not from `tutti bench --json`.");
    if (file.at("version") != kVersion)
      refuse("this Tutti reads version {}, not {}.", kVersion, file.at("version").dump());
    Results results{
        .shape = {number_in<std::int64_t>(file, "ranks", 1, 1e9), number_in<std::int64_t>(file, "hosts", 1, 1e9)},
        .transport = file.at("transport"),
        .in_place = file.at("in_place"),
        .shared_buffers = file.at("shared_buffers")};
    results.on_device = file.value("device", "cpu") == "cuda";
    results.transport_used = file.value("transport_used", "");
    results.cpu = file.value("cpu", "");
    results.date = file.value("date", "");
    for (const Json& entry : file.at("results")) {
      place = fmt::format("{}, result {}", origin, results.measurements.size() + 1);
      results.measurements.push_back(measurement_from(entry));
    }
    return results;
  } catch (const InvalidArgument& fault) {
    refuse("{}: {}", place, fault.what());
  } catch (const Json::exception& fault) {
    const std::string_view what = fault.what();
    refuse("{}: {}", place, what.substr(what.find("] ") + 2));  // without the library's number for the error
  }
}

}  // namespace tutti::cli
