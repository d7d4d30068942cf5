#include "transport/tcp/tcp_link.hpp"

#include <cstring>

#include "transport/tcp/framing.hpp"

namespace tutti {
namespace {

// Marks a message from link to link, whose payload is a Striping. No packet of send and recv has this fingerprint, and
// that of a collective is a hash.
constexpr Header kRestripe{0x73747269, sizeof(Striping), 0x9e6c'63d0'676a'9a97};
// How far past the written bytes a change begins: beyond all that is queued, the news itself, and what the peer may
// read ahead before it has seen that.
constexpr std::size_t kNoticeOfAChange = (FrameWriter::kRuns + 1) * kLargestTile;

class TcpLink final : public Link {
 public:
  explicit TcpLink(std::shared_ptr<StripedStream> stream) : stream_(std::move(stream)) {}
  ~TcpLink() override {
    if (writer_.empty() && broken_.empty() && !aborted_) stream_->linger();
  }

  std::byte* reserve(std::size_t bytes, Origin origin) override {
    if (bytes >= kLargePayload && !announce_restriping()) return nullptr;
    return make_room(bytes, origin);
  }

  void commit(Header header) override {
    writer_.commit(header);
    if (header.bytes < kLargePayload) return;
    flush();
    writer_.let_go_of_origin();
  }

  bool flush() override {
    while (!writer_.empty() && can_write_) {
      const std::size_t bytes = stream_->write(writer_.unsent());
      if (bytes == 0) {
        can_write_ = stream_->write_error().empty();
        if (!can_write_) break_because(stream_->write_error());
        break;
      }
      writer_.sent(bytes);
    }
    return writer_.empty();
  }

  const Message* peek(std::span<std::byte> landing) override {
    const Message* message = reader_.peek(landing);
    while (message == nullptr && read()) message = reader_.peek(landing);
    if (message == nullptr || message->header != kRestripe) return message;
    follow_restriping(*message);
    return peek(landing);
  }

  void release() override { reader_.release(); }
  void abort() override { aborted_ = true; }

  // A broken direction is always ready, and would never let the caller sleep.
  void ring_when_ready(bool reading) override {
    stream_->ring_when_ready(reading && can_read_, !writer_.empty() && can_write_);
  }

  std::string_view broken() const override { return broken_; }

 private:
  std::byte* make_room(std::size_t bytes, Origin origin) {
    if (std::byte* const space = writer_.reserve(bytes, origin)) return space;
    flush();
    return writer_.reserve(bytes, origin);
  }

  // False while there is a change to announce, and no room for that.
  bool announce_restriping() {
    if (!stream_->wants_restriping()) return true;
    std::byte* const space = make_room(sizeof(Striping), {});
    if (space == nullptr) return false;
    const Striping change = stream_->restripe_output(kNoticeOfAChange);
    std::memcpy(space, &change, sizeof change);
    writer_.commit(kRestripe);
    return true;
  }

  void follow_restriping(const Message& message) {
    Striping change{};
    std::memcpy(&change, message.payload, sizeof change);
    reader_.release();
    if (!stream_->restripe_input(change)) stop_reading("the peer asked for an impossible striping");
  }

  bool read() {
    const auto room = reader_.room();
    const std::size_t bytes = can_read_ && !room.empty() ? stream_->read(room) : 0;
    reader_.filled(bytes);
    if (bytes > 0) return true;
    const std::string_view error =
        reader_.malformed() ? "the peer sent a message longer than any tile" : stream_->read_error();
    if (!error.empty()) stop_reading(error);
    return false;
  }

  void stop_reading(std::string_view reason) {
    can_read_ = false;
    break_because(reason);
  }

  void break_because(std::string_view reason) {
    if (broken_.empty()) broken_ = reason;
  }

  std::shared_ptr<StripedStream> stream_;
  FrameWriter writer_;
  FrameReader reader_;
  bool can_write_ = true;
  bool can_read_ = true;
  bool aborted_ = false;  // the group has failed, so what is unsent is not worth staying for
  std::string broken_;
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(std::shared_ptr<StripedStream> stream) {
  return std::make_unique<TcpLink>(std::move(stream));
}

}  // namespace tutti
