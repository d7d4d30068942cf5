#include "report.hpp"

#include <fmt/core.h>
#include <tutti/init.hpp>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/units.hpp"
#include "fit.hpp"
#include "plot.hpp"

namespace tutti::cli {
namespace {

constexpr int kCurvePoints = 64;
constexpr int kCrossoverPoints = 512;
// Another algorithm takes the lead only if it is this much faster, or equals would swap places at every size.
constexpr double kClearLead = 1.05;
// Crossovers mean little if more than this share of the points are less certain than such a lead.
constexpr double kMostNoisyPoints = 0.25;

constexpr std::string_view kStyle = R"(
body { font: 15px/1.5 sans-serif; color: #222; background: white; max-width: 780px; margin: 2em auto; padding: 0 1em }
svg { max-width: 100%; height: auto }
svg:has(g:hover) g:not(:hover) { opacity: 0.15 }
table { border-collapse: collapse; margin: 0 3em 1em 0; display: inline-table; vertical-align: top }
caption, th, td { text-align: left; padding: 2px 1em 2px 0; border-bottom: 1px solid #ddd }
caption { font-weight: bold; white-space: nowrap }
pre { font-size: 12px; overflow-x: auto }
)";

using Measurements = std::vector<Measurement>;

Measurements titled(const Results& results, const std::string& title) {
  Measurements some = results.measurements;
  std::erase_if(some, [&](const Measurement& one) { return one.title() != title || one.count == 0; });
  return some;
}

// From this size on, that algorithm is the fastest.
struct Lead {
  double bytes;
  std::string algorithm;
  bool within_noise = false;
};

std::vector<Lead> leads_in(const Measurements& measurements) {
  std::map<double, std::map<std::string, Measurement>> by_size;
  for (const Measurement& one : measurements)
    if (one.algorithm != kAutomatic) by_size[one.bytes()][one.algorithm] = one;
  std::vector<Lead> leads;
  for (const auto& [bytes, all] : by_size) {
    const Measurement& fastest =
        std::ranges::min_element(all, {}, [](const auto& entry) { return entry.second.time; })->second;
    if (leads.empty())
      leads.push_back({bytes, fastest.algorithm});
    else if (const Measurement& leader = all.at(leads.back().algorithm); leader.time > kClearLead * fastest.time)
      leads.push_back(
          {bytes, fastest.algorithm, leader.time * (1 - leader.noise) < fastest.time * (1 + fastest.noise)});
  }
  return leads;
}

std::string lead_table(std::string_view caption, const std::vector<Lead>& leads) {
  if (leads.empty()) return {};
  std::string rows;
  for (const Lead& lead : leads)
    rows += fmt::format("<tr><td>from {}<td>{}{}", format_bytes(lead.bytes), escape(lead.algorithm),
                        lead.within_noise ? " (within the noise)" : "");
  return fmt::format("<table><caption>{}</caption>{}</table>\n", caption, rows);
}

std::string describe_noise(const Measurements& measurements) {
  const auto noisy = std::ranges::count_if(measurements, [](auto& one) { return 1 + one.noise > kClearLead; });
  const bool too_noisy = static_cast<double>(noisy) > kMostNoisyPoints * static_cast<double>(measurements.size());
  return fmt::format("<p>{}{} of {} points moved by more than {:.0f}% between their turns.{}</p>\n",
                     too_noisy ? "<b>The machine was too noisy for these crossovers to mean anything:</b> " : "", noisy,
                     measurements.size(), 100 * (kClearLead - 1),
                     too_noisy ? " Measure again while nothing else runs, or with a longer --time." : "");
}

// The measurements of one collective, type and op, in order of size.
class Section {
 public:
  Section(Measurements measured, const Shape& shape, const Model& untuned)
      : measured_(std::move(measured)), shape_(shape), model_(fit(untuned, shape, measured_)) {}

  std::string html(const Measurements& earlier, std::int64_t earlier_ranks) const {
    const std::vector<Lead> crossovers = leads_in(modelled(kCrossoverPoints));
    const std::string subject = fmt::format("{}, {} ranks", measured_.front().title(), shape_.ranks);
    Plot latency{subject + ": latency", true, [](double value) { return format_time(Seconds(value)); }};
    Plot bandwidth{subject + ": bus bandwidth", false, format_bandwidth};
    for (Plot* plot : {&latency, &bandwidth}) {
      add_points(*plot, &Trace::measured, measured_, shape_.ranks);
      if (shape_.ranks > 1) add_points(*plot, &Trace::modelled, modelled(kCurvePoints), shape_.ranks);
      add_points(*plot, &Trace::earlier, earlier, earlier_ranks);
      if (plot->traces.front().stands_out)  // the last is drawn on top
        std::rotate(plot->traces.begin(), plot->traces.begin() + 1, plot->traces.end());
      for (std::size_t index = 1; index < crossovers.size(); ++index)
        plot->marked_sizes.push_back(crossovers[index].bytes);
    }
    return (shape_.ranks > 1 ? describe_fit() : "") + describe_noise(measured_) + to_svg(latency) + to_svg(bandwidth) +
           lead_table("Crossovers, measured", leads_in(measured_)) +
           lead_table("Crossovers in the model (dashed)", crossovers);
  }

 private:
  static void add_points(Plot& plot, std::vector<Point> Trace::* kind, const Measurements& measurements,
                         std::int64_t ranks) {
    for (const Measurement& one : measurements) {
      auto trace = std::ranges::find(plot.traces, one.algorithm, &Trace::name);
      if (trace == plot.traces.end())
        trace = plot.traces.insert(trace, {.name = one.algorithm, .stands_out = one.algorithm == kAutomatic});
      ((*trace).*kind).push_back({one.bytes(), plot.logarithmic ? one.time.count() : one.bus_bandwidth(ranks)});
    }
  }

  // What the model says of each measured algorithm, at this many sizes from the smallest to the largest. The
  // automatic choice has a curve only where it is alone.
  Measurements modelled(int points) const {
    const auto smallest = static_cast<double>(measured_.front().count);
    const auto largest = static_cast<double>(measured_.back().count);
    const bool any_forced =
        std::ranges::any_of(measured_, [](const Measurement& one) { return one.algorithm != kAutomatic; });
    Measurements curves;
    for (int point = 0; point <= points; ++point) {
      const auto count =
          static_cast<std::size_t>(std::round(smallest * std::pow(largest / smallest, 1.0 * point / points)));
      const std::size_t nearest = std::prev(std::ranges::upper_bound(measured_, count, {}, &Measurement::count))->count;
      for (Measurement one : measured_) {
        if (one.count != nearest || one.algorithm == kNccl || (any_forced && one.algorithm == kAutomatic)) continue;
        one.count = count;
        one.noise = 0;
        one.time = one.predicted(shape_, model_);
        curves.push_back(one);
      }
    }
    return curves;
  }

  std::string describe_fit() const {
    const Tier& tier = shape_.hosts > 1 ? model_.between_hosts : model_.within_host;
    return fmt::format(
        "<p>Fitted {}: <b>\u03b1 = {}</b> a step and <b>B = {}</b>. The model is a median of {:.0f}% off these "
        "points.</p>\n",
        shape_.hosts > 1 ? "between hosts" : "within the host", format_time(tier.latency),
        format_bandwidth(tier.bandwidth), 100 * median_error(model_, shape_, measured_));
  }

  Measurements measured_;
  Shape shape_;
  Model model_;
};

std::string figures(const Results& results, const Measurement& first, bool open) {
  std::string table = table_heading(first);
  for (const Measurement& one : results.measurements)
    if (one.title() == first.title()) table += table_row(one, results.shape.ranks);
  return fmt::format("<details{}><summary>All figures</summary><pre>{}</pre></details>\n", open ? " open" : "",
                     escape(table));
}

}  // namespace

std::string report(const Results& results, const std::optional<Results>& earlier, const Model& untuned) {
  const bool right = std::ranges::all_of(results.measurements, [](const Measurement& one) { return one.wrong == 0; });
  std::string page = fmt::format(
      "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" "
      "content=\"width=device-width\">\n"
      "<title>Tutti benchmark</title><style>{}</style>\n<h1>Tutti benchmark</h1>\n"
      "<p>Tutti {}, {}. {} Point at a mark for its value.</p>\n",
      kStyle, version(), escape(results.conditions()),
      right ? "Every result was right." : "<b>Some results were wrong.</b>");
  if (earlier) page += fmt::format("<p>Rings show an earlier run: {}.</p>\n", escape(earlier->conditions()));
  std::string title;
  for (const Measurement& first : results.measurements) {
    if (first.title() == title) continue;
    title = first.title();
    page += fmt::format("<h2>{}</h2>\n", title);
    const Measurements measured = titled(results, title);
    const Measurements before = earlier ? titled(*earlier, title) : Measurements{};
    if (earlier && before.empty() && !measured.empty()) page += "<p>The earlier run did not measure this.</p>\n";
    if (!measured.empty())
      page += Section(measured, results.shape, untuned).html(before, earlier ? earlier->shape.ranks : 1);
    page += figures(results, first, measured.empty());
  }
  return page + "</html>\n";
}

}  // namespace tutti::cli
