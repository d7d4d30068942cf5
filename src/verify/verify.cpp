#include "verify/verify.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "base/names.hpp"
#include "verify/values.hpp"

namespace tutti {
namespace {

using Kind = Place::Kind;

constexpr int kUnwritten = -1;

bool has_blocks(Collective collective) {
  using enum Collective;
  return collective != broadcast && collective != reduce && collective != all_reduce;
}

/// In these no rank need know the size of a block that is not its own.
bool may_hide_sizes(Collective collective) {
  using enum Collective;
  return collective == scatter || collective == gather || collective == all_to_all;
}

bool is_buffer(Place place) { return place.kind == Kind::input || place.kind == Kind::output; }
bool is_output(Place place) { return place.kind == Kind::output; }
bool is_scratch(Place place) { return place.kind == Kind::scratch; }

std::string_view name_of_local(Place place) {
  if (is_scratch(place)) return "scratch";
  return is_output(place) ? "output" : "input";
}

class Verifier {
 public:
  Verifier(std::span<const Schedule> schedules, const Claim& claim, std::vector<TracedValue>* trace)
      : schedules_(schedules),
        claim_(claim),
        trace_(trace),
        size_(static_cast<int>(schedules.size())),
        chunks_(schedules[0].chunks),
        values_(size_, chunks_),
        ranks_(size_, {.outputs = std::vector(chunks_, kUnwritten)}),
        links_(schedules.size() * schedules.size()) {}

  void run() {
    check_chunk_counts();
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < size_; ++rank)
        while (advance(rank)) moved = true;
    }
    check_all_finished();
    check_links_empty();
    for (int rank = 0; rank < size_; ++rank) check_outputs(rank);
  }

 private:
  struct Rank {
    std::size_t next_step = 0;
    bool form_checked = false;  // of that step
    std::vector<int> outputs;
    std::unordered_map<int, int> scratch{};
  };
  struct Message {
    int value;
    int round;
    int readers;  // still to come
  };
  struct Link {
    std::vector<int> messages;
    std::size_t read = 0;
  };

  Link& link(int from, int to) { return links_[static_cast<std::size_t>(from) * size_ + to]; }

  /// Runs a rank's next step if it can.
  bool advance(int rank) {
    Rank& state = ranks_[rank];
    if (state.next_step == schedules_[rank].steps.size()) return false;
    const Step& step = schedules_[rank].steps[state.next_step];
    try {
      if (!std::exchange(state.form_checked, true)) check_form(rank, step);
      if (awaited_sender(rank, step) || awaited_reader(rank, step)) return false;
      execute(rank, step);
    } catch (const InvalidArgument& fault) {
      refuse("step {} of rank {} is wrong: {}", state.next_step, rank, fault.what());
    }
    ++state.next_step;
    state.form_checked = false;
    return true;
  }

  void check_form(int rank, const Step& step) const {
    if (step.sources.empty() || step.destinations.empty()) refuse("it needs a source and a destination");
    if (step.sources.size() > 1 && !reduces(claim_.collective)) refuse("{} does not fold", name(claim_.collective));
    if (const int rounds = schedules_[rank].rounds; step.round < 0 || step.round >= rounds)
      refuse("it is in round {}, but the schedule has only rounds 0 to {}", step.round, rounds - 1);
    check_side(rank, step.sources);
    check_side(rank, step.destinations);
    if (!may_hide_sizes(claim_.collective) || claim_.trait == Trait::relays) return;
    const auto names = [&](bool (*kind)(Place)) {
      return std::ranges::any_of(step.sources, kind) || std::ranges::any_of(step.destinations, kind);
    };
    if (names(is_scratch) || !names(is_buffer)) refuse("it relays a block whose size it need not know");
  }

  void check_side(int rank, const Places& side) const {
    for (auto place = side.begin(); place != side.end(); ++place) {
      if (place->kind == Kind::peer) {
        if (place->index < 0 || place->index >= size_ || place->index == rank)
          refuse("rank {} is not one of its peers", place->index);
        if (std::find(side.begin(), place, *place) != place) refuse("it names rank {} twice", place->index);
      } else if (place->index < 0 ||
                 (is_buffer(*place) && (place->index >= chunks_ || !has_place(claim_, rank, *place))))
        refuse("its {} has no chunk {}", name_of_local(*place), place->index);
    }
  }

