#include "os/tls.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <algorithm>
#include <numeric>

#include "base/clock.hpp"
#include "transport/link_pairs.hpp"

namespace tutti::testing {
namespace {

constexpr std::array<std::byte, 32> kKey{std::byte{1}};

struct TlsPair {
  explicit TlsPair(std::uint64_t records_per_key)
      : ends{Tls(sockets[0].descriptor(), kKey, true, records_per_key),
             Tls(sockets[1].descriptor(), kKey, false, records_per_key)} {
    for (int done = 0; done < 2;) done = int{ends[0].shake_hands() > 0} + int{ends[1].shake_hands() > 0};
  }

  std::array<ByteStream, 2> sockets = connected_streams(16 << 10);
  std::array<Tls, 2> ends;
};

iovec rest_of(std::vector<std::uint32_t>& words, std::size_t bytes_done) {
  return {reinterpret_cast<std::byte*>(words.data()) + bytes_done, words.size() * sizeof words[0] - bytes_done};
}

TEST(Tls, SendsAKeyUpdateAfterSoManyRecords) {
  constexpr std::size_t kOverhead = 22;  // of a record: its header, its type and its tag
  constexpr std::size_t kKeyUpdate = kOverhead + 5;
  constexpr std::size_t kExpected = 7 * (kOverhead + 4) + 2 * kKeyUpdate;
  TlsPair pair(3);
  std::vector<std::uint32_t> word(1);
  for (int record = 0; record < 7; ++record) ASSERT_EQ(pair.ends[0].write(std::array{rest_of(word, 0)}), 4);
  shutdown(pair.sockets[0].descriptor(), SHUT_WR);
  std::array<std::byte, 1024> wire;
  std::size_t bytes = 0;
  while (!pair.sockets[1].exhausted()) bytes += pair.sockets[1].read(wire);
  EXPECT_EQ(bytes, kExpected);
}

TEST(Tls, UpdatesKeysWhileBothEndsWriteIntoFullBuffers) {
  TlsPair pair(1);
  std::vector<std::uint32_t> words(1 << 19);
  std::iota(words.begin(), words.end(), 0);
  const std::size_t total = words.size() * sizeof words[0];
  std::array received{std::vector<std::uint32_t>(words.size()), std::vector<std::uint32_t>(words.size())};
  std::array<std::size_t, 2> written{};
  std::array<std::size_t, 2> read{};
  for (const Instant deadline = after(Seconds{20}); read[0] + read[1] < 2 * total && Clock::now() < deadline;) {
    for (const int end : {0, 1})
      written[end] += std::max<ssize_t>(pair.ends[end].write(std::array{rest_of(words, written[end])}), 0);
    for (const int end : {0, 1})
      read[end] += std::max<ssize_t>(pair.ends[end].read(std::array{rest_of(received[end], read[end])}), 0);
  }
  EXPECT_TRUE(received[0] == words && received[1] == words);
}

}  // namespace
}  // namespace tutti::testing
