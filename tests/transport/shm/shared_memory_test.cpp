#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <tutti/errors.hpp>

#include "transport/shm/heap.hpp"
#include "transport/shm/outbox.hpp"

namespace tutti {
namespace {

constexpr std::uint32_t kBytes = 8192;
constexpr Header kHeader{1, kBytes, 77};
constexpr Origin kForSeveral{.multicast = true};

/// Three ranks of one host, with links between the first and each of the others.
class SharedMemory : public ::testing::Test {
 protected:
  ~SharedMemory() override { Heap::instance().deallocate(buffer.data()); }

  std::unique_ptr<Link> link(int from, int to) {
    return outboxes[from]->link(to, Lane::collective, outboxes[to]->invitation());
  }

  std::array<std::shared_ptr<Outbox>, 3> outboxes = {Outbox::create(0, 3), Outbox::create(1, 3), Outbox::create(2, 3)};
  std::unique_ptr<Link> to_first = link(0, 1), at_first = link(1, 0), to_second = link(0, 2), at_second = link(2, 0);
  std::span<std::byte> buffer{static_cast<std::byte*>(Heap::instance().allocate(kBytes)), kBytes};
};

TEST_F(SharedMemory, OneWriteServesTwoReadersAndItsSlotWaitsForTheLast) {
  for (int tile = 0; tile < kTilesInFlight; ++tile) {
    std::byte* const slot = to_first->reserve(kBytes, kForSeveral);
    ASSERT_EQ(to_second->reserve(kBytes, {slot, false, true}), slot);
    std::memset(slot, tile + 1, kBytes);
    to_first->commit(kHeader);
    to_second->commit(kHeader);
    EXPECT_EQ(at_first->peek({})->payload[kBytes - 1], std::byte(tile + 1));
    at_first->release();
  }
  EXPECT_EQ(to_first->reserve(kBytes, kForSeveral), nullptr);
  EXPECT_EQ(at_second->peek({})->payload[0], std::byte{1});
  at_second->release();
  EXPECT_NE(to_first->reserve(kBytes, kForSeveral), nullptr);
}

TEST_F(SharedMemory, AnAnswerIsWrittenWhereTheQuestionWasRead) {
  std::memset(to_first->reserve(kBytes, {}), 1, kBytes);
  to_first->commit(kHeader);
  const std::byte* const question = at_first->peek({})->payload;
  EXPECT_NE(at_first->reserve(kBytes, {}), question);
  at_first->release();
  std::byte* const answer = at_first->reserve(kBytes, {});
  ASSERT_EQ(answer, question);
  std::memset(answer, 2, kBytes);
  at_first->commit(kHeader);
  EXPECT_EQ(to_first->peek({})->payload[kBytes - 1], std::byte{2});
}

TEST_F(SharedMemory, AOneWaySenderOfSmallPayloadsRunsFarAhead) {
  constexpr Header kSmall{1, 1000, 77};
  std::uint32_t sent = 0, received = 0;
  for (int round = 0; round < 5; ++round) {
    for (; std::byte* const room = to_first->reserve(kSmall.bytes, {}); to_first->commit(kSmall))
      std::memset(room, static_cast<int>(++sent), kSmall.bytes);
    EXPECT_GE(sent - received, shm::kCells * 3 / 4);
    for (; received + round < sent; at_first->release())
      ASSERT_EQ(at_first->peek({})->payload[kSmall.bytes - 1], std::byte(++received));
  }
}

TEST_F(SharedMemory, PayloadsInNeighbouringCellsKeepApartAtEverySize) {
  const auto byte_of = [](std::size_t bytes, std::size_t index) { return std::byte(bytes * 7 + index); };
  for (std::uint32_t sent = 0, received = 0; received < 2200;) {
    for (; std::byte* const room = to_first->reserve(sent, {}); to_first->commit({1, sent++, 77}))
      for (std::size_t index = 0; index < sent; ++index) room[index] = byte_of(sent, index);
    for (; const Message* const message = at_first->peek({}); at_first->release(), ++received) {
      ASSERT_EQ(message->header, (Header{1, received, 77}));
      for (std::size_t index = 0; index < received; ++index)
        ASSERT_EQ(message->payload[index], byte_of(received, index));
    }
  }
}

TEST_F(SharedMemory, AHeapBufferIsLentUntilReleased) {
  buffer[5] = std::byte{9};
  ASSERT_EQ(to_first->reserve(kBytes, {buffer.data(), true}), buffer.data());
  to_first->commit(kHeader);
  EXPECT_FALSE(to_first->flush());
  EXPECT_EQ(at_first->peek({})->payload[5], std::byte{9});
  at_first->release();
  EXPECT_TRUE(to_first->flush());
}

TEST_F(SharedMemory, WhatWasReadFromARecalledLoanIsNotAccepted) {
  to_first->reserve(kBytes, {buffer.data(), true});
  to_first->commit(kHeader);
  ASSERT_NE(at_first->peek({}), nullptr);
  to_first->abort();
  EXPECT_THROW(at_first->peer_memory()->confirm(), Aborted);
  EXPECT_THROW(at_first->release(), Aborted);
}

TEST_F(SharedMemory, AnOfferIsWrittenInPlaceButOnlyForItsOwnCall) {
  at_first->peer_memory()->offer(kHeader, buffer);
  EXPECT_EQ(to_first->peer_memory()->claim({2, kBytes, 77}, 0), nullptr);
  *to_first->peer_memory()->claim(kHeader, 0) = std::byte{3};
  to_first->commit(kHeader);
  EXPECT_EQ(at_first->peek({})->payload, buffer.data());
  EXPECT_EQ(buffer[0], std::byte{3});
}

TEST_F(SharedMemory, AWriterThatWakesAfterTheRecallCannotReachTheBuffer) {
  buffer[0] = std::byte{1};
  at_first->peer_memory()->offer(kHeader, buffer);
  std::byte* const claimed = to_first->peer_memory()->claim(kHeader, 0);
  at_first->abort();
  *claimed = std::byte{2};
  EXPECT_EQ(buffer[0], std::byte{1});
  EXPECT_EQ(to_first->peer_memory()->claim(kHeader, 0), nullptr);
  EXPECT_FALSE(Heap::instance().locate(buffer));
}

TEST(Outbox, StaysTheSameSizeAsAHostGainsRanks) {
  for (const int local_size : {8, 64, 256})
    EXPECT_LT((shm::Segment{local_size, largest_tile(local_size)}.bytes()), kLanes * (std::size_t{18} << 20))
        << local_size;
}

TEST(Heap, BlocksNeverOverlapAndFreedOnesMerge) {
  Heap& heap = Heap::instance();
  void* const big = heap.allocate(std::size_t{64} << 20);
  heap.deallocate(big);
  std::minstd_rand random(1);
  std::map<std::byte*, std::size_t> live;
  for (int step = 0; step < 2000; ++step) {
    const std::size_t bytes = random() % 100'000;
    const auto block = live.emplace(static_cast<std::byte*>(heap.allocate(bytes)), bytes).first;
    ASSERT_TRUE(block == live.begin() || std::prev(block)->first + std::prev(block)->second <= block->first);
    ASSERT_TRUE(std::next(block) == live.end() || block->first + bytes <= std::next(block)->first);
    if (live.size() > 50) heap.deallocate(live.extract(std::next(live.begin(), step % 50)).key());
  }
  for (const auto& block : live) heap.deallocate(block.first);
  EXPECT_EQ(heap.allocate(std::size_t{64} << 20), big);
  heap.deallocate(big);
  EXPECT_THROW(heap.deallocate(big), InvalidArgument);
  EXPECT_THROW(heap.allocate(SIZE_MAX), SystemError);
}

TEST(Heap, AForkedChildAllocatesApartAndFreesNothingOfItsParents) {
  auto* const parents = static_cast<int*>(Heap::instance().allocate(sizeof(int)));
  *parents = 1;
  const pid_t child = fork();
  if (child == 0) {
    Heap::holding(parents)->deallocate(parents);
    *static_cast<int*>(Heap::instance().allocate(sizeof(int))) = 2;
    _exit(Heap::instance().locate(std::as_bytes(std::span(parents, 1))) ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(*parents, 1);
  Heap::instance().deallocate(parents);
}

}  // namespace
}  // namespace tutti
