// What a rank remembers of its own calls on one group. The driver writes it, and any thread may read it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <mutex>
#include <vector>

#include "base/clock.hpp"
#include "watchdog/report.hpp"

namespace tutti {

/// A pending call that has made no progress for a while.
struct Stall {
  Signature signature;
  std::uint64_t sequence = 0;  // collectives only
  int tag = 0;                 // send and recv only
  Instant since;
  std::vector<int> awaited;  // it needs all of these; empty for a receive from any source
  std::vector<int> broken;   // those of them whose link broke
  bool blocks_caller = false;
  Seconds timeout = Seconds::max();   // counted from `since`; if infinite, the watchdog still looks for deaths
  bool timeout_from_program = false;  // given to the call or the group, so TUTTI_TIMEOUT would not change it
  /// For a send, how many sends to that peer are unfinished, this one too. For a receive that names its source, how
  /// many such receives are. It proves that no message is in flight; while it is 0, no deadlock is certain.
  std::uint64_t pending = 0;
  std::string link_error{};  // Link::broken() of the first broken link
};

/// The last calls, for one writer that never waits for its readers.
class CallRing {
 public:
  struct Entry {
    Signature signature;
    std::uint64_t number;  // a sequence number or a tag
    std::uint64_t order;   // among all calls
  };

  void add(const Signature& signature, std::uint64_t number, std::uint64_t order) {
    const std::uint64_t index = added_.load(std::memory_order_relaxed);
    // Put together in registers. A copy through memory would wait for the message just sent to leave this core.
    const auto& [collective, uneven, type, op, root, count, on_device, compression] = signature;
    const auto at = [](int byte, auto field) { return static_cast<std::uint64_t>(field) << (8 * byte); };
    const Words words = {at(0, collective) | at(1, uneven) | at(2, type) | at(3, op) | at(4, root), count,
                         at(0, on_device) | at(1, compression), number, order};
    // Release, paired with read(): whoever sees a word of this entry also sees that the one under it is void.
#pragma GCC unroll 5
    for (std::size_t word = 0; word < words.size(); ++word)
      slots_[index % kSlots][word].store(words[word], std::memory_order_release);
    added_.store(index + 1, std::memory_order_release);
  }

  std::uint64_t added() const { return added_.load(std::memory_order_relaxed); }
  /// Oldest first.
  std::vector<Entry> read() const;

 private:
  /// How far a rank may run ahead of a mismatch, and the error still quote its call. Reports grow with it.
  static constexpr std::uint64_t kSlots = 64;
  static_assert(std::endian::native == std::endian::little, "read() takes the words for an Entry");
  using Words = std::array<std::uint64_t, 5>;

  std::atomic<std::uint64_t> added_{0};
  std::array<std::array<std::atomic<std::uint64_t>, 5>, kSlots> slots_{};
};

class FlightRecorder {
 public:
  explicit FlightRecorder(int size) : posts_(static_cast<std::size_t>(size)) {}

  void began(std::uint64_t sequence, const Signature& signature) {
    sequence_ = sequence;
    collectives_.add(signature, sequence, ++calls_);
    running_.store(calls_, std::memory_order_relaxed);
  }
  void ended() { running_.store(0, std::memory_order_relaxed); }
  void posted(const Signature& signature, int tag);
  void note_counts(std::span<const std::size_t> to_each, std::span<const std::size_t> from_each);
  void note_stalls(std::vector<Stall> stalls, bool buffer_full);

  /// Keeps the first verdict only, and returns whether this was it. Reports carry `for_others`.
  bool settle(const Verdict& own, const Verdict& for_others);
  std::optional<Verdict> verdict() const;

  std::uint64_t calls_begun() const { return collectives_.added() + messages_.added(); }
  std::vector<Wait> waits(Instant now = Clock::now()) const;
  /// With the counts of call `sequence` or, without one, of all uneven calls that it remembers.
  Report report(std::optional<std::uint64_t> sequence = {}, Instant now = Clock::now()) const;

 private:
  struct Posts {
    std::atomic<std::uint64_t> sends{0};
    std::atomic<std::uint64_t> receives{0};
  };

  void fill_history(Report& report) const;
  std::vector<Tally> tallies() const;

  std::uint64_t calls_ = 0;                // the driver's own
  std::uint64_t sequence_ = 0;             // likewise
  std::atomic<std::uint64_t> running_{0};  // the order of the collective that has begun and not ended
  CallRing collectives_;
  CallRing messages_;
  std::vector<Posts> posts_;  // by peer

  mutable std::mutex mutex_;
  std::vector<Counts> counts_;  // a ring, whose lists keep their memory
  std::size_t counts_noted_ = 0;
  std::vector<Stall> stalls_;
  bool buffer_full_ = false;
  std::optional<Verdict> verdict_;
  std::optional<Verdict> verdict_for_others_;
};

}  // namespace tutti
