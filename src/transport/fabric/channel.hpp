// One end of a link over RDMA. The sender builds each frame in its outbound ring and writes it to the same place in the
// peer's inbound ring, with a notice that says where. Credits for released frames come back as notices too.
//
//   | frame | frame |  ...  | frame that runs past the end | credit | landing offers |
//   0                            kRing            kRing + kLargestFrame
//
// In a large call, a payload may instead leave straight from the sender's buffer, or go straight into the receiver's,
// or both. Its frame then travels as two writes, the payload and the head. The sender never waits for a landing offer:
// it uses one if that has come, and otherwise the ring.
//
// A TCP stream, over which the link was set up, now carries only its own end, which means "I will write to you no
// more". A write to memory that is no longer registered would break the connection that other channels share, so a
// channel stays until it has both sent and received that promise.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "os/stream.hpp"
#include "transport/fabric/direct_tiles.hpp"

namespace tutti {

class Channel {
 public:
  /// The upper half of a notice: which channel of the endpoint it is for.
  using Id = std::uint16_t;
  /// The lower half of a notice that says nothing.
  static constexpr std::uint16_t kNoNews = 0xFFFF;

  /// What the peer needs to write to it.
  struct Inbox {
    Window window;
    std::uint64_t id;
  };

  Channel(Endpoint& endpoint, Id id, BufferCache::Usage& usage);

  Inbox inbox() const { return {inbound_.window(), id_}; }
  /// Until this, it takes in frames but sends nothing.
  void connect(fi_addr_t peer, Inbox peers_inbox, ByteStream stream);

  /// As in Link, but none of these polls the endpoint.
  std::byte* reserve(std::size_t bytes, Origin origin);
  void commit(Header header);
  bool flushed() const { return unstarted_.empty() && delivered_ >= awaited_; }
  const Message* peek(std::span<std::byte> landing);
  void release();
  void preview(bool outbound, std::span<const Tile> tiles);
  std::string_view broken() const { return broken_; }

  /// Takes the lower half of a notice.
  void notice(std::uint16_t news);
  /// Retires finished writes and starts new ones. Returns whether any finished.
  bool advance();
  /// Whether a write waits for the endpoint to accept it, of which no event will tell.
  bool stalled() const { return stalled_; }
  void expire_buffers() { buffers_.expire(); }

  /// An injected write has no completion. This follows those so far with a write that has one.
  void confirm_injections();
  /// The process is ending: from now on, flushed() waits for every frame to be delivered.
  void await_all();
  /// Whether something that was committed may yet reach the peer, and is not known to have.
  bool delivering() const;

  /// Call hear() when this descriptor is readable. It is -1 once there is no more to hear.
  int descriptor() const { return stream_.exhausted() ? -1 : stream_.descriptor(); }
  void hear();

  /// Starts no more writes.
  void close() { closing_ = true; }
  /// The group has failed, so what is undelivered is not worth staying for.
  void give_up() { given_up_ = true; }
  /// Neither end will write again.
  bool silent() const { return promised_ && stream_.exhausted(); }
  /// Whether an adapter may be reading or writing a caller's buffer.
  bool exposes_buffers() const { return !arriving_.empty() || delivered_ < borrowed_until_; }
  /// After close(): takes back the keys to all of the callers' buffers.
  void revoke_buffers();

 private:
  struct Head {
    Header header;
    std::uint64_t sample;  // of the payload, if that travels apart
    enum class Payload : std::uint64_t { follows, in_ring, landed } payload;
  };

  // Positions count bytes since the start, and never wrap. Notices count cells.
  static constexpr std::size_t kCell = 64;
  static constexpr std::size_t kLargestFrame = kLargestTile + kCell;
  static constexpr std::size_t kCreditBatch = kLargestFrame;  // released bytes that need not be told yet
  static constexpr std::size_t kRing = kTilesInFlight * kLargestFrame + kCreditBatch;
  static constexpr std::size_t kCreditCell = kRing + kLargestFrame;  // a credit's write needs some byte to carry
  static constexpr std::size_t kOfferCells = 32;  // more than the tiles that a ring holds, so offers are ahead of them
  static constexpr std::size_t kRegion = kCreditCell + (1 + kOfferCells) * kCell;

  // The lower half of a notice is its kind times kCells, and then a frame's cell or the cells of a credit.
  enum class News { frame, half_a_frame, credit };
  static constexpr std::size_t kCells = kRing / kCell + 1;
  static_assert(3 * kCells < kNoNews);

  struct Frame {
    std::uint64_t position;
    std::uint64_t number;
    DirectTile source;  // has a registration if the payload is not in the ring
    bool payload_started = false;
  };

  struct TrackedWrite {
    Write write;
    std::uint64_t end;  // frames up to here are delivered once this and all before it are done
    std::shared_ptr<const Registration> source;
  };

  static std::uint64_t after_frame(std::uint64_t position, std::size_t payload);
  static std::size_t offer_offset(std::uint64_t number) { return kCreditCell + (1 + number % kOfferCells) * kCell; }
  static std::uint16_t news_of(News kind, std::size_t cells);
  bool may_write() const { return peer_ != FI_ADDR_NOTAVAIL && !closing_ && !stream_.exhausted() && broken_.empty(); }
  RmaWrite from_ring(std::size_t offset, std::size_t bytes, std::uint16_t news) const;
  bool send(const RmaWrite& transfer, std::uint64_t end, std::shared_ptr<const Registration> source = {});
  bool send_frame(Frame& frame);
  void send_frames();
  void send_offers();
  void send_credit();
  void break_because(std::string_view reason);

  Endpoint& endpoint_;
  Id id_;
  Region outbound_;
  Region inbound_;
  BufferCache buffers_;
  ByteStream stream_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  Inbox peers_inbox_{};

  std::uint64_t committed_ = 0;  // >= started_ >= delivered_, credited_
  std::uint64_t started_ = 0;
  std::uint64_t delivered_ = 0;  // or injected
  std::uint64_t credited_ = 0;
  std::uint64_t awaited_ = 0;  // what flushed() needs to be delivered
  std::uint64_t borrowed_until_ = 0;
  std::uint64_t messages_committed_ = 0;
  std::deque<DirectTile> leaving_;  // the next messages, as previewed
  bool borrowing_ = false;          // the reserved payload stays where it is
  std::deque<Frame> unstarted_;
  std::deque<TrackedWrite> writes_;

  std::array<std::uint8_t, kCells> halves_arrived_{};  // at the cells where frames begin
  std::uint64_t released_ = 0;
  std::uint64_t told_ = 0;
  std::uint64_t messages_released_ = 0;
  std::deque<DirectTile> arriving_;  // the next messages, as previewed
  std::size_t offered_ = 0;          // how many of those
  Write credit_{.done = true};
  Message message_{};  // has a payload from peek() to release()

  bool unconfirmed_ = false;              // nothing with a completion has followed the last injection
  std::optional<Instant> confirm_until_;  // when to stop trying
  bool awaits_all_ = false;
  bool stalled_ = false;
  bool closing_ = false;
  bool given_up_ = false;
  bool promised_ = false;
  std::string broken_;
};

}  // namespace tutti
