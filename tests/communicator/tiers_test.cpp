// Jobs of threads that are told that they run on several hosts, sockets and sites.
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "bootstrap/bootstrap.hpp"
#include "communicator/member.hpp"
#include "support/ranks.hpp"

namespace tutti::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

void run_at(const std::vector<Location>& locations, Overrides settings,
            const std::function<void(Communicator&)>& body) {
  settings.insert({{"TRANSPORT", "tcp"}, {"TIMEOUT", "30s"}});
  const auto store = std::make_shared<MemoryStore>();
  const int size = static_cast<int>(locations.size());
  run_threads(size, [&](int rank) {
    Group group = bootstrap({.rank = rank, .size = size, .store = store, .settings = settings});
    for (int peer = 0; peer < size; ++peer) (*group.table)[peer].location = locations[peer];
    group.profile = R"({"version": 2, "between_sockets": "1us, 2GB/s"})";  // whatever the machine and the transport
    group.most_ranks_per_cpu = 4;
    Communicator world(std::make_shared<Member>(group));
    body(world);
  });
}

std::vector<Location> on_hosts(std::initializer_list<int> hosts) {
  std::vector<Location> locations;
  for (const int host : hosts) locations.push_back({.host = host});
  return locations;
}

std::uint64_t calls_of(const Communicator& group, Collective collective, std::string_view algorithm) {
  for (const LedgerEntry& entry : group.ledger())
    if (entry.collective == collective && entry.algorithm == algorithm) return entry.calls;
  return 0;
}

using CountOf = std::function<std::size_t(int from, int to)>;

/// Checks every element.
void exchange(Communicator& world, const CountOf& count_of, bool in_place = false) {
  std::vector<std::size_t> to_each, from_each;
  std::vector<std::int16_t> input, expected;
  for (int peer = 0; peer < world.size(); ++peer) {
    const auto append = [&](auto& values, auto& counts, int from, int to) {
      counts.push_back(count_of(from, to));
      for (std::size_t index = 0; index < counts.back(); ++index)
        values.push_back(static_cast<std::int16_t>(64 * index + 8 * from + to));
    };
    append(input, to_each, world.rank(), peer);
    append(expected, from_each, peer, world.rank());
  }
  std::vector<std::int16_t> other(expected.size());
  std::vector<std::int16_t>& output = in_place ? input : other;
  world.all_to_all_v(input, {to_each}, output, {from_each});
  EXPECT_TRUE(output == expected);
}

TEST(Tiers, AnUnevenAllToAllIsChosenBySizeAlikeOnAllRanks) {
  run_at(on_hosts({0, 0, 0, 0, 1, 1, 1, 1}), {}, [](Communicator& world) {
    exchange(world, [](int, int) { return 1; });
    exchange(world, [](int, int) { return 0; });
    exchange(world, [](int from, int to) { return (from + 3 * to) % 5; });
    EXPECT_EQ(calls_of(world, Collective::all_to_all, "hierarchical"), 3U);
    exchange(world, [](int from, int to) { return from == 2 && to == 7 ? 100'000 : 1; });  // six ranks cannot tell
    EXPECT_EQ(calls_of(world, Collective::all_to_all, "hierarchical"), 3U);
    EXPECT_EQ(world.ledger().size(), 2U);
  });
}

TEST(Tiers, RelayedBlocksArriveWhateverTheirCounts) {
  for (const char* algorithm : {"hierarchical", "bruck"})
    run_at(on_hosts({0, 1, 2, 0, 0, 2}), {{"ALGORITHM", algorithm}}, [&](Communicator& world) {
      for (int call = 0; call < 8; ++call) {
        const bool in_place = call % 3 == 0;
        const auto count_of = [&](int from, int to) {
          std::minstd_rand random(1000 * call + (in_place ? from + to : 8 * from + to) + 1);
          random.discard(2);
          return random() % 3 * (random() % (call < 6 ? 50 : 20'000));
        };
        exchange(world, count_of, in_place);
      }
      EXPECT_EQ(calls_of(world, Collective::all_to_all, algorithm), 8U);
    });
}

TEST(Tiers, ARelayedBlockOfTheWrongCountIsAMismatchThatNamesBothEnds) {
  run_at(on_hosts({0, 0, 1, 1}), {{"ALGORITHM", "hierarchical"}}, [](Communicator& world) {
    const auto calls = [&] {
      exchange(world, [&](int from, int to) { return from == 1 && to == 3 && world.rank() == 3 ? 4 : 5; });
      world.barrier();
    };
    EXPECT_THAT(calls, ThrowsMessage<Mismatch>(
                           AllOf(HasSubstr("rank 1"), HasSubstr("sends count=5 to rank 3, which expects count=4"))));
  });
}

TEST(Tiers, OneHostKeepsRankOrderUnlessToldOtherwise) {
  std::vector<Location> locations(8);
  for (int rank = 0; rank < 8; ++rank) locations[rank].socket = rank % 2;
  const auto calls_in_rank_order = [&](const Overrides& settings) {
    std::uint64_t calls = 0;
    run_at(locations, settings, [&](Communicator& world) {
      std::vector<float> values(1 << 18), expected(values.size());
      std::iota(values.begin(), values.end(), static_cast<float>(world.rank()));
      for (std::size_t index = 0; index < values.size(); ++index) expected[index] = static_cast<float>(8 * index + 28);
      world.all_reduce(values, values);
      EXPECT_TRUE(values == expected);
      if (world.rank() == 0) calls = calls_of(world, Collective::all_reduce, "direct");
    });
    return calls;
  };
  EXPECT_EQ(calls_in_rank_order({}), 1U);
  EXPECT_EQ(calls_in_rank_order({{"REORDER", "1"}}), 0U);
  EXPECT_EQ(calls_in_rank_order({{"REORDER", "1"}, {"REPRODUCIBLE", "1"}}), 1U);
}

TEST(Tiers, HierarchicalRunsOnAnUnevenTreeOfFourStages) {
  const std::vector<Location> locations = {{.host = 0},
                                           {.host = 1, .rack = 2, .site = 1},
                                           {.host = 0, .socket = 1},
                                           {.host = 2},
                                           {.host = 3, .rack = 1},
                                           {.host = 0},
                                           {.host = 4}};
  run_at(locations, {{"ALGORITHM", "hierarchical"}}, [](Communicator& world) {
    for (const std::size_t block : {1, 300'007}) {
      std::vector<std::int32_t> values(7 * block), sums(values.size()), own(block), gathered(values.size());
      std::iota(values.begin(), values.end(), world.rank());
      for (std::size_t index = 0; index < sums.size(); ++index) sums[index] = static_cast<std::int32_t>(7 * index + 21);
      world.reduce_scatter(values, own);
      world.all_gather(own, gathered);
      world.all_reduce(values, values);
      EXPECT_TRUE(gathered == sums && values == sums);
    }
  });
}

}  // namespace
}  // namespace tutti::testing
