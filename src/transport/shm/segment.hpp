// The layout of an outbox. Its owner writes it and its neighbours only read, apart from the doorbell and the ping-pong
// buffers.
//
//   | SegmentHeader | and then for each lane and neighbour:
//   | a Mailbox | kSlots slots | kPingPongBuffers ping-pong buffers | kCells cells |
//
// Each slot and ping-pong buffer holds one tile. A slot stays its owner's. A ping-pong buffer belongs to whichever end
// of its link last received it. That end has just read it, so its cache holds the lines and it writes them without
// asking the other core. Where data flows both ways, this halves the traffic between caches.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/doorbell.hpp"
#include "transport/link.hpp"

namespace tutti::shm {

/// Two cache lines, as CPUs fetch them in pairs. Words with different rhythms of use stay this far apart.
inline constexpr std::size_t kApart = 128;
inline constexpr std::size_t kLine = 64;
inline constexpr std::size_t kPage = 4096;
/// How many small messages a sender may be ahead. More cells mean rarer looks at the receiver's counter.
inline constexpr std::uint32_t kCells = 32;
inline constexpr std::uint32_t kSlots = kTilesInFlight;
inline constexpr std::uint32_t kPingPongBuffers = kTilesInFlight;  // that each end starts with

enum class Storage : std::uint32_t { cell, slot, ping_pong, senders_heap, receivers_heap };

/// One message. A small payload follows it, from the cache line of the flag on. Any other leaves its offset there.
struct alignas(32) Cell {
  std::atomic<std::uint32_t> number;  // of the message on this link, from 1; stored last, with release
  std::uint32_t released;             // a free copy of Mailbox::released
  Header header;
  Storage storage;

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  std::uint64_t& offset() { return *reinterpret_cast<std::uint64_t*>(this + 1); }
};
static_assert(sizeof(Cell) == kLine / 2);

/// Leave to write a message's tiles straight into the owner's heap.
struct Offer {
  std::atomic<std::uint64_t> key;  // names the call and the message; stored last, with release
  std::atomic<std::uint64_t> offset;
  std::atomic<std::uint64_t> bytes;
};

/// What the owner tells one neighbour on one lane, besides its messages.
struct Mailbox {
  /// How many of the neighbour's messages the owner is done with, which may lag by a few that hold only
  /// their cell. Stored with release; the neighbour's acquire load
  /// lets it reuse their memory.
  alignas(kApart) std::atomic<std::uint32_t> released;
  alignas(kApart) Offer offer;
  /// The owner sets `writing` and then loads the neighbour's `recalled`; the neighbour sets that and then loads this.
  /// All four are sequentially consistent, so one of the two sees the other.
  alignas(kApart) std::atomic<bool> writing;
  alignas(kApart) std::atomic<bool> recalled;
  std::atomic<int> cpu;  // on which the owner last waited, from 1. Relaxed: it is only a hint.
};

struct alignas(kApart) SegmentHeader {
  Doorbell doorbell;
};

/// Where the parts lie, for so many ranks on a host.
struct Segment {
  int local_size;
  std::size_t tile;

  std::size_t links() const { return static_cast<std::size_t>(local_size) * kLanes; }
  static std::size_t link(int local_rank, Lane lane) {
    return static_cast<std::size_t>(local_rank) * kLanes + static_cast<int>(lane);
  }
  static std::size_t mailbox(std::size_t link) { return sizeof(SegmentHeader) + link * sizeof(Mailbox); }
  std::size_t slot(std::size_t index) const { return (mailbox(links()) + kPage - 1) / kPage * kPage + index * tile; }
  std::size_t ping_pong(std::size_t index) const { return slot(links() * kSlots + index); }
  /// With its payload. An odd number of lines, so that the flags do not compete for one set of the cache.
  std::size_t cell_bytes() const { return tile / 128 / kApart * kApart + kLine; }
  std::size_t cells(std::size_t link) const {
    return ping_pong(links() * kPingPongBuffers) + link * kCells * cell_bytes();
  }
  std::size_t bytes() const { return cells(links()); }
};

}  // namespace tutti::shm
