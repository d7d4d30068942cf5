// One stage for each level of the topology: direct within a host, and rings between hosts, racks and sites. An uplink
// carries each chunk no more often than if its domain were a single rank: 2(S-1)/S of the buffer for an all_reduce over
// S sites.
//
// A chunk's number has a digit for each stage, and each digit picks one of a domain's children. So every domain has one
// rank that owns the chunk. A stage runs among the owners in the children of one domain, and leaves the sum with the
// child that the digit picks. With ranks and hosts alone, the low digit is a row of this table:
//
//             host 0   host 1   host 2
//   row 0    rank 0 → rank 3 → rank 5
//   row 1    rank 1 → rank 4 → rank 5
//   row 2    rank 2 → rank 3 → rank 5
#include <algorithm>

#include "algorithms/algorithm.hpp"
#include "algorithms/direct.hpp"
#include "algorithms/ring.hpp"

namespace tutti {
namespace {

/// The same ring the other way round. Its links are then not those of the reduce_scatter before it, whose later tiles
/// would have to queue behind results that wait for the stages above.
Schedule reversed_ring_all_gather(const Team& ring) {
  const auto mirror = [&](int member) { return ring.size - 1 - member; };
  const Team reversed{mirror(ring.self), ring.size, [&](int member) { return ring.rank_of(mirror(member)); }};
  return renumbered(ring_all_gather(reversed), ring.size, mirror);
}

/// What a stage runs, by where it is.
struct Phase {
  TeamAlgorithm within_host;
  TeamAlgorithm between_hosts;
  int laps = 1;
  /// A ring above takes up chunks from this far behind its own onwards, so they are made ready in that order.
  int first_needed = 0;
};

constexpr Phase kReduceScatter{direct_reduce_scatter, ring_reduce_scatter, 1, 1};
constexpr Phase kAllReduce{direct_all_reduce, ring_all_reduce, 2};
constexpr Phase kAllGather{direct_all_gather, ring_all_gather};
constexpr Phase kAllGatherBack{direct_all_gather, reversed_ring_all_gather};

class Stages {
 public:
  /// With one block per rank, a chunk is the block of the rank that its digits lead to, if there is one. Otherwise all
  /// numbers are used.
  enum class Chunks : std::uint8_t { blocks, even_parts };

  Stages(int rank, const Topology& topology, Chunks chunks) : rank_(rank), topology_(topology), chunks_(chunks) {
    for (const Level level : topology.levels()) {
      const int radix = topology.most_siblings(level);
      if (radix == 1 && (topology.size() > 1 || level != Level::rank)) continue;
      stages_.push_back({level, radix, numbers_});
      numbers_ *= radix;
    }
    own_.resize(stages_.size());
    std::span<const int> ranks = topology.order();
    for (int stage = top(); stage >= 0; --stage) {
      own_[stage] = children(stage, ranks);
      const int domain = topology.domain_of(stages_[stage].level, rank);
      own_number_ += (domain - own_[stage].first) * stages_[stage].weight;
      ranks = topology.ranks_in(stages_[stage].level, domain);
    }
  }

  /// Folds up to the top stage, and runs `phase` there.
  Schedule up_to(const Phase& phase) const {
    const auto step = [&](int stage) {
      return stage == top() ? run(stage, phase) : partial(run(stage, kReduceScatter));
    };
    Schedule all = step(0);
    for (int stage = 1; stage <= top(); ++stage) all = then(std::move(all), step(stage));
    return all;
  }

  /// Hands down what `all` has left with the owners in the top stage.
  Schedule and_down(Schedule all) const {
    for (int stage = top() - 1; stage >= 0; --stage) all = then(std::move(all), run(stage, kAllGatherBack));
    return all;
  }

  Schedule at_top(const Phase& phase) const { return run(top(), phase); }

 private:
  struct Stage {
    Level level;  // of the children
    int radix;    // of its digit: the most children that a domain has
    int weight;   // of its digit, which is how many rows the stages below have
  };
  struct Children {
    int first = 0;
    int count = 0;
  };

  int top() const { return static_cast<int>(stages_.size()) - 1; }

  Children children(int stage, std::span<const int> ranks) const {
    const Level level = stages_[stage].level;
    return {topology_.domain_of(level, ranks.front()), topology_.domains_among(level, ranks)};
  }

