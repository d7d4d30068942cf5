// One stream of bytes each way, over one or more TCP connections. Bytes are dealt to the connections in turn, by their
// position in the stream, so that even a single tile uses them all:
//
//   connection 0   | 0 |       | 3 |
//   connection 1       | 1 |       | 4 |
//   connection 2           | 2 |       | 5 |
//
// The connections that it starts with serve both directions. Each direction can gain more of its own.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "os/poller.hpp"
#include "os/stream.hpp"
#include "transport/tcp/stripe_trial.hpp"

namespace tutti {

inline constexpr std::size_t kMostStripes = 8;

/// From this position on, a direction uses its first `stripes` connections.
struct Striping {
  std::uint64_t position;
  std::uint64_t stripes;
};

class StripedStream {
 public:
  /// The peer lists its ends of `streams` in the same order. `doorbell` outlives this.
  StripedStream(std::vector<ByteStream> streams, Doorbell& doorbell);

  // ---- For the link, on whichever thread uses that ----

  /// As in ByteStream.
  std::size_t read(std::span<const iovec> pieces);
  std::size_t write(std::span<const iovec> pieces);
  /// Why nothing more will be read, or written; empty while it can be.
  std::string_view read_error();
  std::string_view write_error();
  void ring_when_ready(bool readable, bool writable);
  /// Before closing: stays while what was written is still leaving.
  void linger();

  /// Ask before each large payload.
  bool wants_restriping();
  /// Makes that change, from `ahead` bytes past what has been written. The link has to tell the peer before then.
  Striping restripe_output(std::size_t ahead);
  /// False if the change is impossible.
  bool restripe_input(Striping change);

  // ---- For the control thread ----

  void add_output(std::size_t stripe, ByteStream stream) { add(out_, stripe, std::move(stream)); }
  void add_input(std::size_t stripe, ByteStream stream) { add(in_, stripe, std::move(stream)); }
  /// Asks for the output to use its first `stripes` connections, which exist.
  void want_stripes(std::size_t stripes) {
    restriped_at_ = UINT64_MAX;
    wanted_stripes_ = stripes;
  }
  StripeTrial::Sample sample_output() const;
  int socket(std::size_t stripe) const { return out_.connections[stripe].load()->stream.descriptor(); }
  /// `wake` runs on the link's thread, at the first large payload after each wake_on_traffic(). Set it before use.
  void set_waker(std::function<void()> wake) { wake_ = std::move(wake); }
  void wake_on_traffic() { asleep_ = true; }

 private:
  struct Connection {
    Connection(ByteStream connected, Doorbell& doorbell)
        : stream(std::move(connected)), alarm(stream.descriptor(), doorbell) {}

    ByteStream stream;
    Alarm alarm;
  };

  struct Direction {
    /// The connection of the next byte, or null if that has not arrived. Sets `share`.
    Connection* current();
    std::span<const iovec> within_share(std::span<const iovec> pieces);

    std::array<std::atomic<Connection*>, kMostStripes> connections{};
    std::atomic<std::uint64_t> position{0};  // one writer; the control thread reads it as a statistic
    Striping striping{};
    std::optional<Striping> next;
    std::size_t share = 0;  // bytes that the current connection takes before the next one does
    std::vector<iovec> trimmed;
    bool watched = false;  // by the last ring_when_ready()
  };

  std::size_t advance(Direction& direction, std::size_t bytes);
  void add(Direction& direction, std::size_t stripe, ByteStream stream);

  Doorbell& doorbell_;
  std::vector<std::unique_ptr<Connection>> owned_;  // the control thread's
  Direction out_;
  Direction in_;
  std::atomic<std::size_t> wanted_stripes_;
  std::atomic<std::uint64_t> restriped_at_{0};
  std::atomic<bool> asleep_{false};
  std::function<void()> wake_;
};

}  // namespace tutti
