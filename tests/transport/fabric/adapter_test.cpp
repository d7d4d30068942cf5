// What links do on an RDMA adapter, as far as strict_fabric.hpp can play one. `make test-rdma` has the real thing.
#ifdef TUTTI_HAVE_FABRIC

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "base/clock.hpp"
#include "support/strict_fabric.hpp"
#include "transport/fabric/adapters.hpp"
#include "transport/link_pairs.hpp"

namespace tutti::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<Adapter> two_sockets_of_two() {
  return {{"d", 400, 1, "/pci9"},
          {"slow", 25, 0, "/pci0"},
          {"c", 400, 1, "/pci8"},
          {"b", 400, 0, "/pci2"},
          {"a", 400, 0, "/pci1"}};
}

std::vector<std::string> dealt_to(const std::vector<int>& numa_nodes) {
  return deal_adapters(two_sockets_of_two(), numa_nodes);
}

TEST(Adapters, GoToTheRanksOnTheirOwnNumaNode) {
  EXPECT_THAT(dealt_to({1, 0, 1, 0}), ElementsAre("c", "a", "d", "b"));
  EXPECT_THAT(dealt_to({1}), ElementsAre("c"));
  EXPECT_THAT(dealt_to({0, 0, 0, 0, 1, 1, 1, 1}), ElementsAre("a", "b", "a", "b", "c", "d", "c", "d"));
}

