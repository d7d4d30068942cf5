// Where the ranks of a group run, as a tree. A domain is one node of it, such as a host or a rack.
//
//   site              0                   1
//   host         0         1              2
//   socket     0   1     2   3          4   5
//   rank      0 3  6    2    5         1    4      <- order()
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tutti {

/// The levels of the tree, from its leaves up. `cache` is the last-level one.
enum class Level : std::uint8_t { rank, cache, numa_node, socket, host, rack, zone, site };

inline constexpr std::array kAllLevels = {Level::rank, Level::cache, Level::numa_node, Level::socket,
                                          Level::host, Level::rack,  Level::zone,      Level::site};

/// As in "rack".
std::string_view name(Level level);

/// One value for each level.
template <class T>
struct PerLevel : std::array<T, kAllLevels.size()> {
  T& operator[](Level level) { return this->data()[static_cast<int>(level)]; }
  const T& operator[](Level level) const { return this->data()[static_cast<int>(level)]; }
};

/// Where a rank runs. Only equality of the numbers matters. All ranks of a host give the same rack, zone and site.
struct Location {
  int host = 0;
  int numa_node = 0;  // this and the next two are within the host
  int cache = 0;
  int socket = 0;
  int rack = 0;
  int zone = 0;
  int site = 0;

  /// `level` is above Level::rank.
  int& operator[](Level level);
  int operator[](Level level) const;
};

class Topology {
 public:
  explicit Topology(std::vector<Location> locations);
  /// Hosts filled in rank order; the last may hold fewer.
  static Topology uniform(int ranks, int ranks_per_host);

  int size() const { return static_cast<int>(locations_.size()); }
  int hosts() const { return domains(Level::host); }
  /// Hosts are numbered from 0 in order(). Within a rack, that is the order of their lowest ranks.
  int host_of(int rank) const { return locations_[rank].host; }
  /// The ranks of a host, neighbours next to each other.
  std::span<const int> ranks_on(int host) const { return ranks_in(Level::host, host); }
  int most_ranks_on_a_host() const { return most_ranks_on_a_host_; }

  /// All ranks, with those of every domain next to each other. A ring in this order enters each domain once.
  std::span<const int> order() const { return order_; }
  /// Where a rank stands in order().
  int position_of(int rank) const { return positions_[rank]; }
  /// Where a rank stands in ranks_on() its host.
  int local_rank_of(int rank) const { return positions_[rank] - starts_[Level::host][host_of(rank)]; }

  /// The levels that tell ranks apart, from the leaves up. Rank and host are always among them.
  std::span<const Level> levels() const { return levels_; }
  bool has(Level level) const { return !starts_[level].empty(); }
  /// The highest of levels() at which two ranks are in different domains.
  Level level_between(int one, int other) const;

  // These take one of levels(). Its domains are numbered from 0 in order().
  int domains(Level level) const { return static_cast<int>(starts_[level].size()) - 1; }
  int domain_of(Level level, int rank) const {
    return level == Level::rank ? positions_[rank] : locations_[rank][level];
  }
  std::span<const int> ranks_in(Level level, int domain) const {
    return order().subspan(starts_[level][domain], starts_[level][domain + 1] - starts_[level][domain]);
  }
  /// How many domains of `level` these ranks cover, which are a stretch of order().
  int domains_among(Level level, std::span<const int> ranks) const {
    return domain_of(level, ranks.back()) - domain_of(level, ranks.front()) + 1;
  }
  /// The most domains of this level that have one parent.
  int most_siblings(Level level) const { return most_siblings_[level]; }

  /// Takes a level other than rank and host out of levels(). The order stays.
  void flatten(Level level);
  /// The topology of these ranks alone, in which they are numbered as listed.
  Topology among(std::span<const int> ranks) const;

 private:
  void put_in_order();
  void number_domains();
  void count_siblings();

  std::vector<Location> locations_;  // with the numbers of domain_of()
  std::vector<int> order_;
  std::vector<int> positions_;
  std::vector<Level> levels_;
  PerLevel<std::vector<int>> starts_;  // each domain's first position, and one past the last
  PerLevel<int> most_siblings_{};
  int most_ranks_on_a_host_ = 0;
};

}  // namespace tutti
