#include "simulator/simulator.hpp"

#include <algorithm>
#include <cmath>
#include <queue>

#include "simulator/graph.hpp"

namespace tutti {
namespace {

/// Replaying this many tiles of steps takes a few seconds, which bounds how finely chunks are cut.
constexpr std::uint64_t kMostTiles = 12'000'000;

/// Serves one thing at a time.
class Port {
 public:
  /// Returns when it starts.
  Seconds reserve(Seconds earliest, Seconds duration) {
    if (duration == Seconds{}) return earliest;
    const Seconds start = std::max(earliest, free_);
    free_ = start + duration;
    return start;
  }

 private:
  Seconds free_{};
};

struct Event {
  enum class Kind : std::uint8_t { run_step, cross, arrive };

  Seconds time;
  std::uint32_t order;  // of events at one time
  int rank;
  std::uint32_t step;
  std::uint32_t edge;
  std::uint32_t tile;
  Kind kind;
  std::uint8_t crossed = 0;  // uplinks, on its way so far
  Seconds tail{};            // when its last byte is through all of them

  bool operator>(const Event& other) const { return time != other.time ? time > other.time : order > other.order; }
};

class Replay {
 public:
  Replay(const Graph& graph, const Topology& topology, const Model& model, double tile_bytes, std::uint32_t tiles)
      : graph_(graph),
        topology_(topology),
        model_(model),
        tile_bytes_(tile_bytes),
        tiles_(tiles),
        ranks_(topology.size()) {
    for (const Level level : topology.levels())
      if (level != Level::rank && model.uplink(level).is_known()) uplinks_[level].resize(topology.domains(level));
    for (const Level level : kAllLevels) {
      tiers_[level] = model.across(level);
      routes_[level] = route_across(level);
    }
  }

  Seconds run(const std::vector<LateStart>& stragglers) {
    for (const LateStart& straggler : stragglers) {
      ranks_[straggler.rank].start += straggler.delay;
      ranks_[straggler.rank].slowdown *= straggler.slowdown;
    }
    for (int rank = 0; rank < topology_.size(); ++rank) make_the_call(rank);
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      handle(event);
    }
    return end_;
  }

 private:
  struct Rank {
    Seconds start{};
    double slowdown = 1;
    Port near_out, far_out, in;
    // By step and tile: how many things it still waits for, and when the last so far happened.
    std::vector<std::uint32_t> waiting;
    std::vector<Seconds> ready;
  };
  struct Uplink {
    Port out, in;
  };
  struct Hop {
    Level level;
    bool out;
  };

  /// Up the tree and down again, all but the way into the receiver's host, which arrive() takes.
  std::vector<Hop> route_across(Level highest) const {
    std::vector<Hop> route;
    for (const Level level : kAllLevels) {
      if (uplinks_[level].empty() || level > highest || (level < Level::host && highest >= Level::host)) continue;
      const auto turn = std::ranges::find(route, false, &Hop::out);
      level == Level::host ? route.insert(turn, {level, true}) : route.insert(turn, {{level, true}, {level, false}});
    }
    return route;
  }

  /// A tile waits for its sources, and for the step's previous tile to get to all its destinations.
  void make_the_call(int rank) {
    const Program& program = graph_.programs[rank];
    Rank& state = ranks_[rank];
    state.waiting.reserve(program.steps.size() * tiles_);
    state.ready.assign(program.steps.size() * tiles_, state.start);
    for (std::uint32_t step = 0; step < program.steps.size(); ++step) {
      const Vertex& vertex = program.steps[step];
      state.waiting.push_back(vertex.awaited + 1);
      state.waiting.resize(state.waiting.size() + tiles_ - 1,
                           vertex.awaited + 1 + vertex.end_of_edges - program.first_edge(step));
      satisfy(rank, step, 0, state.start);
    }
  }

  void satisfy(int rank, std::uint32_t step, std::uint32_t tile, Seconds time) {
    end_ = std::max(end_, time);
    if (tile == tiles_) return;
    Rank& state = ranks_[rank];
    const std::size_t index = std::size_t{step} * tiles_ + tile;
    state.ready[index] = std::max(state.ready[index], time);
    if (--state.waiting[index] == 0)
      events_.push({state.ready[index], order_++, rank, step, 0, tile, Event::Kind::run_step});
  }

  void handle(const Event& event) {
    switch (event.kind) {
      case Event::Kind::run_step: return run_step(event);
      case Event::Kind::cross: return cross(event);
      case Event::Kind::arrive: return arrive(event);
    }
  }

  void go_on(Event event, Event::Kind kind, Seconds time) {
    event.kind = kind;
    event.time = time;
    event.order = order_++;
    events_.push(event);
  }

  void run_step(Event event) {
    const Program& program = graph_.programs[event.rank];
    const Vertex& vertex = program.steps[event.step];
    Rank& state = ranks_[event.rank];
    const Seconds folding(state.slowdown * vertex.folds * tile_bytes_ / model_.reduction_bandwidth);
    const Seconds folded = state.in.reserve(now_, folding) + folding;

    std::optional<Seconds> written;  // when this tile was last offered to a reader in shared memory
    for (event.edge = program.first_edge(event.step); event.edge < vertex.end_of_edges; ++event.edge) {
      const Edge edge = program.edges[event.edge];
      if (edge.start == Start::local) {
        deliver(event, folded);
        continue;
      }
      const bool far = is_far(event);
      const bool opens = edge.start == Start::new_round && event.tile == 0;
      const Seconds pause = state.slowdown * (opens ? tier_of(event).latency : overhead_of(event));
      if (!far && written) {
        state.near_out.reserve(folded, pause);
        pass_on(event, *written += pause);
        continue;
      }
      Port& out = far ? state.far_out : state.near_out;
      const Seconds leaves = out.reserve(folded, pause + state.slowdown * moving(event)) + pause;
      if (!far && model_.multicast) written = leaves;
      event.crossed = far && !shares_link(event.rank) ? 1 : 0;  // a lone rank's port is its host's link
      pass_on(event, leaves);
      event.crossed = 0;
    }
    satisfy(event.rank, event.step, event.tile + 1, folded);
  }

