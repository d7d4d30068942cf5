// The kernel. It executes any plan, as engine/executor.cpp does on the host.
//
// One thread of a channel, its leader, picks a tile that can run. All threads fold it. Then the leader tells the peers.
// The block's barriers order the other threads' accesses with the leader's acquire loads and fences.
//
// A Block gives channel(), thread(), threads(), sync(), now() in nanoseconds, pause(), and reach(), which gives a
// pipe as the block addresses it.
#pragma once

#include "cuda/fold.hpp"

namespace tutti::cuda {

inline constexpr std::uint32_t kMostSignals = 32;

/// In shared memory, since folding needs all the registers.
struct LeaderState {
  std::uint32_t first_unfinished;  // task
  std::uint32_t running;           // likewise
  std::uint32_t owed;              // signals, which wait for the next fence
  std::uint32_t unfenced_bytes;
  bool peers_wait;  // for one of the signals. Nobody does for the release of a few flagged bytes.
  Signal signals[kMostSignals];
};

/// What the threads of a channel share, beside their copy of the program.
struct Board {
  Move move;
  bool over;
  Word failed;  // any thread may set it
  Word number;  // of the launch
  LeaderState leader;
};

/// One wait. It ends when the host says abort, or at the deadline.
template <class Block>
class SpinWait {
 public:
  TUTTI_ANYWHERE SpinWait(const Launch& launch, const Block& block, Board& board)
      : launch_(launch), block_(block), board_(board) {}

  /// Called after each look that found nothing.
  TUTTI_ANYWHERE bool over() {
    block_.pause();
    if (++looks_ % kLooksPerCheck != 0) return load_relaxed(board_.failed) != 0;
    if (since_ == 0) since_ = block_.now();
    const bool late = waited() > launch_.timeout;
    if (late) store_relaxed(launch_.status->channels[block_.channel()].gave_up, 1);
    if (late || load_relaxed(launch_.status->abort) != 0) store_relaxed(board_.failed, 1);
    return load_relaxed(board_.failed) != 0;
  }

  TUTTI_ANYWHERE bool is_brief() const { return looks_ < kLooksPerCheck; }

  TUTTI_ANYWHERE Word waited() const {
    const Word now = since_ == 0 ? 0 : block_.now();
    return now > since_ ? now - since_ : 0;  // the GPU's clock may be set back
  }

 private:
  /// A check crosses the bus to the host.
  static constexpr std::uint32_t kLooksPerCheck = 64;

  const Launch& launch_;
  const Block& block_;
  Board& board_;
  std::uint32_t looks_ = 0;
  Word since_ = 0;
};

template <class Block>
class Leader {
 public:
  TUTTI_ANYWHERE Leader(const Launch& launch, const Block& block, Program program, Board& board)
      : launch_(launch), block_(block), program_(program), board_(board), own_(board.leader) {}

  /// Tells the host which launch has started. Each half of the log is used again only once the host has read it.
  TUTTI_ANYWHERE void log() const {
    Status& shared = *launch_.status;
    const Word number = board_.number;
    SpinWait<Block> spin_wait(launch_, block_, board_);
    while (number % (kLogEntries / 2) == 0 && load_relaxed(shared.followed) + kLogEntries / 2 < number)
      if (spin_wait.over()) return;
    store_after_fence(shared.log[number % kLogEntries],
                      number << kCapturedBits | launch_.captured);  // the end of the last kernel was the fence
  }

  /// Waits until a tile can run, and puts it on the board. False once the program is done or has failed.
  TUTTI_ANYWHERE bool pick() {
    if (load_relaxed(board_.failed) != 0) return fail();
    bool reported = false;
    for (SpinWait<Block> spin_wait(launch_, block_, board_); !find_tile() && !is_done();) {
      if (own_.peers_wait || !spin_wait.is_brief()) send_signals();
      if (spin_wait.over()) return fail();
      if (reported || spin_wait.waited() < kLongWait) continue;
      reported = true;
      report_awaited();
      count_wait();
    }
    if (reported) count_wait();
    if (own_.first_unfinished < launch_.contents.task_count) return true;
    defer({&status().finished, board_.number});
    send_signals();
    return false;
  }

