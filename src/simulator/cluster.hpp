// The cluster that a prediction is about, from flags, presets, a profile or a topology file.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "cost/cost.hpp"
#include "cost/model.hpp"
#include "simulator/options.hpp"
#include "topology/topology.hpp"

namespace tutti {

struct Cluster {
  Shape shape;
  Model model;
  /// Where a topology file puts the ranks. Otherwise they fill the hosts in rank order.
  std::optional<Topology> placement{};

  /// The model of a compressed call, if that was asked for and pays on some link.
  std::optional<Model> compressed{};

  /// Refuses more ranks than can be placed one by one.
  Topology topology() const;
};

/// The options that describe_cluster() reads.
std::span<const Option> cluster_options();

/// `default_ranks` stands in for --ranks. With neither, a file must give the number.
Cluster describe_cluster(const TextOptions& options, std::optional<std::int64_t> default_ranks = {});

/// As in "1 rank" and "8 hosts".
std::string count_of(std::int64_t count, std::string_view noun);

/// A line for each tier in use.
std::string describe(const Cluster& cluster);

}  // namespace tutti