  /// Follows the digits of `number` from `stage` down. Where a domain has fewer children, they are dealt the digits in
  /// turn, unless the way must be `exact`.
  int owner(int stage, std::span<const int> ranks, int number, bool exact = false) const {
    for (; stage >= 0; --stage) {
      const Children among = children(stage, ranks);
      const int digit = number / stages_[stage].weight % stages_[stage].radix;
      if (exact && digit >= among.count) return kNoChunk;
      ranks = topology_.ranks_in(stages_[stage].level, among.first + digit % among.count);
    }
    return ranks.front();
  }

  int chunk(int number) const {
    return chunks_ == Chunks::blocks ? owner(top(), topology_.order(), number, true) : number;
  }

  /// For each row that this rank owns and all values of the higher digits, as many chunks at a time as it has siblings.
  Schedule run(int stage, const Phase& phase) const {
    const Stage& here = stages_[stage];
    const Children siblings = own_[stage];
    const int self = topology_.domain_of(here.level, rank_) - siblings.first;
    const int column_weight = here.weight * here.radix, columns = numbers_ / column_weight;
    const int chunks = chunks_ == Chunks::blocks ? topology_.size() : numbers_;
    const bool is_ring = here.level >= Level::host;
    // Smaller rings wait for the largest, so that all ranks count the later rounds alike.
    Schedule all{.chunks = chunks, .rounds = is_ring ? phase.laps * (here.radix - 1) : 1};
    for (int row = 0; row < here.weight; ++row) {
      const auto owner_in = [&](int sibling) {
        return owner(stage - 1, topology_.ranks_in(here.level, siblings.first + sibling), row);
      };
      if (owner_in(self) != rank_) continue;
      const Schedule part = (is_ring ? phase.between_hosts : phase.within_host)({self, siblings.count, owner_in});
      for (int distance = phase.first_needed; distance < phase.first_needed + columns; ++distance) {
        const int column = (own_number_ / column_weight + columns - distance) % columns;
        for (int first = 0; first < here.radix; first += siblings.count) {
          const auto number = [&](int member) {
            const int digit = first + member;
            return digit < here.radix ? chunk(column * column_weight + digit * here.weight + row) : kNoChunk;
          };
          all = alongside(std::move(all), renumbered(part, chunks, number));
        }
      }
    }
    return all;
  }

  int rank_;
  const Topology& topology_;
  Chunks chunks_;
  std::vector<Stage> stages_;  // from the lowest up; a level at which no domain has siblings has none
  int numbers_ = 1;            // that the digits can make
  std::vector<Children> own_;  // by stage: this rank's domain and its siblings
  int own_number_ = 0;         // whose digits lead to this rank
};

Schedule reduce_scatter(int rank, const Topology& topology, int /*root*/) {
  return Stages(rank, topology, Stages::Chunks::blocks).up_to(kReduceScatter);
}

Schedule all_gather(int rank, const Topology& topology, int /*root*/) {
  const Stages stages(rank, topology, Stages::Chunks::blocks);
  return stages.and_down(stages.at_top(kAllGather));
}

Schedule all_reduce(int rank, const Topology& topology, int /*root*/) {
  const Stages stages(rank, topology, Stages::Chunks::even_parts);
  return stages.and_down(stages.up_to(kAllReduce));
}

/// One way through all stages. `folds` is as in Round.
Cost stages_cost(const Pricing& call, double folds) {
  const Shape& shape = call.shape();
  Cost total;
  double columns = 1;
  for (auto level = kAllLevels.rbegin(); level != kAllLevels.rend(); ++level) {
    if (!shape.has(*level) || shape.siblings(*level) == 1) continue;
    const auto siblings = static_cast<double>(shape.siblings(*level));
    const bool is_ring = *level >= Level::host;
    const Cost round = call.round({.bytes = call.bytes() / static_cast<double>(shape.ranks_in(*level)) / siblings,
                                   .folds = folds,
                                   .peers = is_ring ? 1 : siblings - 1,
                                   .messages = columns,
                                   .crossing = kEveryRank,
                                   .reach = *level});
    total += (is_ring ? siblings - 1 : 1) * round;
    columns *= siblings;
  }
  return total;
}

}  // namespace

Family hierarchical_family() {
  return {
      {Collective::reduce_scatter, "hierarchical", reduce_scatter,
       [](const Pricing& call) { return stages_cost(call, 1); }},
      {Collective::all_gather, "hierarchical", all_gather, [](const Pricing& call) { return stages_cost(call, 0); }},
      {Collective::all_reduce, "hierarchical", all_reduce,
       [](const Pricing& call) { return 2 * stages_cost(call, 0.5); }},
  };
}

}  // namespace tutti
