#include "engine/message_queues.hpp"

#include <algorithm>

#include "engine/planner.hpp"

namespace tutti {
namespace {

constexpr std::string_view kAlgorithm = "direct";

}  // namespace

MessageQueues::MessageQueues(QueueContext& context, Watchdog& watchdog)
    : context_{context,
               context_of(context.group),
               model_of(context.group).multicast,
               {kAlgorithm, &context.stats.account(Collective::send, kAlgorithm), 1},
               {kAlgorithm, &context.stats.account(Collective::recv, kAlgorithm), 1}},
      watchdog_(watchdog),
      queues_(context.group.size()) {}

PeerQueue& MessageQueues::queue_of(int peer) {
  if (!queues_[peer]) [[unlikely]] {
    queues_[peer] = std::make_unique<PeerQueue>(context_, peer);
    known_.push_back(queues_[peer].get());
    if (peer == context_.plans.rank) queues_[peer]->link = &self_link_;
  }
  return *queues_[peer];
}

void MessageQueues::activate(PeerQueue& queue) {
  if (!std::exchange(queue.active, true)) active_.push_back(&queue);
}

PendingMessages& MessageQueues::side_of(const PendingCall& pending) {
  const int peer = pending.received.source != kAnySource ? pending.received.source : pending.call().root;
  if (peer == kAnySource) return context_.from_anyone;
  PeerQueue& queue = queue_of(peer);
  activate(queue);
  return pending.call().collective == Collective::send ? queue.sends : queue.receives;
}

void MessageQueues::post(PendingCall& pending, SpinWait wait) {
  if (pending.pipe != nullptr && !pending.pipe->is_replay()) return enqueued_[pending.call().root].insert(pending);
  try {
    if (move_at_once(pending, wait)) return;
  } catch (...) {
    enqueue(pending);  // where it will be abandoned
    throw;
  }
  begin(pending);
}

void MessageQueues::record(PendingCall& pending) {
  if (pending.started != 0) return;
  const Booking& booking = pending.call().collective == Collective::send ? context_.sent : context_.received;
  context_.queues.completer.start_clock(pending, booking.account->burst);
  watchdog_.posted(pending.checked.signature, pending.call().tag);
}

bool MessageQueues::move_at_once(PendingCall& pending, SpinWait wait) {
  const Call& call = pending.call();
  PeerQueue* const queue = call.root != kAnySource ? queues_[call.root].get() : nullptr;
  if (queue == nullptr || !queue->idle() || queue->link == nullptr || pending.pipe != nullptr) return false;
  if (call.collective == Collective::send) {
    if (!pending.brief) record(pending);
    if (!queue->send_at_once(pending)) return false;
    record(pending);
    context_.queues.completer.complete(pending, context_.sent);
  } else {
    if (call.tag == kAnyTag || !context_.from_anyone.calls.empty()) return false;
    record(pending);
    if (!queue->receive_at_once(pending, wait)) return false;
    if (queue->owes_packets()) [[unlikely]] {
      activate(*queue);
      queue->advance(false);
    }
    context_.queues.completer.complete(pending, context_.received);
  }
  return true;
}

[[gnu::noinline]] void MessageQueues::enqueue(PendingCall& pending) {
  PendingMessages& side = side_of(pending);
  if (side.calls.empty()) side.clock.restart();
  side.calls.insert(pending, pending.needed() ? side.calls.front() : nullptr);
  if (pending.call().root != kAnySource) ++side.naming_the_peer;
}

[[gnu::noinline]] void MessageQueues::begin(PendingCall& pending) {
  enqueue(pending);
  record(pending);
  if (pending.call().collective == Collective::send) return queues_[pending.call().root]->send(pending);
  if (pending.received.source != kAnySource) return;  // it has its message already
  if (InboundMessage* const message = context_.matcher.post(pending)) {
    PeerQueue& queue = *queues_[message->envelope.source];
    activate(queue);
    queue.receive(pending, *message);
  }
}

void MessageQueues::reconsider(PendingCall& pending) {
  if (pending.started == 0) return;  // its stream has not reached it
  CallQueue& calls = side_of(pending).calls;
  calls.remove(pending);
  calls.insert(pending, pending.needed() ? calls.front() : nullptr);
  if (pending.needed() && pending.call().collective == Collective::send) queues_[pending.call().root]->demand(pending);
}

bool MessageQueues::advance(bool stuck) {
  Links& links = context_.queues.links;
  for (const std::span<const int> opened = links.opened(Lane::point_to_point); links_seen_ < opened.size();
       ++links_seen_)
    queue_of(opened[links_seen_]).link = links.open(opened[links_seen_], Lane::point_to_point);
  bool moved = !enqueued_.empty() && follow_streams();
  if (stuck) context_.full = false;
  if (stuck || !context_.from_anyone.calls.empty())
    for (PeerQueue* queue : known_) activate(*queue);
  for (std::size_t index = 0; index < active_.size();) {
    PeerQueue& queue = *active_[index];
    moved |= queue.advance(stuck);
    queue.active = !queue.idle();
    if (queue.active) {
      ++index;
    } else {
      active_[index] = active_.back();
      active_.pop_back();
    }
  }
  return moved;
}

[[gnu::noinline]] bool MessageQueues::follow_streams() {
  bool moved = false;
  for (auto& [peer, calls] : enqueued_)
    for (; !calls.empty() && calls.front()->pipe->started(); moved = true) begin(calls.pop_front());
  std::erase_if(enqueued_, [](const auto& entry) { return entry.second.empty(); });
  return moved;
}

void MessageQueues::ring_when_ready() {
  for (const PeerQueue* queue : known_) queue->ring_when_ready();
}

void MessageQueues::find_stalls(std::vector<Stall>& stalls) {
  const auto look_at = [&](PendingMessages& side, const PeerQueue* queue) {
    const PendingCall* const first = side.calls.front();
    std::optional<Stall> stall = first != nullptr ? side.clock.read(*first, first->needed()) : std::nullopt;
    if (!stall) return;
    stall->tag = first->call().tag;
    stall->pending = side.naming_the_peer;
    if (queue != nullptr) {
      stall->awaited = {queue->peer()};
      note_if_broken(*stall, queue->peer(), queue->link);
    }
    stalls.push_back(std::move(*stall));
  };
  look_at(context_.from_anyone, nullptr);
  for (PeerQueue* queue : active_) {
    look_at(queue->sends, queue);
    look_at(queue->receives, queue);
  }
}

std::size_t MessageQueues::receives() const {
  std::size_t count = 0;
  const auto count_in = [&](const CallQueue& calls) {
    for (const PendingCall* pending = calls.front(); pending != nullptr; pending = CallQueue::next(*pending))
      count += pending->call().collective == Collective::recv ? 1 : 0;
  };
  count_in(context_.from_anyone.calls);
  for (const auto& [peer, calls] : enqueued_) count_in(calls);
  for (const PeerQueue* queue : active_) count_in(queue->receives.calls);
  return count;
}

void MessageQueues::abandon(const Error& error) {
  const auto fail_all = [&](CallQueue& calls) {
    while (!calls.empty()) context_.queues.completer.fail(calls.pop_front(), error, kAlgorithm);
  };
  fail_all(context_.from_anyone.calls);
  for (auto& [peer, calls] : std::exchange(enqueued_, {})) fail_all(calls);
  for (PeerQueue* queue : std::exchange(known_, {})) {
    fail_all(queue->sends.calls);
    fail_all(queue->receives.calls);
    queues_[queue->peer()].reset();
  }
  active_.clear();
  context_.matcher = {};
}

}  // namespace tutti
