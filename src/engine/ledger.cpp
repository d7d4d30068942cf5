#include "engine/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <set>

#include "base/units.hpp"
#include "os/per_process.hpp"
#include "watchdog/timing_survey.hpp"

namespace tutti {
namespace {

struct AllStats {
  std::mutex mutex;
  std::set<const Stats*> open;
  Ledger closed;
  std::atomic<int> rank_to_print{-1};
};

AllStats& all_stats() { return per_process<AllStats>(); }

/// Applies `operation` to each total of `ledger` and the matching one of `other`.
template <class Operation>
void combine(Ledger& ledger, const Ledger& other, Operation operation) {
  const auto key = [](const LedgerEntry& entry) { return std::tie(entry.collective, entry.algorithm); };
  for (const LedgerEntry& entry : other) {
    auto total = std::ranges::lower_bound(ledger, key(entry), {}, key);
    if (total == ledger.end() || key(*total) != key(entry)) {
      total = ledger.emplace(total);
      total->collective = entry.collective;
      total->algorithm = entry.algorithm;
    }
    for (const auto count : {&LedgerEntry::calls, &LedgerEntry::steps})
      (*total).*count = operation((*total).*count, entry.*count);
    for (const auto time : {&LedgerEntry::time, &LedgerEntry::blocked})
      (*total).*time = operation((*total).*time, entry.*time);
    for (const auto tier : {&LedgerEntry::within_host, &LedgerEntry::between_hosts})
      for (const auto bytes : {&Traffic::bytes_sent, &Traffic::bytes_received})
        (*total).*tier.*bytes = operation((*total).*tier.*bytes, entry.*tier.*bytes);
  }
}

bool is_blank(const LedgerEntry& entry) {
  const auto moved = [](const Traffic& traffic) { return traffic.bytes_sent + traffic.bytes_received > 0; };
  return entry.calls == 0 && !moved(entry.within_host) && !moved(entry.between_hosts);
}

void print_ledger() {
  const int rank = all_stats().rank_to_print;
  if (rank < 0) return;  // a forked child that joined no job
  // In one piece, so that the ranks' tables do not mingle.
  const std::string table = to_string(process_ledger());
  std::fputs(fmt::format("tutti ledger of rank {}\n{}{}", rank, table, stragglers_at_exit()).c_str(), stderr);
}

}  // namespace

LedgerEntry Account::read(Collective collective, std::string_view algorithm) const {
  const auto traffic = [&](bool between_hosts) {
    return Traffic{.bytes_sent = bytes_[between_hosts][1].get(), .bytes_received = bytes_[between_hosts][0].get()};
  };
  return {.collective = collective,
          .algorithm = std::string(algorithm),
          .calls = calls_.get(),
          .steps = steps_.get(),
          .within_host = traffic(false),
          .between_hosts = traffic(true),
          .time = tick_length() * time_.get(),
          .blocked = tick_length() * blocked_.get()};
}

Stats::Stats() {
  const std::lock_guard lock(all_stats().mutex);
  all_stats().open.insert(this);
}

Stats::~Stats() {
  const std::lock_guard lock(all_stats().mutex);
  all_stats().open.erase(this);
  combine(all_stats().closed, read(), std::plus{});
}

Account& Stats::account(Collective collective, std::string_view algorithm) {
  const std::lock_guard lock(mutex_);
  return accounts_[{collective, algorithm}];
}

Ledger Stats::read() const {
  const std::lock_guard lock(mutex_);
  Ledger ledger;
  for (const auto& [key, account] : accounts_) ledger.push_back(account.read(key.first, key.second));
  std::erase_if(ledger, is_blank);
  return ledger;
}

Ledger process_ledger() {
  const std::lock_guard lock(all_stats().mutex);
  Ledger total = all_stats().closed;
  for (const Stats* stats : all_stats().open) combine(total, stats->read(), std::plus{});
  return total;
}

void print_ledger_at_exit(int rank) {
  [[maybe_unused]] static const int registered = std::atexit(print_ledger);
  int none = -1;
  all_stats().rank_to_print.compare_exchange_strong(none, rank);
}

Ledger difference(const Ledger& later, const Ledger& earlier) {
  Ledger change;
  combine(change, later, std::plus{});
  combine(change, earlier, std::minus{});
  std::erase_if(change, is_blank);
  return change;
}

std::string to_string(const Ledger& ledger) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:<15} {:<19} {:>9} {:>10} {:>10} {:>13} {:>10} {:>10} {:>7}\n", cells...);
  };
  const auto bytes = [](std::uint64_t count) { return format_bytes(static_cast<double>(count)); };
  std::string table =
      row("collective", "algorithm", "calls", "sent", "received", "sent off host", "time", "blocked", "hidden");
  for (const LedgerEntry& entry : ledger) {
    const double hidden = entry.time > Seconds::zero() ? 1 - entry.blocked / entry.time : 0;
    table += row(name(entry.collective), entry.algorithm, entry.calls,
                 bytes(entry.within_host.bytes_sent + entry.between_hosts.bytes_sent),
                 bytes(entry.within_host.bytes_received + entry.between_hosts.bytes_received),
                 bytes(entry.between_hosts.bytes_sent), format_time(entry.time), format_time(entry.blocked),
                 fmt::format("{:.0f}%", 100 * std::max(hidden, 0.0)));
  }
  return table;
}

}  // namespace tutti
