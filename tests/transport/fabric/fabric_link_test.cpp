#include <gtest/gtest.h>

#include <csignal>
#include <thread>
#include <tutti/errors.hpp>

#include "base/clock.hpp"
#include "support/strict_fabric.hpp"
#include "transport/link_pairs.hpp"

namespace tutti::testing {
namespace {

std::string provider_for(Transport transport, bool tls = false) {
  Settings settings;
  settings.transport = transport;
  settings.tls = tls;
  return choose_fabric(settings, std::array{0}, 0).provider;
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int signal = 1; signal < 32; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

const auto handlers_at_start = signal_handlers();

/// Sends `tiles` from one end, and takes them at the other.
bool carries(const LinkPair& pair, int tiles) {
  int sent = 0;
  for (const Instant deadline = after(Seconds{20}); tiles > 0 && Clock::now() < deadline; std::this_thread::yield()) {
    if (sent < kTilesInFlight && sent < tiles && pair.near.link->reserve(kLargestTile, {}) != nullptr) {
      pair.near.link->commit({0, kLargestTile, 0});
      ++sent;
    }
    if (pair.far.link->peek({}) == nullptr) continue;
    pair.far.link->release();
    --sent;
    --tiles;
  }
  return tiles == 0;
}

class Fabric : public ::testing::Test {
  void SetUp() override {
    if (!use_strict_fabric()) GTEST_SKIP() << "this build has no libfabric";
  }
};

TEST_F(Fabric, IsOfferedWithoutAnAdapterOnlyOnRequest) {
  EXPECT_EQ(provider_for(Transport::automatic), "");
  EXPECT_EQ(provider_for(Transport::tcp), "");
  EXPECT_EQ(provider_for(Transport::fabric), "tcp");
}

TEST_F(Fabric, RefusesToPassForEncrypted) { EXPECT_THROW(provider_for(Transport::fabric, true), InvalidArgument); }

TEST_F(Fabric, LeavesSignalHandlersAlone) {
  const LinkPair pair = fabric_pair();
  ASSERT_TRUE(carries(pair, 1));
  EXPECT_EQ(signal_handlers(), handlers_at_start);
}

TEST_F(Fabric, LinksThatCloseInMidFlightLeaveTheOthersWorking) {
  const LinkPair lasting = fabric_pair();
  for (int round = 0; round < 10; ++round) {
    LinkPair brief = fabric_pair();
    ASSERT_TRUE(carries(brief, round % 3));
    brief.far.link.reset();
    while (brief.near.link->reserve(kLargestTile, {}) != nullptr) brief.near.link->commit({0, kLargestTile, 0});
    ASSERT_TRUE(carries(lasting, 3));
  }
  EXPECT_EQ(lasting.near.link->broken(), "");
}

}  // namespace
}  // namespace tutti::testing
