// The wait meters of this process, and the asking for those of the other ranks.
#pragma once

#include <tutti/stragglers.hpp>

#include <string>

#include "watchdog/wait_meter.hpp"

namespace tutti {

void enrol(const WaitMeter& meter);
/// With TUTTI_LEDGER it first has the group judged, as stragglers_at_exit() does.
void withdraw(const WaitMeter& meter);

/// The encoded Timing of this rank of the group; empty if there is none. On the control thread, or with that paused.
std::string timing_of(const Group& group);
/// Likewise. Keeps the timing with which another rank leaves the group.
void keep_last_timing(const Group& group, int rank, std::string_view timing);

std::vector<Straggler> survey_stragglers(const Group& group);

/// What to print after the ledger. Rank 0 of a group judges it, and the others leave their timings with that rank.
std::string stragglers_at_exit();

}  // namespace tutti
