// A schedule made ready to run. compile() finds the order that tiles must keep, once for each shape of call. bind()
// then gives it the sizes and offsets of one call, and allocates nothing.
//
// Every step becomes a task, which works through its chunk tile by tile. Tasks run as a dataflow, each as far as its
// dependencies and links allow, so different tiles are at different steps at once.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "cost/model.hpp"
#include "engine/buffered_link.hpp"
#include "engine/layout.hpp"
#include "engine/ledger.hpp"
#include "reduce/codec.hpp"
#include "reduce/fold.hpp"
#include "schedule/schedule.hpp"
#include "transport/links.hpp"

namespace tutti {

/// Tasks that share a link take turns on it, this many tiles each. Both ends count alike, so they agree on the order
/// of tiles. A turn is the verifier's message, which carries its proof of freedom from deadlock over to tiles.
/// A plan with longer turns sends through BufferedLinks, so that each link still has room for as many of them.
inline constexpr std::size_t kTilesPerTurn = kTilesInFlight / kMessagesInFlight;
/// A scratch chunk is a ring of at most this many turns, whatever the size of the message.
inline constexpr std::size_t kScratchTurns = 2;
/// The bits of a fingerprint that hold CallOptions::origin.
inline constexpr std::uint64_t kOriginBits = 0xFFFF;
inline constexpr std::size_t kTasksPerWord = 64;  // of Plan::ready

struct Operand {
  Place::Kind kind;
  int index;               // of a chunk, a scratch ring or a port
  std::size_t offset = 0;  // from the base of its buffer
};

/// One direction of the link to one peer.
struct Port {
  int peer;
  bool outbound;
  bool remote;               // on another host
  std::vector<int> users{};  // tasks, in the order of their turns
  int user = 0;              // whose turn it is
  Link* link = nullptr;      // once open
  PeerMemory* memory = nullptr;
  Counter* bytes = nullptr;  // in the ledger, if what passes here is counted
  bool encoded = false;      // by the plan's codec
};

/// Tile t of a task may run once `task` has done tile t - lag, or all of its tiles.
struct Dependency {
  int task;
  std::size_t lag;
};

/// How many sources, local writes and sends a task has, as one number. Counts from 3 up are alike.
constexpr int arity(std::size_t sources, std::size_t writes, std::size_t sends) {
  const auto digit = [](std::size_t count) { return count < 3 ? static_cast<int>(count) : 3; };
  return 100 * digit(sources) + 10 * digit(writes) + digit(sends);
}

/// Stands in for the arity of a task whose tiles go through the codec.
inline constexpr int kCodedArity = 0;

struct Task {
  Place sized_by{};  // the input or output chunk that has its size
  std::vector<Operand> sources;
  std::vector<Operand> writes;  // the local destinations, output first
  std::vector<int> sends;       // the others, as ports
  std::vector<int> ports;       // all that it uses, either way
  std::vector<Dependency> dependencies;
  std::vector<int> dependents;
  FoldKernel kernel = nullptr;  // if it has several sources
  int arity = 0;
  int divisor = 1;
  Rounding rounding = Rounding::passed_on;  // if it is coded
  bool free = true;                         // it has no dependencies, and shares no port
  bool lends = false;                       // the memory that it sends from stays as it is while peers may read it
  bool lands = false;        // it copies from a peer into output that may be written as soon as the call begins
  bool delivers = false;     // it completes a value, and may write that into the peers' own outputs
  bool writes_last = false;  // no later task reads the output that it writes

  // Of the call that is bound.
  std::size_t bytes = 0;
  std::size_t tiles = 1;          // even an empty chunk travels, so that its ends compare fingerprints
  std::uint64_t fingerprint = 0;  // of the call and of `bytes`
  std::size_t done = 0;           // tiles
};

struct Plan {
  int chunks = 1;
  DataType type = DataType::uint8;
  Op op = Op::sum;
  Compression compression = Compression::none;  // see port_codec.hpp
  bool premultiplies = false;
  bool connected = false;                      // all its ports have their links
  std::size_t tiles_per_turn = kTilesPerTurn;  // a power of two
  std::vector<Task> tasks;
  std::vector<Port> ports;
  std::vector<int> offers;  // tasks that only take in a complete value, whose output a peer may write itself
  std::list<BufferedLink> buffered;

  // Of the call that is bound.
  std::size_t tile = 0;   // bytes, a power of two
  bool streams = false;   // the output will have left the cache before anyone reads it
  bool previews = false;  // it is large enough for Link::preview
  Layout layout;
  std::vector<Extent> rings;  // in scratch, after one tile for a premultiplied input
  std::size_t scratch_bytes = 0;
  float* residual = nullptr;  // as in CheckedCall

  // The executor's, while it runs the plan.
  std::vector<const std::byte*> sources;  // of one tile
  std::vector<std::byte*> destinations;
  /// A bit for each task that may be waiting for its links alone. One that waits for another task is left out until
  /// that has moved, so a pass costs what can move.
  std::vector<std::uint64_t> ready;

  std::size_t scratch_tiles() const { return kScratchTurns * tiles_per_turn; }
  std::size_t tiles_in(std::size_t bytes) const { return bytes == 0 ? 1 : 1 + ((bytes - 1) >> std::countr_zero(tile)); }
};

/// What a plan needs to know of the group.
struct PlanContext {
  int rank;
  int ranks;
  std::vector<bool> remote;                    // by rank
  std::size_t cache_bytes;                     // a call that touches more writes its output past the cache
  Tiling tiling;                               // the same on all ranks
  std::size_t chunk_alignment = 1;             // bytes, where the algorithm cuts the buffer
  bool scratch_in_whole_tiles = false;         // even for a chunk that is smaller
  std::size_t tiles_per_turn = kTilesPerTurn;  // the same on all ranks
};

/// The plan serves every call that differs from `checked` in its counts alone. With `changes_input`, a copy of the
/// input differs from it, and so is made even in place.
Plan compile(const Schedule& schedule, const CheckedCall& checked, const PlanContext& context,
             bool changes_input = false);
void bind(Plan& plan, const CheckedCall& checked, const PlanContext& context);
/// Asks for the plan's links, and returns whether all are open.
bool connect(Plan& plan, Links& links, Lane lane);

}  // namespace tutti
