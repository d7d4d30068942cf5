// An ordered stream of messages to and from one peer. No method blocks, and one thread at a time uses a link.
//
// Links lend memory rather than copy, so a step folds straight from inbound messages into outbound ones.
// A link never decides that its peer has failed: a broken one goes quiet, and says so in broken().
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tutti {

/// No payload is larger.
inline constexpr std::size_t kLargestTile = std::size_t{256} << 10;
/// A link takes at least this many messages that its peer has not released.
inline constexpr int kTilesInFlight = 4;

/// Each pair of ranks has one link per lane, so that no queue of calls blocks another.
enum class Lane : std::uint8_t { collective, point_to_point, independent };
inline constexpr int kLanes = 3;

struct Header {
  std::uint32_t call;         // the call's sequence number; for send, the tag
  std::uint32_t bytes;        // of this payload
  std::uint64_t fingerprint;  // what the sender takes the call to be

  bool operator==(const Header&) const = default;
};

struct Message {
  Header header;
  const std::byte* payload;
};

/// Where a payload lies anyway by the time of commit(). A link that can send it from there saves a copy.
struct Origin {
  const std::byte* data = nullptr;
  bool stable = false;     // it stays unchanged until flush() returns true, not only until commit() returns
  bool multicast = false;  // other links will be asked to send it from wherever this one puts it
};

/// A message that is yet to come. Outbound, `place` will be its stable origin. Inbound, it will be its landing, and may
/// be written from now on. It is null if there is no such place.
struct Tile {
  Header header;
  std::byte* place;
};

/// A smaller call, or a shorter run of memory, is copied before a peer could know where else to put it.
inline constexpr std::size_t kSmallestPreview = std::size_t{1} << 20;

class Link;

/// What a link can do besides, if its two ends reach each other's memory.
class PeerMemory {
 public:
  /// After reserve() gave null: the link whose peer holds the room. Links that multicast share it.
  virtual const Link* held_up_by() const = 0;
  /// Just before writing to memory that reserve() gave for this link alone: whether to write it past the cache.
  virtual bool streams(std::size_t bytes) = 0;
  /// Whether the peer was on this thread's CPU when it last asked the same.
  virtual bool shares_cpu() = 0;
  /// Throws if the peer took back the payload that peek() gave while it was being read. Ask before passing it on.
  virtual void confirm() = 0;
  /// Lets the peer write the tiles of a later message, whose headers will carry this call and fingerprint, straight
  /// into `landing`. One offer stands at a time, and a link may ignore it.
  virtual void offer(const Header& header, std::span<std::byte> landing) = 0;
  /// In place of reserve(): where the tile at `offset` belongs in the peer's own buffer, or null if that is not on
  /// offer.
  virtual std::byte* claim(const Header& header, std::size_t offset) = 0;

 protected:
  ~PeerMemory() = default;
};

class Link {
 public:
  virtual ~Link() = default;

  /// Where to write the next payload, or null while there is no room. If that is origin.data, write nothing.
  /// It may be called again without a commit. The memory stays readable until the next call.
  virtual std::byte* reserve(std::size_t bytes, Origin origin) = 0;
  /// Sends what was last reserved. The link may hold it back until flush().
  virtual void commit(Header header) = 0;
  /// Pushes out what is held back. True once the peer can get all that was committed with no more help from here.
  virtual bool flush() = 0;

  /// The next message, or null until all of it is here. If the payload is exactly as large as `landing`, the link may
  /// put it there; the caller then passes the same landing until the message is complete.
  virtual const Message* peek(std::span<std::byte> landing) = 0;
  /// Drops the message that peek() gave, and throws as PeerMemory::confirm() does.
  virtual void release() = 0;

  /// Null unless the two ends reach each other's memory.
  virtual PeerMemory* peer_memory() { return nullptr; }
  /// Whether it has a use for preview().
  virtual bool registers_memory() const { return false; }
  /// Lists in order all the messages with a payload that a large call is about to send, or to receive.
  virtual void preview(bool /*outbound*/, std::span<const Tile> /*tiles*/) {}
  /// After a failure: takes back all that was lent or offered, and gives up on what is unsent. It is not used again.
  virtual void abort() {}

  /// The caller is about to sleep on its doorbell. Has that rung when held-back bytes can move or, if `reading`, when
  /// more arrive.
  virtual void ring_when_ready(bool reading) = 0;

  /// Why no more can be sent or no more will arrive; empty while the link works. What arrived before can still be read.
  virtual std::string_view broken() const = 0;
};

}  // namespace tutti
