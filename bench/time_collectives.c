// Times float32 collectives through Tutti's C API or, with -DUSE_MPI, through an MPI. compare_mpi.py builds and runs
// it.
//
//   time_collectives COLLECTIVE|all BYTES...     prints "collective bytes microseconds" for each size
//
// "all" is the first five collectives. ping_pong is a round trip between neighbours, and all_to_all_v has new counts
// in every call. BYTES is a rank's largest buffer. -DSHARED_BUFFERS takes the buffers from tutti_alloc.
// A round rewrites the input, meets at a barrier and times one call, or a burst of calls under 4 KiB. The figure is
// the median over rounds of the mean over ranks. A wrong result ends the program.
//
// If FLAG_FILE names a file of zeros, each line ends with the nanoseconds of a flag's trip between the first rank and
// the last, before and after that size. time_flag.c says why.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { kLeastRounds = 5, kMostRounds = 101, kBurst = 100, kBurstBelowBytes = 4096, kCacheLine = 64 };
static const double kSecondsPerSize = 0.2;
static const double kTooSlowForBursts = 2e-3;  // seconds for the warm-up, as when ranks wait for time slices

typedef enum {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kPingPong,
  kAllToAllV,
  kCollectives
} Collective;
static const char* const kNames[] = {"all_reduce", "reduce_scatter", "all_gather",  "all_to_all",
                                     "broadcast",  "ping_pong",      "all_to_all_v"};

typedef struct {
  Collective collective;
  float* input;
  float* output;
  size_t count;  // of each buffer
  size_t block;  // one rank's part of that
} Call;

static int rank;
static int ranks;

static void fail(const char* message) {
  fprintf(stderr, "rank %d: %s\n", rank, message);
  exit(EXIT_FAILURE);
}

static size_t uneven_calls;

// How much of its block one rank sends another in the present all_to_all_v: between half and all.
static size_t uneven_count(const Call* call, size_t from, size_t to) {
  return call->block - (uneven_calls * 7919 + from * 104729 + to * 1299709) * 40503 % (call->block / 2 + 1);
}

#ifdef USE_MPI
#include <mpi.h>

typedef int Count;

static void join_job(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
}

static int leave_job(void) { return MPI_Finalize(); }
static int meet(void) { return MPI_Barrier(MPI_COMM_WORLD); }
static const char* last_error(void) { return "an MPI call failed"; }

static int send_to(const Call* call, int peer) {
  return MPI_Send(call->input, (int)call->count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD);
}

