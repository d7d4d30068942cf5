/* Tutti's C API. Link with -ltutti.
 *
 *   tutti_comm_t comm;
 *   if (tutti_init(&comm) != TUTTI_SUCCESS) fprintf(stderr, "%s\n", tutti_last_error());
 *   tutti_all_reduce(comm, gradients, gradients, count, TUTTI_FLOAT32, TUTTI_AVG);
 *   tutti_destroy(comm);
 *
 * Counts and offsets are in elements. Any thread may make any call; calls on one communicator take effect in the
 * order made. Later releases add functions, constants and trailing fields, and change nothing that is here. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <stddef.h>
#include <stdint.h>
#include <tutti/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/* After TUTTI_INVALID_ARGUMENT the communicator is as it was. After any other error, later calls fail the same way. */
typedef int tutti_status_t;
enum {
  TUTTI_SUCCESS = 0,
  TUTTI_INVALID_ARGUMENT = 1, /* refused before anything was sent or written */
  TUTTI_MISMATCH = 2,         /* the ranks made different calls, or a receive does not fit its send */
  TUTTI_RANK_LOST = 3,        /* a rank died or left */
  TUTTI_TIMED_OUT = 4,        /* a rank is stopped, cut off, late or absent */
  TUTTI_DEADLOCK = 5,         /* ranks wait for each other in a cycle */
  TUTTI_ABORTED = 6,          /* tutti_abort or tutti_destroy, here or on another rank */
  TUTTI_INTERRUPTED = 7,      /* a language binding asked to stop, as on Ctrl-C */
  TUTTI_SYSTEM_ERROR = 8      /* the operating system, the network or a device refused something */
};

/* What went wrong in this thread's last failed call, and what to do about it. Valid until its next failure. */
TUTTI_API const char* tutti_last_error(void);
/* How many ranks are known to be at fault in that error. Unless `ranks` is NULL, points it at them. */
TUTTI_API size_t tutti_last_error_ranks(const int** ranks);

/* As in "0.1.0". */
TUTTI_API const char* tutti_version(void);

/* ---- Types and ops ---- */

typedef int tutti_type_t;
enum {
  TUTTI_BOOL = 0,
  TUTTI_INT8 = 1,
  TUTTI_UINT8 = 2,
  TUTTI_INT16 = 3,
  TUTTI_UINT16 = 4,
  TUTTI_INT32 = 5,
  TUTTI_UINT32 = 6,
  TUTTI_INT64 = 7,
  TUTTI_UINT64 = 8,
  TUTTI_FLOAT8_E4M3 = 9,
  TUTTI_FLOAT8_E5M2 = 10,
  TUTTI_FLOAT16 = 11,
  TUTTI_BFLOAT16 = 12,
  TUTTI_FLOAT32 = 13,
  TUTTI_FLOAT64 = 14,
  TUTTI_COMPLEX64 = 15,
  TUTTI_COMPLEX128 = 16
};

typedef int tutti_op_t;
enum {
  TUTTI_SUM = 0,
  TUTTI_PRODUCT = 1,
  TUTTI_MIN = 2,
  TUTTI_MAX = 3,
  TUTTI_AVG = 4,
  TUTTI_BIT_AND = 6,
  TUTTI_BIT_OR = 7,
  TUTTI_BIT_XOR = 8
};

/* An op that multiplies this rank's input by `factor` and then sums. Ranks may use different factors. It serves every
 * communicator, and may be destroyed as soon as a call has started. A process may hold 4096 at a time. */
TUTTI_API tutti_status_t tutti_op_create_premul_sum(double factor, tutti_op_t* op);
TUTTI_API tutti_status_t tutti_op_destroy(tutti_op_t op);

/* ---- Communicators ---- */

typedef struct tutti_comm* tutti_comm_t;

/* Joins the job that the launcher's environment describes. A process that no launcher started is a job of one rank. */
TUTTI_API tutti_status_t tutti_init(tutti_comm_t* comm);

