#include "engine/peer_queue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/names.hpp"
#include "engine/packet.hpp"

namespace tutti {
namespace {

/// What a message counts against credit and limit besides its payload, so that empty ones are bounded too.
constexpr std::size_t kMessageOverhead = 128;
/// However many peers share TUTTI_BUFFER_LIMIT, each may send this much ahead.
constexpr std::size_t kSmallestWindow = std::size_t{4} << 20;
/// Of packets and messages in one pass, so that other queues get their turn.
constexpr int kLongestBurst = 32;
/// A message that could go direct is not taken in for this long, since its receive is most often on its way.
constexpr Seconds kLongestOffer{0.1};

std::size_t window_of(const Group& group) {
  const std::size_t half = group.settings.buffer_limit / 2;
  return std::max(half / static_cast<std::size_t>(group.size()), std::min(half, kSmallestWindow));
}

/// As in Header::call.
std::uint32_t tag_of(const PendingCall& pending) {
  return static_cast<std::uint32_t>(pending.call().tag) | (pending.options->independent ? Packet::kIndependent : 0);
}

Header eager_header(const PendingCall& pending, const Input& buffer) {
  return Packet{Packet::Kind::eager, bytes_of(buffer), buffer.type}.header(tag_of(pending));
}

}  // namespace

PeerQueue::PeerQueue(MessageContext& context, int peer)
    : sends{{}, StallClock(context.queues)},
      receives{{}, StallClock(context.queues)},
      context_(context),
      peer_(peer),
      tiling_(context.shared_memory && !context.plans.remote[peer] ? context.plans.tiling.one_way()
                                                                   : context.plans.tiling),
      bytes_sent_(context.sent.account->bytes(true, context.plans.remote[peer])),
      bytes_received_(context.received.account->bytes(false, context.plans.remote[peer])),
      largest_eager_(kTilesInFlight * static_cast<std::size_t>(tiling_.largest)),
      window_(window_of(context.queues.group)),
      outbound_(context.plans, tiling_),
      credit_(window_),
      inbound_(context.plans, tiling_),
      delivery_(context.plans, tiling_) {}

[[gnu::noinline]] bool PeerQueue::advance(bool stuck) {
  if (link == nullptr && !sends.calls.empty()) link = context_.queues.links.open(peer_, Lane::point_to_point);
  if (link == nullptr) return false;
  if (stuck || taking_in_) [[unlikely]]
    return advance_taking_in(stuck);
  return advance_pending();
}

// Nothing is taken in while anything else moves, as this rank may then be about to post the receive.
[[gnu::noinline]] bool PeerQueue::advance_taking_in(bool stuck) {
  const std::uint64_t completions = context_.queues.completer.completions();
  if (taking_in_ != completions) taking_in_.reset();
  const std::size_t held = context_.bytes_held;
  const bool moved = advance_pending() || ((stuck || taking_in_) && (pull() || meet_demands()));
  if (context_.bytes_held > held) taking_in_ = completions;
  return moved;
}

bool PeerQueue::advance_pending() {
  bool moved = !sends.calls.empty() && push();
  if (!receives.calls.empty() || !announced_.empty() || !context_.from_anyone.calls.empty()) moved |= pull();
  if (!deliveries_.empty()) moved |= deliver();
  if (!direct_sends_.calls.empty()) moved |= follow(direct_sends_, sends);
  if (!direct_receives_.calls.empty()) moved |= follow(direct_receives_, receives);
  if (!packets_.empty() || unflushed_) moved |= push();
  return moved;
}

[[gnu::noinline]] bool PeerQueue::follow(Direct& direct, PendingMessages& side) {
  PendingCall& pending = *direct.calls.front();
  if (!direct.share_done) pending.pipe->go_direct(peer_);
  const double share = pending.pipe->share_done();
  if (std::exchange(direct.share_done, share) == share) return false;
  side.clock.restart();
  if (share < 1) return true;
  const bool sending = &side == &sends;
  (sending ? bytes_sent_ : bytes_received_).add(bytes_of(sending ? pending.call().input : pending.call().output));
  direct.share_done.reset();
  complete(side, direct.calls.pop_front());
  return true;
}

void PeerQueue::ring_when_ready() const {
  if (link != nullptr) link->ring_when_ready(true);
}

void PeerQueue::complete(PendingMessages& side, PendingCall& pending) {
  side.clock.restart();
  if (pending.call().root != kAnySource) --side.naming_the_peer;
  context_.queues.completer.complete(side.calls.remove(pending), &side == &sends ? context_.sent : context_.received);
}

[[gnu::noinline]] void PeerQueue::garbled() const {
  throw SystemError(fmt::format("{} sent a message that makes no sense. Run one build of Tutti on all ranks.",
                                context_.queues.group.describe(peer_)),
                    {peer_});
}

// ---- Sending ----

bool PeerQueue::send_at_once(PendingCall& send) {
  if (credit_ < window_ / 2 || !take_credit(bytes_of(send.call().input))) return false;
  send.number = ++messages_sent_;
  begin_transfer(send, eager_header(send, send.call().input));
  while (outbound_.advance() && !outbound_.finished()) continue;
  if (outbound_.finished()) sending_ = nullptr;
  return outbound_.finished();
}

bool PeerQueue::take_credit(std::size_t bytes) {
  if (bytes > largest_eager_ || bytes + kMessageOverhead > credit_) return false;
  credit_ -= bytes + kMessageOverhead;
  return true;
}

void PeerQueue::send(PendingCall& send) {
  if (sending_ == &send) return;
  send.number = ++messages_sent_;
  unsent_.insert(send);
  if (link == nullptr) return;
  if (credit_ < window_ / 2) pull();  // more is due
  push();
}

[[gnu::noinline]] void PeerQueue::demand(const PendingCall& send) {
  if (announced_.contains(send.number)) packets_.push_back(Packet{Packet::Kind::demand, send.number}.header());
}

[[gnu::noinline, gnu::flatten]] bool PeerQueue::push() {
  bool moved = false;
  for (int burst = 0; burst < kLongestBurst; ++burst) {
    for (; !packets_.empty() && link->reserve(0, {}) != nullptr; packets_.pop_front()) {
      link->commit(packets_.front());
      moved = unflushed_ = true;
    }
    if (sending_ == nullptr && (!packets_.empty() || !begin_send())) break;
    if (sending_ == nullptr) continue;
    if (outbound_.advance()) {
      sends.clock.restart();
      moved = true;
    }
    if (!outbound_.finished()) break;
    complete(sends, *std::exchange(sending_, nullptr));
    moved = true;
    if (sends.calls.empty()) break;
  }
  if (unflushed_) unflushed_ = !link->flush() && link->broken().empty();
  return moved;
}

// Returns false if there is nothing to send or to announce.
bool PeerQueue::begin_send() {
  if (unsent_.empty() && granted_.empty()) return false;
  const bool granted = unsent_.empty();
  PendingCall& send = (granted ? granted_ : unsent_).pop_front();
  const std::size_t bytes = bytes_of(send.call().input);
  const bool direct = !granted && send.pipe != nullptr && send.pipe->reaches(peer_);
  const auto header = [&](Packet::Kind kind, std::uint64_t call) {
    return Packet{kind, bytes, send.call().input.type, direct}.header(static_cast<std::uint32_t>(call));
  };

  if (granted) {
    begin_transfer(send, header(Packet::Kind::data, send.number));
  } else if (!direct && take_credit(bytes)) {
    begin_transfer(send, eager_header(send, send.call().input));
  } else {
    packets_.push_back(header(Packet::Kind::announcement, tag_of(send)));
    announced_.emplace(send.number, &send);
    if (send.needed()) demand(send);
  }
  return true;
}

void PeerQueue::begin_transfer(PendingCall& send, const Header& header) {
  const std::size_t bytes = bytes_of(send.call().input);
  outbound_.start({send.pipe, send.call().input.data}, {link, nullptr, &bytes_sent_}, header, bytes);
  if (send.pipe != nullptr) send.pipe->start(header, bytes, outbound_.tile());
  sending_ = &send;
}

// ---- Receiving ----

// The transfer is made ready while the message is still on its way, unless that would let the peer write the output.
bool PeerQueue::receive_at_once(PendingCall& receive, SpinWait wait) {
  const Output& output = receive.call().output;
  if (!messages_.empty() || bytes_of(output) > largest_eager_ || bytes_of(output) >= kSmallestPreview) return false;
  const Header expected = eager_header(receive, output);
  begin_receive(inbound_, {link, nullptr, &bytes_received_}, receive, expected);
  const Message* message = nullptr;
  while ((message = link->peek({})) == nullptr)
    if (!wait.again()) return false;
  if (message->header.call != expected.call || message->header.fingerprint != expected.fingerprint) return false;

  ++messages_received_;
  receive.received = {peer_, receive.call().tag, output.count};
  receiving_ = &receive;
  return_credit(bytes_of(output));
  while (!inbound_.advance() ? !inbound_.interrupted() && wait.again() : !inbound_.finished()) continue;
  if (inbound_.finished()) receiving_ = nullptr;
  return inbound_.finished();
}

[[gnu::noinline, gnu::flatten]] bool PeerQueue::pull() {
  bool moved = false;
  for (int burst = 0; burst < kLongestBurst; ++burst) {
    if (receiving_ != nullptr || buffering_ != nullptr) {
      if (inbound_.advance()) {
        receives.clock.restart();
        moved = true;
      }
      if (inbound_.finished()) {
        end_arrival();
        if (receives.calls.empty() && !taking_in_) return true;  // what follows may yet go straight to a receive
        moved = true;
      } else if (!inbound_.interrupted()) {
        break;
      }
    }
    const Message* const message = link->peek({});
    if (message == nullptr) break;
    read(message->header);
    moved = true;
  }
  return moved;
}

// Acts on the next packet. A tile stays in the link, for the transfer that it begins.
void PeerQueue::read(const Header& header) {
  const Packet packet = Packet::of(header);
  const bool is_tile = packet.kind == Packet::Kind::eager || packet.kind == Packet::Kind::data;
  if (is_tile ? receiving_ != nullptr || buffering_ != nullptr : header.bytes > 0) garbled();
  switch (packet.kind) {
    case Packet::Kind::eager: return admit(header, false);
    case Packet::Kind::data:
      if (grants_.empty()) garbled();
      begin_arrival(*grants_.front(), header);
      return grants_.pop_front();
    case Packet::Kind::announcement: admit(header, true); break;
    case Packet::Kind::demand: note_demand(packet.value); break;
    case Packet::Kind::credit: credit_ += packet.value; break;
    case Packet::Kind::grant: {
      const auto send = announced_.extract(packet.value);
      if (!send || (packet.direct && send.mapped()->pipe == nullptr)) garbled();
      (packet.direct ? direct_sends_.calls : granted_).insert(*send.mapped());
      break;
    }
    default: garbled();
  }
  link->release();
}

void PeerQueue::admit(const Header& header, bool announced) {
  const Packet packet = Packet::of(header);
  if (static_cast<int>(packet.type) >= kDataTypes || (!announced && packet.value > kTilesInFlight * kLargestTile))
    garbled();
  const Envelope envelope{peer_, static_cast<int>(header.call & ~Packet::kIndependent),
                          (header.call & Packet::kIndependent) != 0, packet.type, packet.value};
  const std::uint64_t number = ++messages_received_;
  PendingCall* const receive = context_.matcher.take_receive(envelope);
  if (receive != nullptr && !announced) {
    match(*receive, envelope);
    return_credit(envelope.bytes);
    return begin_receive(inbound_, {link, nullptr, &bytes_received_}, *(receiving_ = receive), header);
  }
  keep({envelope, number, announced}, receive, header);
}

[[gnu::noinline]] void PeerQueue::keep(InboundMessage&& fresh, PendingCall* receive, const Header& header) {
  InboundMessage& message = messages_.try_emplace(fresh.number, std::move(fresh)).first->second;
  if (Packet::of(header).direct) message.offered = Clock::now();
  if (receive != nullptr) return this->receive(*receive, message);
  context_.matcher.add(message);
  if (message.announced) return;
  take_in(message);
  begin_arrival(message, header);
}

[[gnu::noinline]] void PeerQueue::receive(PendingCall& receive, InboundMessage& message) {
  match(receive, message.envelope);
  message.receive = &receive;
  demands_.erase(message.number);
  if (message.offered && !message.buffer && receive.pipe != nullptr && receive.pipe->reaches(peer_)) {
    packets_.push_back(Packet{.kind = Packet::Kind::grant, .value = message.number, .direct = true}.header());
    direct_receives_.calls.insert(receive);
    return void(messages_.erase(std::uint64_t{message.number}));
  }
  if (!message.announced) return_credit(message.envelope.bytes);
  if (!message.buffer) grant(message);
  if (message.arrived) deliveries_.push_back(&message);
}

void PeerQueue::match(PendingCall& receive, const Envelope& envelope) {
  const Output& output = receive.call().output;
  const std::size_t count = envelope.bytes / size_of(envelope.type);
  const Group& group = context_.queues.group;
  if (envelope.type != output.type || envelope.bytes != bytes_of(output)) [[unlikely]]
    throw Mismatch(fmt::format("recv on group \"{0}\": the receive does not fit its send.\n"
                               "  {1}  send(count={2}, {3}, to {4}, tag={5})\n"
                               "  {4}  recv(count={6}, {7}, from {1}, tag={5})\n"
                               "Both ranks must pass the same count and type.",
                               group.name, group.describe(peer_), count, name(envelope.type),
                               group.describe(group.rank), envelope.tag, output.count, name(output.type)),
                   {peer_, group.rank});
  receive.received = {peer_, envelope.tag, count};
  if (receive.call().root != kAnySource) return;
  context_.from_anyone.clock.restart();
  receives.calls.insert(context_.from_anyone.calls.remove(receive),
                        receive.needed() ? receives.calls.front() : nullptr);
  receives.clock.restart();
}

void PeerQueue::return_credit(std::size_t bytes) {
  credit_owed_ += bytes + kMessageOverhead;
  if (credit_owed_ > window_ / 2)
    packets_.push_back(Packet{Packet::Kind::credit, std::exchange(credit_owed_, 0)}.header());
}

void PeerQueue::grant(InboundMessage& message) {
  packets_.push_back(Packet{Packet::Kind::grant, message.number}.header());
  grants_.push_back(&message);
}

void PeerQueue::take_in(InboundMessage& message) {
  message.buffer = std::make_unique_for_overwrite<std::byte[]>(message.envelope.bytes);
  context_.bytes_held += message.envelope.bytes + kMessageOverhead;
}

// It covers the earlier messages with the same tag too, so that their sends complete in order.
[[gnu::noinline]] void PeerQueue::note_demand(std::uint64_t number) {
  const auto found = messages_.find(number);
  InboundMessage* message = found != messages_.end() && found->second.receive == nullptr ? &found->second : nullptr;
  while (message != nullptr && !message->buffer && demands_.insert(message->number).second)
    message = context_.matcher.before(*message);
}

bool PeerQueue::meet_demands() {
  bool met = false;
  for (; !demands_.empty(); demands_.erase(demands_.begin()), met = true) {
    InboundMessage& message = messages_.at(*demands_.begin());
    const bool both_send_first = !announced_.empty();
    if (message.offered && !both_send_first && since(*message.offered) < kLongestOffer) break;
    if (context_.bytes_held + message.envelope.bytes > context_.queues.group.settings.buffer_limit) {
      context_.full = true;
      break;
    }
    take_in(message);
    grant(message);
  }
  return met;
}

void PeerQueue::begin_receive(MessageTransfer& transfer, const MessageTransfer::End& from, PendingCall& receive,
                              const Header& header) {
  const std::size_t bytes = bytes_of(receive.call().output);
  transfer.start(from, {receive.pipe, receive.call().output.data}, header, bytes);
  if (receive.pipe != nullptr) receive.pipe->start(header, bytes, transfer.tile());
}

[[gnu::noinline]] void PeerQueue::begin_arrival(InboundMessage& message, const Header& header) {
  if (Packet::of(header).value != message.envelope.bytes) garbled();
  if (message.buffer) {
    buffering_ = &message;
    return inbound_.start({link, nullptr, &bytes_received_}, {.memory = message.buffer.get()}, header,
                          message.envelope.bytes);
  }
  receiving_ = message.receive;
  messages_.erase(std::uint64_t{message.number});
  begin_receive(inbound_, {link, nullptr, &bytes_received_}, *receiving_, header);
}

void PeerQueue::end_arrival() {
  if (receiving_ != nullptr) return complete(receives, *std::exchange(receiving_, nullptr));
  InboundMessage& message = *std::exchange(buffering_, nullptr);
  message.arrived = true;
  if (message.receive != nullptr) deliveries_.push_back(&message);
}

bool PeerQueue::deliver() {
  InboundMessage& message = *deliveries_.front();
  if (!std::exchange(delivering_, true))
    begin_receive(delivery_, {.memory = message.buffer.get()}, *message.receive, {});
  const bool moved = delivery_.advance();
  if (moved) receives.clock.restart();
  if (!delivery_.finished()) return moved;
  delivering_ = false;
  deliveries_.pop_front();
  context_.bytes_held -= message.envelope.bytes + kMessageOverhead;
  complete(receives, *message.receive);
  messages_.erase(std::uint64_t{message.number});
  return true;
}

}  // namespace tutti
