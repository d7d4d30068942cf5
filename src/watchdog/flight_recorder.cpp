#include "watchdog/flight_recorder.hpp"

#include <algorithm>

namespace tutti {
namespace {

constexpr std::size_t kCountsKept = 8;  // uneven calls; each costs 16 bytes per rank

}  // namespace

std::vector<CallRing::Entry> CallRing::read() const {
  for (;;) {
    const std::uint64_t end = added_.load(std::memory_order_acquire);
    std::vector<Entry> entries;
    for (std::uint64_t index = end; index > 0; --index) {
      Words words{};
      for (std::size_t word = 0; word < words.size(); ++word)
        words[word] = slots_[(index - 1) % kSlots][word].load(std::memory_order_acquire);
      if (added() >= index - 1 + kSlots) break;  // the writer has come round to this slot
      entries.push_back(std::bit_cast<Entry>(words));
    }
    std::reverse(entries.begin(), entries.end());
    if (end == 0 || !entries.empty()) return entries;
  }
}

void FlightRecorder::posted(const Signature& signature, int tag) {
  messages_.add(signature, static_cast<std::uint64_t>(tag), ++calls_);
  if (signature.root < 0) return;
  Posts& posts = posts_[signature.root];
  std::atomic<std::uint64_t>& count = signature.collective == Collective::send ? posts.sends : posts.receives;
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void FlightRecorder::note_counts(std::span<const std::size_t> to_each, std::span<const std::size_t> from_each) {
  const std::lock_guard lock(mutex_);
  if (counts_.size() < kCountsKept) counts_.emplace_back();
  Counts& counts = counts_[counts_noted_++ % kCountsKept];
  counts.sequence = sequence_;
  counts.to_each.assign(to_each.begin(), to_each.end());
  counts.from_each.assign(from_each.begin(), from_each.end());
}

void FlightRecorder::note_stalls(std::vector<Stall> stalls, bool buffer_full) {
  const std::lock_guard lock(mutex_);
  stalls_ = std::move(stalls);
  buffer_full_ = buffer_full;
}

bool FlightRecorder::settle(const Verdict& own, const Verdict& for_others) {
  const std::lock_guard lock(mutex_);
  if (verdict_) return false;
  verdict_ = own;
  verdict_for_others_ = for_others;
  return true;
}

std::optional<Verdict> FlightRecorder::verdict() const {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

std::vector<Wait> FlightRecorder::waits(Instant now) const {
  const std::lock_guard lock(mutex_);
  std::vector<Wait> waits;
  waits.reserve(stalls_.size());
  for (const Stall& stall : stalls_)
    waits.push_back({.call = {stall.signature, stall.sequence, stall.tag},
                     .awaited = stall.awaited,
                     .broken = stall.broken,
                     .blocks_caller = stall.blocks_caller,
                     .milliseconds = to_milliseconds(now - stall.since),
                     .timeout_milliseconds = to_milliseconds(stall.timeout),
                     .timeout_from_program = stall.timeout_from_program,
                     .pending = stall.pending,
                     .link_error = stall.link_error});
  return waits;
}

Report FlightRecorder::report(std::optional<std::uint64_t> sequence, Instant now) const {
  Report report{.presence = Presence::present, .waits = waits(now)};
  fill_history(report);
  report.tallies = tallies();

  const std::lock_guard lock(mutex_);
  for (const Counts& counts : counts_)
    if (!sequence || counts.sequence == *sequence) report.counts.push_back(counts);
  report.buffer_full = buffer_full_;
  report.verdict = verdict_for_others_;
  return report;
}

void FlightRecorder::fill_history(Report& report) const {
  std::vector<CallRing::Entry> entries = collectives_.read();
  report.in_collective = !entries.empty() && entries.back().order == running_.load(std::memory_order_relaxed);
  for (const CallRing::Entry& entry : messages_.read()) entries.push_back(entry);
  std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.order < b.order; });

  for (const auto& [signature, number, order] : entries) {
    const bool message = is_point_to_point(signature.collective);
    report.history.push_back({signature, message ? 0 : number, message ? static_cast<int>(number) : 0});
    report.calls = order;
  }
}

std::vector<Tally> FlightRecorder::tallies() const {
  std::vector<Tally> tallies;
  for (int peer = 0; peer < std::ssize(posts_); ++peer) {
    const Tally tally{peer, posts_[peer].sends.load(std::memory_order_relaxed),
                      posts_[peer].receives.load(std::memory_order_relaxed)};
    if (tally.sends + tally.receives > 0) tallies.push_back(tally);
  }
  return tallies;
}

}  // namespace tutti
