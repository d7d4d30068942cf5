// Profiles, which `tutti tune` writes, and topology files, which people write. They are one format: JSON with comments.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cost/model.hpp"
#include "topology/stated_tree.hpp"
#include "topology/topology.hpp"

namespace tutti {

/// No file places more ranks, and no simulation runs more.
inline constexpr int kMostPlacedRanks = 1 << 22;

struct Profile {
  Model model;
  /// The ranks and hosts that it was measured on, or that it describes.
  std::optional<Topology> topology{};
  /// The other levels.
  StatedTree tree{};
};

/// What the text leaves out stays as in `defaults`. A fault is refused with `origin`, the file's name, and its line.
Profile read_profile(std::string_view text, std::string_view origin, const Model& defaults);

/// `hosts` has a label for each host, if there are levels above them. The version is the lowest that holds it all.
std::string format_profile(const Model& model, const Topology& measured_on, std::span<const HostLabel> hosts = {});

/// As in "racks", which is the key for a level's domains; "between_racks" is that for their uplinks.
std::string plural_key(Level level);

/// A tier of which only latency and bandwidth are known.
Tier plain_tier(Seconds latency, double bandwidth);

/// A preset's name, as in "nvlink4" or for several links side by side "8 x infiniband_ndr"; or as in "5us, 50GB/s".
Tier parse_tier(std::string_view text);

}  // namespace tutti
