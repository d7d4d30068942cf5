// Sends and receives in great numbers and in any order.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "support/ranks.hpp"
#include "support/seeds.hpp"

namespace tutti::testing {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::uint64_t>;

constexpr std::size_t kMebi = 1 << 20;

/// Differs by number and by index.
Words message(std::size_t bytes, std::uint64_t number) {
  Words words(bytes / 8);
  std::iota(words.data(), words.data() + words.size(), (number + 1) << 32);
  return words;
}

void wait_for_all(const std::vector<Request>& requests) {
  for (const Request& request : requests) request.wait();
}

TEST(Messages, AQueueThatMovesOutlastsTheTimeout) {
  run_ranks(2, {}, [](Communicator& world) {
    constexpr int kMessages = 30;
    Words words = message(2 * kMebi, world.rank());
    world.barrier();
    std::vector<Request> sends;
    if (world.rank() == 0) {
      world.set_timeout(2s);
      for (int index = 0; index < kMessages; ++index) sends.push_back(world.isend(words, 1));
      sends.back().wait();
    }
    for (int index = 0; index < kMessages && world.rank() == 1; ++index) {
      std::this_thread::sleep_for(100ms);
      world.recv(words, 0);
    }
    EXPECT_TRUE(words == message(2 * kMebi, 0));
  });
}

TEST(Messages, NoneHoldsUpALaterOneHoweverLittleMayBeBuffered) {
  const auto body = [](Communicator& world) {
    const std::vector<std::size_t> sizes = {8 * kMebi, kMebi / 4, kMebi / 4, kMebi / 4, kMebi / 4, kMebi / 4, 8};
    std::vector<Words> buffers;
    std::vector<Request> sends;
    for (int tag = 0; tag < std::ssize(sizes); ++tag) {
      buffers.push_back(message(sizes[tag], world.rank() == 0 ? tag : 99));
      if (world.rank() == 0) sends.push_back(world.isend(buffers.back(), 1, tag));
    }
    wait_for_all(sends);
    for (int tag = static_cast<int>(sizes.size()) - 1; tag >= 0 && world.rank() == 1; --tag) {
      world.recv(buffers[tag], 0, tag);
      EXPECT_TRUE(buffers[tag] == message(sizes[tag], tag)) << tag;
    }
  };
  for (const char* transport : {"shm", "tcp"}) run_ranks(2, {{"BUFFER_LIMIT", "1MiB"}, {"TRANSPORT", transport}}, body);
}

TEST(Messages, TensOfThousandsMatchInReverseOrderWhoeverPostsFirst) {
  run_ranks(2, {}, [](Communicator& world) {
    constexpr int kMessages = 20'000;
    for (const int first : {0, 1}) {
      std::vector<int> values(kMessages);
      if (world.rank() == 0) std::iota(values.begin(), values.end(), 1);
      std::vector<Request> requests;
      if (world.rank() != first) world.barrier();
      for (int index = 0; index < kMessages; ++index) {
        const int tag = world.rank() == 0 ? index : kMessages - 1 - index;
        const std::span value(&values[tag], 1);
        requests.push_back(world.rank() == 0 ? world.isend(value, 1, tag) : world.irecv(value, 0, tag));
      }
      if (world.rank() == first) world.barrier();
      wait_for_all(requests);
      for (int tag = 0; tag < kMessages; ++tag) ASSERT_EQ(values[tag], tag + 1);
    }
  });
}

TEST(Messages, ASmallSendNeverNeedsItsReceiverThoughCreditIsUsedManyTimesOver) {
  run_ranks(2, {{"BUFFER_LIMIT", "64KiB"}}, [](Communicator& world) {
    Communicator other = world.subgroup(std::array{0, 1});
    for (int round = 0; round < 300; ++round) {
      Words words = message(1024, world.rank() == 0 ? round : -1);
      if (world.rank() == 0) world.send(words, 1);
      other.barrier();
      if (world.rank() == 1) world.recv(words, 0);
      ASSERT_TRUE(words == message(1024, round));
      other.barrier();
    }
  });
}

TEST(Messages, TheOldestReceiveThatAcceptsAMessageTakesIt) {
  run_ranks(1, {}, [](Communicator& world) {
    const std::array<std::pair<int, int>, 5> patterns = {
        {{0, 8}, {kAnySource, 7}, {0, kAnyTag}, {0, 7}, {kAnySource, kAnyTag}}};
    std::array<int, 5> values{};
    std::vector<Request> receives;
    for (const auto& [source, tag] : patterns)
      receives.push_back(world.irecv(std::span(&values[receives.size()], 1), source, tag));
    for (int value = 1; value <= 5; ++value) world.send(std::array{value}, 0, value < 5 ? 7 : 8);
    wait_for_all(receives);
    EXPECT_THAT(values, ::testing::ElementsAre(5, 1, 2, 3, 4));
  });
}

// A receive that is already waiting meets its own message, one with another tag, or credit between two of its tiles.
TEST(Messages, PropertyAWaitingReceiveTakesOnlyItsOwnMessage) {
  for_seeds(4, [](std::uint64_t seed) {
    run_ranks(2, {{"TRANSPORT", seed % 2 == 0 ? "shm" : "tcp"}, {"BUFFER_LIMIT", "4MiB"}}, [&](Communicator& world) {
      std::mt19937_64 random(seed);
      const int other = 1 - world.rank();
      for (std::uint64_t round = 0; round < 300; ++round) {
        const std::size_t bytes = std::array<std::size_t, 6>{0, 8, 40, 520, 40'000, 300'000}[random() % 6];
        const int sender = static_cast<int>(random() % 2), first_tag = static_cast<int>(random() % 2);
        for (int tag = 0; tag < 2 && world.rank() == sender; ++tag)
          world.send(message(bytes, 2 * round + tag), other, tag);
        for (const int tag : {first_tag, 1 - first_tag}) {
          if (world.rank() == sender) break;
          Words words(bytes / 8);
          const Received received = world.recv(words, other, tag);
          ASSERT_TRUE(words == message(bytes, 2 * round + tag)) << round;
          ASSERT_EQ(std::tuple(received.source, received.tag, received.count), std::tuple(other, tag, words.size()));
        }
      }
    });
  });
}

// Every rank sends all its messages and posts all its receives, in one random order, and blocks in some of the sends.
TEST(Messages, PropertyAnyMixOfSizesAndOrdersArrives) {
  for_seeds(12, [](std::uint64_t seed) {
    constexpr int kRanks = 3, kEach = 8;
    const auto size_of_message = [&](int number) {
      std::mt19937_64 random(seed * 1000 + number);
      return std::array<std::size_t, 6>{0, 8, 4096, 100'000, kMebi, kMebi + 8}[random() % 6];
    };
    const auto number_of = [](int from, int to, int tag) { return (from * kRanks + to) * kEach + tag; };
    run_ranks(kRanks, {{"TRANSPORT", seed % 2 == 0 ? "shm" : "tcp"}}, [&](Communicator& world) {
      std::mt19937_64 random(seed * kRanks + world.rank());
      std::vector<int> actions(std::size_t{2} * kRanks * kEach);
      std::iota(actions.begin(), actions.end(), 0);
      std::shuffle(actions.begin(), actions.end(), random);
      std::map<int, Words> sent, received;
      std::vector<Request> requests;
      for (const int action : actions) {
        const int peer = action / 2 % kRanks, tag = action / 2 / kRanks;
        const int number = action % 2 == 0 ? number_of(world.rank(), peer, tag) : number_of(peer, world.rank(), tag);
        if (action % 2 == 1) {
          requests.push_back(world.irecv(received[number] = Words(size_of_message(number) / 8), peer, tag));
          continue;
        }
        requests.push_back(world.isend(sent[number] = message(size_of_message(number), number), peer, tag));
        if (random() % 3 == 0) requests.back().wait();
      }
      wait_for_all(requests);
      for (const auto& [number, words] : received) EXPECT_TRUE(words == message(size_of_message(number), number));
      world.barrier();
    });
  });
}

}  // namespace
}  // namespace tutti::testing
