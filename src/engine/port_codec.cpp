#include "engine/port_codec.hpp"

#include <algorithm>
#include <array>

#include "base/names.hpp"
#include "engine/executor.hpp"

namespace tutti {
namespace {

bool shares_results(Collective collective) {
  using enum Collective;
  return collective == all_reduce || collective == broadcast || collective == all_gather;
}

Rounding rounding_of(const Step& step, Collective collective) {
  const bool copies = step.sources.size() == 1;
  const Place::Kind source = step.sources[0].kind;
  const bool writes_output = std::ranges::count(step.destinations, Place::Kind::output, &Place::kind) > 0;
  const bool makes_result = reduces(collective) ? !copies && writes_output : source == Place::Kind::input;
  if (makes_result && shares_results(collective)) return Rounding::shared;
  const bool is_own_share = source == Place::Kind::input || source == Place::Kind::scratch;
  return reduces(collective) && (!copies || is_own_share) ? Rounding::partial : Rounding::passed_on;
}

}  // namespace

Plan compile(const Schedule& schedule, const CheckedCall& checked, const PlanContext& context, const PortCodec& codec) {
  const Collective collective = checked.signature.collective;
  Plan plan = compile(schedule, checked, context, /*changes_input=*/!reduces(collective) && shares_results(collective));
  plan.compression = codec.compression;
  for (Port& port : plan.ports) port.encoded = codec.peers[port.peer];

  for (std::size_t index = 0; index < plan.tasks.size(); ++index) {
    Task& task = plan.tasks[index];
    task.rounding = rounding_of(schedule.steps[index], collective);
    const auto is_encoded = [&](int port) { return plan.ports[port].encoded; };
    if (task.rounding == Rounding::shared || std::ranges::any_of(task.ports, is_encoded)) task.arity = kCodedArity;
  }
  std::erase_if(plan.offers, [&](int task) { return plan.tasks[task].arity == kCodedArity; });
  return plan;
}

// Plain operands fill the plan's lists from the front, and encoded ones from the back. Nothing is lent or claimed.
bool Executor::run_coded_tile(Task& task) {
  const std::size_t bytes = next_bytes(task);
  const auto header_on = [&](const Port& port) {
    return Header{call_, static_cast<std::uint32_t>(bytes_through(port, *plan_, bytes)), task.fingerprint | origin_};
  };

  auto plain_sources = plan_->sources.begin(), encoded_sources = plan_->sources.end();
  for (const Operand& operand : task.sources) {
    if (operand.kind != Place::Kind::peer) {
      *plain_sources++ = address(operand, task.done);
      continue;
    }
    const Port& port = plan_->ports[operand.index];
    const Message* const message = port.link->peek({});
    if (message == nullptr) return false;
    if (message->header != header_on(port) && !tolerates(message->header, header_on(port), port.peer)) return false;
    *(port.encoded ? --encoded_sources : plain_sources++) = message->payload;
  }

  auto plain_destinations = plan_->destinations.begin(), encoded_destinations = plan_->destinations.end();
  for (const Operand& operand : task.writes) *plain_destinations++ = address(operand, task.done);
  std::array<const std::byte*, 2> last_room{};  // plain and encoded, which the next link may share
  for (const int index : task.sends) {
    const Port& port = plan_->ports[index];
    const std::byte*& shared = last_room[port.encoded ? 1 : 0];
    std::byte* const room = port.link->reserve(header_on(port).bytes, {shared, false, task.sends.size() > 1});
    if (room == nullptr) return false;
    if (room != shared) shared = *(port.encoded ? --encoded_destinations : plain_destinations++) = room;
  }

  const std::size_t element = size_of(plan_->type);
  const std::size_t offset = plan_->layout.input[task.sized_by.index].offset + task.done * plan_->tile;
  const bool may_lose = plan_->residual != nullptr && task.rounding != Rounding::passed_on;
  fold(CodedFold{.compression = plan_->compression,
                 .type = plan_->type,
                 .rounding = task.rounding,
                 .count = bytes / element,
                 .plain_sources = {plan_->sources.begin(), plain_sources},
                 .encoded_sources = {encoded_sources, plan_->sources.end()},
                 .plain_destinations = {plan_->destinations.begin(), plain_destinations},
                 .encoded_destinations = {encoded_destinations, plan_->destinations.end()},
                 .divisor = task.divisor,
                 .residual = may_lose ? plan_->residual + offset / element : nullptr});

  for (const int index : task.ports)
    if (const Port& port = plan_->ports[index]; !port.outbound && port.memory != nullptr) port.memory->confirm();
  // A link must get its commit first: a release may change the room that it has reserved.
  for (const int index : task.sends) plan_->ports[index].link->commit(header_on(plan_->ports[index]));
  for (const int index : task.ports) {
    const Port& port = plan_->ports[index];
    if (!port.outbound) port.link->release();
    if (port.bytes != nullptr) port.bytes->add(header_on(port).bytes);
  }
  count_tile(task);
  return true;
}

}  // namespace tutti
