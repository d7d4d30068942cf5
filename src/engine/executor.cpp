#include "engine/executor.hpp"

#include <algorithm>
#include <bit>

#include "engine/port_codec.hpp"

namespace tutti {
namespace {

/// Scratch beyond this goes back to the system with the next call that needs no more.
constexpr std::size_t kScratchKept = std::size_t{64} << 20;

/// A task's lists, with lengths that the compiler may know.
template <std::size_t Sources, std::size_t Writes, std::size_t Sends>
struct Operands {
  explicit Operands(const Task& task) : sources(task.sources), writes(task.writes), sends(task.sends) {}

  std::span<const Operand, Sources> sources;
  std::span<const Operand, Writes> writes;
  std::span<const int, Sends> sends;
};

}  // namespace

using Kind = Place::Kind;

void Executor::start(Plan& plan, const Arguments& arguments) {
  plan_ = &plan;
  unfinished_ = plan.tasks.size();
  if (plan.scratch_bytes > scratch_.size() || scratch_.size() > kScratchKept) [[unlikely]]
    make_room();
  // No task writes the input.
  bases_ = {static_cast<std::byte*>(const_cast<void*>(arguments.input)), static_cast<std::byte*>(arguments.output),
            scratch_.data()};
  factor_ = arguments.factor;
  call_ = arguments.call;
  origin_ = arguments.origin;
  finished_ = false;
  for (Task& task : plan.tasks) task.done = 0;
  if (unfinished_ >= kTasksPerWord) std::ranges::fill(plan.ready, ~std::uint64_t{0});
  plan_->ready.back() = (std::uint64_t{1} << unfinished_ % kTasksPerWord) - 1;
  if (!plan.offers.empty()) make_offers();
  if (plan.previews) [[unlikely]]
    preview();
}

[[gnu::noinline]] void Executor::make_room() {
  if (plan_->scratch_bytes <= kScratchKept && scratch_.size() > kScratchKept) scratch_ = Mapping();
  if (plan_->scratch_bytes > scratch_.size()) scratch_ = Mapping(std::bit_ceil(plan_->scratch_bytes));
}

[[gnu::flatten]] bool Executor::advance() {
  contradiction_.reset();
  bool moved = false;
  Task* tasks = plan_->tasks.data();
  for (std::uint64_t& word : plan_->ready) {
    // The word is read anew each time, so a task runs in the same pass as the earlier one that made it ready.
    for (std::uint64_t ahead = ~std::uint64_t{0}; (word & ahead) != 0;) {
      const int bit = std::countr_zero(word & ahead);
      ahead = ~std::uint64_t{1} << bit;
      Task& task = tasks[bit];
      const bool runs = task.done < task.tiles && (task.free || may_run(task));
      if (runs) moved |= run_tile(task);
      if (!runs || task.done == task.tiles) word &= ~(std::uint64_t{1} << bit);
    }
    if (&word != &plan_->ready.back()) tasks += kTasksPerWord;
  }
  if (!flush()) [[unlikely]]
    return drain() || moved;
  finished_ = unfinished_ == 0;
  return moved;
}

[[gnu::noinline]] bool Executor::drain() {
  bool moved = false;
  for (BufferedLink& link : plan_->buffered) moved |= link.drain();
  return moved;
}

bool Executor::advance_lone_task() {
  contradiction_.reset();
  const bool moved = unfinished_ > 0 && run_tile(plan_->tasks.front());
  finished_ = flush() && unfinished_ == 0;
  return moved;
}

[[gnu::noinline]] void Executor::make_offers() {
  for (const int index : plan_->offers) {
    const Task& task = plan_->tasks[index];
    if (PeerMemory* const memory = plan_->ports[task.ports[0]].memory)
      memory->offer({call_, 0, task.fingerprint | origin_}, {address(task.writes[0], 0), task.bytes});
  }
}

[[gnu::noinline]] bool Executor::may_run(const Task& task) const {
  for (const int port : task.ports)
    if (&plan_->tasks[plan_->ports[port].user] != &task) return false;
  for (const Dependency& dependency : task.dependencies) {
    const Task& other = plan_->tasks[dependency.task];
    if (other.done + dependency.lag <= task.done && other.done < other.tiles) return false;
  }
  return true;
}

// The one instruction is compiled for the commonest numbers of operands too, which halves what a small tile costs.
bool Executor::run_tile(Task& task) {
  switch (task.arity) {
    case arity(1, 0, 1): return run_tile<1, 0, 1>(task);
    case arity(1, 1, 0): return run_tile<1, 1, 0>(task);
    case arity(1, 1, 1): return run_tile<1, 1, 1>(task);
    case arity(2, 1, 0): return run_tile<2, 1, 0>(task);
    default: return run_any_tile(task);
  }
}

[[gnu::noinline, gnu::flatten]] bool Executor::run_any_tile(Task& task) {
  if (task.arity == kCodedArity) return run_coded_tile(task);
  return run_tile<std::dynamic_extent, std::dynamic_extent, std::dynamic_extent>(task);
}

// The one instruction: fold the sources, and write the result to every destination.
template <std::size_t Sources, std::size_t Writes, std::size_t Sends>
bool Executor::run_tile(Task& task) {
  const Operands<Sources, Writes, Sends> operands(task);
  const auto& [sources, writes, sends] = operands;
  const std::size_t bytes = next_bytes(task);
  const Header header{call_, static_cast<std::uint32_t>(bytes), task.fingerprint | origin_};
  if (!gather_sources(task, operands, header)) return false;

  const bool copies = sources.size() == 1;
  std::size_t count = 0;
  for (const Operand& operand : writes) {
    plan_->destinations[count] = address(operand, task.done);
    if (!copies || plan_->destinations[count] != plan_->sources[0]) ++count;  // else a link has put it there
  }
  const bool streams = count > 0 && count == writes.size() && task.writes_last && plan_->streams;
  if (!reserve_destinations(task, operands, header, count)) return false;

  if (bytes > 0 && count > 0) {
    const bool all_written = copies || count == writes.size() + sends.size();  // else a link reads the output at once
    PeerMemory* const only_reader = writes.empty() && sends.size() == 1 ? plan_->ports[sends[0]].memory : nullptr;
    const std::size_t streamed =
        (only_reader != nullptr ? only_reader->streams(bytes) : streams && all_written) ? 1 : 0;
    if (copies)
      copy(plan_->sources[0], {plan_->destinations.data(), count}, bytes, streamed);
    else
      fold(task.kernel, {{plan_->sources.data(), sources.size()},
                         {plan_->destinations.data(), count},
                         bytes,
                         task.divisor,
                         streamed});
  }
  finish_tile(task, operands, header);
  return true;
}

[[gnu::always_inline]] inline bool Executor::gather_sources(const Task& task, const auto& operands,
                                                            const Header& header) {
  const std::byte** source = plan_->sources.data();
  for (const Operand& operand : operands.sources) {
    if (operand.kind != Kind::peer) {
      *source++ = address(operand, task.done);
      continue;
    }
    const Port& port = plan_->ports[operand.index];
    const Message* message = port.link->peek(landing(task, operands));
    if (message == nullptr) return false;
    if (message->header != header && !tolerates(message->header, header, port.peer)) return false;
    *source++ = message->payload;
  }

  if (plan_->premultiplies) premultiply(task, header.bytes);
  return true;
}

// An origin of zero agrees with any other.
[[gnu::noinline]] bool Executor::tolerates(Header found, Header expected, int peer) {
  const bool in_origin_alone = found.call == expected.call && found.bytes == expected.bytes &&
                               (found.fingerprint ^ expected.fingerprint) <= kOriginBits;
  if (in_origin_alone && ((found.fingerprint & kOriginBits) == 0 || (expected.fingerprint & kOriginBits) == 0))
    return true;
  contradiction_ = {peer, in_origin_alone};
  return false;
}

[[gnu::noinline]] void Executor::premultiply(const Task& task, std::size_t bytes) {
  for (std::size_t index = 0; index < task.sources.size(); ++index)
    if (task.sources[index].kind == Kind::input) {
      multiply(plan_->type, factor_, {plan_->sources[index], bytes}, scratch_.data());
      plan_->sources[index] = scratch_.data();
    }
}

// Appends the memory that the links want written. Those that can send the result from where it lies want none.
[[gnu::always_inline]] inline bool Executor::reserve_destinations(const Task& task, const auto& operands,
                                                                  const Header& header, std::size_t& count) {
  const auto& [sources, writes, sends] = operands;
  if (sends.empty()) return true;
  const bool copies = sources.size() == 1;
  const std::byte* data = nullptr;
  bool stable = task.lends;
  if (copies && sources[0].kind != Kind::peer)  // a peer's message may be recalled before a link has read it
    data = plan_->sources[0];
  else if (!writes.empty())
    data = address(writes[0], task.done);

  for (const int index : sends) {
    const Port& port = plan_->ports[index];
    const bool claims = !copies && task.delivers && port.memory != nullptr;
    if (std::byte* const theirs = claims ? port.memory->claim(header, task.done * plan_->tile) : nullptr) {
      plan_->destinations[count++] = theirs;
      continue;
    }
    std::byte* const room = port.link->reserve(header.bytes, {data, stable, sends.size() > 1});
    if (room == nullptr) return false;
    if (room == data) continue;
    plan_->destinations[count++] = room;
    data = room;  // the next link may share it
    stable = false;
  }
  return true;
}

[[gnu::always_inline]] inline void Executor::finish_tile(Task& task, const auto& operands, const Header& header) {
  for (const Operand& operand : operands.sources)
    if (!operands.sends.empty() && operand.kind == Kind::peer)
      if (PeerMemory* const memory = plan_->ports[operand.index].memory) memory->confirm();
  for (const int index : operands.sends) {
    const Port& port = plan_->ports[index];
    port.link->commit(header);
    if (port.bytes != nullptr) port.bytes->add(header.bytes);
  }
  for (const Operand& operand : operands.sources) {
    if (operand.kind != Kind::peer) continue;
    const Port& port = plan_->ports[operand.index];
    port.link->release();
    if (port.bytes != nullptr) port.bytes->add(header.bytes);
  }
  count_tile(task);
}

// When all of a port's users are done, the turn goes to the first, ready for the plan's next call.
[[gnu::noinline]] void Executor::pass_turns(const Task& task) {
  const auto unfinished = [&](int user) { return plan_->tasks[user].done < plan_->tasks[user].tiles; };
  for (const int index : task.ports) {
    Port& port = plan_->ports[index];
    const auto after_current = std::ranges::upper_bound(port.users, port.user);
    auto next = std::find_if(after_current, port.users.end(), unfinished);
    if (next == port.users.end()) next = std::ranges::find_if(port.users, unfinished);
    port.user = next == port.users.end() ? port.users.front() : *next;
    mark_ready(port.user);
  }
}

bool Executor::flush() const {
  bool flushed = true;
  for (const Port& port : plan_->ports)
    if (port.outbound) flushed &= port.link->flush();
  return flushed;
}

// The port whose peer must act before `port` can go on, if there is one.
const Port* Executor::awaited_for(const Port& port) const {
  if (port.outbound && !port.link->flush()) return &port;
  const Task& task = plan_->tasks[port.user];
  if (task.done == task.tiles || !may_run(task)) return nullptr;
  const std::span<std::byte> into = task.arity == kCodedArity ? std::span<std::byte>() : landing(task, task);
  if (!port.outbound) return port.link->peek(into) == nullptr ? &port : nullptr;
  const std::size_t bytes = bytes_through(port, *plan_, next_bytes(task));
  if (port.link->reserve(bytes, {.multicast = task.sends.size() > 1}) != nullptr) return nullptr;
  const Link* const holder = port.memory != nullptr ? port.memory->held_up_by() : port.link;
  const auto holders_port = std::ranges::find(plan_->ports, holder, &Port::link);
  return holder != port.link && holders_port != plan_->ports.end() ? &*holders_port : &port;
}

std::vector<const Port*> Executor::awaited() const {
  std::vector<const Port*> ports;
  for (const Port& port : plan_->ports)
    if (const Port* const awaited = awaited_for(port)) ports.push_back(awaited);
  return ports;
}

std::vector<int> Executor::awaited_peers() const {
  std::vector<int> peers;
  for (const Port* port : awaited()) peers.push_back(port->peer);
  return peers;
}

void Executor::ring_when_ready() const {
  std::vector<const Port*> ports = awaited();
  // A link keeps only the last request, so one that is awaited both ways is asked to read last.
  std::stable_partition(ports.begin(), ports.end(), [](const Port* port) { return port->outbound; });
  for (const Port* port : ports) port->link->ring_when_ready(!port->outbound);
}

}  // namespace tutti