  /// After the tile was folded.
  TUTTI_ANYWHERE void announce() {
    if (load_relaxed(board_.failed) != 0) return;
    KernelTask& task = program_.tasks[own_.running];
    ++task.done;
    const bool turn_over = task.done == task.tiles || task.done % kTurnTiles == 0;
    for (std::uint32_t index = task.operands.count; index-- > 0;) {  // sends first: peers wait for those
      const Operand& operand = program_.operands[task.operands.first + index];
      if (operand.kind != Operand::Kind::port) continue;
      Port& port = program_.ports[operand.port];
      End& end = program_.ends[operand.port];
      if (turn_over) pass_turn(port);
      const Signal signal = port.outbound ? end.commit(fingerprint(task)) : end.release();
      if (port.outbound && operand.flagged)
        store_relaxed(*signal.word, signal.value);
      else
        defer(signal);
      own_.peers_wait = own_.peers_wait || !operand.flagged;
      if (port.choice != kNoChoice && !port.relayed && (task.done == task.tiles || task.done % kTilesPerReport == 0))
        defer({&launch_.status->choices[port.choice].tiles_done[block_.channel()], task.done});
    }
    own_.unfenced_bytes += board_.move.bytes * task.operands.count;
    if (own_.unfenced_bytes >= kBytesPerFence) send_signals();
  }

 private:
  /// From here on the host hears whom the channel waits for.
  static constexpr Word kLongWait = 10'000'000;
  /// Read and written. A fence at system scope takes about as long as a full slot, so more would save time here, but
  /// would leave the peers idle for longer.
  static constexpr std::uint32_t kBytesPerFence = 256 << 10;
  /// Of a message that goes direct, so that the host sees it move.
  static constexpr Word kTilesPerReport = 64;

  TUTTI_ANYWHERE void defer(const Signal& signal) {
    if (own_.owed == kMostSignals) send_signals();
    own_.signals[own_.owed++] = signal;
  }

  /// One fence serves all the tiles since the last. The leader never waits for long while it owes a signal.
  TUTTI_ANYWHERE void send_signals() {
    if (own_.owed > 0) fence();
    for (std::uint32_t index = 0; index < own_.owed; ++index) own_.signals[index].send();
    own_.owed = own_.unfenced_bytes = 0;
    own_.peers_wait = false;
  }

  TUTTI_ANYWHERE bool fail() const {
    launch_.counters[block_.channel()].failed = 1;
    return false;
  }

  TUTTI_ANYWHERE Word fingerprint(const KernelTask& task) const {
    return task.fingerprint + (launch_.collective ? board_.number * (kNumberBits + 1) : 0);
  }

  TUTTI_ANYWHERE ChannelStatus& status() const { return launch_.status->channels[block_.channel()]; }
  TUTTI_ANYWHERE std::uint32_t user(const Port& port) const { return program_.users[port.users.first + port.turn]; }
  TUTTI_ANYWHERE bool is_finished(std::uint32_t task) const {
    return program_.tasks[task].done == program_.tasks[task].tiles;
  }

  /// Goes round the tasks, so that none starves.
  TUTTI_ANYWHERE bool find_tile() {
    const std::uint32_t tasks = launch_.contents.task_count;
    while (own_.first_unfinished < tasks && is_finished(own_.first_unfinished)) ++own_.first_unfinished;
    for (std::uint32_t tried = own_.first_unfinished; tried < tasks; ++tried) {
      ++own_.running;
      if (own_.running >= tasks || own_.running < own_.first_unfinished) own_.running = own_.first_unfinished;
      if (!may_run(own_.running) || !ports_are_ready(program_.tasks[own_.running])) continue;
      put_on_board(program_.tasks[own_.running]);
      return true;
    }
    return false;
  }