/* What is left as TUTTI_OPTIONS_INIT set it comes from the launcher's environment. */
typedef struct tutti_options {
  size_t struct_size;
  int rank;
  int size;
  /* What errors, logs and `tutti status` call the group. */
  const char* name;
  /* Strings such as "TIMEOUT=30s", then NULL. They win over the TUTTI_* variables. */
  const char* const* settings;
  /* Meet through the text that one rank got from tutti_unique_id. */
  const char* unique_id;
  /* Or meet through a table that all ranks can reach. It is used during init only, from the calling thread. Both
   * functions return 0, or else a code of your own that fails init. `store_get` waits up to `seconds` for the key, and
   * leaves *value NULL if it is still unset. The value must stay valid until the next use of the store. */
  void* store;
  int (*store_set)(void* store, const char* key, const void* value, size_t bytes);
  int (*store_get)(void* store, const char* key, double seconds, const void** value, size_t* bytes);
} tutti_options_t;
#define TUTTI_OPTIONS_INIT {sizeof(tutti_options_t), -1, -1, NULL, NULL, NULL, NULL, NULL, NULL}

TUTTI_API tutti_status_t tutti_init_with(tutti_comm_t* comm, const tutti_options_t* options);

/* Opens a meeting point in this process, for one job. The text ends in a zero byte and holds the job's secret. */
enum { TUTTI_UNIQUE_ID_BYTES = 128 };
TUTTI_API tutti_status_t tutti_unique_id(char id[TUTTI_UNIQUE_ID_BYTES]);

/* Not collective. Calls that are still pending get half a second, then fail with TUTTI_ABORTED. */
TUTTI_API tutti_status_t tutti_destroy(tutti_comm_t comm);

/* Both give -1 for a NULL communicator. */
TUTTI_API int tutti_rank(tutti_comm_t comm);
TUTTI_API int tutti_size(tutti_comm_t comm);

/* Collective. Ranks of one colour form a group, ordered by key and then by rank. A negative colour joins none, and
 * gets NULL. `name` may be NULL. */
TUTTI_API tutti_status_t tutti_split(tutti_comm_t comm, int colour, int key, const char* name, tutti_comm_t* group);
/* A group of the listed ranks, in that order. Those ranks call it, with the same list, and no others. */
TUTTI_API tutti_status_t tutti_subgroup(tutti_comm_t comm, const int* ranks, size_t count, const char* name,
                                        tutti_comm_t* group);

/* A new communicator of the ranks that survive, in the same order. They all call it, and all get the same members.
 * `comm` may be broken, and must still be destroyed. The `count` ranks in `exclude`, which may be NULL, do not call it.
 */
TUTTI_API tutti_status_t tutti_shrink(tutti_comm_t comm, const int* exclude, size_t count, tutti_comm_t* survivors);
/* For each rank of `comm`, its rank in `other`, or -1 if it has none there. Not collective. */
TUTTI_API tutti_status_t tutti_ranks_in(tutti_comm_t comm, tutti_comm_t other, int* ranks);

#define TUTTI_INVITATION_BYTES 256
/* Not collective. A text with which `newcomers` processes can call tutti_join, once. It holds a secret. */
TUTTI_API tutti_status_t tutti_invite(tutti_comm_t comm, int newcomers, char invitation[TUTTI_INVITATION_BYTES]);
/* Collective. These ranks and, after them, the newcomers. One rank at least passes the text; others may pass NULL. */
TUTTI_API tutti_status_t tutti_grow(tutti_comm_t comm, const char* invitation, tutti_comm_t* grown);
/* Each newcomer has its own `index`, from 0. */
TUTTI_API tutti_status_t tutti_join(const char* invitation, int index, tutti_comm_t* comm);

/* How long a call may go without progress before it fails. */
TUTTI_API tutti_status_t tutti_get_timeout(tutti_comm_t comm, double* seconds);
TUTTI_API tutti_status_t tutti_set_timeout(tutti_comm_t comm, double seconds);
/* Fails every pending and later call, on all ranks. `reason` may be NULL. The communicator must still be destroyed. */
TUTTI_API tutti_status_t tutti_abort(tutti_comm_t comm, const char* reason);
/* The error that broke this communicator, if one has. Never blocks. */
TUTTI_API tutti_status_t tutti_check(tutti_comm_t comm);

