#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string_view>
#include <tutti/ledger.hpp>

#include "os/ticks.hpp"

namespace tutti {

/// The driver adds to it, and any thread may read it. Relaxed: a reading orders nothing.
class Counter {
 public:
  void add(std::uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

/// Two readings of the clock are a quarter of a small call. So while such calls follow each other closely, only one in
/// eight is timed, and its time stands for the others. The driver's own.
struct Burst {
  static constexpr int kUntimedInARow = 7;
  static constexpr Seconds kLongestGap{10e-6};  // between the ends of two that are timed

  Ticks last_end = 0;
  Ticks last_time = 0;
  int untimed = 0;  // of the calls to come
};

/// The running totals of one collective and algorithm.
class Account {
 public:
  Counter& bytes(bool sent, bool between_hosts) { return bytes_[between_hosts][sent]; }
  void called(int steps, Ticks time, Ticks blocked) {
    calls_.add(1);
    steps_.add(static_cast<std::uint64_t>(steps));
    time_.add(time);
    blocked_.add(blocked);
  }

  LedgerEntry read(Collective collective, std::string_view algorithm) const;

  Burst burst;

 private:
  Counter calls_, steps_, time_, blocked_;
  std::array<std::array<Counter, 2>, 2> bytes_{};
};

/// How a call will be entered.
struct Booking {
  std::string_view algorithm;
  Account* account;
  int rounds;
};

/// One communicator's accounts. They count towards process_ledger(), also once they are gone. Thread-safe.
class Stats {
 public:
  Stats();
  Stats(const Stats&) = delete;
  Stats& operator=(const Stats&) = delete;
  ~Stats();

  /// It lives as long as the stats, and so must the name.
  Account& account(Collective collective, std::string_view algorithm);
  Ledger read() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<Collective, std::string_view>, Account> accounts_;
};

/// For TUTTI_LEDGER. The process prints its ledger once, as the rank that it gave first.
void print_ledger_at_exit(int rank);

}  // namespace tutti
