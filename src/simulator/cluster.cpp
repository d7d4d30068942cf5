#include "simulator/cluster.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.hpp"
#include "cost/profile.hpp"
#include "os/files.hpp"

namespace tutti {
namespace {

constexpr std::uint64_t kMostRanks = std::uint64_t{1} << 40;

constexpr std::array kOptions = {
    Option{"ranks", "How many ranks"},
    Option{"ranks-per-host", "How many share a host and its link (default: 1)"},
    Option{"alpha", "The latency of the slowest tier in use, as in 5us"},
    Option{"bandwidth", "Its bandwidth each way, as in 50GB/s or 400Gb/s"},
    Option{"overhead", "What each further peer adds to a round on it (default: a fifth of alpha)"},
    Option{"reduction-bandwidth", "How fast a rank folds (default: free, once a tier is given)"},
    Option{"within-host", "The tier within a host: a preset such as nvlink4 or pcie5, or as in 1us,300GB/s"},
    Option{"between-hosts", "A host's link: a preset such as 8xinfiniband_ndr or ethernet_100g, or as in 5us,50GB/s"},
    Option{"profile", "A file from `tutti tune`"},
    Option{"topology", "A file that gives hosts and tiers"},
};

/// Changes `model` and `tree` as the file says, and returns the file's ranks.
std::optional<Topology> apply_file(const TextOptions& options, std::string_view name, Model& model, StatedTree& tree) {
  std::optional<Profile> profile = parse_option(
      options, name, [&](std::string_view path) { return read_profile(read_file(std::string(path)), path, model); });
  if (!profile) return std::nullopt;
  model = profile->model;
  if (!profile->tree.empty()) tree = std::move(profile->tree);
  return std::move(profile->topology);
}

std::int64_t parse_ranks(std::string_view text) {
  const std::uint64_t ranks = parse_count(text);
  if (ranks < 1 || ranks > kMostRanks) refuse("\"{}\" is not a number of ranks from 1 to {}.", text, kMostRanks);
  return static_cast<std::int64_t>(ranks);
}

Seconds parse_delay(std::string_view text) { return parse_time(text); }

/// Tutti's own defaults describe processors on sockets and shared memory. Other tiers get the bare alpha-beta model.
Model starting_model(const TextOptions& options) {
  const Model defaults = default_model(true);
  const auto given = [&](std::string_view name) { return is_given(options, name); };
  constexpr auto kTiers =
      std::to_array<std::string_view>({"alpha", "bandwidth", "within-host", "between-hosts", "topology"});
  if (given("profile") || std::ranges::none_of(kTiers, given)) return defaults;
  return {defaults.within_host, defaults.between_hosts};
}

Shape shape_from(const TextOptions& options, std::optional<std::int64_t> ranks,
                 const std::optional<Topology>& measured) {
  if (!ranks && measured) ranks = measured->size();
  if (!ranks) refuse("say how many ranks there are, as in --ranks 8.");
  const bool one_host = is_given(options, "within-host") && !is_given(options, "between-hosts") &&
                        !is_given(options, "alpha") && !is_given(options, "bandwidth");
  if (is_given(options, "within-host") && !one_host && !measured && !is_given(options, "ranks-per-host"))
    refuse("there are tiers within and between hosts, so say how many ranks share a host, as in --ranks-per-host 8.");
  std::int64_t per_host = one_host ? *ranks : 1;
  if (measured) per_host = measured->hosts() == 1 ? *ranks : measured->most_ranks_on_a_host();
  per_host = std::min(*ranks, parse_option(options, "ranks-per-host", parse_ranks).value_or(per_host));
  return {*ranks, (*ranks + per_host - 1) / per_host, per_host};
}

void apply_tier_flags(const TextOptions& options, Cluster& cluster) {
  Model& model = cluster.model;
  model.within_host = parse_option(options, "within-host", parse_tier).value_or(model.within_host);
  model.between_hosts = parse_option(options, "between-hosts", parse_tier).value_or(model.between_hosts);
  if (is_given(options, "within-host")) model.multicast = false;

  Tier& slowest = cluster.shape.hosts > 1 ? model.between_hosts : model.within_host;
  slowest.bandwidth = parse_option(options, "bandwidth", parse_bandwidth).value_or(slowest.bandwidth);
  if (const auto alpha = parse_option(options, "alpha", parse_delay)) slowest = plain_tier(*alpha, slowest.bandwidth);
  slowest.overhead = parse_option(options, "overhead", parse_delay).value_or(slowest.overhead);
  model.reduction_bandwidth =
      parse_option(options, "reduction-bandwidth", parse_bandwidth).value_or(model.reduction_bandwidth);
}

std::string describe_tier(std::string_view title, const Tier& tier, std::string_view owner) {
  return fmt::format("  {:<14} alpha {}, {} per {}, {} for each further peer in a round\n", title,
                     format_time(tier.latency), format_bandwidth(tier.bandwidth), owner, format_time(tier.overhead));
}

}  // namespace

Topology Cluster::topology() const {
  if (placement) return *placement;
  if (shape.ranks > kMostPlacedRanks) refuse("only closed forms go past {} ranks.", kMostPlacedRanks);
  return Topology::uniform(static_cast<int>(shape.ranks), static_cast<int>(shape.ranks_per_host));
}

std::span<const Option> cluster_options() { return kOptions; }

Cluster describe_cluster(const TextOptions& options, std::optional<std::int64_t> default_ranks) {
  Cluster cluster{.shape = {}, .model = starting_model(options)};
  StatedTree tree;
  const std::optional<Topology> measured = apply_file(options, "profile", cluster.model, tree);
  cluster.placement = apply_file(options, "topology", cluster.model, tree);
  if (const std::int64_t listed = std::ssize(tree.listed_hosts()); listed > 0 && !measured && !default_ranks)
    default_ranks = listed * parse_option(options, "ranks-per-host", parse_ranks).value_or(1);

  const std::optional<std::int64_t> ranks = parse_option(options, "ranks", parse_ranks);
  if (cluster.placement) {
    cluster.shape = shape_of(*cluster.placement);
    if (is_given(options, "ranks-per-host") || ranks.value_or(cluster.shape.ranks) != cluster.shape.ranks)
      refuse("{} already places {} ranks on {} hosts. Leave out --ranks and --ranks-per-host, or its \"hosts\".",
             text_of(options, "topology"), cluster.shape.ranks, cluster.shape.hosts);
  } else {
    cluster.shape = shape_from(options, ranks ? ranks : default_ranks, measured);
  }
  apply_tier_flags(options, cluster);
  if (!tree.empty()) {
    if (cluster.shape.ranks > kMostPlacedRanks) refuse("a file's tiers hold up to {} ranks.", kMostPlacedRanks);
    cluster.placement = cluster.model.tiers_of(tree.laid_over(cluster.topology()));
    cluster.shape = shape_of(*cluster.placement);
  }
  return cluster;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Cluster& cluster) {
  const Model& model = cluster.model;
  std::string text;
  for (auto level = kAllLevels.rbegin(); *level != Level::rank; ++level)
    if (cluster.shape.has(*level) && cluster.shape.domains(*level) > 1)
      text += describe_tier(fmt::format("between {}s", name(*level)), model.uplink(*level), name(*level));
  if (cluster.shape.hosts == 1 || cluster.shape.ranks_per_host > 1)
    text += describe_tier("within a host", model.within_host, "rank");
  const bool is_free = std::isinf(model.reduction_bandwidth);
  return text +
         fmt::format("  {:<15}{}\n", "reduction", is_free ? "free" : format_bandwidth(model.reduction_bandwidth));
}

}  // namespace tutti
