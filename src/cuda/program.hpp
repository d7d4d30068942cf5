// A plan as the kernel reads it: flat arrays, with the call's addresses filled in.
//
// Each block of the kernel is a channel. It works on its own copy of the program, and on its own slice of every tile.
#pragma once

#include <tutti/types.hpp>

#include "cuda/pipe.hpp"

namespace tutti::cuda {

inline constexpr std::uint32_t kMostChannels = 64;
/// A program up to this size travels in the kernel's argument, of which CUDA allows 4 KiB. That holds any call among
/// eight ranks. The kernel fetches a larger one from the host's memory.
inline constexpr std::uint32_t kInlineProgramBytes = 3968;
/// A program up to this size is copied to the block's shared memory, and a larger one to Launch::workspace.
inline constexpr std::uint32_t kSharedProgramBytes = 32 << 10;
/// As in engine/plan.hpp, which device code cannot include. assembler.cpp asserts that they are equal.
inline constexpr std::uint32_t kTurnTiles = 2;
inline constexpr std::uint32_t kRingTiles = 4;

/// So many messages of one batch can go direct. The rest are staged.
inline constexpr std::uint8_t kMostChoices = 128;
inline constexpr std::uint8_t kNoChoice = kMostChoices;
/// Of sends and receives. Kernels for all neighbours, and one for a collective, fit on a GPU side by side.
inline constexpr Geometry kMessageGeometry{.channels = 8, .slot_bytes = 64 << 10};
inline constexpr std::uint32_t kMessageChannels = kMessageGeometry.channels;

inline constexpr std::uint32_t kVectorBytes = 16;

struct alignas(kVectorBytes) Vector {
  std::uint32_t words[4];
};

/// Part of one of the program's arrays.
struct Range {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

struct Operand {
  enum class Kind : std::uint8_t { buffer, scratch, port };

  Kind kind = Kind::buffer;
  bool premultiplied = false;
  bool flagged = false;  // for the running tile
  std::uint32_t port = 0;
  std::byte* base = nullptr;
  std::byte* at = nullptr;  // for the running tile
};

/// Tile t of a task may run once `task` has done tile t - lag, or all of its tiles.
struct Dependency {
  std::uint32_t task = 0;
  std::uint32_t lag = 0;
};

struct KernelTask {
  Word bytes = 0;
  Word tiles = 1;
  Word done = 0;
  Word fingerprint = 0;
  std::uint32_t slice = 0;  // of a tile, for each channel
  std::int32_t divisor = 1;
  Range operands;  // the sources, then the destinations
  std::uint32_t sources = 0;
  Range dependencies;
  std::uint32_t channels = kMostChannels;  // the others leave it out
};

/// One direction of a pipe. The tasks that use it take turns, as on the host.
struct Port {
  Pipe pipe;
  Range users;
  std::uint32_t turn = 0;  // among the users
  std::int32_t peer = 0;
  bool outbound = false;
  bool relayed = false;             // the other side is this rank's host
  bool narrow = false;              // the pipe has only the first channel
  bool undecided = false;           // the host has yet to make its choice
  std::uint8_t choice = kNoChoice;  // in Status::choices
};

/// Where the arrays lie in a program, in bytes.
struct Contents {
  std::uint32_t task_count = 0;  // they come first
  std::uint32_t port_count = 0;
  std::uint32_t operand_count = 0;
  std::uint32_t ports = 0;
  std::uint32_t operands = 0;
  std::uint32_t dependencies = 0;
  std::uint32_t users = 0;
  std::uint32_t bytes = 0;  // a multiple of 16

  /// A channel's copy is followed by its end of each port.
  TUTTI_ANYWHERE std::uint32_t working_bytes() const {
    return bytes +
           (port_count * static_cast<std::uint32_t>(sizeof(End)) + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  }
};

struct Program {
  TUTTI_ANYWHERE Program(std::byte* start, const Contents& contents)
      : tasks(reinterpret_cast<KernelTask*>(start)),
        ports(reinterpret_cast<Port*>(start + contents.ports)),
        operands(reinterpret_cast<Operand*>(start + contents.operands)),
        dependencies(reinterpret_cast<Dependency*>(start + contents.dependencies)),
        users(reinterpret_cast<std::uint32_t*>(start + contents.users)),
        ends(reinterpret_cast<End*>(start + contents.bytes)) {}

  KernelTask* tasks;
  Port* ports;
  Operand* operands;
  Dependency* dependencies;
  std::uint32_t* users;
  End* ends;
};

inline constexpr std::uint32_t kMostAwaited = 8;
/// Kernels run no further ahead of the host than this.
inline constexpr Word kLogEntries = 4096;
/// An entry of the log is a launch's number, and then this many bits for Launch::captured.
inline constexpr int kCapturedBits = 24;

/// What one channel tells the host. Peers are written as their rank plus one.
struct alignas(128) ChannelStatus {
  Word finished;  // a launch's number; pairs with the host's acquire load, after which all that it wrote can be seen
  Word gave_up;   // at its deadline
  Word contradicted_by;
  Word waits;  // odd during a long wait
  Word awaited[kMostAwaited];
};

/// The host's word on a message that may go straight to another GPU, once it has matched the send and the receive.
struct Choice {
  Word number;                        // of the launch; written last
  Pipe direct;                        // or nulls, to stay on the pipe to the host
  Word tiles_done[kMessageChannels];  // from each channel, now and then and at the end, if it went direct
};

/// In pinned host memory, for kernels that run one at a time. They number themselves from 1 as they start, since a
/// graph replays one without the host's knowledge, and the host follows them in the log.
struct Status {
  alignas(128) Word abort;  // from the host: every wait ends, in this kernel and all later ones
  Word followed;            // from the host: how many entries of the log it has read
  Choice choices[kMostChoices];
  ChannelStatus channels[kMostChannels];
  Word log[kLogEntries];
};

/// What a channel keeps from one launch to the next.
struct Counter {
  Word launches;
  Word failed;
};

/// The kernel's argument.
struct Launch {
  const std::byte* program = nullptr;  // pinned; null if it is in `inline_program`
  Contents contents;
  std::byte* workspace = nullptr;  // working_bytes() for each channel, if that is over kSharedProgramBytes
  Status* status = nullptr;
  Counter* counters = nullptr;  // one for each of kMostChannels
  Word timeout = 0;             // nanoseconds without progress
  double factor = 1;
  Geometry geometry;
  std::uint32_t captured = 0;  // which of the launches that graphs hold, from 1
  std::uint32_t channels = 1;  // in use
  std::uint32_t tile = 0;      // bytes, over all channels
  DataType type = DataType::uint8;
  Op op = Op::sum;
  bool collective = false;  // then its number is the same on all ranks, and joins its fingerprints
  Vector inline_program[kInlineProgramBytes / kVectorBytes] = {};
};
static_assert(sizeof(Launch) <= 4096);

}  // namespace tutti::cuda