static int receive_from(const Call* call, int peer) {
  return MPI_Recv(call->output, (int)call->count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int exchange(const Call* call, const Count* sent, const Count* received, const Count* offsets) {
  return MPI_Alltoallv(call->input, sent, offsets, MPI_FLOAT, call->output, received, offsets, MPI_FLOAT,
                       MPI_COMM_WORLD);
}

static int make_even(const Call* call) {
  MPI_Comm world = MPI_COMM_WORLD;
  const int count = (int)call->count;
  const int block = (int)call->block;
  switch (call->collective) {
    case kAllReduce: return MPI_Allreduce(call->input, call->output, count, MPI_FLOAT, MPI_SUM, world);
    case kReduceScatter: return MPI_Reduce_scatter_block(call->input, call->output, block, MPI_FLOAT, MPI_SUM, world);
    case kAllGather: return MPI_Allgather(call->input, block, MPI_FLOAT, call->output, block, MPI_FLOAT, world);
    case kAllToAll: return MPI_Alltoall(call->input, block, MPI_FLOAT, call->output, block, MPI_FLOAT, world);
    default: return MPI_Bcast(rank == 0 ? call->input : call->output, count, MPI_FLOAT, 0, world);
  }
}
#else
#include <tutti/tutti.h>

typedef size_t Count;

static tutti_comm_t world;

static void join_job(void) {
  if (tutti_init(&world) != TUTTI_SUCCESS) fail(tutti_last_error());
  ranks = tutti_size(world);
  rank = tutti_rank(world);
}

static int leave_job(void) { return tutti_destroy(world); }
static int meet(void) { return tutti_barrier(world); }
static const char* last_error(void) { return tutti_last_error(); }

static int send_to(const Call* call, int peer) {
  return tutti_send(world, call->input, call->count, TUTTI_FLOAT32, peer, 0);
}

static int receive_from(const Call* call, int peer) {
  return tutti_recv(world, call->output, call->count, TUTTI_FLOAT32, peer, 0, NULL);
}

static int exchange(const Call* call, const Count* sent, const Count* received, const Count* offsets) {
  return tutti_all_to_all_v(world, call->input, sent, offsets, call->output, received, offsets, TUTTI_FLOAT32);
}

static int make_even(const Call* call) {
  const size_t block = call->block;
  switch (call->collective) {
    case kAllReduce: return tutti_all_reduce(world, call->input, call->output, call->count, TUTTI_FLOAT32, TUTTI_SUM);
    case kReduceScatter: return tutti_reduce_scatter(world, call->input, call->output, block, TUTTI_FLOAT32, TUTTI_SUM);
    case kAllGather: return tutti_all_gather(world, call->input, call->output, block, TUTTI_FLOAT32);
    case kAllToAll: return tutti_all_to_all(world, call->input, call->output, block, TUTTI_FLOAT32);
    default: return tutti_broadcast(world, rank == 0 ? call->input : call->output, call->count, TUTTI_FLOAT32, 0);
  }
}
#endif

static int make(const Call* call) {
#ifndef BY_HAND  // whose loops have the even collectives only
  const int peer = rank ^ 1;
  if (call->collective == kPingPong)
    return rank < peer ? send_to(call, peer) || receive_from(call, peer)
                       : receive_from(call, peer) || send_to(call, peer);
  if (call->collective == kAllToAllV) {
    Count sent[ranks], received[ranks], offsets[ranks];
    ++uneven_calls;
    for (int other = 0; other < ranks; ++other) {
      sent[other] = (Count)uneven_count(call, rank, other);
      received[other] = (Count)uneven_count(call, other, rank);
      offsets[other] = (Count)(other * call->block);
    }
    return exchange(call, sent, received, offsets);
  }
#endif
  return make_even(call);
}

static void require(int status) {
  if (status != 0) fail(last_error());
}

static float* new_buffer(size_t count) {
  void* buffer = NULL;
#ifdef SHARED_BUFFERS
  require(tutti_alloc(world, count * sizeof(float), &buffer));
#else
  if (posix_memalign(&buffer, kCacheLine, count * sizeof(float)) != 0) fail("out of memory");
#endif
  return memset(buffer, 0, count * sizeof(float));
}

static void delete_buffer(float* buffer) {
#ifdef SHARED_BUFFERS
  require(tutti_free(world, buffer));
#else
  free(buffer);
#endif
}

static double seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

// The same on every rank, so that all decide alike.
static double job_mean(double mine) {
  float share = (float)(mine / ranks);
  float mean = 0;
  require(make(&(Call){kAllReduce, &share, &mean, 1, 1}));
  return mean;
}

// Small whole numbers, whose sums are exact in any order.
static float element(size_t owner, size_t index, int round) {
  return (float)((int)(index & 1023) + 7 * (int)owner + round);
}

static void write_input(const Call* call, int round) {
  for (size_t index = 0; index < call->count; ++index) call->input[index] = element(rank, index, round);
}

static float expected(const Call* call, size_t index, int round) {
  const size_t own_block = rank * call->block;
  if (call->collective == kBroadcast) return rank == 0 ? 0 : element(0, index, round);
  if (call->collective == kAllGather) return element(index / call->block, index % call->block, round);
  if (call->collective == kPingPong) return element(rank ^ 1, index, round);
  if (call->collective == kAllToAllV && index % call->block >= uneven_count(call, index / call->block, rank))
    return call->output[index];  // the last call left it alone
  if (call->collective == kAllToAll || call->collective == kAllToAllV)
    return element(index / call->block, own_block + index % call->block, round);
  const size_t source = call->collective == kReduceScatter ? own_block + index : index;
  float sum = 0;
  for (int owner = 0; owner < ranks; ++owner) sum += element(owner, source, round);
  return sum;
}

static int by_time(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return difference < 0 ? -1 : difference > 0;
}

static int warm_up_and_choose_burst(const Call* call) {
  const double start = seconds();
  write_input(call, 0);
  require(make(call));
  require(make(call));
  const bool small = call->count * sizeof(float) < kBurstBelowBytes;
  return small && job_mean(seconds() - start) < kTooSlowForBursts ? kBurst : 1;
}

static double time_round(const Call* call, int round, int burst) {
  write_input(call, round);
  require(meet());
  const double start = seconds();
  for (int made = 0; made < burst; ++made) require(make(call));
  return job_mean((seconds() - start) / burst);
}

static double median_seconds(const Call* call) {
  const int burst = warm_up_and_choose_burst(call);
  const double start = seconds();
  double times[kMostRounds];
  int rounds = 0;
  for (; rounds < kMostRounds && (rounds < kLeastRounds || job_mean(seconds() - start) < kSecondsPerSize); ++rounds)
    times[rounds] = time_round(call, rounds, burst);

  const size_t results = call->collective == kReduceScatter ? call->block : call->count;
  for (size_t index = 0; index < results; ++index)
    if (call->output[index] != expected(call, index, rounds - 1)) fail("a result is wrong");
  qsort(times, rounds, sizeof *times, by_time);
  return times[rounds / 2];
}

static atomic_long* flag;

static void map_flag(const char* path) {
  flag = mmap(NULL, sizeof *flag, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
  if (flag == MAP_FAILED) fail("cannot map FLAG_FILE");
}

// The quickest of a few tries, since a rank may lose its CPU during one.
static double flag_trip(void) {
  enum { kTries = 3, kTrips = 200 };
  static long trips;
  double quickest = 1;
  for (int try = 0; try < kTries && (rank == 0 || rank == ranks - 1); ++try, trips += kTrips) {
    const double start = seconds();
    for (long trip = trips + (rank > 0); trip < trips + kTrips; trip += 2) {
      while (atomic_load_explicit(flag, memory_order_acquire) != trip) continue;
      atomic_store_explicit(flag, trip + 1, memory_order_release);
    }
    const double took = seconds() - start;
    if (took < quickest) quickest = took;
  }
  return quickest / kTrips * 1e9;
}

static void report(Collective collective, size_t bytes) {
  if (bytes < sizeof(float)) fail("a size must be a number of bytes, 4 or more");
  const size_t block = (bytes / sizeof(float) + ranks - 1) / ranks;
  const size_t count = collective == kAllReduce || collective == kBroadcast ? bytes / sizeof(float) : block * ranks;
  const Call call = {collective, new_buffer(count), new_buffer(count), count, block};
  const double trip_before = flag != NULL ? flag_trip() : 0;
  const double time = median_seconds(&call);
  const double trip_after = flag != NULL ? flag_trip() : 0;
  if (rank == 0) printf("%s %zu %.3f", kNames[collective], bytes, time * 1e6);
  if (rank == 0) printf(flag != NULL ? " %.0f %.0f\n" : "\n", trip_before, trip_after);
  delete_buffer(call.input);
  delete_buffer(call.output);
}

int main(int count, char** arguments) {
  if (count < 3) fail("usage: time_collectives COLLECTIVE|all BYTES...");
  join_job();
  if (getenv("FLAG_FILE") != NULL) map_flag(getenv("FLAG_FILE"));
  bool known = false;
  for (Collective collective = kAllReduce; collective < kCollectives; ++collective) {
    if (strcmp(arguments[1], kNames[collective]) != 0 && (strcmp(arguments[1], "all") != 0 || collective > kBroadcast))
      continue;
    if (collective == kPingPong && ranks % 2 == 1) fail("ping_pong needs an even number of ranks");
    known = true;
    for (int size = 2; size < count; ++size) report(collective, strtoull(arguments[size], NULL, 10));
  }
  if (!known) fail("unknown collective");
  require(leave_job());
  return EXIT_SUCCESS;
}
