#include "transport/tcp/striped_stream.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "transport/tcp/framing.hpp"

namespace tutti {
namespace {

// How long a closing link waits for a peer that takes nothing. Longer delays tear-down; shorter risks a reset.
constexpr Seconds kLingerPatience{0.1};

/// `queue` is SIOCOUTQ for what is unacknowledged, or SIOCOUTQNSD for what is unsent.
int queued_bytes(const ByteStream& stream, unsigned long queue) {
  int bytes = 0;
  return ioctl(stream.descriptor(), queue, &bytes) == 0 ? bytes : 0;
}

// The kernel goes on sending after a close, unless input is unread or more arrives: then it resets the connection and
// drops what is unsent. So discard the input, and stay while the output moves.
void linger_on(ByteStream& stream) {
  std::array<std::byte, kLargePayload> discarded;
  int least_unsent = INT_MAX;
  for (Instant deadline = after(kLingerPatience); Clock::now() < deadline;) {
    if (stream.read(discarded) > 0) continue;
    const int unsent = queued_bytes(stream, SIOCOUTQNSD);
    if (unsent == 0 || stream.exhausted()) return;
    if (unsent < least_unsent) deadline = after(kLingerPatience);
    least_unsent = unsent;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

StripedStream::Connection* StripedStream::Direction::current() {
  const std::uint64_t now = position.load(std::memory_order_relaxed);
  if (next && now == next->position) striping = *std::exchange(next, std::nullopt);
  share = next ? next->position - now : SIZE_MAX;
  if (striping.stripes == 1) return connections[0];
  const std::size_t whole_share = kLargestTile / striping.stripes;
  const std::uint64_t offset = now - striping.position;
  share = std::min(share, whole_share - offset % whole_share);
  return connections[offset / whole_share % striping.stripes];
}

std::span<const iovec> StripedStream::Direction::within_share(std::span<const iovec> pieces) {
  if (share == SIZE_MAX) return pieces;
  trimmed.clear();
  for (std::size_t left = share; left > 0 && trimmed.size() < pieces.size(); left -= trimmed.back().iov_len) {
    const iovec& piece = pieces[trimmed.size()];
    trimmed.push_back({piece.iov_base, std::min(piece.iov_len, left)});
  }
  return trimmed;
}

std::size_t StripedStream::advance(Direction& direction, std::size_t bytes) {
  direction.position.store(direction.position.load(std::memory_order_relaxed) + bytes, std::memory_order_relaxed);
  // A caller that is about to sleep would be watching the wrong connection.
  if (bytes == direction.share && std::exchange(direction.watched, false)) doorbell_.ring();
  return bytes;
}

StripedStream::StripedStream(std::vector<ByteStream> streams, Doorbell& doorbell)
    : doorbell_(doorbell), wanted_stripes_(streams.size()) {
  for (std::size_t stripe = 0; stripe < streams.size(); ++stripe) {
    owned_.push_back(std::make_unique<Connection>(std::move(streams[stripe]), doorbell));
    out_.connections.at(stripe) = in_.connections.at(stripe) = owned_.back().get();
  }
  out_.striping = in_.striping = {0, streams.size()};
}

void StripedStream::add(Direction& direction, std::size_t stripe, ByteStream stream) {
  owned_.push_back(std::make_unique<Connection>(std::move(stream), doorbell_));
  direction.connections.at(stripe) = owned_.back().get();
  doorbell_.ring();  // a reader may be waiting for it
}

std::size_t StripedStream::read(std::span<const iovec> pieces) {
  Connection* const connection = in_.current();
  return connection != nullptr ? advance(in_, connection->stream.read(in_.within_share(pieces))) : 0;
}

std::size_t StripedStream::write(std::span<const iovec> pieces) {
  ByteStream& stream = out_.current()->stream;
  return advance(out_, stream.write(out_.within_share(pieces)));
}

std::string_view StripedStream::read_error() {
  const Connection* const connection = in_.current();
  return connection != nullptr && connection->stream.exhausted() ? connection->stream.broken() : std::string_view();
}

std::string_view StripedStream::write_error() { return out_.current()->stream.broken(); }

void StripedStream::ring_when_ready(bool readable, bool writable) {
  Connection* const reader = readable ? in_.current() : nullptr;
  Connection* const writer = writable ? out_.current() : nullptr;
  in_.watched = readable;
  out_.watched = writable;
  if (reader != nullptr) reader->alarm.when_ready(true, reader == writer);
  if (writer != nullptr && writer != reader) writer->alarm.when_ready(false, true);
}

void StripedStream::linger() {
  for (Connection* const connection : out_.connections)
    if (connection != nullptr) linger_on(connection->stream);
}

bool StripedStream::wants_restriping() {
  if (asleep_ && asleep_.exchange(false)) wake_();
  return !out_.next && wanted_stripes_ != out_.striping.stripes;
}

Striping StripedStream::restripe_output(std::size_t ahead) {
  out_.next = {out_.position + ahead, wanted_stripes_};
  restriped_at_ = out_.next->position;
  return *out_.next;
}

bool StripedStream::restripe_input(Striping change) {
  in_.current();
  if (in_.next || change.position < in_.position || change.stripes < 1 || change.stripes > kMostStripes) return false;
  in_.next = change;
  return true;
}

StripeTrial::Sample StripedStream::sample_output() const {
  StripeTrial::Sample sample{Clock::now(), out_.position.load(std::memory_order_relaxed), 0, restriped_at_};
  for (const Connection* const connection : out_.connections) {
    const int backlog = connection != nullptr ? queued_bytes(connection->stream, SIOCOUTQ) : 0;
    sample.backlog += backlog;
    // Bytes wait, and none is on its way: the peer's window is shut.
    if (backlog > 0 && queued_bytes(connection->stream, SIOCOUTQNSD) >= backlog) sample.held_by_receiver = true;
  }
  return sample;
}

}  // namespace tutti
