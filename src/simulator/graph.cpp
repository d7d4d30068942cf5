#include "simulator/graph.hpp"

#include <algorithm>
#include <unordered_map>

namespace tutti {
namespace {

using Kind = Place::Kind;

/// A graph's size is guessed from no fewer than one in this many ranks, as the first few may be the busiest.
constexpr int kSample = 16;

/// For each step, the later steps of the same rank that read what it writes.
std::vector<std::pair<std::uint32_t, std::uint32_t>> local_readers(const Schedule& schedule) {
  std::vector<std::pair<std::uint32_t, std::uint32_t>> pairs;
  const auto slot = [](Place place) { return 2 * place.index + (place.kind == Kind::scratch ? 1 : 0); };
  const auto is_written = [](Place place) { return place.kind == Kind::output || place.kind == Kind::scratch; };
  std::vector<std::uint32_t> writers(2 * std::max<std::size_t>(schedule.chunks, schedule.steps.size()));
  for (std::uint32_t number = 0; number < schedule.steps.size(); ++number) {
    for (const Place source : schedule.steps[number].sources)
      if (is_written(source)) pairs.emplace_back(writers.at(slot(source)), number);
    for (const Place destination : schedule.steps[number].destinations)
      if (is_written(destination)) writers.at(slot(destination)) = number;
  }
  std::ranges::sort(pairs);
  return pairs;
}

/// The edges of messages do not yet say at which step they end.
Program program_of(const Schedule& schedule, int rank, const Topology& topology, std::vector<bool>& busy_rounds) {
  const auto readers = local_readers(schedule);
  auto reader = readers.begin();
  std::vector<bool> opened(kAllLevels.size() * schedule.rounds);  // by round and tier
  std::unordered_map<int, int> latest_round;                      // by peer
  busy_rounds.resize(std::max<std::size_t>(busy_rounds.size(), schedule.rounds));

  Program program;
  program.steps.reserve(schedule.steps.size());
  for (const Step& step : schedule.steps) {
    for (const Place destination : step.destinations) {
      if (destination.kind != Kind::peer) continue;
      const auto tier = static_cast<std::size_t>(topology.level_between(rank, destination.index));
      int& latest = latest_round.try_emplace(destination.index, -1).first->second;
      const Start further = latest == step.round ? Start::same_peer : Start::new_peer;
      auto is_open = opened.at(kAllLevels.size() * step.round + tier);
      program.edges.push_back({destination.index, 0, is_open ? further : Start::new_round});
      is_open = busy_rounds[step.round] = true;
      latest = step.round;
    }
    for (; reader != readers.end() && reader->first == program.steps.size(); ++reader)
      program.edges.push_back({rank, reader->second, Start::local});
    const auto awaited = std::ranges::count_if(step.sources, [](Place source) { return source.kind != Kind::input; });
    program.steps.push_back({static_cast<std::uint32_t>(program.edges.size()), static_cast<std::uint32_t>(awaited),
                             static_cast<std::uint32_t>(step.sources.size() - 1)});
  }
  program.edges.shrink_to_fit();
  return program;
}

/// The steps that take a rank's messages: the highest sender's last message first.
std::vector<std::uint32_t> takers_of(const Schedule& schedule) {
  std::vector<std::pair<int, std::uint32_t>> messages;
  for (std::uint32_t number = 0; number < schedule.steps.size(); ++number)
    for (const Place source : schedule.steps[number].sources)
      if (source.kind == Kind::peer) messages.emplace_back(source.index, number);
  std::ranges::sort(messages);
  std::vector<std::uint32_t> takers(messages.size());
  std::ranges::transform(messages, takers.rbegin(), &std::pair<int, std::uint32_t>::second);
  return takers;
}

}  // namespace

std::optional<Graph> build_graph(const Algorithm& algorithm, const Topology& topology, int root,
                                 std::uint64_t largest) {
  Graph graph;
  std::vector<std::vector<std::uint32_t>> takers;
  std::vector<bool> busy_rounds;
  for (int rank = 0; rank < topology.size(); ++rank) {
    const Schedule schedule = algorithm.schedule(rank, topology, root);
    const Program& program = graph.programs.emplace_back(program_of(schedule, rank, topology, busy_rounds));
    takers.push_back(takers_of(schedule));
    graph.chunks = schedule.chunks;
    graph.size += std::max(program.steps.size(), program.edges.size());
    if (graph.size * topology.size() / std::max(rank + 1, topology.size() / kSample) > largest) return std::nullopt;
  }
  graph.rounds = static_cast<int>(std::count(busy_rounds.begin(), busy_rounds.end(), true));

  for (Program& program : graph.programs) {
    for (Edge& edge : program.edges) {
      if (edge.start == Start::local) continue;
      edge.step = takers[edge.rank].back();
      takers[edge.rank].pop_back();
    }
  }
  return graph;
}

}  // namespace tutti