  const Place* awaited_sender(int rank, const Step& step) {
    for (const Place& source : step.sources) {
      if (source.kind != Kind::peer) continue;
      if (const Link& inbound = link(source.index, rank); inbound.read == inbound.messages.size()) return &source;
    }
    return nullptr;
  }

  const Place* awaited_reader(int rank, const Step& step) {
    for (const Place& destination : step.destinations) {
      if (destination.kind != Kind::peer) continue;
      const std::vector<int>& sent = link(rank, destination.index).messages;
      if (sent.size() >= kMessagesInFlight && messages_[sent[sent.size() - kMessagesInFlight]].readers > 0)
        return &destination;
    }
    return nullptr;
  }

  void execute(int rank, const Step& step) {
    const int inbound_round = step.sends() ? step.round - 1 : step.round;
    operands_.clear();
    for (const Place source : step.sources) operands_.push_back(read(rank, source, inbound_round));
    const int value = values_.fold(operands_);

    if (claim_.collective != Collective::all_to_all && values_.chunk(value) != step.chunk)
      refuse("it takes chunk {} to have the size of chunk {}", values_.chunk(value), step.chunk);
    if (operands_.size() > 1 && values_.is_complete(value) && std::ranges::none_of(step.destinations, is_output))
      refuse("it completes chunk {} without writing the output", values_.chunk(value));

    messages_.push_back({value, step.round, 0});
    for (const Place destination : step.destinations) write(rank, destination, value);
    if (trace_ != nullptr) record(rank, step, step.receives() ? inbound_round : step.round, value);
  }

  void record(int rank, const Step& step, int round_made, int value) {
    trace_->push_back({round_made, rank, std::nullopt, values_.chunk(value), values_.contributors(value)});
    for (const Place destination : step.destinations)
      if (destination.kind == Kind::peer)
        trace_->push_back({step.round, rank, destination.index, values_.chunk(value), values_.contributors(value)});
  }

  int read(int rank, Place source, int round) {
    Rank& state = ranks_[rank];
    switch (source.kind) {
      case Kind::input: {
        const int value = values_.input(rank, source.index);
        if (const int in_place = state.outputs[source.index]; in_place != kUnwritten && in_place != value)
          refuse("in place, chunk {} of its input has been overwritten", source.index);
        return value;
      }
      case Kind::output:
        if (state.outputs[source.index] == kUnwritten) refuse("it reads output {} before it is written", source.index);
        return state.outputs[source.index];
      case Kind::scratch:
        if (!state.scratch.contains(source.index)) refuse("it reads scratch {} before it is written", source.index);
        return state.scratch[source.index];
      case Kind::peer: break;
    }
    Link& inbound = link(source.index, rank);
    Message& message = messages_[inbound.messages[inbound.read++]];
    if (message.round != round)
      refuse("it takes in round {} what rank {} sends in round {}", round, source.index, message.round);
    --message.readers;
    return message.value;
  }

  void write(int rank, Place destination, int value) {
    switch (destination.kind) {
      case Kind::input: refuse("it writes the input");
      case Kind::output:
        check_result(rank, destination.index, value);
        ranks_[rank].outputs[destination.index] = value;
        break;
      case Kind::scratch: ranks_[rank].scratch[destination.index] = value; break;
      case Kind::peer:
        link(rank, destination.index).messages.push_back(static_cast<int>(messages_.size()) - 1);
        ++messages_.back().readers;
        break;
    }
  }

