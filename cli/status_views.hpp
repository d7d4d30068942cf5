// The forms in which `tutti status` shows the jobs of this host.
#pragma once

#include <map>
#include <string>

#include "watchdog/status.hpp"

namespace tutti::cli {

/// What a rank is doing, as every form shows it.
struct Activity {
  std::string state;
  const Record* call = nullptr;  // its current call or, if it has none, its last
  const Wait* wait = nullptr;
};

Activity activity_of(const Report& report);
/// Null if the rank did not answer.
const GroupTiming* timing_in(const GroupSnapshot& snapshot, int rank);
/// Without control characters but for newlines. Names and abort reasons come from the job, and must steer nothing.
std::string plain(std::string text);

/// For each rank that is late or that a stalled call waits for, by its identity(): its Python stack, or why there is
/// none.
using Stacks = std::map<std::uint64_t, std::string>;
Stacks take_stacks(const HostSnapshot& host);

std::string to_text(const HostSnapshot& host, std::size_t history, const Stacks& stacks);
/// Each rank's calls, bandwidth and waiting in the `span` between two snapshots.
std::string to_rates(const HostSnapshot& host, const HostSnapshot& earlier, Seconds span, const Stacks& stacks);
std::string to_json(const HostSnapshot& host, const Stacks& stacks);
std::string to_prometheus(const HostSnapshot& host);

}  // namespace tutti::cli