TEST(Adapters, AreAllUsedWhereverTheRanksRun) {
  EXPECT_THAT(dealt_to({0, 0, 0, 0}), ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(dealt_to({0, 0, 0, 1}), ElementsAre("a", "b", "d", "c"));
}

std::vector<std::byte> noise(unsigned seed) {
  std::vector<std::byte> bytes(16 * kLargestTile);
  std::ranges::generate(bytes, [random = std::minstd_rand(seed)]() mutable { return std::byte(random() >> 8); });
  return bytes;
}

std::vector<Tile> tiles_of(std::span<std::byte> buffer) {
  std::vector<Tile> tiles;
  for (std::size_t offset = 0; offset < buffer.size(); offset += kLargestTile)
    tiles.push_back({{7, kLargestTile, 9}, &buffer[offset]});
  return tiles;
}

class OnAnAdapter : public ::testing::Test {
 protected:
  OnAnAdapter() { use_strict_fabric(); }
  ~OnAnAdapter() override { set({}); }

  static void set(const strict_fabric::Conditions& conditions) {
    const std::lock_guard lock(strict_fabric::mutex);
    strict_fabric::conditions = conditions;
  }

  static strict_fabric::Conditions seen() {
    const std::lock_guard lock(strict_fabric::mutex);
    return strict_fabric::conditions;
  }

  static std::size_t keys_to_buffers() {
    const std::lock_guard lock(strict_fabric::mutex);
    return std::ranges::count_if(strict_fabric::registrations, [](const auto& entry) { return !entry.second.cached; });
  }

  /// Sends input_ to output_ as the executor would, and stops once `most` tiles have arrived.
  bool transfer(const LinkPair& pair, std::size_t most = SIZE_MAX) {
    Link& from = *pair.near.link;
    Link& to = *pair.far.link;
    const auto leaving = tiles_of(input_);
    const auto arriving = tiles_of(output_);
    to.preview(false, arriving);
    from.preview(true, leaving);
    std::size_t sent = 0;
    std::size_t received = 0;
    for (const Instant deadline = after(Seconds{20}); Clock::now() < deadline && to.broken().empty();) {
      if (received == most || (from.flush() && received == arriving.size())) return true;
      if (std::byte* const room =
              sent < leaving.size() ? from.reserve(kLargestTile, {leaving[sent].place, true}) : nullptr) {
        std::memmove(room, leaving[sent].place, kLargestTile);
        from.commit(leaving[sent++].header);
      }
      if (const Message* const message =
              received < sent ? to.peek({arriving[received].place, kLargestTile}) : nullptr) {
        std::memmove(arriving[received++].place, message->payload, kLargestTile);
        to.release();
      }
      std::this_thread::yield();
    }
    return false;
  }

  std::vector<std::byte> input_ = noise(1);
  std::vector<std::byte> output_ = noise(2);
};

/// The tests that need the callers' buffers to be registered.
class ZeroCopy : public OnAnAdapter {
 protected:
  void SetUp() override {
    if (!fork_spares_pinned_pages()) GTEST_SKIP() << "buffers are registered only from Linux 5.13 on";
    pair_ = fabric_pair();
    set({});
  }

  LinkPair pair_;
};

TEST_F(OnAnAdapter, BothEndsGiveUpOnAPathThatCarriesNothingAndKeepTheirStream) {
  set({.unreachable = true});
  auto outcomes = try_fabric({}, Seconds{0.05});
  for (const FabricOutcome& outcome : outcomes) {
    EXPECT_TRUE(outcome.link == nullptr && outcome.unreachable);
    EXPECT_THAT(outcome.own_problem, HasSubstr("not acknowledged"));
  }
  std::array<std::byte, 8> bytes{};
  ASSERT_EQ(outcomes[0].stream.write(std::span(input_).first(3)), 3U);
  std::size_t got = 0;
  while (got == 0 && !outcomes[1].stream.exhausted()) got = outcomes[1].stream.read(bytes);
  EXPECT_TRUE(std::ranges::equal(std::span(bytes).first(got), std::span(input_).first(3)));
}

TEST_F(OnAnAdapter, AnEndThatCannotLockItsRingsTellsTheOther) {
  set({.locked_memory_limit = 10 << 20});  // for three ends
  const LinkPair first = fabric_pair();
  const LinkPair second;
  const auto [one, other] = try_fabric(second, Seconds{20});
  EXPECT_TRUE(one.link == nullptr && other.link == nullptr && !one.unreachable);
  EXPECT_THAT(one.own_problem + other.own_problem, HasSubstr("ulimit -l"));
  EXPECT_EQ(one.own_problem + other.own_problem, one.peers_problem + other.peers_problem);
  EXPECT_TRUE(transfer(first) && output_ == input_) << "buffers that cannot be locked are copied";
}

TEST_F(OnAnAdapter, ASmallMessageIsInjectedAndFlushedAtOnceAndOutlivesItsLink) {
  LinkPair pair = fabric_pair();
  set({});
  *pair.near.link->reserve(1, {}) = std::byte{42};
  pair.near.link->commit({1, 1, 1});
  EXPECT_TRUE(pair.near.link->flush());
  EXPECT_EQ(seen().injections, 1U);
  pair.near.link.reset();
  while (pair.far.link->broken().empty()) std::this_thread::yield();
  const Message* const message = pair.far.link->peek({});
  ASSERT_NE(message, nullptr);
  EXPECT_EQ(*message->payload, std::byte{42});
}

TEST_F(ZeroCopy, TilesGoFromBufferToBufferWhichAreRegisteredOnce) {
  for (unsigned call = 0; call < 3; ++call) {
    std::ranges::copy(noise(10 + call), input_.begin());
    ASSERT_TRUE(transfer(pair_) && output_ == input_);
  }
  EXPECT_EQ(seen().own_registrations, 2U);
  EXPECT_GE(seen().bytes_from_buffers, 3 * input_.size());
  EXPECT_GE(seen().bytes_into_buffers, 3 * output_.size() / 2);
}

TEST_F(ZeroCopy, AnAddressThatIsUsedAgainIsRegisteredAgain) {
  ASSERT_TRUE(transfer(pair_));
  strict_fabric::note_free(std::span(input_).last(4096));
  strict_fabric::note_free(output_);
  std::ranges::copy(noise(3), input_.begin());
  EXPECT_TRUE(transfer(pair_) && output_ == input_);
  EXPECT_EQ(seen().own_registrations, 4U);
  EXPECT_EQ(keys_to_buffers(), 2U);
}

TEST_F(ZeroCopy, AStaleRegistrationThatLibfabricMissesIsAnError) {
  set({.misses_frees = true});
  EXPECT_FALSE(transfer(pair_));
  EXPECT_THAT(pair_.far.link->broken(), HasSubstr("FI_MR_CACHE_MONITOR"));
}

TEST_F(ZeroCopy, NoKeyToABufferOutlivesAFailure) {
  const LinkPair other_group = fabric_pair();
  ASSERT_TRUE(transfer(pair_, 3));
  ASSERT_EQ(keys_to_buffers(), 2U);
  pair_.far.link->abort();
  EXPECT_EQ(keys_to_buffers(), 1U);
  const std::vector<std::byte> at_return = output_;
  for (int tile = 0; tile < kTilesInFlight && pair_.near.link->reserve(kLargestTile, {}) != nullptr; ++tile)
    pair_.near.link->commit({7, kLargestTile, 9});
  pair_.near.link->abort();
  EXPECT_EQ(keys_to_buffers(), 0U);
  EXPECT_TRUE(output_ == at_return);
  EXPECT_TRUE(transfer(other_group) && output_ == input_);
}

}  // namespace
}  // namespace tutti::testing

#endif
