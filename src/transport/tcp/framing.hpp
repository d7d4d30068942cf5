// Turns messages into a stream of bytes and back. It does no I/O: the caller moves the bytes that it points at.
//
//   frame:  | header, 16 bytes | payload | zeros up to a multiple of 16 |
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "transport/link.hpp"

namespace tutti {

inline constexpr std::size_t kFrameAlignment = 16;
/// Copying this many bytes costs about as much as a system call. Smaller payloads are copied, so that they can share
/// one; larger ones move straight between the socket and the caller's memory.
inline constexpr std::size_t kLargePayload = std::size_t{16} << 10;

/// Aligned memory that only grows. Pages that nothing writes cost nothing.
class FrameBuffer {
 public:
  std::byte* data() const { return data_.get(); }
  /// Makes it at least `capacity` long, and moves `kept`, a part of it, to the front.
  void restart(std::size_t capacity, std::span<const std::byte> kept = {});

 private:
  std::unique_ptr<std::byte[]> data_;
  std::size_t capacity_ = 0;
};

/// The frames that are committed but not yet sent. They take at most kRuns buffers of one largest frame.
class FrameWriter {
 public:
  /// The tiles that a link must take, and one message of the link's own.
  static constexpr std::size_t kRuns = kTilesInFlight + 1;

  /// As in Link.
  std::byte* reserve(std::size_t bytes, Origin origin);
  void commit(Header header);
  /// Copies what is unsent of the last commit's origin, unless that is stable. Call it before the origin changes.
  void let_go_of_origin();

  bool empty() const { return queued_ == 0; }
  /// The bytes to send next.
  std::span<const iovec> unsent();
  void sent(std::size_t bytes);

 private:
  // Whole frames, back to back: small ones, or a single large one.
  struct Run {
    FrameBuffer buffer;
    std::size_t size = 0;
    std::size_t sent = 0;
    std::span<const std::byte> borrowed;  // stands in for the first payload, whose place in the buffer is unwritten
  };

  std::array<Run, kRuns> runs_;  // the queued ones, oldest first; then spares, last used first
  std::size_t queued_ = 0;
  bool appending_ = false;  // the reserved frame joins the last run
  Origin origin_;           // of the reserved payload, if it is to be borrowed
  std::array<iovec, 3 * kRuns> pieces_{};
};

/// The frames that are arriving. It holds at most one largest frame and kLargePayload bytes more.
class FrameReader {
 public:
  /// As in Link. While it gives null, fill room() and try again.
  const Message* peek(std::span<std::byte> landing);
  void release();

  /// Where the next bytes go, after peek() has given null. Empty if there must be no reading.
  std::span<const iovec> room();
  void filled(std::size_t bytes);

  /// Whether a header gave an impossible length. No message comes after that.
  bool malformed() const { return malformed_; }

 private:
  std::size_t held() const { return end_ - begin_; }
  std::size_t frame_size_in_buffer() const;
  void divert_to(std::span<std::byte> landing);

  FrameBuffer buffer_;
  std::size_t begin_ = 0;  // of the next frame
  std::size_t end_ = 0;
  Message message_{};
  std::span<std::byte> landing_;  // if not empty, the payload goes here, and the buffer holds the frame without it
  std::size_t landed_ = 0;
  bool abandoned_ = false;  // the caller has not passed landing_ again, so that may be gone
  bool malformed_ = false;
  std::array<iovec, 2> pieces_{};
};

}  // namespace tutti
