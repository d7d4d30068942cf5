#include "topology/topology.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/error.hpp"

namespace tutti {
namespace {

constexpr PerLevel<int Location::*> kNumbers = {{nullptr, &Location::cache, &Location::numa_node, &Location::socket,
                                                 &Location::host, &Location::rack, &Location::zone, &Location::site}};
constexpr PerLevel<std::string_view> kNames = {
    {"rank", "cache", "NUMA node", "socket", "host", "rack", "zone", "site"}};
constexpr std::span kAboveRank = std::span(kAllLevels).subspan<1>();

Level highest_difference(const Location& one, const Location& other) {
  for (auto level = kAboveRank.rbegin(); level != kAboveRank.rend(); ++level)
    if (one[*level] != other[*level]) return *level;
  return Level::rank;
}

void number_by_lowest_rank(Level level, std::vector<Location>& locations) {
  std::unordered_map<int, int> numbers;
  for (Location& location : locations)
    location[level] = numbers.try_emplace(location[level], static_cast<int>(numbers.size())).first->second;
}

}  // namespace

std::string_view name(Level level) { return kNames[level]; }

int& Location::operator[](Level level) { return this->*kNumbers[level]; }
int Location::operator[](Level level) const { return this->*kNumbers[level]; }

Topology::Topology(std::vector<Location> locations)
    : locations_(std::move(locations)), order_(locations_.size()), positions_(locations_.size()) {
  if (locations_.empty()) refuse("a topology needs at least one rank");
  put_in_order();
  number_domains();
  count_siblings();

  for (int host = 0; host < hosts(); ++host)
    most_ranks_on_a_host_ = std::max(most_ranks_on_a_host_, static_cast<int>(ranks_on(host).size()));
}

Topology Topology::uniform(int ranks, int ranks_per_host) {
  if (ranks < 1 || ranks_per_host < 1) refuse("cannot place {} ranks on hosts of {}", ranks, ranks_per_host);
  std::vector<Location> locations(ranks);
  for (int rank = 0; rank < ranks; ++rank) locations[rank].host = rank / ranks_per_host;
  return Topology(std::move(locations));
}

Level Topology::level_between(int one, int other) const {
  return highest_difference(locations_[one], locations_[other]);
}

void Topology::flatten(Level level) {
  if (!has(level)) return;
  for (Location& location : locations_) location[level] = 0;
  starts_[level].clear();
  std::erase(levels_, level);
  count_siblings();
}

Topology Topology::among(std::span<const int> ranks) const {
  std::vector<Location> locations(ranks.size());
  std::ranges::transform(ranks, locations.begin(), [&](int rank) { return locations_[rank]; });
  return Topology(std::move(locations));
}

void Topology::put_in_order() {
  for (const Level level : {Level::host, Level::rack, Level::zone, Level::site})
    number_by_lowest_rank(level, locations_);
  const auto path = [&](int rank) {
    const Location& at = locations_[rank];
    return std::array{at.site, at.zone, at.rack, at.host, at.socket, at.numa_node, at.cache, rank};
  };
  std::iota(order_.begin(), order_.end(), 0);
  if (!std::ranges::is_sorted(order_, {}, path)) std::ranges::sort(order_, {}, path);
  for (int position = 0; position < size(); ++position) positions_[order_[position]] = position;
}

// A level is kept if two ranks differ in its own number, and not only in that of a level above it.
void Topology::number_domains() {
  PerLevel<bool> kept{};
  kept[Level::rank] = kept[Level::host] = true;
  std::vector<Level> boundaries(order_.size(), kAllLevels.back());  // between each position and the one before
  for (int position = 1; position < size(); ++position) {
    const Location &before = locations_[order_[position - 1]], &here = locations_[order_[position]];
    const Level boundary = boundaries[position] = highest_difference(before, here);
    for (const Level level : kAboveRank)
      if (level > Level::host || boundary < Level::host) kept[level] = kept[level] || before[level] != here[level];
  }
  for (const Level level : kAllLevels) {
    if (kept[level]) levels_.push_back(level);
    for (int position = 0; position < size(); ++position) {
      if (kept[level] && boundaries[position] >= level) starts_[level].push_back(position);
      if (level != Level::rank) locations_[order_[position]][level] = kept[level] ? domains(level) : 0;
    }
    if (kept[level]) starts_[level].push_back(size());
  }
}

void Topology::count_siblings() {
  most_siblings_ = {};
  most_siblings_[levels_.back()] = domains(levels_.back());
  for (std::size_t index = 0; index + 1 < levels_.size(); ++index) {
    const Level level = levels_[index], above = levels_[index + 1];
    for (int parent = 0; parent < domains(above); ++parent)
      most_siblings_[level] = std::max(most_siblings_[level], domains_among(level, ranks_in(above, parent)));
  }
}

}  // namespace tutti
