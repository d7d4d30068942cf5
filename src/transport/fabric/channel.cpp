#include "transport/fabric/channel.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace tutti {
namespace {

// More would hide more latency for small messages, and take more of the queues that all channels share.
constexpr std::size_t kWritesInFlight = 64;
// A call does not wait for the acknowledgement of a payload up to this size. Beside a larger one the wait costs little,
// and without it a process that ends with _exit() could cut the write short.
constexpr std::size_t kLargestUnawaited = std::size_t{16} << 10;
// A provider refuses writes to a dead peer for ever.
constexpr Seconds kLongestRefusal{1};

template <class Object>
Object load(const std::byte* bytes) {
  Object object;
  std::memcpy(&object, bytes, sizeof object);
  return object;
}

void store(std::byte* bytes, const auto& object) { std::memcpy(bytes, &object, sizeof object); }

}  // namespace

Channel::Channel(Endpoint& endpoint, Id id, BufferCache::Usage& usage)
    : endpoint_(endpoint),
      id_(id),
      outbound_(endpoint.allocate(kRegion, FI_WRITE)),
      inbound_(endpoint.allocate(kRegion, FI_REMOTE_WRITE)),
      buffers_(endpoint, usage) {}

void Channel::connect(fi_addr_t peer, Inbox peers_inbox, ByteStream stream) {
  peer_ = peer;
  peers_inbox_ = peers_inbox;
  stream_ = std::move(stream);
}

std::uint64_t Channel::after_frame(std::uint64_t position, std::size_t payload) {
  const std::size_t frame = (sizeof(Head) + payload + kCell - 1) / kCell * kCell;
  return position + std::min<std::size_t>(frame, kRing - position % kRing);
}

std::uint16_t Channel::news_of(News kind, std::size_t cells) {
  return static_cast<std::uint16_t>(static_cast<std::size_t>(kind) * kCells + cells);
}

void Channel::preview(bool outbound, std::span<const Tile> tiles) {
  if (!may_write()) return;
  if (outbound) {
    leaving_ = register_tiles(tiles, FI_WRITE, buffers_);
    return;
  }
  arriving_ = register_tiles(tiles, FI_REMOTE_WRITE, buffers_);
  offered_ = 0;
  send_offers();
}

// ---- Sending ----

std::byte* Channel::reserve(std::size_t bytes, Origin origin) {
  if (after_frame(committed_, bytes) > std::min(credited_, delivered_) + kRing) return nullptr;
  borrowing_ = origin.stable && !leaving_.empty() && leaving_.front().registration &&
               leaving_.front().place == origin.data && leaving_.front().header.bytes == bytes;
  return borrowing_ ? leaving_.front().place : outbound_.data() + committed_ % kRing + sizeof(Head);
}

void Channel::commit(Header header) {
  store(outbound_.data() + committed_ % kRing, Head{header, 0, Head::Payload::follows});
  unstarted_.push_back({committed_, messages_committed_, borrowing_ ? std::move(leaving_.front()) : DirectTile{}});
  committed_ = after_frame(committed_, header.bytes);
  if (borrowing_) borrowed_until_ = committed_;
  if (borrowing_ || awaits_all_ || header.bytes > kLargestUnawaited) awaited_ = committed_;
  if (header.bytes > 0) ++messages_committed_;
  if (header.bytes > 0 && !leaving_.empty()) leaving_.pop_front();
  send_frames();
}

RmaWrite Channel::from_ring(std::size_t offset, std::size_t bytes, std::uint16_t news) const {
  return {.source = {outbound_.data() + offset, bytes},
          .registration = &outbound_.registration(),
          .peer = peer_,
          .target = {peers_inbox_.window.base + offset, peers_inbox_.window.key},
          .notice = static_cast<std::uint32_t>(peers_inbox_.id << 16 | news)};
}

// False if it must be tried again later.
bool Channel::send(const RmaWrite& transfer, std::uint64_t end, std::shared_ptr<const Registration> source) {
  if (!may_write() || writes_.size() == kWritesInFlight) return false;
  const bool injects = !awaits_all_ && transfer.source.size() <= endpoint_.largest_injection();
  Write injection;
  Write& write = injects ? injection : writes_.emplace_back(TrackedWrite{{}, end, std::move(source)}).write;
  if (!(injects ? endpoint_.inject(write, transfer) : endpoint_.start(write, transfer))) {
    if (!injects) writes_.pop_back();
    stalled_ = true;
    return false;
  }
  if (injection.error != 0) {
    break_because(libfabric().strerror(injection.error));
    return false;
  }
  unconfirmed_ = injects;
  started_ = (writes_.empty() ? delivered_ : writes_.back().end) = end;
  return true;
}

bool Channel::send_frame(Frame& frame) {
  const std::size_t offset = frame.position % kRing;
  const auto header = load<Header>(outbound_.data() + offset);
  const std::uint64_t end = after_frame(frame.position, header.bytes);
  const std::uint16_t half = news_of(News::half_a_frame, offset / kCell);
  if (!frame.payload_started) {
    const auto offer = load<LandingOffer>(inbound_.data() + offer_offset(frame.number));
    const bool lands = header.bytes > 0 && offer.is_for(frame.number, header);
    const auto& borrowed = frame.source.registration;
    if (!lands && !borrowed)
      return send(from_ring(offset, sizeof(Head) + header.bytes, news_of(News::frame, offset / kCell)), end);

    RmaWrite payload = from_ring(offset + sizeof(Head), header.bytes, half);
    if (lands) payload.target = offer.window;
    if (borrowed) payload.source = {frame.source.place, header.bytes};
    if (borrowed) payload.registration = borrowed.get();
    const Head head{header, sample_pages(payload.source), lands ? Head::Payload::landed : Head::Payload::in_ring};
    if (!send(payload, started_, borrowed)) return false;
    store(outbound_.data() + offset, head);
    frame.payload_started = true;
  }
  return send(from_ring(offset, sizeof(Head), half), end);
}