  void pass_on(const Event& event, Seconds time) {
    const bool is_through = event.crossed == routes_[level_of(event)].size();
    go_on(event, is_through ? Event::Kind::arrive : Event::Kind::cross, time);
  }

  /// The front of a tile goes on as soon as the uplink takes it.
  void cross(Event event) {
    const Hop hop = routes_[level_of(event)][event.crossed++];
    Uplink& uplink = uplinks_[hop.level][topology_.domain_of(hop.level, hop.out ? event.rank : edge_of(event).rank)];
    const Seconds duration = moving(event, hop.level);
    const Seconds start = (hop.out ? uplink.out : uplink.in).reserve(now_, duration);
    event.tail = std::max(event.tail, start + duration);
    pass_on(event, start);
  }

  /// The front of a tile reaches the receiver, whose overhead began along with the sender's.
  void arrive(const Event& event) {
    const int receiver = edge_of(event).rank;
    Rank& state = ranks_[receiver];
    const Seconds overhead = std::min(overhead_of(event), tier_of(event).latency);
    const Seconds taken = state.in.reserve(now_ - overhead, overhead) + overhead;
    Port& in = is_far(event) ? uplinks_[Level::host][topology_.host_of(receiver)].in : state.in;
    const double slowdown = std::max(state.slowdown, ranks_[event.rank].slowdown);
    deliver(event, std::max(event.tail, in.reserve(taken, moving(event)) + slowdown * moving(event)));
  }

  void deliver(const Event& event, Seconds time) {
    satisfy(edge_of(event).rank, edge_of(event).step, event.tile, time);
    satisfy(event.rank, event.step, event.tile + 1, time);
  }

  Edge edge_of(const Event& event) const { return graph_.programs[event.rank].edges[event.edge]; }
  bool is_far(const Event& event) const {
    return topology_.host_of(event.rank) != topology_.host_of(edge_of(event).rank);
  }
  bool shares_link(int rank) const { return topology_.ranks_on(topology_.host_of(rank)).size() > 1; }
  Level level_of(const Event& event) const { return topology_.level_between(event.rank, edge_of(event).rank); }
  const Tier& tier_of(const Event& event) const { return tiers_[level_of(event)]; }
  Seconds moving(const Event& event, Level level) const {
    return Seconds(tile_bytes_ * tier_of(event).wire_share / model_.uplink(level).bandwidth);
  }
  /// Through the port of a rank, or the link of a host.
  Seconds moving(const Event& event) const { return moving(event, is_far(event) ? Level::host : Level::rank); }
  /// That of later tiles is part of the bandwidth.
  Seconds overhead_of(const Event& event) const {
    if (event.tile > 0) return {};
    return edge_of(event).start == Start::same_peer ? model_.per_message : tier_of(event).overhead;
  }

  const Graph& graph_;
  const Topology& topology_;
  Model model_;
  double tile_bytes_;
  std::uint32_t tiles_;
  std::vector<Rank> ranks_;
  PerLevel<std::vector<Uplink>> uplinks_;  // by domain
  PerLevel<Tier> tiers_;                   // this and the next by the highest level that a message crosses
  PerLevel<std::vector<Hop>> routes_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::uint32_t order_ = 0;
  Seconds now_{};
  Seconds end_{};
};

void count_bytes(const Graph& graph, const Topology& topology, const Model& model, double chunk_bytes,
                 Simulation& result) {
  PerLevel<double> shares{};
  for (const Level level : kAllLevels) shares[level] = model.across(level).wire_share;
  for (const Level level : topology.levels()) {
    std::vector<double> leaving(topology.domains(level));
    for (int rank = 0; rank < topology.size(); ++rank)
      for (const Edge edge : graph.programs[rank].edges)
        if (const Level highest = topology.level_between(rank, edge.rank);
            edge.start != Start::local && highest >= level)
          leaving[topology.domain_of(level, rank)] += shares[highest];
    result.bytes_leaving[level] = std::ranges::max(leaving) * chunk_bytes;
  }
  result.bytes_sent = result.bytes_leaving[Level::rank];
}

}  // namespace

std::optional<Simulation> simulate(const Algorithm& algorithm, const Topology& topology, const Model& model,
                                   const Scenario& scenario) {
  const std::optional<Graph> graph = build_graph(algorithm, topology, scenario.root, scenario.budget);
  if (!graph) return std::nullopt;

  const double chunk_bytes = scenario.bytes / graph->chunks;
  const std::uint64_t affordable = std::min(scenario.budget, kMostTiles) / graph->size;
  const auto tile = static_cast<double>(model.tiling(topology.most_ranks_on_a_host()).tile_for(chunk_bytes));
  const double tiles = std::max(1.0, std::min(std::ceil(chunk_bytes / tile), static_cast<double>(affordable)));
  Simulation result{.steps = graph->rounds, .tile_bytes = chunk_bytes / tiles};
  count_bytes(*graph, topology, model, chunk_bytes, result);
  Replay replay(*graph, topology, model.for_buffer(scenario.bytes), result.tile_bytes,
                static_cast<std::uint32_t>(tiles));
  result.time = replay.run(scenario.stragglers);
  return result;
}

}  // namespace tutti