  /// The host has taken all that it must relay, so the next call finds those pipes empty.
  TUTTI_ANYWHERE bool is_done() const {
    if (own_.first_unfinished < launch_.contents.task_count) return false;
    for (std::uint32_t index = 0; index < launch_.contents.port_count; ++index)
      if (const Port& port = program_.ports[index]; port.outbound && port.relayed && !program_.ends[index].drained())
        return false;
    return true;
  }

  TUTTI_ANYWHERE bool may_run(std::uint32_t index) const {
    if (is_finished(index)) return false;
    const KernelTask& task = program_.tasks[index];
    for (std::uint32_t i = 0; i < task.dependencies.count; ++i) {
      const Dependency& dependency = program_.dependencies[task.dependencies.first + i];
      if (program_.tasks[dependency.task].done + dependency.lag <= task.done && !is_finished(dependency.task))
        return false;
    }
    for (std::uint32_t i = 0; i < task.operands.count; ++i) {
      const Operand& operand = program_.operands[task.operands.first + i];
      if (operand.kind == Operand::Kind::port && user(program_.ports[operand.port]) != index) return false;
    }
    return true;
  }

  TUTTI_ANYWHERE bool ports_are_ready(const KernelTask& task) const {
    for (std::uint32_t i = 0; i < task.operands.count; ++i) {
      const Operand& operand = program_.operands[task.operands.first + i];
      if (operand.kind == Operand::Kind::port && !is_ready(operand.port, task)) return false;
    }
    return true;
  }

  TUTTI_ANYWHERE bool has_its_pipe(Port& port, End& end) const {
    if (!port.undecided) return true;
    const Choice& choice = launch_.status->choices[port.choice];
    if (load_acquire(choice.number) != board_.number) return false;  // pairs with the host's release
    port.undecided = false;
    port.relayed = choice.direct.own == nullptr;
    if (!port.relayed) end = End(block_.reach(choice.direct), launch_.geometry, block_.channel(), port.outbound);
    return true;
  }

  TUTTI_ANYWHERE bool is_ready(std::uint32_t index, const KernelTask& task) const {
    Port& port = program_.ports[index];
    End& end = program_.ends[index];
    if (!has_its_pipe(port, end)) return false;
    if (port.outbound) return end.has_room();
    Word stamp = 0;
    if (!end.arrived(stamp)) return false;
    if (stamp == end.stamp(fingerprint(task))) return true;
    store_relaxed(status().contradicted_by, port.peer + 1);
    return false;
  }

  TUTTI_ANYWHERE void put_on_board(const KernelTask& task) {
    const Word offset = task.done * launch_.tile + Word{block_.channel()} * task.slice;
    const auto bytes =
        static_cast<std::uint32_t>(offset < task.bytes ? lesser<Word>(task.slice, task.bytes - offset) : 0);
    Operand* const operands = program_.operands + task.operands.first;
    bool aligned = true;
    for (std::uint32_t i = 0; i < task.operands.count; ++i) {
      Operand& operand = operands[i];
      if (operand.kind == Operand::Kind::buffer) {
        operand.at = operand.base + lesser(offset, task.bytes);
      } else if (operand.kind == Operand::Kind::scratch) {
        operand.at =
            operand.base + task.done % kRingTiles * launch_.tile + block_.channel() * (launch_.tile / launch_.channels);
      } else {
        const Port& port = program_.ports[operand.port];
        const End& end = program_.ends[operand.port];
        operand.flagged = !port.relayed && bytes <= kFlaggedBytes;
        operand.at = operand.flagged ? reinterpret_cast<std::byte*>(end.cell().flagged) : end.slot();
        if (port.relayed && port.outbound) end.cell().bytes = bytes;
      }
      aligned = aligned && !operand.flagged && reinterpret_cast<std::uintptr_t>(operand.at) % kVectorBytes == 0;
    }
    board_.move = {operands, task.sources, task.operands.count, bytes, task.divisor, aligned};
  }

