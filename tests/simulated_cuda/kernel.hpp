// A simulated kernel: the real logic, on host threads.
#pragma once

#include <barrier>
#include <deque>
#include <thread>
#include <vector>

#include "cuda/channel.hpp"
#include "simulated_cuda/memory.hpp"

namespace tutti::cuda::simulated {

struct HostBlock {
  std::uint32_t channel_number, thread_number, thread_count;
  std::barrier<>* barrier;
  Memory* memory;
  int device;
  mutable unsigned pauses = 0;

  std::uint32_t channel() const { return channel_number; }
  std::uint32_t thread() const { return thread_number; }
  std::uint32_t threads() const { return thread_count; }
  void sync() const {
    if (thread_count > 1) barrier->arrive_and_wait();
  }
  void pause() const {
    ++pauses % 8 == 0 ? std::this_thread::sleep_for(std::chrono::microseconds(50)) : std::this_thread::yield();
  }
  Pipe reach(Pipe pipe) const { return {memory->reach(pipe.own, device), memory->reach(pipe.theirs, device)}; }
  static Word now() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }
};

inline void run_channels(const Launch& launch, Memory& memory, int device, std::uint32_t threads) {
  struct Channel {
    explicit Channel(std::uint32_t threads) : barrier(threads) {}
    std::barrier<> barrier;
    Board board{};
    std::vector<Vector> shared = std::vector<Vector>(kSharedProgramBytes / kVectorBytes);
  };
  std::deque<Channel> channels;
  std::vector<std::jthread> running;
  for (std::uint32_t number = 0; number < launch.channels; ++number) {
    Channel& channel = channels.emplace_back(threads);
    for (std::uint32_t thread = 0; thread < threads; ++thread)
      running.emplace_back(
          [&launch, &channel, block = HostBlock{number, thread, threads, &channel.barrier, &memory, device}] {
            run_channel(launch, block, channel.board, reinterpret_cast<std::byte*>(channel.shared.data()));
          });
  }
}

/// The program is read only now, as a GPU reads it. Its addresses become those of the hidden mappings.
/// Returns the bytes that it wrote to the host for sends.
inline std::size_t execute(Launch launch, Memory& memory, int device, std::uint32_t threads, bool loses_peer_writes) {
  const Contents& contents = launch.contents;
  const auto* const start = launch.program != nullptr
                                ? reinterpret_cast<const Vector*>(memory.reach(launch.program, device))
                                : launch.inline_program;
  std::vector<Vector> words(start, start + contents.bytes / kVectorBytes);
  const Program program(reinterpret_cast<std::byte*>(words.data()), contents);
  for (const KernelTask& task : std::span(program.tasks, contents.task_count))
    for (Operand& operand : std::span(program.operands + task.operands.first, task.operands.count))
      if (operand.kind != Operand::Kind::port && task.bytes > 0) operand.base = memory.reach(operand.base, device);
  std::vector<Cell> nowhere(loses_peer_writes ? launch.geometry.inbox_bytes() / sizeof(Cell) + 1 : 0);
  for (Port& port : std::span(program.ports, contents.port_count)) {
    port.pipe = {memory.reach(port.pipe.own, device), memory.reach(port.pipe.theirs, device)};
    if (!nowhere.empty() && !port.relayed) port.pipe.theirs = reinterpret_cast<std::byte*>(nowhere.data());
  }
  launch.program = reinterpret_cast<std::byte*>(words.data());
  launch.status = memory.reach(launch.status, device);
  launch.counters = memory.reach(launch.counters, device);
  if (contents.working_bytes() > kSharedProgramBytes) launch.workspace = memory.reach(launch.workspace, device);
  const auto tiles_to_host = [&](const Port& port) { return reinterpret_cast<const Mailbox*>(port.pipe.own)->sent; };
  std::vector<std::pair<std::uint32_t, Word>> sends;
  for (std::uint32_t index = 0; index < contents.port_count && !launch.collective; ++index)
    if (program.ports[index].outbound) sends.emplace_back(index, tiles_to_host(program.ports[index]));
  run_channels(launch, memory, device, threads);
  std::size_t staged = 0;
  for (const auto& [index, before] : sends)
    if (tiles_to_host(program.ports[index]) != before) staged += program.tasks[index].bytes;
  return staged;
}

}  // namespace tutti::cuda::simulated
