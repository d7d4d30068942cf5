// Times what the kernel's single copy between two processes would give: time_one_copy [huge] BYTES...
//
// For each size it prints the nanoseconds of a flag's trip, and the microseconds of a round trip and of an all_to_all,
// timed as in time_collectives.c. In the round trip both ends share each copy: the receiver reads one half with
// process_vm_readv while the sender writes the other. "huge" asks for huge pages. It runs on CPUs 0 and 1.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { kRounds = 15, kTrips = 200, kLargest = 64 << 20, kHugePage = 2 << 20 };

static struct {
  _Alignas(128) atomic_long meetings;
}* flags;  // one for each rank
static int rank;
static pid_t peer;
static char* input;  // at the same address in both processes
static char* output;

static double microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void meet(void) {
  const long meeting = ++flags[rank].meetings;
  while (flags[1 - rank].meetings < meeting) continue;
}

// From the input of one process to the output of the other.
static void copy_across(bool writes, size_t offset, size_t bytes) {
  const struct iovec from = {input + offset, bytes}, to = {output + offset, bytes};
  if ((writes ? process_vm_writev(peer, &from, 1, &to, 1, 0) : process_vm_readv(peer, &to, 1, &from, 1, 0)) < 0) {
    perror("the copy between processes");
    kill(peer, SIGKILL);
    exit(EXIT_FAILURE);
  }
  meet();
}

static void round_trip(size_t bytes) {
  for (int sender = 0; sender < 2; ++sender) copy_across(rank == sender, rank == sender ? bytes / 2 : 0, bytes / 2);
}

static void all_to_all(size_t bytes) {
  memcpy(output, input, bytes / 2);
  copy_across(false, bytes / 2, bytes / 2);
}

static int by_time(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static double median_time(void (*call)(size_t), size_t bytes) {
  double times[kRounds];
  for (int round = 0; round < kRounds; ++round) {
    for (size_t index = 0; index < bytes / sizeof(float); ++index) ((float*)input)[index] = (float)(index + round);
    meet();
    const double start = microseconds();
    call(bytes);
    times[round] = microseconds() - start;
  }
  qsort(times, kRounds, sizeof *times, by_time);
  return times[kRounds / 2];
}

int main(int count, char** arguments) {
  const bool huge = count > 1 && strcmp(arguments[1], "huge") == 0;
  flags = mmap(NULL, 2 * sizeof *flags, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  input = aligned_alloc(kHugePage, (size_t)2 * kLargest);
  if (flags == MAP_FAILED || input == NULL) return EXIT_FAILURE;
  output = input + kLargest;
  madvise(input, (size_t)2 * kLargest, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  const pid_t child = fork();
  rank = child == 0;
  peer = rank == 0 ? child : getppid();
  if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_PTRACER, peer);
  cpu_set_t own;
  CPU_ZERO(&own);
  CPU_SET(rank, &own);
  if (child < 0 || sched_setaffinity(0, sizeof own, &own) != 0) return EXIT_FAILURE;

  for (int index = huge ? 2 : 1; index < count; ++index) {
    const size_t bytes = strtoull(arguments[index], NULL, 10);
    if (bytes > kLargest) return EXIT_FAILURE;
    const double there_and_back = median_time(round_trip, bytes), exchange = median_time(all_to_all, bytes);
    const double start = microseconds();
    for (int trip = 0; trip < kTrips; ++trip) meet();
    if (rank == 0)
      printf("%zu %.0f %.1f %.1f\n", bytes, (microseconds() - start) * 1e3 / kTrips, there_and_back, exchange);
  }
  return EXIT_SUCCESS;
}
