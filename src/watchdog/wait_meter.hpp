// How long a rank waits in the calls of one group: the data from which stragglers are found.
#pragma once

#include <tutti/calls.hpp>
#include <tutti/ledger.hpp>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/names.hpp"
#include "os/ticks.hpp"
#include "rpc/group.hpp"

namespace tutti {

struct GroupTiming;

/// The driver feeds it. It needs no timer: an interval ends with the first call that ends late enough.
class WaitMeter {
 public:
  /// `group` outlives it, and any thread may call `ledger`.
  WaitMeter(const Group& group, std::function<Ledger()> ledger);
  WaitMeter(const WaitMeter&) = delete;
  WaitMeter& operator=(const WaitMeter&) = delete;
  ~WaitMeter();

  void began(const Call& call, Ticks now) {
    if (!is_point_to_point(call.collective)) collective_began_.store(now, std::memory_order_relaxed);
    if (spans_hosts_) [[unlikely]]
      follow_links(call, now);
  }

  /// `waited`: since the call that ended before this one.
  void ended(const Call& call, const Received& received, Ticks now, Ticks waited) {
    waited_.store(waited_.load(std::memory_order_relaxed) + waited, std::memory_order_relaxed);
    if (is_point_to_point(call.collective)) {
      const bool sent = call.collective == Collective::send;
      Messages& messages = messages_[sent ? call.root : received.source];
      ++(sent ? messages.sends : messages.receives);
      messages.waited += waited;
    } else {
      ++collectives_;
    }
    if (now >= interval_ends_) [[unlikely]]
      end_interval(now);
  }

  const Group& group() const { return group_; }
  /// On the control thread, or with that paused.
  GroupTiming read(bool with_usage) const;

 private:
  struct Messages {
    std::uint64_t sends = 0;
    std::uint64_t receives = 0;
    Ticks waited = 0;
  };
  struct History;

  void follow_links(const Call& call, Ticks now);
  void end_interval(Ticks now);

  // Relaxed: a reading orders nothing.
  std::atomic<Ticks> waited_{0};
  std::atomic<Ticks> collective_began_{0};
  // The driver's own. The counts are those of the open interval.
  std::uint64_t collectives_ = 0;
  Ticks interval_ends_ = 0;
  std::vector<Messages> messages_;  // by peer
  const bool spans_hosts_;
  const Group& group_;
  const std::unique_ptr<History> history_;
};

}  // namespace tutti