  TUTTI_ANYWHERE void pass_turn(Port& port) const {
    for (std::uint32_t tried = 0; tried < port.users.count; ++tried) {
      if (++port.turn == port.users.count) port.turn = 0;
      if (!is_finished(user(port))) return;
    }
  }

  TUTTI_ANYWHERE void report_awaited() const {
    std::uint32_t count = 0;
    for (std::uint32_t index = 0; index < launch_.contents.port_count && count < kMostAwaited; ++index) {
      const Port& port = program_.ports[index];
      if (may_run(user(port)) && !is_ready(index, program_.tasks[user(port)]))
        store_relaxed(status().awaited[count++], port.peer + 1);
    }
    while (count < kMostAwaited) store_relaxed(status().awaited[count++], 0);
  }

  TUTTI_ANYWHERE void count_wait() const {
    const Word waits = load_relaxed(status().waits);
    fence();
    store_after_fence(status().waits, waits + 1);  // pairs with the host's acquire load, before it reads `awaited`
  }

  const Launch& launch_;
  const Block& block_;
  const Program program_;
  Board& board_;
  LeaderState& own_;
};

/// Every thread of a channel calls this. `shared` has room for the program, unless that is over kSharedProgramBytes.
template <class Block>
TUTTI_ANYWHERE void run_channel(const Launch& launch, const Block& block, Board& board, std::byte* shared) {
  const Contents& contents = launch.contents;
  const std::uint32_t channel = block.channel(), working_bytes = contents.working_bytes();
  std::byte* const copy =
      working_bytes <= kSharedProgramBytes ? shared : launch.workspace + std::size_t{channel} * working_bytes;
  const Vector* const original =
      launch.program != nullptr ? reinterpret_cast<const Vector*>(launch.program) : launch.inline_program;
  for (std::uint32_t index = block.thread(); index < contents.bytes / kVectorBytes; index += block.threads())
    reinterpret_cast<Vector*>(copy)[index] = original[index];
  if (block.thread() == block.threads() - 1) {
    board.leader.running = ~0U;
    board.leader.first_unfinished = board.leader.owed = board.leader.unfenced_bytes = 0;
    board.leader.peers_wait = false;
    board.number = ++launch.counters[channel].launches;
    store_relaxed(board.failed, launch.counters[channel].failed);
  }
  block.sync();

  const Program program(copy, contents);
  for (std::uint32_t index = block.thread(); index < contents.port_count; index += block.threads()) {
    Port& port = program.ports[index];
    const Geometry geometry{port.narrow ? 1 : launch.geometry.channels, launch.geometry.slot_bytes};
    if (channel < geometry.channels)
      program.ends[index] = End(port.pipe, geometry, channel, port.outbound);
    else
      port.relayed = port.outbound = false;  // so that it has nothing to drain
  }
  for (std::uint32_t index = block.thread(); index < contents.task_count; index += block.threads())
    if (KernelTask& task = program.tasks[index]; channel >= task.channels) task.done = task.tiles;
  for (std::uint32_t idle = launch.channels + block.thread(); channel == 0 && idle < kMostChannels;
       idle += block.threads())
    launch.counters[idle].launches = board.number;
  block.sync();

  Leader<Block> leader(launch, block, program, board);
  if (channel == 0 && block.thread() == 0) leader.log();
  for (;;) {
    if (block.thread() == 0) board.over = !leader.pick();
    block.sync();
    if (board.over) return;
    SpinWait<Block> spin_wait(launch, block, board);
    fold(launch, Move(board.move), block, spin_wait);
    block.sync();
    if (block.thread() == 0) leader.announce();
  }
}

}  // namespace tutti::cuda
