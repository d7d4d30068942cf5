#include "cuda/assembler.hpp"

#include <algorithm>
#include <bit>

namespace tutti::cuda {
namespace {

static_assert(kSlots == kTilesInFlight && kTurnTiles == kTilesPerTurn && kRingTiles == kScratchTurns * kTurnTiles);

std::uint32_t narrow(std::integral auto number) { return static_cast<std::uint32_t>(number); }
std::size_t divide_up(std::size_t bytes, std::size_t parts) { return (bytes + parts - 1) / parts; }
std::uint32_t whole_vectors(std::size_t bytes) { return narrow(divide_up(bytes, kVectorBytes) * kVectorBytes); }

/// No task writes an input.
std::byte* bytes_at(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

Operand port_operand(std::size_t port) { return {.kind = Operand::Kind::port, .port = narrow(port)}; }

}  // namespace

PlanContext TileGeometry::fit(PlanContext context) const {
  context.tiling = {.smallest = static_cast<double>(smallest_slice),
                    .largest = static_cast<double>(geometry.tile_bytes()),
                    .per_chunk = 1};  // the channels work side by side instead
  context.chunk_alignment = kVectorBytes;
  context.scratch_in_whole_tiles = true;
  context.tiles_per_turn = kTurnTiles;
  return context;
}

Assembly::Assembly(const Plan& plan, const CheckedCall& checked, const TileGeometry& tiling, Word salt,
                   std::byte* scratch, const std::function<Route(int peer)>& route_to) {
  const Call& call = *checked.call;
  launch_.factor = call.reduction.factor;
  launch_.geometry = tiling.geometry;
  launch_.channels = std::clamp(narrow(plan.tile / tiling.smallest_slice), 1U, tiling.geometry.channels);
  launch_.tile = narrow(plan.tile);
  launch_.type = plan.type;
  launch_.op = plan.op;
  launch_.collective = true;
  for (const tutti::Task& task : plan.tasks)
    add_task(task, plan, {bytes_at(call.input.data), bytes_at(call.output.data), scratch}, salt);
  for (const tutti::Port& port : plan.ports) {
    const Route route = route_to(port.peer);
    ports_.push_back({.pipe = route.pipe,
                      .users = {narrow(users_.size()), narrow(port.users.size())},
                      .peer = port.peer,
                      .outbound = port.outbound,
                      .relayed = route.relayed});
    users_.insert(users_.end(), port.users.begin(), port.users.end());
  }
  lay_out();
}

void Assembly::add_task(const tutti::Task& task, const Plan& plan, const std::array<std::byte*, 3>& bases, Word salt) {
  const std::uint32_t first = narrow(operands_.size());
  for (const auto* side : {&task.sources, &task.writes})
    for (const auto [kind, index, offset] : *side)
      operands_.push_back(
          kind == Place::Kind::peer
              ? port_operand(index)
              : Operand{.kind = kind == Place::Kind::scratch ? Operand::Kind::scratch : Operand::Kind::buffer,
                        .premultiplied = plan.premultiplies && kind == Place::Kind::input,
                        .base = bases[static_cast<std::size_t>(kind)] + offset});
  for (const int port : task.sends) operands_.push_back(port_operand(port));

  const std::uint32_t operands = narrow(operands_.size()) - first;
  const bool idles = operands == 1 && task.ports.empty();  // a copy onto itself
  tasks_.push_back({.bytes = task.bytes,
                    .tiles = task.tiles,
                    .done = idles ? task.tiles : 0,
                    .fingerprint = mix(task.fingerprint, salt),
                    .slice = whole_vectors(divide_up(std::min(task.bytes, plan.tile), launch_.channels)),
                    .divisor = task.divisor,
                    .operands = {first, operands},
                    .sources = narrow(task.sources.size()),
                    .dependencies = {narrow(dependencies_.size()), narrow(task.dependencies.size())}});
  for (const auto [other, lag] : task.dependencies) dependencies_.push_back({narrow(other), narrow(lag)});
}

Assembly::Assembly(std::span<const CheckedCall> messages, std::span<const MessageRoute> routes) {
  launch_.geometry = kMessageGeometry;
  launch_.tile = narrow(kMessageGeometry.tile_bytes());
  for (std::uint32_t index = 0; index < messages.size(); ++index) {
    const Call& call = *messages[index].call;
    const MessageRoute& route = routes[index];
    const Operand own{.base = bytes_at(route.sends ? call.input.data : call.output.data)};
    launch_.channels = std::max(launch_.channels, route.channels());
    tasks_.push_back({.bytes = route.bytes,
                      .tiles = route.tiles(),
                      .slice = kMessageGeometry.slot_bytes,  // so that a tile lies in one piece for the host
                      .operands = {2 * index, 2},
                      .sources = 1,
                      .dependencies = {},
                      .channels = route.channels()});
    operands_.push_back(route.sends ? own : port_operand(index));
    operands_.push_back(route.sends ? port_operand(index) : own);
    ports_.push_back({.pipe = route.pipe,
                      .users = {index, 1},
                      .peer = call.root,
                      .outbound = route.sends,
                      .relayed = true,
                      .narrow = route.is_narrow(),
                      .undecided = route.choice != kNoChoice,
                      .choice = route.choice});
    users_.push_back(index);
  }
  lay_out();
}

void Assembly::lay_out() {
  const auto size = [](const auto& array) { return whole_vectors(std::span(array).size_bytes()); };
  Contents& contents = launch_.contents;
  contents.task_count = narrow(tasks_.size());
  contents.port_count = narrow(ports_.size());
  contents.operand_count = narrow(operands_.size());
  contents.ports = size(tasks_);
  contents.operands = contents.ports + size(ports_);
  contents.dependencies = contents.operands + size(operands_);
  contents.users = contents.dependencies + size(dependencies_);
  contents.bytes = contents.users + size(users_);
}

void Assembly::write(std::byte* program) const {
  const Program to(program, launch_.contents);
  std::ranges::copy(tasks_, to.tasks);
  std::ranges::copy(ports_, to.ports);
  std::ranges::copy(operands_, to.operands);
  std::ranges::copy(dependencies_, to.dependencies);
  std::ranges::copy(users_, to.users);
}

}  // namespace tutti::cuda
