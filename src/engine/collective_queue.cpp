#include "engine/collective_queue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/names.hpp"
#include "base/units.hpp"

namespace tutti {

CollectiveQueue::CollectiveQueue(QueueContext& context, Watchdog& watchdog, Lane lane, std::uint64_t first_sequence)
    : context_(context),
      watchdog_(watchdog),
      lane_(lane),
      planner_(context.group, context.stats, model_of(context.group), context_of(context.group)),
      sequence_(first_sequence - 1) {}

void CollectiveQueue::post(PendingCall& pending) {
  const Reservation* const within = pending.options->within;
  PendingCall* const reservation = within != nullptr && !within->operation().is_done() ? &within->operation() : nullptr;
  calls_.insert(pending, reservation);
  if (pending.kind == PendingCall::Kind::reservation && &pending == calls_.front()) clock_.restart();
}

void CollectiveQueue::post_replay(PendingCall& pending) {
  PendingCall* later = calls_.front();
  while (later != nullptr && (later->number != 0 || (later->kernel != nullptr && later->kernel->is_replay())))
    later = CallQueue::next(*later);
  calls_.insert(pending, later);
}

void CollectiveQueue::release(PendingCall& reservation) {
  if (&reservation == calls_.front()) clock_.restart();
  context_.completer.release(calls_.remove(reservation));
}

void CollectiveQueue::postpone(PendingCall& reservation, PendingCall& later) {
  for (PendingCall* behind = CallQueue::next(reservation); behind != nullptr; behind = CallQueue::next(*behind))
    if (behind == &later) return calls_.insert(calls_.remove(reservation), CallQueue::next(later));
}

bool CollectiveQueue::advance() {
  PendingCall& pending = *calls_.front();
  if (pending.kind != PendingCall::Kind::call || pending.kernel != nullptr) [[unlikely]]
    return advance_other(pending);
  bool unrecorded = false;
  if (booking_ == nullptr) {
    pending.number = ++sequence_;
    if (pending.checked.signature.uneven && sized_ && SizedAllToAll::serves(pending.checked.signature)) [[unlikely]]
      return begin_sized(pending);
    unrecorded = pending.brief;
    if (!unrecorded) record(pending);
    Planner::Entry& entry = planner_.plan(pending.checked);
    booking_ = &entry.booking;
    unconnected_ = &entry.plan;
  }
  if (unconnected_ != nullptr && (unconnected_->connected || connect(*unconnected_, context_.links, lane_))) {
    const Call& call = pending.call();
    executor_.start(*std::exchange(unconnected_, nullptr),
                    {call.input.data, call.output.data, static_cast<std::uint32_t>(sequence_), pending.options->origin,
                     call.reduction.factor});
  }
  const bool moved = unconnected_ == nullptr && executor_.advance();
  if (unrecorded) record(pending);
  if (unconnected_ != nullptr) return false;
  if (executor_.finished()) return end(pending);
  if (moved) clock_.restart();
  if (executor_.contradiction()) contradicted(pending, *executor_.contradiction());
  return moved;
}

[[gnu::noinline]] bool CollectiveQueue::advance_other(PendingCall& pending) {
  if (pending.kind == PendingCall::Kind::sized) return advance_sized(pending);
  if (pending.kind == PendingCall::Kind::reservation) return false;
  if (pending.kind == PendingCall::Kind::fence) {
    release(pending);
    return true;
  }
  // A kernel takes the executor's place. Until its stream has reached the call, this rank has not made it.
  OffloadedCollective& kernel = *pending.kernel;
  if (booking_ == nullptr) {
    if (!kernel.started()) return false;
    pending.number = ++sequence_;
    record(pending);
    booking_ = &kernel.start(context_.links, lane_, sequence_);
  }
  const bool moved = kernel.advance();
  if (kernel.finished()) return end(pending);
  if (kernel.kernel_moved() || moved) clock_.restart();
  if (const auto peer = kernel.contradiction()) contradicted(pending, {*peer, false});
  return moved;
}

[[gnu::noinline]] bool CollectiveQueue::begin_sized(PendingCall& pending) {
  static constexpr Booking kNotYetChosen{};
  pending.kind = PendingCall::Kind::sized;
  record(pending);
  booking_ = &kNotYetChosen;
  unconnected_ = &sized_->agree(pending.checked);
  return advance_sized(pending);
}

bool CollectiveQueue::advance_sized(PendingCall& pending) {
  if (unconnected_ != nullptr) {
    if (!connect(*unconnected_, context_.links, lane_)) return false;
    const Call& call = sized_->current();
    executor_.start(
        *std::exchange(unconnected_, nullptr),
        {call.input.data, call.output.data, static_cast<std::uint32_t>(sequence_), pending.options->origin});
  }
  const bool moved = executor_.advance();
  if (moved) clock_.restart();
  if (executor_.contradiction()) contradicted(pending, *executor_.contradiction());
  if (!executor_.finished()) return moved;
  if (sized_->is_agreeing()) {
    Planner::Entry& entry = sized_->exchange(pending.checked);
    booking_ = &entry.booking;
    unconnected_ = &entry.plan;
    return true;
  }
  const std::optional<int> sender = sized_->finish(pending.checked);
  if (!sender) return end(pending);
  contradicted(pending, {*sender, false});
  return moved;
}

void CollectiveQueue::record(PendingCall& pending) {
  booking_ != nullptr ? context_.completer.start_clock(pending, booking_->account->burst)
                      : context_.completer.start_clock(pending);
  clock_.restart();
  watchdog_.began(sequence_, pending.checked.signature);
  if (pending.checked.signature.uneven) note_counts(pending.call());
}

// Tells the watchdog the elements that this rank sends to, and expects from, each rank.
[[gnu::noinline]] void CollectiveQueue::note_counts(const Call& call) {
  const auto counts = [&](bool sending) -> std::span<const std::size_t> {
    const auto own = (sending ? call.input_blocks : call.output_blocks).counts;
    if (!own.empty() && knows_blocks(call, context_.group.rank)) return own;
    if (!has_root(call.collective)) return (sending ? call.output_blocks : call.input_blocks).counts;
    if (sending != (call.collective == Collective::gather)) return {};
    with_root_.assign(context_.group.size(), 0);
    with_root_[call.root] = sending ? call.input.count : call.output.count;
    return with_root_;
  };
  watchdog_.note_counts(counts(true), counts(false));
}

bool CollectiveQueue::end(PendingCall& pending) {
  watchdog_.ended();
  clock_.restart();
  context_.completer.complete(calls_.remove(pending), *std::exchange(booking_, nullptr));
  return true;
}

[[gnu::noinline]] void CollectiveQueue::contradicted(const PendingCall& pending,
                                                     Executor::Contradiction contradiction) {
  const Group& group = context_.group;
  if (contradiction.in_origin_alone)
    throw Mismatch(
        fmt::format("{} #{} on group \"{}\": the ranks made their calls in different orders.\n"
                    "This call came from one callback or thread on {}, and from another on {}. Their "
                    "order is left to chance.\nWait for the callback before the group's next call, or give the "
                    "callback a group of its own.",
                    name(pending.call().collective), sequence_, group.name, group.describe(group.rank),
                    group.describe(contradiction.peer)),
        {std::min(group.rank, contradiction.peer), std::max(group.rank, contradiction.peer)});
  if (!std::exchange(contradictor_, contradiction.peer)) watchdog_.contradicted(contradiction.peer);
}

void CollectiveQueue::ring_when_ready() {
  if (booking_ == nullptr || unconnected_ != nullptr) return;
  calls_.front()->kernel != nullptr ? calls_.front()->kernel->ring_when_ready() : executor_.ring_when_ready();
}

std::vector<int> CollectiveQueue::awaited_peers(const PendingCall& pending) const {
  std::vector<int> peers;
  if (unconnected_ == nullptr)
    peers = pending.kernel != nullptr ? pending.kernel->awaited_peers() : executor_.awaited_peers();
  else
    for (const Port& port : unconnected_->ports)
      if (port.link == nullptr) peers.push_back(port.peer);
  if (peers.empty() && contradictor_) peers = {*contradictor_};
  std::ranges::sort(peers);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return peers;
}

std::optional<Stall> CollectiveQueue::find_stall() {
  if (calls_.empty()) return std::nullopt;
  const PendingCall& first = *calls_.front();
  const bool reserved = first.kind == PendingCall::Kind::reservation;
  if (booking_ == nullptr && !reserved) return std::nullopt;
  bool needed = false, blocks_caller = false;
  for (const PendingCall* queued = &first; queued != nullptr && !blocks_caller; queued = CallQueue::next(*queued)) {
    needed |= queued->needed();
    blocks_caller |= queued->blocks_caller;
  }
  std::optional<Stall> stall = clock_.read(first, needed);
  if (stall && reserved && since(stall->since) > stall->timeout)
    throw Timeout(
        fmt::format("group \"{}\": no progress for {}, waiting for a callback on {}.\nCalls that were "
                    "made after a callback was attached run once it has returned. Check that it does not "
                    "wait for one of them.",
                    context_.group.name, format_time(stall->timeout), context_.group.describe(context_.group.rank)),
        {context_.group.rank});
  if (!stall || reserved) return std::nullopt;
  stall->sequence = sequence_;
  stall->blocks_caller = blocks_caller;
  stall->awaited = awaited_peers(first);
  for (const int peer : context_.links.opened(lane_))
    if (std::ranges::binary_search(stall->awaited, peer))
      note_if_broken(*stall, peer, context_.links.open(peer, lane_));
  return stall->awaited.empty() ? std::nullopt : stall;  // what it waited for has just come
}

void CollectiveQueue::abandon(const Error& error) {
  unconnected_ = nullptr;
  for (; !calls_.empty(); booking_ = nullptr)
    context_.completer.fail(calls_.pop_front(), error, booking_ != nullptr ? booking_->algorithm : "");
}

}  // namespace tutti
