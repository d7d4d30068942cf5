// The tiles of a call that can travel straight from, or into, the caller's buffers.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>

#include "transport/fabric/buffer_cache.hpp"
#include "transport/link.hpp"

namespace tutti {

struct DirectTile : Tile {
  std::shared_ptr<const Registration> registration;  // null if the tile goes through the ring
};

/// Registers the runs of memory that `tiles` cover. Empty if none is worth it, or can be.
std::deque<DirectTile> register_tiles(std::span<const Tile> tiles, std::uint64_t access, BufferCache& cache);

/// A receiver's word that a message may be written straight to its place. The sender reads it where it lands, with no
/// notice and perhaps while it is being overwritten, so it has a checksum.
struct LandingOffer {
  LandingOffer() = default;
  /// Messages with a payload are numbered from 0, in each direction of a link.
  LandingOffer(std::uint64_t number, const Header& header, Window place);

  bool is_for(std::uint64_t number, const Header& header) const;

  Window window{};
  std::uint64_t checksum = 0;
};

/// A hash of one word in each page, and of the last. Both ends take it from what their CPUs see, which shows if the
/// adapter saw other pages.
std::uint64_t sample_pages(std::span<const std::byte> payload);

}  // namespace tutti
