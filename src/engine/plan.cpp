#include "engine/plan.hpp"

#include <algorithm>
#include <map>

#include "base/names.hpp"

namespace tutti {
namespace {

using Kind = Place::Kind;

constexpr std::size_t kCacheLine = 64;

class Compiler {
 public:
  Compiler(const Schedule& schedule, const CheckedCall& checked, const PlanContext& context, bool changes_input)
      : schedule_(schedule),
        context_(context),
        in_place_(checked.in_place),
        changes_input_(changes_input || checked.signature.op == Op::premul_sum),
        reduces_(reduces(checked.signature.collective)),
        // The bytes of a lone rank's booleans must still become 0 and 1. They do in the maximum of each with itself.
        normalises_(reduces_ && context.ranks == 1 && checked.signature.type == DataType::boolean) {
    plan_.chunks = schedule.chunks;
    plan_.tiles_per_turn = context.tiles_per_turn;
    plan_.type = checked.signature.type;
    plan_.op = normalises_ ? Op::max : checked.signature.op;
    plan_.premultiplies = plan_.op == Op::premul_sum;
  }

  Plan compile() && {
    for (Step step : schedule_.steps) {
      if (normalises_) step.sources.push_back(step.sources.front());
      add_task(step);
    }
    for (const auto& [chunk, accesses] : accesses_) order(chunk.first, accesses);
    for (int task = 0; task < static_cast<int>(plan_.tasks.size()); ++task) spare_copies(task);
    const auto is_shared = [&](int port) { return plan_.ports[port].users.size() > 1; };
    for (Task& task : plan_.tasks) task.free = task.dependencies.empty() && std::ranges::none_of(task.ports, is_shared);
    plan_.ready.resize(plan_.tasks.size() / kTasksPerWord + 1);
    plan_.rings.resize(ring_of_.size());
    return std::move(plan_);
  }

 private:
  /// One piece of local memory. In place, input(c) and output(c) are one.
  using Chunk = std::pair<Kind, int>;
  struct Access {
    int task;
    bool writes;
  };

  Chunk chunk_of(Place place) const {
    return {in_place_ && place.kind == Kind::input ? Kind::output : place.kind, place.index};
  }

  static Place sized_by(const Step& step) {
    for (const Places* side : {&step.sources, &step.destinations})
      for (const Place place : *side)
        if (place.kind == Kind::input || place.kind == Kind::output) return place;
    return input(step.chunk);
  }

  void add_task(const Step& step) {
    Task& task = plan_.tasks.emplace_back();
    task.sized_by = sized_by(step);
    for (const Place source : step.sources)
      task.sources.push_back(source.kind == Kind::peer ? Operand{Kind::peer, use_port(source.index, false)}
                                                       : use_memory(source, false));
    for (const Place destination : step.destinations)
      if (destination.kind == Kind::peer)
        task.sends.push_back(use_port(destination.index, true));
      else if (!holds_result_already(step, destination))
        task.writes.insert(destination.kind == Kind::output ? task.writes.begin() : task.writes.end(),
                           use_memory(destination, true));
    task.arity = arity(task.sources.size(), task.writes.size(), task.sends.size());
    if (step.sources.size() > 1) task.kernel = fold_kernel(plan_.type, plan_.op);
    if (completes(task) && plan_.op == Op::avg) task.divisor = context_.ranks;
    plan_.sources.resize(std::max(plan_.sources.size(), step.sources.size()));
    plan_.destinations.resize(std::max(plan_.destinations.size(), step.destinations.size()));
  }

  bool holds_result_already(const Step& step, Place destination) const {
    return step.sources.size() == 1 && !changes_input_ && chunk_of(step.sources[0]) == chunk_of(destination);
  }

  static bool writes_output(const Task& task) { return !task.writes.empty() && task.writes[0].kind == Kind::output; }
  static bool completes(const Task& task) { return task.sources.size() > 1 && writes_output(task); }
  static bool only_receives(const Task& task) { return task.sources.size() == 1 && task.sources[0].kind == Kind::peer; }
  int newest_task() const { return static_cast<int>(plan_.tasks.size()) - 1; }

  int use_port(int peer, bool outbound) {
    const auto [entry, is_new] = port_of_.try_emplace({peer, outbound}, static_cast<int>(plan_.ports.size()));
    if (is_new)
      plan_.ports.push_back(
          {.peer = peer, .outbound = outbound, .remote = context_.remote[peer], .user = newest_task()});
    plan_.ports[entry->second].users.push_back(newest_task());
    plan_.tasks.back().ports.push_back(entry->second);
    return entry->second;
  }

  Operand use_memory(Place place, bool writes) {
    accesses_[chunk_of(place)].push_back({newest_task(), writes});
    if (place.kind != Kind::scratch) return {place.kind, place.index};
    return {Kind::scratch, ring_of_.try_emplace(place.index, static_cast<int>(ring_of_.size())).first->second};
  }

  /// Tasks that touch one chunk keep the schedule's order, tile by tile, if either writes it. In scratch, the earlier
  /// one must also wait for the later before it comes round the ring again.
  void order(Kind kind, const std::vector<Access>& accesses) {
    for (auto later = accesses.begin(); later != accesses.end(); ++later)
      for (auto earlier = accesses.begin(); earlier != later; ++earlier) {
        if (earlier->task == later->task || !(earlier->writes || later->writes)) continue;
        depend(later->task, {earlier->task, 0});
        if (kind == Kind::scratch) depend(earlier->task, {later->task, plan_.scratch_tiles()});
      }
  }

  void depend(int task, Dependency dependency) {
    plan_.tasks[task].dependencies.push_back(dependency);
    plan_.tasks[dependency.task].dependents.push_back(task);
  }