void Channel::send_frames() {
  while (!unstarted_.empty() && may_write() && send_frame(unstarted_.front())) unstarted_.pop_front();
}

// ---- Receiving ----

const Message* Channel::peek(std::span<std::byte> landing) {
  if (message_.payload != nullptr) return &message_;
  if (halves_arrived_[released_ % kRing / kCell] < 2) return nullptr;
  const std::byte* const frame = inbound_.data() + released_ % kRing;
  const auto head = load<Head>(frame);
  const bool landed = head.payload == Head::Payload::landed;
  const bool was_offered = landed && !arriving_.empty() && arriving_.front().registration &&
                           arriving_.front().header == head.header &&
                           (landing.empty() || landing.data() == arriving_.front().place);
  if (head.header.bytes > kLargestTile || landed != was_offered) {
    break_because("the peer sent an impossible message");
    return nullptr;
  }
  const std::span payload(landed ? arriving_.front().place : frame + sizeof(Head), head.header.bytes);
  if (head.payload != Head::Payload::follows && sample_pages(payload) != head.sample) {
    break_because(
        "an RDMA adapter moved other data than a buffer holds. Either the program changed that buffer during the call, "
        "or libfabric missed that it had been freed; FI_MR_CACHE_MONITOR=disabled rules out the second");
    return nullptr;
  }
  message_ = {head.header, payload.data()};
  return &message_;
}

void Channel::release() {
  halves_arrived_[released_ % kRing / kCell] = 0;
  released_ = after_frame(released_, message_.header.bytes);
  message_.payload = nullptr;
  if (message_.header.bytes > 0) ++messages_released_;
  if (message_.header.bytes > 0 && !arriving_.empty()) {
    arriving_.pop_front();
    if (offered_ > 0) --offered_;
    send_offers();
  }
  send_credit();
}

void Channel::send_offers() {
  for (; offered_ < std::min(arriving_.size(), kOfferCells); ++offered_) {
    const DirectTile& tile = arriving_[offered_];
    if (!tile.registration) continue;
    const std::uint64_t number = messages_released_ + offered_;
    const std::size_t offset = offer_offset(number);
    store(outbound_.data() + offset, LandingOffer(number, tile.header, tile.registration->window(tile.place)));
    if (!send(from_ring(offset, sizeof(LandingOffer), kNoNews), started_)) return;
  }
}

// A credit has a completion, so one of no cells serves to confirm the injections before it.
void Channel::send_credit() {
  if (!credit_.done) return;
  if (const int error = std::exchange(credit_.error, 0); error != 0 && !stream_.exhausted())
    break_because(libfabric().strerror(error));
  if (confirm_until_ && (!broken_.empty() || Clock::now() > *confirm_until_)) unconfirmed_ = false;
  if (!unconfirmed_) confirm_until_.reset();
  if (!confirm_until_ && (released_ - told_ < kCreditBatch || !may_write())) return;

  if (endpoint_.start(credit_, from_ring(kCreditCell, 1, news_of(News::credit, (released_ - told_) / kCell)))) {
    told_ = released_;
    unconfirmed_ = false;
    confirm_until_.reset();
  } else {
    credit_.done = stalled_ = true;
  }
}

void Channel::notice(std::uint16_t news) {
  if (news == kNoNews) return;
  const auto kind = static_cast<News>(news / kCells);
  const std::size_t cells = news % kCells;
  if (kind == News::frame || kind == News::half_a_frame)
    halves_arrived_[cells] += kind == News::frame ? 2 : 1;
  else if (kind == News::credit && credited_ + cells * kCell <= started_)
    credited_ += cells * kCell;
  else
    break_because("the peer sent an impossible notice");
}

// ---- Progress, and the end ----

bool Channel::advance() {
  const std::size_t before = writes_.size();
  for (; !writes_.empty() && writes_.front().write.done; writes_.pop_front()) {
    if (const int error = writes_.front().write.error) break_because(libfabric().strerror(error));
    if (broken_.empty()) delivered_ = writes_.front().end;
  }
  const bool retired = writes_.size() < before;
  const bool ending = closing_ || stream_.exhausted();
  stalled_ = false;
  send_frames();
  send_offers();
  ending ? confirm_injections() : send_credit();
  if (!writes_.empty()) return retired;
  if (stream_.exhausted()) break_because(stream_.broken());  // not sooner: the peer may have left with all it needed
  if (ending && credit_.done && !unconfirmed_ && !std::exchange(promised_, true))
    shutdown(stream_.descriptor(), SHUT_WR);
  return retired;
}

void Channel::confirm_injections() {
  if (unconfirmed_ && !confirm_until_) confirm_until_ = after(kLongestRefusal);
  send_credit();
}

void Channel::await_all() {
  awaits_all_ = true;
  confirm_injections();
}

bool Channel::delivering() const {
  return !given_up_ && broken_.empty() && !stream_.exhausted() && (unconfirmed_ || !credit_.done || !writes_.empty());
}

void Channel::hear() {
  std::array<std::byte, kCell> left_over;  // of a set-up that this end broke off
  stream_.read(left_over);
}

void Channel::revoke_buffers() {
  leaving_.clear();
  arriving_.clear();
  for (Frame& frame : unstarted_) frame.source.registration.reset();
  for (TrackedWrite& write : writes_) write.source.reset();
  buffers_.clear();
  borrowed_until_ = 0;
}

void Channel::break_because(std::string_view reason) {
  if (broken_.empty()) broken_ = reason;
}

}  // namespace tutti