/* Memory that ranks on this host can reach, which saves calls a copy. Not collective. It is aligned to 64 bytes and
 * lives until it is freed. Any communicator of the process may use it and free it. */
TUTTI_API tutti_status_t tutti_alloc(tutti_comm_t comm, size_t bytes, void** pointer);
TUTTI_API tutti_status_t tutti_free(tutti_comm_t comm, void* pointer);

/* ---- Collectives ----
 *
 * What only the root uses is ignored elsewhere, and may be NULL there. A call is in place when this rank's own block
 * is the same memory in both buffers; any other overlap is refused.
 *
 * An uneven (v) form cuts a buffer into one block per rank: block k has counts[k] elements and starts at offsets[k].
 * With NULL offsets the blocks lie end to end. A call copies these lists before it returns. */

/* Completes once every rank has made the call. */
TUTTI_API tutti_status_t tutti_barrier(tutti_comm_t comm);

/* Every rank's buffer becomes the root's. */
TUTTI_API tutti_status_t tutti_broadcast(tutti_comm_t comm, void* buffer, size_t count, tutti_type_t type, int root);

/* Rank k gets block k of the root's send buffer. */
TUTTI_API tutti_status_t tutti_scatter(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                       tutti_type_t type, int root);
TUTTI_API tutti_status_t tutti_scatter_v(tutti_comm_t comm, const void* send, const size_t* send_counts,
                                         const size_t* send_offsets, void* recv, size_t recv_count, tutti_type_t type,
                                         int root);

/* Block k of the root's recv buffer becomes rank k's send buffer. */
TUTTI_API tutti_status_t tutti_gather(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                      tutti_type_t type, int root);
TUTTI_API tutti_status_t tutti_gather_v(tutti_comm_t comm, const void* send, size_t send_count, void* recv,
                                        const size_t* recv_counts, const size_t* recv_offsets, tutti_type_t type,
                                        int root);

/* The root's recv buffer becomes the reduction of all send buffers. */
TUTTI_API tutti_status_t tutti_reduce(tutti_comm_t comm, const void* send, void* recv, size_t count, tutti_type_t type,
                                      tutti_op_t op, int root);

/* Every recv buffer becomes the reduction of all send buffers, with the same bits on every rank. */
TUTTI_API tutti_status_t tutti_all_reduce(tutti_comm_t comm, const void* send, void* recv, size_t count,
                                          tutti_type_t type, tutti_op_t op);

/* Rank k gets block k of the reduction of all send buffers. In the v form all ranks pass the same counts. */
TUTTI_API tutti_status_t tutti_reduce_scatter(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                              tutti_type_t type, tutti_op_t op);
TUTTI_API tutti_status_t tutti_reduce_scatter_v(tutti_comm_t comm, const void* send, const size_t* counts,
                                                const size_t* offsets, void* recv, tutti_type_t type, tutti_op_t op);

/* Block k of every recv buffer becomes rank k's send buffer. In the v form all ranks pass the same counts. */
TUTTI_API tutti_status_t tutti_all_gather(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                          tutti_type_t type);
TUTTI_API tutti_status_t tutti_all_gather_v(tutti_comm_t comm, const void* send, void* recv, const size_t* counts,
                                            const size_t* offsets, tutti_type_t type);

/* Block j of rank k's recv buffer becomes block k of rank j's send buffer. In place, both have the same blocks. */
TUTTI_API tutti_status_t tutti_all_to_all(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                          tutti_type_t type);
TUTTI_API tutti_status_t tutti_all_to_all_v(tutti_comm_t comm, const void* send, const size_t* send_counts,
                                            const size_t* send_offsets, void* recv, const size_t* recv_counts,
                                            const size_t* recv_offsets, tutti_type_t type);

/* ---- Sends and receives ---- */

enum { TUTTI_ANY_SOURCE = -1, TUTTI_ANY_TAG = -1 };

