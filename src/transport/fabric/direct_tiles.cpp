#include "transport/fabric/direct_tiles.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/hash.hpp"

namespace tutti {
namespace {

// Copying less is quicker than a second write.
constexpr std::size_t kSmallestDirectTile = std::size_t{16} << 10;
constexpr std::size_t kSmallestPage = 4096;

std::uint64_t checksum_of(std::uint64_t number, const Header& header, Window window) {
  std::uint64_t hash = 0;
  for (const std::uint64_t word :
       {number, std::uint64_t{header.call}, std::uint64_t{header.bytes}, header.fingerprint, window.base, window.key})
    hash = mix(hash, word);
  return hash;
}

}  // namespace

std::deque<DirectTile> register_tiles(std::span<const Tile> tiles, std::uint64_t access, BufferCache& cache) {
  std::deque<DirectTile> result;
  std::vector<DirectTile*> placed;
  for (const Tile& tile : tiles) {
    result.push_back({tile, nullptr});
    if (tile.place != nullptr && tile.header.bytes >= kSmallestDirectTile) placed.push_back(&result.back());
  }
  std::ranges::sort(placed, {}, &DirectTile::place);

  bool any = false;
  for (auto first = placed.begin(), last = first; first != placed.end(); first = last) {
    std::byte* end = (*first)->place;
    for (; last != placed.end() && (*last)->place <= end; ++last)
      end = std::max(end, (*last)->place + (*last)->header.bytes);
    const std::span run((*first)->place, end);
    const auto registration = run.size() >= kSmallestPreview ? cache.get(run, access) : nullptr;
    for (DirectTile* const tile : std::span(first, last)) tile->registration = registration;
    any = any || registration;
  }
  if (!any) result.clear();
  return result;
}

LandingOffer::LandingOffer(std::uint64_t number, const Header& header, Window place)
    : window(place), checksum(checksum_of(number, header, place)) {}

bool LandingOffer::is_for(std::uint64_t number, const Header& header) const {
  return checksum == checksum_of(number, header, window);
}

std::uint64_t sample_pages(std::span<const std::byte> payload) {
  const std::size_t width = std::min(sizeof(std::uint64_t), payload.size());
  std::uint64_t hash = 0;
  for (std::size_t offset = 0; offset < payload.size() + kSmallestPage; offset += kSmallestPage) {
    std::uint64_t word = 0;
    std::memcpy(&word, payload.data() + std::min(offset, payload.size() - width), width);
    hash = mix(hash, word);
  }
  return hash;
}

}  // namespace tutti
