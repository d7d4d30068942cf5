// One rank of a job that does to its buffers what could defeat a cache of RDMA registrations.
//
//   rdma_buffers reuse            between calls it keeps, replaces, discards and forks them
//   rdma_buffers hidden-free      rank 0 replaces its buffer by system calls that libfabric does not see
//   rdma_buffers stopped-sender   rank 1 stops before it sends, and goes on after rank 0's call has failed
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <span>
#include <thread>
#include <tutti/tutti.hpp>

namespace {

constexpr std::size_t kBytes = std::size_t{4} << 20;
constexpr int kAccess = PROT_READ | PROT_WRITE;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;

using Buffer = std::span<int>;

int element(std::size_t index, int round) { return static_cast<int>(index) + 7 * round; }

void fill(Buffer buffer, int round, int factor = 1) {
  for (std::size_t index = 0; index < buffer.size(); ++index) buffer[index] = factor * element(index, round);
}

void check(Buffer buffer, int round, int factor = 1) {
  for (std::size_t index = 0; index < buffer.size(); ++index)
    if (buffer[index] != factor * element(index, round))
      throw std::runtime_error("a wrong value in round " + std::to_string(round));
}

void say(const char* word) { std::cout << word << '\n' << std::flush; }

void reuse(tutti::Communicator& world, Buffer buffer) {
  for (int round = 0; round < 5; ++round) {
    if (round == 2) {
      munmap(buffer.data(), kBytes);
      if (mmap(buffer.data(), kBytes, kAccess, kPrivate, -1, 0) != buffer.data())
        throw std::runtime_error("the address was not used again");
    }
    if (round == 3) madvise(&buffer[buffer.size() / 2], kBytes / 4, MADV_DONTNEED);
    const pid_t child = round == 4 ? fork() : -1;
    if (child == 0) _exit(pause());
    fill(buffer, round, world.rank() + 1);
    if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);

    world.all_reduce(buffer, buffer, tutti::Op::sum);
    check(buffer, round, world.size() * (world.size() + 1) / 2);
    if (world.rank() == 0) fill(buffer, round);
    if (world.rank() == 0) world.send(buffer, 1);
    if (world.rank() == 1) world.recv(buffer, 0);
    if (world.rank() <= 1) check(buffer, round);
  }
}

void hidden_free(tutti::Communicator& world, Buffer buffer) {
  for (int round = 0; round < 2; ++round) {
    if (world.rank() == 1) fill(buffer, round);
    if (world.rank() == 0 && round == 1)
      syscall(SYS_mmap, buffer.data(), kBytes, kAccess, kPrivate | MAP_FIXED, -1L, 0L);
    world.broadcast(buffer, 1);
    check(buffer, round);
  }
  world.barrier();
}

void stopped_sender(tutti::Communicator& world, Buffer buffer) {
  const bool receives = world.rank() == 0;
  fill(buffer, world.rank());
  world.barrier();
  world.set_timeout(tutti::Seconds(10));
  if (!receives) raise(SIGSTOP);
  const std::jthread announcer([] {
    std::this_thread::sleep_for(std::chrono::seconds(2));
    say("waiting");
  });
  try {
    world.broadcast(buffer, 1);
  } catch (const tutti::Error&) {
    say("failed");
  }
  say("ended");
  while (access("/tmp/flag", F_OK) != 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  check(buffer, world.rank());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    const std::string mode = count == 2 ? arguments[1] : "";
    const auto play = mode == "reuse" ? reuse : mode == "hidden-free" ? hidden_free : stopped_sender;
    if (play == stopped_sender && mode != "stopped-sender") throw std::invalid_argument("no such mode: " + mode);
    tutti::Communicator world = tutti::init();
    play(world, Buffer(static_cast<int*>(mmap(nullptr, kBytes, kAccess, kPrivate, -1, 0)), kBytes / sizeof(int)));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