  /// An output takes nothing but its result. A complete reduction holds this rank's own share too.
  void check_result(int rank, int chunk, int value) const {
    if (!reduces(claim_.collective)) {
      if (value != expected_copy(rank, chunk))
        refuse("chunk {} of {} does not belong in output {}", values_.chunk(value),
               describe_ranks(values_.contributors(value)), chunk);
      return;
    }
    if (values_.chunk(value) != chunk) refuse("chunk {} does not belong in output {}", values_.chunk(value), chunk);
    if (!values_.is_complete(value))
      refuse("output {} gets only the shares of {}", chunk, describe_ranks(values_.contributors(value)));
    if (claim_.trait == Trait::rank_order && !values_.is_in_rank_order(value))
      refuse("output {} is not one fold in rank order", chunk);
  }

  int expected_copy(int rank, int chunk) const {
    switch (claim_.collective) {
      case Collective::all_to_all: return values_.input(chunk, rank);
      case Collective::gather:
      case Collective::all_gather: return values_.input(chunk, chunk);
      default: return values_.input(claim_.root, chunk);
    }
  }

  void check_chunk_counts() const {
    const int expected = has_blocks(claim_.collective) ? size_ : chunks_;
    for (int rank = 0; rank < size_; ++rank)
      if (schedules_[rank].chunks != expected || expected < 1)
        refuse("rank {} cuts the buffer into {} chunks, not {}", rank, schedules_[rank].chunks, std::max(expected, 1));
  }

  void check_all_finished() {
    std::string waits;
    for (int rank = 0; rank < size_; ++rank) {
      const std::size_t number = ranks_[rank].next_step;
      if (number == schedules_[rank].steps.size()) continue;
      const Step& step = schedules_[rank].steps[number];
      const Place* sender = awaited_sender(rank, step);
      waits += fmt::format("\n  step {} of rank {} waits for {} rank {}", number, rank,
                           sender != nullptr ? "a message from" : "room on its link to",
                           (sender != nullptr ? sender : awaited_reader(rank, step))->index);
    }
    if (!waits.empty()) refuse("the ranks deadlock:{}", waits);
  }

  void check_links_empty() {
    for (int from = 0; from < size_; ++from)
      for (int to = 0; to < size_; ++to)
        if (link(from, to).read != link(from, to).messages.size())
          refuse("rank {} never takes a message from rank {}", to, from);
  }

  void check_outputs(int rank) const {
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const int value = ranks_[rank].outputs[chunk];
      if (value == kUnwritten && has_place(claim_, rank, output(chunk)))
        refuse("rank {} never writes output {}", rank, chunk);
      if (claim_.collective == Collective::all_reduce && value != ranks_[0].outputs[chunk])
        refuse("rank 0 and rank {} fold chunk {} in different orders, so their bits may differ", rank, chunk);
    }
  }

  std::span<const Schedule> schedules_;
  Claim claim_;
  std::vector<TracedValue>* trace_;
  int size_;
  int chunks_;
  Values values_;
  std::vector<Rank> ranks_;
  std::vector<Link> links_;
  std::vector<Message> messages_;  // one for each step that has run
  std::vector<int> operands_;
};

}  // namespace

bool has_place(const Claim& claim, int rank, Place place) {
  const bool in = place.kind == Kind::input;
  switch (claim.collective) {
    case Collective::broadcast: return !in || rank == claim.root;
    case Collective::reduce: return in || rank == claim.root;
    case Collective::scatter: return in ? rank == claim.root : place.index == rank;
    case Collective::gather: return in ? place.index == rank : rank == claim.root;
    case Collective::reduce_scatter: return in || place.index == rank;
    case Collective::all_gather: return !in || place.index == rank;
    default: return true;
  }
}

void verify(std::span<const Schedule> by_rank, const Claim& claim, std::vector<TracedValue>* trace) {
  Verifier(by_rank, claim, trace).run();
}

void verify(const Algorithm& algorithm, const Topology& topology, int root, std::vector<TracedValue>* trace) {
  std::vector<Schedule> schedules;
  schedules.reserve(topology.size());
  for (int rank = 0; rank < topology.size(); ++rank) schedules.push_back(algorithm.schedule(rank, topology, root));
  verify(schedules, {algorithm.collective, root, algorithm.trait}, trace);
}

}  // namespace tutti
