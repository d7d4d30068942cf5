// Random calls over the real transports, against the serial reference.
#include <gtest/gtest.h>

#include "algorithms/algorithm.hpp"
#include "support/ranks.hpp"
#include "support/sanitizers.hpp"
#include "support/strict_fabric.hpp"
#include "support/trial.hpp"

namespace tutti::testing {
namespace {

/// Every rank makes every trial's call: blocking or not, and on its own memory or on shared, each rank as it likes.
void run_trials(int ranks, const Overrides& settings, const std::vector<Trial>& trials) {
  run_ranks(ranks, settings, [&](Communicator& world) {
    std::minstd_rand random(world.rank() + 1);
    for (const Trial& trial : trials) {
      Bytes own = trial.before(world.rank());
      const std::shared_ptr<void> shared(random() % 3 != 0 ? world.allocate(own.size()) : nullptr, deallocate);
      auto* const memory =
          shared ? static_cast<std::byte*>(std::memcpy(shared.get(), own.data(), own.size())) : own.data();
      const Call call = trial.call(world.rank(), memory);
      random() % 2 == 0 ? world.submit(call) : world.start(call).wait();
      EXPECT_EQ(std::memcmp(memory, trial.after(world.rank()).data(), own.size()), 0)
          << "rank " << world.rank() << ", " << trial.describe() << ", algorithm " << settings.at("ALGORITHM");
    }
  });
}

class Property : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "fabric" && !use_strict_fabric()) GTEST_SKIP() << "this build has no libfabric";
  }
};

TEST_P(Property, TheChosenAlgorithmFoldsInRankOrderOnOneToNineRanks) {
  std::uint64_t seed = 0;
  for (int ranks = 1; ranks <= 9; ranks += GetParam() == "fabric" || kSanitized ? 4 : 1) {
    std::vector<Trial> trials;
    for (auto collective = static_cast<int>(Collective::broadcast); collective < static_cast<int>(Collective::send);
         ++collective)
      for (const std::size_t most_bytes : {100, 100, 5'000, 5'000, 1'500'000 / ranks})
        trials.emplace_back(++seed, static_cast<Collective>(collective), ranks, most_bytes, true, true);
    run_trials(ranks, {{"TRANSPORT", GetParam()}, {"ALGORITHM", "auto"}}, trials);
  }
}

TEST_P(Property, EveryAlgorithmMatchesTheReference) {
  std::uint64_t seed = 1000;
  for (const std::string_view name : algorithm_names()) {
    const int ranks = 2 + static_cast<int>(++seed % (GetParam() == "fabric" ? 3 : 8));
    std::vector<Trial> trials;
    for (const Algorithm& algorithm : algorithms())
      for (const std::size_t most_bytes : {300, 20'000, 1'500'000 / ranks})
        if (algorithm.name == name)
          trials.emplace_back(++seed, algorithm.collective, ranks, most_bytes, algorithm.trait == Trait::rank_order,
                              true);
    run_trials(ranks, {{"TRANSPORT", GetParam()}, {"ALGORITHM", std::string(name)}}, trials);
  }
}

// Over libfabric, a peer may write these straight into the output as soon as the call begins.
TEST(FabricProperty, LargeBuffersHoldTheRightValuesUnderEveryAlgorithm) {
  if (!use_strict_fabric()) GTEST_SKIP() << "this build has no libfabric";
  constexpr int kRanks = 4;
  constexpr std::size_t kCount = 1'100'000;
  const auto element = [](std::size_t index, int rank) { return static_cast<int>(index * kRanks) + rank; };
  for (const Algorithm& algorithm : algorithms()) {
    const Collective kind = algorithm.collective;
    if (kind != Collective::all_reduce && kind != Collective::all_gather && kind != Collective::all_to_all) continue;
    run_ranks(kRanks, {{"TRANSPORT", "fabric"}, {"ALGORITHM", std::string(algorithm.name)}}, [&](Communicator& world) {
      constexpr std::size_t kBlock = kCount / kRanks;
      const int rank = world.rank();
      std::vector<int> buffer(kCount);
      for (std::size_t index = 0; index < kCount; ++index) buffer[index] = element(index, rank);
      if (kind == Collective::all_reduce) world.all_reduce(buffer, buffer, Op::sum);
      if (kind == Collective::all_gather) world.all_gather(std::span(buffer).subspan(rank * kBlock, kBlock), buffer);
      if (kind == Collective::all_to_all) world.all_to_all(buffer, buffer);

      std::size_t wrong = 0;
      for (std::size_t index = 0; index < kCount; ++index) {
        const auto owner = static_cast<int>(index / kBlock);
        const int expected = kind == Collective::all_reduce   ? kRanks * element(index, 0) + 1 + 2 + 3
                             : kind == Collective::all_gather ? element(index, owner)
                                                              : element(rank * kBlock + index % kBlock, owner);
        wrong += buffer[index] != expected ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0U) << name(kind) << " by " << algorithm.name << ", rank " << rank;
    });
  }
#ifdef TUTTI_HAVE_FABRIC
  const std::lock_guard lock(strict_fabric::mutex);
  EXPECT_EQ(strict_fabric::conditions.bytes_into_buffers > 0, fork_spares_pinned_pages());
#endif
}

INSTANTIATE_TEST_SUITE_P(Transports, Property, ::testing::Values("shm", "tcp", "fabric"),
                         [](const auto& transport) { return transport.param; });

}  // namespace
}  // namespace tutti::testing
