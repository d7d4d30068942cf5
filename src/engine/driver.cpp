#include "engine/driver.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr Seconds kReportInterval{0.04};

Group with_next_id(Group group) {
  group.id = mix(group.id, static_cast<std::uint64_t>(Lane::independent));
  return group;
}

}  // namespace

Driver::Independent::Independent(QueueContext& context, Group copy)
    : group(std::move(copy)),
      watchdog(group, context.links.doorbell()),
      queue(context, watchdog, Lane::independent, 1) {}

Driver::Driver(const Group& group, Links& links, Watchdog& watchdog, Stats& stats, std::uint64_t first_sequence)
    : context_{group, links, stats},
      watchdog_(watchdog),
      collectives_(context_, watchdog, Lane::collective, first_sequence),
      messages_(context_, watchdog) {}

template <class Work>
bool Driver::guarded(Work work) {
  if (broken_ || watchdog_.failed()) [[unlikely]]
    return abandon();
  try {
    return work();
  } catch (const Error& error) {
    untold_ = error;
  } catch (const std::exception& error) {
    untold_ = SystemError(error.what());
  }
  broken_ = true;
  return false;
}

void Driver::for_each_link(const auto& visit) {
  for (const Lane lane : {Lane::collective, Lane::point_to_point, Lane::independent})
    for (const int peer : context_.links.opened(lane)) visit(*context_.links.open(peer, lane));
}

bool Driver::may_share_cpu() {
  bool shares = false;
  for_each_link([&](Link& link) {
    shares |= link.peer_memory() != nullptr ? link.peer_memory()->shares_cpu() : context_.group.one_kernel;
  });
  return shares;
}

std::optional<Error> Driver::take_error() { return std::exchange(untold_, std::nullopt); }

void Driver::post(PendingCall& pending, SpinWait wait) {
  if (pending.options->independent && !pending.is_message()) [[unlikely]]
    return post_independent(pending);
  context_.completer.posted(pending);
  if (!pending.is_message()) return collectives_.post(pending);
  pause_ = passes_to_skip_ = 0;
  if (broken_ || watchdog_.failed()) [[unlikely]]
    return collectives_.post(pending);  // where it waits to be abandoned
  guarded([&] {
    messages_.post(pending, wait);
    return true;
  });
}

[[gnu::noinline]] void Driver::post_independent(PendingCall& pending) {
  if (!independent_) independent_ = std::make_unique<Independent>(context_, with_next_id(context_.group));
  context_.completer.posted(pending);
  const bool is_replay = pending.kernel != nullptr && pending.kernel->is_replay();
  is_replay ? independent_->queue.post_replay(pending) : independent_->queue.post(pending);
}

void Driver::reconsider(PendingCall& pending) {
  if (!pending.is_message() || pending.is_done()) return;
  pause_ = passes_to_skip_ = 0;
  guarded([&] {
    messages_.reconsider(pending);
    return true;
  });
}

[[gnu::flatten]] bool Driver::advance(bool stuck) {
  return guarded([&] {
    const bool collectives_run = !collectives_.empty();
    bool moved = collectives_run && collectives_.advance();
    if (independent_) [[unlikely]]
      moved |= advance_independent();
    stuck &= !moved;
    if (stuck || (!messages_.empty() && (!collectives_run || --passes_to_skip_ < 0))) moved |= advance_messages(stuck);
    if (context_.stalls_outdated) [[unlikely]]
      report_stalls();
    return moved;
  });
}

[[gnu::noinline]] bool Driver::advance_independent() {
  if (independent_->watchdog.failed()) independent_->watchdog.verdict()->raise();
  return !independent_->queue.empty() && independent_->queue.advance();
}

[[gnu::noinline]] bool Driver::advance_messages(bool stuck) {
  const bool moved = messages_.advance(stuck);
  passes_to_skip_ = pause_ = moved ? 0 : std::min(2 * pause_ + 1, kLongestPause);
  return moved;
}

void Driver::prepare_to_sleep() {
  guarded([&] {
    collectives_.ring_when_ready();
    if (independent_) independent_->queue.ring_when_ready();
    messages_.ring_when_ready();
    if (since(last_report_) >= kReportInterval) report_stalls();
    return false;
  });
}

[[gnu::noinline]] void Driver::report_stalls() {
  const auto report = [&](Watchdog& watchdog, CollectiveQueue& queue, std::vector<Stall> stalls, bool& reported) {
    if (auto stall = queue.find_stall()) stalls.insert(stalls.begin(), std::move(*stall));
    if (!std::exchange(reported, !stalls.empty()) && stalls.empty()) return;
    last_report_ = Clock::now();
    watchdog.stalled(std::move(stalls), messages_.full());
  };
  std::vector<Stall> messages;
  messages_.find_stalls(messages);
  report(watchdog_, collectives_, std::move(messages), stalls_reported_[0]);
  if (independent_) report(independent_->watchdog, independent_->queue, {}, stalls_reported_[1]);
  context_.stalls_outdated = false;
}

// Calls fail only once the other ranks have been told, since this rank may then exit.
[[gnu::noinline]] bool Driver::abandon() {
  if (!watchdog_.failed()) return false;
  if (!std::exchange(links_aborted_, true)) for_each_link([](Link& link) { link.abort(); });
  const bool moved = !idle();
  const Error error = *watchdog_.verdict();
  collectives_.abandon(error);
  if (independent_) independent_->queue.abandon(error);
  messages_.abandon(error);
  return moved;
}

}  // namespace tutti