  void spare_copies(int index) {
    Task& task = plan_.tasks[index];
    const Step& step = schedule_.steps[index];
    const auto is_last_user = [&](int port) { return plan_.ports[port].users.back() == index; };

    const auto own_output = std::ranges::find(step.destinations, Kind::output, &Place::kind);
    if (task.sources.size() == 1 && !only_receives(task))
      task.lends = can_lend(index, step.sources[0]);
    else if (writes_output(task))
      task.lends = can_lend(index, *own_output);
    task.lands = only_receives(task) && writes_output(task) && can_land(index, *own_output);
    // Only a link's last message is offered and claimed, so that both ends mean the same one. Its value is complete, so
    // this rank's share of each tile has been read by the time the tile is written.
    task.delivers = completes(task) && std::ranges::all_of(task.sends, is_last_user);
    if (reduces_ && only_receives(task) && writes_output(task) && is_last_user(task.ports[0]))
      plan_.offers.push_back(index);
    task.writes_last = writes_output(task) && accesses_[chunk_of(*own_output)].back().task == index;
  }

  bool can_lend(int lender, Place place) {
    if (place.kind == Kind::scratch || (place.kind == Kind::input && plan_.premultiplies)) return false;
    const std::vector<Access>& accesses = accesses_[chunk_of(place)];
    const auto overwrite =
        std::ranges::find_if(accesses, [&](const Access& access) { return access.task > lender && access.writes; });
    if (overwrite == accesses.end()) return true;
    // In place it is overwritten. That is safe if by a complete value, which can only exist once the loan was read.
    return reduces_ && overwrite == accesses.begin() + 1 && plan_.tasks[lender].ports.size() == 1 &&
           plan_.tasks[lender].writes.empty() && only_receives(plan_.tasks[overwrite->task]);
  }

  bool can_land(int receiver, Place place) {
    const std::vector<Access>& accesses = accesses_[chunk_of(place)];
    if (accesses.front().task == receiver) return true;
    // In place it holds this rank's input. That is safe if one task passes that on, and what arrives is a complete
    // value.
    return reduces_ && accesses[1].task == receiver && std::ranges::count(accesses, true, &Access::writes) == 1 &&
           plan_.tasks[accesses.front().task].sends.size() <= 1;
  }

  const Schedule& schedule_;
  const PlanContext& context_;
  const bool in_place_;
  const bool changes_input_;
  const bool reduces_;
  const bool normalises_;
  Plan plan_;
  std::map<Chunk, std::vector<Access>> accesses_;  // in the schedule's order
  std::map<std::pair<int, bool>, int> port_of_;
  std::map<int, int> ring_of_;
};

void lay_out_scratch(Plan& plan, std::size_t alignment) {
  std::ranges::fill(plan.rings, Extent{});
  for (const Task& task : plan.tasks)
    for (const Operand& operand : task.writes)
      if (operand.kind == Kind::scratch)
        plan.rings[operand.index].bytes =
            std::clamp(task.bytes, plan.rings[operand.index].bytes, plan.scratch_tiles() * plan.tile);
  for (Extent& ring : plan.rings) {
    ring.offset = plan.scratch_bytes;
    plan.scratch_bytes += (ring.bytes + alignment - 1) / alignment * alignment;
  }
}

}  // namespace

Plan compile(const Schedule& schedule, const CheckedCall& checked, const PlanContext& context, bool changes_input) {
  return Compiler(schedule, checked, context, changes_input).compile();
}

void bind(Plan& plan, const CheckedCall& checked, const PlanContext& context) {
  const auto extent_of = [&](Kind kind, int index) -> const Extent& {
    return (kind == Kind::input ? plan.layout.input : kind == Kind::output ? plan.layout.output : plan.rings)[index];
  };
  lay_out(checked, context.rank, plan.chunks, context.chunk_alignment, plan.layout);
  const auto bytes = agreed_bytes(checked, context.ranks);
  plan.tile = context.tiling.tile_for(bytes ? static_cast<double>(*bytes) / plan.chunks : Tiling::kUnknownChunk);
  const std::size_t touched = (checked.call->input.count + checked.call->output.count) * size_of(plan.type);
  plan.residual = checked.residual;
  plan.previews = touched >= kSmallestPreview;
  plan.streams = !checked.in_place && touched > context.cache_bytes;

  const std::uint64_t fingerprint = checked.signature.fingerprint();
  for (Task& task : plan.tasks) {
    task.bytes = extent_of(task.sized_by.kind, task.sized_by.index).bytes;
    task.tiles = plan.tiles_in(task.bytes);
    task.fingerprint = mix(fingerprint, task.bytes) & ~kOriginBits;
  }
  plan.scratch_bytes = plan.premultiplies ? plan.tile : 0;
  if (!plan.rings.empty()) lay_out_scratch(plan, context.scratch_in_whole_tiles ? plan.tile : kCacheLine);
  for (Task& task : plan.tasks) {
    for (Operand& operand : task.sources)
      if (operand.kind != Kind::peer) operand.offset = extent_of(operand.kind, operand.index).offset;
    for (Operand& operand : task.writes) operand.offset = extent_of(operand.kind, operand.index).offset;
  }
}

bool connect(Plan& plan, Links& links, Lane lane) {
  bool connected = true;
  for (Port& port : plan.ports) {
    if (port.link == nullptr) {
      port.link = links.open(port.peer, lane);
      if (port.link != nullptr && port.outbound && plan.tiles_per_turn > kTilesPerTurn)
        port.link = &plan.buffered.emplace_back(*port.link, kMessagesInFlight * plan.tiles_per_turn);
    }
    if (port.link != nullptr) port.memory = port.link->peer_memory();
    connected &= port.link != nullptr;
  }
  return plan.connected = connected;
}

}  // namespace tutti
