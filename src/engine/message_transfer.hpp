#pragma once

#include <array>
#include <memory>

#include "engine/executor.hpp"

namespace tutti {

/// Moves one message at a time, as a plan of one step.
class MessageTransfer {
 public:
  /// A link or, without one, memory.
  struct End {
    Link* link = nullptr;
    const void* memory = nullptr;
    Counter* bytes = nullptr;  // in the ledger
  };

  MessageTransfer(const PlanContext& context, const Tiling& tiling) : context_(context), tiling_(tiling) {}

  /// Each tile carries the call and the fingerprint of `header`.
  void start(const End& from, const End& to, const Header& header, std::size_t bytes) {
    if (plan_ == nullptr || from.link != from_ || to.link != to_ || bytes != plan_->tasks.front().bytes)
      bind(from, to, bytes);
    plan_->tasks.front().fingerprint = header.fingerprint;
    executor_.start(*plan_, {from.memory, const_cast<void*>(to.memory), header.call});
  }

  /// As in Executor.
  bool advance() { return executor_.advance_lone_task(); }
  bool finished() const { return executor_.finished(); }
  /// The next packet in the link is not one of its tiles.
  bool interrupted() const { return executor_.contradiction().has_value(); }
  std::size_t tile() const { return plan_->tile; }

 private:
  /// A loan keeps the sender until the receiver has read it. Below this it is better to copy and go on.
  static constexpr std::size_t kSmallestLoan = std::size_t{64} << 10;

  [[gnu::noinline]] void bind(const End& from, const End& to, std::size_t bytes) {
    from_ = from.link;
    to_ = to.link;
    std::unique_ptr<Plan>& plan = plans_[from_ != nullptr][to_ != nullptr];
    if (!plan) {
      Schedule schedule;
      schedule.from(from_ != nullptr ? peer(0) : input(0)).to(to_ != nullptr ? peer(0) : output(0));
      plan = std::make_unique<Plan>(compile(schedule, {}, context_));
    }
    for (Port& port : plan->ports) {
      const End& end = port.outbound ? to : from;
      port.link = end.link;
      port.memory = end.link->peer_memory();
      port.bytes = end.bytes;
    }
    plan->tile = tiling_.tile_for(static_cast<double>(bytes));
    plan->streams = 2 * bytes > context_.cache_bytes;
    plan->previews = bytes >= kSmallestPreview;
    Task& task = plan->tasks.front();
    task.bytes = bytes;
    task.tiles = plan->tiles_in(bytes);
    task.lends = from_ == nullptr && bytes >= kSmallestLoan;
    plan_ = plan.get();
  }

  const PlanContext& context_;
  const Tiling tiling_;
  std::array<std::array<std::unique_ptr<Plan>, 2>, 2> plans_;
  Plan* plan_ = nullptr;  // as last bound,
  Link* from_ = nullptr;  // for these
  Link* to_ = nullptr;
  Executor executor_;
};

}  // namespace tutti
