#pragma once

#include "engine/completer.hpp"
#include "rpc/group.hpp"
#include "transport/links.hpp"
#include "watchdog/watchdog.hpp"

namespace tutti {

/// What all queues of one communicator share.
struct QueueContext {
  const Group& group;
  Links& links;
  Stats& stats;
  Completer completer{group, stats};
  // Any thread may set these two.
  std::atomic<Seconds> timeout{group.settings.timeout};
  std::atomic<bool> timeout_from_program{false};
  bool stalls_outdated = false;  // one that the watchdog was told of is over
};

}  // namespace tutti