/* What a receive got. Wherever a function takes a pointer to one, it may be NULL. */
typedef struct tutti_received {
  int source;
  int tag;
  size_t count;
} tutti_received_t;

/* Completes once the buffer may be reused. Messages between two ranks that share a tag arrive in order. */
TUTTI_API tutti_status_t tutti_send(tutti_comm_t comm, const void* buffer, size_t count, tutti_type_t type,
                                    int destination, int tag);
/* Takes the first message that matches. It must have this count and type. */
TUTTI_API tutti_status_t tutti_recv(tutti_comm_t comm, void* buffer, size_t count, tutti_type_t type, int source,
                                    int tag, tutti_received_t* received);

enum { TUTTI_SEND = 1, TUTTI_RECV = 2 };
typedef struct tutti_message {
  int direction; /* TUTTI_SEND or TUTTI_RECV */
  void* buffer;
  size_t count;
  tutti_type_t type;
  int peer;
  int tag;
} tutti_message_t;

/* Starts all the messages together, so that no order of them can deadlock, or none if one is refused. */
TUTTI_API tutti_status_t tutti_batch(tutti_comm_t comm, const tutti_message_t* messages, size_t count);

/* ---- Asynchronous calls ----
 *
 * Each tutti_iNAME starts tutti_NAME and returns at once. The call progresses while the caller computes, and its
 * buffers belong to Tutti until it is complete. */

typedef struct tutti_request* tutti_request_t;

/* Blocks until the call is complete or has failed. Either way, frees the request and sets it to NULL. */
TUTTI_API tutti_status_t tutti_wait(tutti_request_t* request, tutti_received_t* received);
/* Never blocks. Sets *done to 0 while the call runs; after that, sets it to 1 and acts as tutti_wait. */
TUTTI_API tutti_status_t tutti_test(tutti_request_t* request, int* done, tutti_received_t* received);

