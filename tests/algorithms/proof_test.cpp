#include <gtest/gtest.h>
#include <tutti/errors.hpp>

#include <string>

#include "algorithms/algorithm.hpp"
#include "base/names.hpp"
#include "support/topologies.hpp"
#include "verify/verify.hpp"

namespace tutti {

void PrintTo(const Algorithm& algorithm, std::ostream* out) {
  *out << name(algorithm.collective) << ' ' << algorithm.name;
}

namespace {

class Proof : public ::testing::TestWithParam<Algorithm> {
 protected:
  static void prove(Topology (*place)(int ranks), int most_ranks) {
    for (int ranks = 1; ranks <= most_ranks; ++ranks) {
      const Topology topology = place(ranks);
      for (int root = 0; root < (has_root(GetParam().collective) ? ranks : 1); ++root) {
        try {
          verify(GetParam(), topology, root);
        } catch (const Error& fault) {
          FAIL() << ranks << " ranks on " << topology.hosts() << " hosts, root " << root << ": " << fault.what();
        }
      }
    }
  }
};

TEST_P(Proof, HoldsOnOneHost) {
  prove([](int ranks) { return Topology::uniform(ranks, ranks); }, 33);
}

TEST_P(Proof, HoldsWithRanksDealtRoundRobin) {
  prove([](int ranks) { return testing::round_robin(ranks, 2); }, 12);
  prove([](int ranks) { return testing::round_robin(ranks, 5); }, 33);
}

TEST_P(Proof, HoldsOnUnequalHosts) {
  prove([](int ranks) { return testing::hosts_of(ranks, {1, 1, 8, 3, 5}); }, 33);
}

TEST_P(Proof, HoldsOnFullHosts) {
  prove([](int ranks) { return Topology::uniform(ranks, 1); }, 17);
  prove([](int ranks) { return Topology::uniform(ranks, 4); }, 17);
}

TEST_P(Proof, HoldsWhereNumaNodesInterleave) {
  prove(
      [](int ranks) {
        std::vector<Location> locations(ranks);
        for (int rank = 0; rank < ranks; ++rank) locations[rank] = {.host = rank / 7, .numa_node = (rank + 1) % 2};
        return Topology(std::move(locations));
      },
      15);
}

TEST_P(Proof, HoldsOnTreesOfAnyDepth) { prove(testing::random_tree, GetParam().name == "hierarchical" ? 60 : 20); }

INSTANTIATE_TEST_SUITE_P(Every, Proof, ::testing::ValuesIn(algorithms().begin(), algorithms().end()),
                         [](const auto& test) {
                           return std::string(name(test.param.collective)) + "_" + std::string(test.param.name);
                         });

}  // namespace
}  // namespace tutti
