#pragma once

#include <map>

#include "engine/peer_queue.hpp"
#include "transport/self_link.hpp"

namespace tutti {

/// All sends and receives of a communicator: a queue for each peer, behind one matcher. A pass visits only the peers
/// with which something is pending.
class MessageQueues {
 public:
  MessageQueues(QueueContext& context, Watchdog& watchdog);

  /// A receive may wait for its message.
  void post(PendingCall& pending, SpinWait wait);
  /// Whether the call is needed may have changed.
  void reconsider(PendingCall& pending);

  bool empty() const { return active_.empty() && context_.from_anyone.calls.empty() && enqueued_.empty(); }
  /// As in PeerQueue.
  bool advance(bool stuck);
  void ring_when_ready();
  /// Adds one stall for each peer and direction at most.
  void find_stalls(std::vector<Stall>& stalls);
  std::size_t receives() const;
  bool full() const { return context_.full; }
  void abandon(const Error& error);

 private:
  PeerQueue& queue_of(int peer);
  void activate(PeerQueue& queue);
  PendingMessages& side_of(const PendingCall& pending);
  void record(PendingCall& pending);
  bool move_at_once(PendingCall& pending, SpinWait wait);
  void enqueue(PendingCall& pending);
  void begin(PendingCall& pending);
  bool follow_streams();

  MessageContext context_;
  Watchdog& watchdog_;
  SelfLink self_link_;
  std::vector<std::unique_ptr<PeerQueue>> queues_;  // by peer, from first use
  std::vector<PeerQueue*> known_;
  std::vector<PeerQueue*> active_;
  std::size_t links_seen_ = 0;         // of Links::opened
  std::map<int, CallQueue> enqueued_;  // by peer: on streams that have not reached them
};

}  // namespace tutti