TUTTI_API tutti_status_t tutti_ibarrier(tutti_comm_t comm, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_ibroadcast(tutti_comm_t comm, void* buffer, size_t count, tutti_type_t type, int root,
                                          tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iscatter(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                        tutti_type_t type, int root, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iscatter_v(tutti_comm_t comm, const void* send, const size_t* send_counts,
                                          const size_t* send_offsets, void* recv, size_t recv_count, tutti_type_t type,
                                          int root, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_igather(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                       tutti_type_t type, int root, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_igather_v(tutti_comm_t comm, const void* send, size_t send_count, void* recv,
                                         const size_t* recv_counts, const size_t* recv_offsets, tutti_type_t type,
                                         int root, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_ireduce(tutti_comm_t comm, const void* send, void* recv, size_t count, tutti_type_t type,
                                       tutti_op_t op, int root, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iall_reduce(tutti_comm_t comm, const void* send, void* recv, size_t count,
                                           tutti_type_t type, tutti_op_t op, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_ireduce_scatter(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                               tutti_type_t type, tutti_op_t op, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_ireduce_scatter_v(tutti_comm_t comm, const void* send, const size_t* counts,
                                                 const size_t* offsets, void* recv, tutti_type_t type, tutti_op_t op,
                                                 tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iall_gather(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                           tutti_type_t type, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iall_gather_v(tutti_comm_t comm, const void* send, void* recv, const size_t* counts,
                                             const size_t* offsets, tutti_type_t type, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iall_to_all(tutti_comm_t comm, const void* send, void* recv, size_t count_per_rank,
                                           tutti_type_t type, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_iall_to_all_v(tutti_comm_t comm, const void* send, const size_t* send_counts,
                                             const size_t* send_offsets, void* recv, const size_t* recv_counts,
                                             const size_t* recv_offsets, tutti_type_t type, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_isend(tutti_comm_t comm, const void* buffer, size_t count, tutti_type_t type,
                                     int destination, int tag, tutti_request_t* request);
TUTTI_API tutti_status_t tutti_irecv(tutti_comm_t comm, void* buffer, size_t count, tutti_type_t type, int source,
                                     int tag, tutti_request_t* request);
/* Gives one request per message. */
TUTTI_API tutti_status_t tutti_ibatch(tutti_comm_t comm, const tutti_message_t* messages, size_t count,
                                      tutti_request_t* requests);

/* ---- Devices ---- */

/* A second handle to `comm`, on which every call takes device buffers and is ordered on `stream`, a cudaStream_t.
 * tutti_NAME then returns once its call is enqueued, and tutti_check tells of a later failure. The request of
 * tutti_iNAME is complete once the device has done the call. Not collective. Give each handle to tutti_destroy: the
 * communicator ends with the last one. */
TUTTI_API tutti_status_t tutti_on_stream(tutti_comm_t comm, void* stream, tutti_comm_t* view);
/* Collective, and blocks. Ties the communicator to this thread's current device. Its first collective on a stream does
 * that if nothing has. */
TUTTI_API tutti_status_t tutti_prepare_device(tutti_comm_t comm);

/* ---- Compression ---- */

typedef int tutti_compression_t;
enum { TUTTI_COMPRESSION_NONE = 1, TUTTI_COMPRESSION_BF16 = 2, TUTTI_COMPRESSION_FP8 = 3, TUTTI_COMPRESSION_INT8 = 4 };

/* A second handle to `comm`, whose calls have `compression` in place of the setting COMPRESSION. That also covers
 * reduce and the collectives that only move floats. For error feedback, give a `residual` with the `count` of a
 * reduction's send buffer: each call adds to it what this rank's rounding took from the sum. Otherwise give NULL and 0.
 * Not collective. Give each handle to tutti_destroy. */
TUTTI_API tutti_status_t tutti_compressed(tutti_comm_t comm, tutti_compression_t compression, float* residual,
                                          size_t count, tutti_comm_t* view);

/* ---- What communication has cost ---- */

/* One rank's totals for one collective and algorithm. Bytes are payload only. */
typedef struct tutti_ledger_entry {
  const char* collective;
  const char* algorithm;
  uint64_t calls;
  uint64_t steps; /* rounds of communication */
  uint64_t bytes_sent_within_host;
  uint64_t bytes_received_within_host;
  uint64_t bytes_sent_between_hosts;
  uint64_t bytes_received_between_hosts;
  double seconds;         /* while the calls ran */
  double seconds_blocked; /* the part of that for which a caller waited */
} tutti_ledger_entry_t;

/* The entry and its strings are valid until the visitor returns. */
typedef void (*tutti_ledger_visitor_t)(const tutti_ledger_entry_t* entry, void* context);

/* Calls `visit` on each entry of this communicator. */
TUTTI_API tutti_status_t tutti_ledger(tutti_comm_t comm, tutti_ledger_visitor_t visit, void* context);
/* The same for the sum over every communicator that this process has or had. */
TUTTI_API tutti_status_t tutti_process_ledger(tutti_ledger_visitor_t visit, void* context);

/* ---- Who is slow ---- */

/* A rank that the others keep waiting for. */
typedef struct tutti_straggler {
  int rank;     /* in the group that was asked about */
  int job_rank; /* in the whole job */
  const char* host;
  const char* cause;       /* "late" or "link" */
  double share;            /* of the time, from 0 to 1, that the others lose to it */
  double window_seconds;   /* how long a time that was measured over */
  const char* group;       /* in which they wait */
  const char* description; /* all this, in a sentence */
} tutti_straggler_t;

/* The straggler and its strings are valid until the visitor returns. */
typedef void (*tutti_straggler_visitor_t)(const tutti_straggler_t* straggler, void* context);

/* Calls `visit` on each straggler of this communicator and its subgroups, the costliest first. Not collective. */
TUTTI_API tutti_status_t tutti_stragglers(tutti_comm_t comm, tutti_straggler_visitor_t visit, void* context);
/* The same for every job that this process is in. */
TUTTI_API tutti_status_t tutti_process_stragglers(tutti_straggler_visitor_t visit, void* context);

#ifdef __cplusplus
}
#endif

#endif
