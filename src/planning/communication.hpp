// The calls of one training step, their price, and how much of it computation hides.
#pragma once

#include <tutti/types.hpp>

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "planning/compute.hpp"
#include "planning/layout.hpp"
#include "topology/topology.hpp"

namespace tutti::planning {

/// The computation that calls can run behind.
enum class Cover : std::uint8_t { none, forward, backward, last_backward, attention, matrices };

/// Equal calls that one axis makes.
struct Transfer {
  Axis axis;
  Collective collective;
  std::string_view what;
  double calls = 0;
  double bytes = 0;  // a rank's largest buffer in one call
  Cover cover = Cover::none;
  bool after_last_pass = false;  // else each micro-batch has its share of the calls

  // What they cost, all together.
  std::string_view algorithm{};
  bool crosses_hosts = false;
  double bytes_sent = 0;  // by the rank that sends most
  Seconds time{};
  Seconds hidden{};

  Seconds exposed() const { return time - hidden; }
};

/// Prices calls by the cost model. It remembers groups and prices, since a search asks for the same ones many times.
class Network {
 public:
  explicit Network(const TrainingJob& job) : job_(job), everyone_(job.hardware.cluster.topology()) {}

  /// Those of a rank in the stage that `compute` is about.
  std::vector<Transfer> transfers_of(const Layout& layout, const Compute& compute);

  /// What the calls would take, had their group been on one host.
  Seconds time_within_host(const Transfer& transfer) const;

 private:
  struct Price {
    std::string_view algorithm;
    double bytes_sent;
    Seconds time;
  };

  struct Group {
    Topology topology;
    std::map<std::pair<Collective, double>, Price> prices{};  // by bytes
  };

  Group& group_of(int size, int stride);
  Price price_of_one_call(const Transfer& transfer, const Topology& group) const;
  void price(Transfer& transfer, Group& group) const;

  const TrainingJob& job_;
  Topology everyone_;
  std::map<std::pair<int, int>, Group> groups_;  // by size and stride
};

}  // namespace tutti::planning
