// The sends to one peer and the receives from it, and what the two ends say to each other.
//
//   A small message, while the sender has credit:    eager -------->         <-------- credit, now and then
//   Any other:                                       announcement ->         <-------- grant, once it is matched
//                                                    data --------->
//
// So the receiver can always take whatever is next in the link, and no message holds up a later one. A sender that is
// blocked also sends a demand. If the receiver is blocked too, it then grants the message and takes it into a buffer.
// Between two GPUs that reach each other there is no data: after the grant, the kernels move the message themselves.
#pragma once

#include <deque>
#include <set>

#include "engine/matcher.hpp"
#include "engine/message_transfer.hpp"
#include "engine/progress_lock.hpp"
#include "engine/queue_context.hpp"
#include "engine/stall_clock.hpp"

namespace tutti {

/// The pending sends or receives of one peer, in any stage. Those that are needed come first.
struct PendingMessages {
  CallQueue calls;
  StallClock clock;
  std::uint64_t naming_the_peer = 0;  // the others are receives from any source
};

/// What the queues of all peers share.
struct MessageContext {
  QueueContext& queues;
  PlanContext plans;
  bool shared_memory;  // within a host
  Booking sent;
  Booking received;
  Matcher matcher{};
  PendingMessages from_anyone{{}, StallClock(queues)};  // until they are matched
  std::size_t bytes_held = 0;                           // in buffers
  bool full = false;                                    // a demand was not met for want of room
};

class PeerQueue {
 public:
  PeerQueue(MessageContext& context, int peer);

  /// An eager message with nothing ahead of it needs no place in a queue while its tiles keep moving. These two return
  /// whether it is complete. If not, it is queued like any other, and goes on from where it is.
  bool send_at_once(PendingCall& send);
  bool receive_at_once(PendingCall& receive, SpinWait wait);

  void send(PendingCall& send);
  /// A send has come to be needed.
  void demand(const PendingCall& send);
  /// A new receive has matched a message from this peer.
  void receive(PendingCall& receive, InboundMessage& message);

  /// Never blocks, and returns whether anything moved. A `stuck` rank takes in all that it can, as the sender may be
  /// what it is waiting for.
  bool advance(bool stuck);
  bool idle() const {
    return sends.calls.empty() && receives.calls.empty() && !unflushed_ && packets_.empty() && !taking_in_;
  }
  bool owes_packets() const { return !packets_.empty(); }
  void ring_when_ready() const;
  int peer() const { return peer_; }

  Link* link = nullptr;  // once open
  PendingMessages sends;
  PendingMessages receives;
  bool active = false;  // the owner's

 private:
  /// Messages of one direction that their kernels move, one at a time in the order of their grants.
  struct Direct {
    CallStage calls;
    std::optional<double> share_done;  // of the first, once it has begun
  };

  bool follow(Direct& direct, PendingMessages& side);
  bool advance_taking_in(bool stuck);
  bool advance_pending();
  bool push();
  bool begin_send();
  bool take_credit(std::size_t bytes);
  void begin_transfer(PendingCall& send, const Header& header);
  bool pull();
  void read(const Header& header);
  void admit(const Header& header, bool announced);
  void keep(InboundMessage&& fresh, PendingCall* receive, const Header& header);
  void match(PendingCall& receive, const Envelope& envelope);
  void grant(InboundMessage& message);
  void take_in(InboundMessage& message);
  void note_demand(std::uint64_t number);
  bool meet_demands();
  void begin_receive(MessageTransfer& transfer, const MessageTransfer::End& from, PendingCall& receive,
                     const Header& header);
  void begin_arrival(InboundMessage& message, const Header& header);
  void end_arrival();
  bool deliver();
  void return_credit(std::size_t bytes);
  void complete(PendingMessages& side, PendingCall& pending);
  [[noreturn]] void garbled() const;

  MessageContext& context_;
  const int peer_;
  const Tiling tiling_;
  Counter& bytes_sent_;
  Counter& bytes_received_;
  const std::size_t largest_eager_;
  const std::size_t window_;  // bytes of eager messages that may wait for their receives

  std::deque<Header> packets_;  // that have no payload; they go between the tiles of a message
  bool unflushed_ = false;

  CallStage unsent_;
  std::unordered_map<std::uint64_t, PendingCall*> announced_;  // by number
  CallStage granted_;
  PendingCall* sending_ = nullptr;
  MessageTransfer outbound_;
  std::uint64_t messages_sent_ = 0;
  std::size_t credit_;

  std::unordered_map<std::uint64_t, InboundMessage> messages_;  // by number
  std::set<std::uint64_t> demands_;                             // not met yet
  /// The number of completions when this rank was last stuck with messages to take in. It goes on until that changes.
  std::optional<std::uint64_t> taking_in_;
  std::deque<InboundMessage*> grants_;   // whose data has yet to begin; it comes in this order
  PendingCall* receiving_ = nullptr;     // the message that is arriving goes straight to this,
  InboundMessage* buffering_ = nullptr;  // or into the buffer of this
  MessageTransfer inbound_;
  std::deque<InboundMessage*> deliveries_;  // from their buffers to their receives
  bool delivering_ = false;
  MessageTransfer delivery_;
  std::uint64_t messages_received_ = 0;
  std::size_t credit_owed_ = 0;

  Direct direct_sends_, direct_receives_;
};

}  // namespace tutti
