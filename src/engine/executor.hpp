#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "engine/plan.hpp"
#include "os/memory.hpp"

namespace tutti {

/// Runs one plan at a time, of any collective or message, over any links. It never blocks.
class Executor {
 public:
  struct Arguments {
    const void* input;
    void* output;
    std::uint32_t call;  // as in Header
    std::uint16_t origin = 0;
    double factor = 1;  // of premul_sum
  };
  /// A message that is not the one that the plan expects. It stays in its link.
  struct Contradiction {
    int peer;
    bool in_origin_alone;
  };

  /// The plan is bound and connected.
  void start(Plan& plan, const Arguments& arguments);
  /// One pass over the tasks that are ready. Returns whether any tile moved.
  bool advance();
  /// The same for a plan of one task, which needs no list.
  bool advance_lone_task();
  /// Every task is done, and nothing is left that peers need from this rank.
  bool finished() const { return finished_; }
  /// What the last pass found.
  const std::optional<Contradiction>& contradiction() const { return contradiction_; }

  /// Those without whom this rank can do nothing.
  std::vector<int> awaited_peers() const;
  void ring_when_ready() const;

 private:
  void make_room();
  void make_offers();
  void preview() const;  // in preview.cpp
  std::byte* place_of(const Task& task, bool outbound, std::size_t tile) const;
  void mark_ready(std::size_t task) const {
    plan_->ready[task / kTasksPerWord] |= std::uint64_t{1} << task % kTasksPerWord;
  }
  bool may_run(const Task& task) const;
  bool run_tile(Task& task);
  bool run_any_tile(Task& task);
  bool run_coded_tile(Task& task);  // in port_codec.cpp
  template <std::size_t Sources, std::size_t Writes, std::size_t Sends>
  bool run_tile(Task& task);
  bool gather_sources(const Task& task, const auto& operands, const Header& header);
  bool tolerates(Header found, Header expected, int peer);
  void premultiply(const Task& task, std::size_t bytes);
  bool reserve_destinations(const Task& task, const auto& operands, const Header& header, std::size_t& count);
  void finish_tile(Task& task, const auto& operands, const Header& header);
  void count_tile(Task& task) {
    if (++task.done == task.tiles) --unfinished_;
    for (const int dependent : task.dependents) mark_ready(dependent);
    if (!task.free && (task.done == task.tiles || (task.done & (plan_->tiles_per_turn - 1)) == 0)) pass_turns(task);
  }
  void pass_turns(const Task& task);
  bool flush() const;
  bool drain();
  const Port* awaited_for(const Port& port) const;
  std::vector<const Port*> awaited() const;

  std::byte* address(const Operand& operand, std::size_t tile) const {
    std::byte* const first = bases_[static_cast<std::size_t>(operand.kind)] + operand.offset;
    if (tile == 0) return first;  // spares a small call the rest
    return first + (operand.kind == Place::Kind::scratch ? tile & (plan_->scratch_tiles() - 1) : tile) * plan_->tile;
  }
  std::size_t next_bytes(const Task& task) const { return std::min(plan_->tile, task.bytes - task.done * plan_->tile); }
  /// Where a link may put the next tile of a task that only copies it.
  std::span<std::byte> landing(const Task& task, const auto& operands) const {
    if (operands.sources.size() > 1 || operands.writes.empty()) return {};
    return {address(operands.writes[0], task.done), next_bytes(task)};
  }

  Mapping scratch_;  // serves all plans

  Plan* plan_ = nullptr;
  std::array<std::byte*, 3> bases_{};  // by Place::Kind
  double factor_ = 1;
  std::uint32_t call_ = 0;
  std::uint16_t origin_ = 0;
  std::size_t unfinished_ = 0;  // tasks
  bool finished_ = false;
  std::optional<Contradiction> contradiction_;
};

}  // namespace tutti
