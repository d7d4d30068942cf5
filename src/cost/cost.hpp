// The words in which an algorithm states its cost: the price of one round, and the ways in which rounds add up.
#pragma once

#include <cstdint>
#include <limits>

#include "cost/model.hpp"
#include "topology/topology.hpp"

namespace tutti {

/// All that a closed form knows of a topology. It takes every domain to be as full as the fullest of its level.
struct Shape {
  struct Domains {
    std::int64_t size = 0;      // in ranks below the host, and in hosts above it; 0 if there is no such level
    std::int64_t siblings = 0;  // how many have one parent
  };

  std::int64_t ranks = 1;
  std::int64_t hosts = 1;
  std::int64_t ranks_per_host = 1;
  PerLevel<Domains> others{};  // the levels other than rank and host

  bool has(Level level) const { return level == Level::rank || level == Level::host || others[level].size > 0; }
  // These take a level that it has.
  std::int64_t ranks_in(Level level) const;
  std::int64_t siblings(Level level) const;
  std::int64_t domains(Level level) const;
};

Shape shape_of(const Topology& topology);

struct Cost {
  double steps = 0;             // rounds
  double sent = 0;              // bytes, by the rank that sends most
  double chunk = 0;             // bytes in a message
  double feeders = 0;           // how many peers send into one host's link
  Seconds latency{};            // of the rounds, one after another
  Seconds overhead{};           // of further peers and messages in them
  Seconds path{};               // moving and folding along the longest path, were chunks not cut into tiles
  Seconds rank{};               // moving within its host and folding, by the busiest rank
  PerLevel<Seconds> uplinks{};  // moving, by the busiest uplink of each level above the rank
  // What all ranks of a host spend together, which counts when they take turns on CPUs:
  Seconds all_calls{};   // sending and taking messages
  Seconds all_copies{};  // moving within the host, and folding

  /// For where the rank that sends most is not the busiest.
  Cost sending(double bytes) const;
};

/// One after the other, by the same ranks.
Cost operator+(const Cost& first, const Cost& second);
inline Cost& operator+=(Cost& total, const Cost& more) { return total = total + more; }
/// Several times over, by the same ranks.
Cost operator*(double times, const Cost& cost);
/// Several times over, each time by another rank, so that tiles follow each other along the path.
Cost relay(double hops, const Cost& cost);
/// One after the other, but in opposite directions of the busiest rank's links.
Cost overlapped(const Cost& first, const Cost& second);
/// In the same rounds: whichever takes longer.
Cost at_once(const Cost& one, const Cost& other);

/// Which way the busiest rank's bytes go.
enum class Flow : std::uint8_t { both_ways, in, out, multicast };

/// What the busiest rank does in one round.
struct Round {
  double bytes = 0;  // per peer
  Flow flow = Flow::both_ways;
  double folds = 0;           // the share of those bytes that is folded
  double peers = 1;           // in the busier direction
  double messages = 1;        // per peer
  double crossing = 1;        // how many ranks of one domain do this with another domain, if it has so many
  Level reach = Level::site;  // the highest level whose uplinks it crosses
};

/// For Round::crossing.
inline constexpr double kEveryRank = std::numeric_limits<double>::infinity();

/// Prices the rounds of one call.
class Pricing {
 public:
  /// `bytes` is the size of a rank's largest buffer.
  Pricing(Shape shape, const Model& model, double bytes) : shape_(shape), model_(&model), bytes_(bytes) {}

  const Shape& shape() const { return shape_; }
  double ranks() const { return static_cast<double>(shape_.ranks); }
  double bytes() const { return bytes_; }
  /// One rank's share of the buffer.
  double block() const { return bytes_ / ranks(); }

  Cost round(const Round& round) const;
  /// A round in which the busiest rank's peers are all the other ranks.
  Cost round_with_all(Round round) const;
  /// relay() down a chain or a tree in the order of the topology. `hops` gives its depth for a number of members, and
  /// so also how many hops lead from one domain to another.
  Cost relayed(Round hop, double (*hops)(double members)) const;

  /// For a part of the algorithm that other ranks carry out.
  Pricing among(Shape shape) const { return {shape, *model_, bytes_}; }
  Pricing one_host() const;
  Pricing one_rank_per_host() const;

 private:
  /// `flows` gives, for each level, how many times a peer's bytes leave the busiest domain.
  Cost price(const Round& round, double near_peers, double far_peers, const PerLevel<double>& flows) const;
  /// Summed over the links from one rank to all others.
  double wire_shares_of_all() const;
  void add_work_of_host(Cost& cost, const Round& round, double near_peers, double far_peers) const;

  Shape shape_;
  const Model* model_;
  double bytes_;
};

}  // namespace tutti
