#include "engine/port_codec.hpp"

#include <gtest/gtest.h>

#include "algorithms/algorithm.hpp"
#include "base/names.hpp"
#include "communicator/arguments.hpp"
#include "engine/executor.hpp"
#include "engine/simulated_links.hpp"
#include "reduce/floats.hpp"
#include "support/seeds.hpp"

namespace tutti::testing {
namespace {

using enum Collective;

constexpr std::size_t kTile = 256;  // two to four blocks

/// One call, whose ranks take turns at random. Any of its links may be compressed, whatever the hosts.
class CodedCall {
 public:
  CodedCall(std::uint64_t seed, const Algorithm& algorithm)
      : random_(seed), algorithm_(algorithm), ranks_(2 + below(7)), network_(size(), seed) {
    const Topology topology = any_topology();
    const std::uint64_t pairs = random_() | (below(2) == 0 ? ~std::uint64_t{0} : 0);
    for (int number = 0; number < size(); ++number) {
      PortCodec codec{compression, {}};
      for (int peer = 0; peer < size(); ++peer)
        codec.peers.push_back((pairs >> (8 * std::min(number, peer) + std::max(number, peer))) % 2 == 1);
      start(number, algorithm.schedule(number, topology, root_), codec);
    }
  }

  /// Whether all ranks finish.
  bool run() {
    const auto finished = [](const Rank& rank) { return rank.executor.finished(); };
    for (int idle = 0; idle < 400 * size() && !std::ranges::all_of(ranks_, finished); ++idle)
      if (Rank& rank = ranks_[below(size())]; !finished(rank) && rank.executor.advance()) idle = 0;
    return std::ranges::all_of(ranks_, finished) && network_.drained();
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  bool has_output(int rank) const { return rank == root_ || (collective() != reduce && collective() != gather); }
  Bytes output(int rank) const {
    const Output& output = ranks_[rank].call.output;
    const auto* const begin = static_cast<const std::byte*>(output.data);
    return {begin, begin + output.count * size_of(type)};
  }

  Floats exact(int rank) const {
    Floats values(blocks_out() * count_);
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::size_t at = first_for(rank) + index % count_;
      if (!reduces(collective())) values[index] = ranks_[blocks_out() > 1 ? index / count_ : root_].input[at];
      for (int from = 0; from < size() && reduces(collective()); ++from)
        values[index] += ranks_[from].input[at] / divisor();
    }
    return values;
  }

  /// A rank's output, and what all ranks say that they lost of it.
  Floats with_residuals(int rank) const {
    Floats values = to_floats(output(rank), type);
    for (const Rank& from : ranks_)
      for (std::size_t index = 0; index < count_; ++index)
        values[index] += from.residual[first_for(rank) + index] / divisor();
    return values;
  }

  std::string describe() const {
    return fmt::format("{} by {} of {} x {} as {}, {} ranks{}", name(collective()), algorithm_.name, count_, name(type),
                       name(compression), size(), in_place_ ? ", in place" : "");
  }

 private:
  struct Rank {
    Floats input, residual;
    Bytes memory;
    Call call;
    Plan plan;
    Executor executor;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  Topology any_topology() {
    const std::size_t hosts = 1 + below(5), sites = 1 + below(2), sockets = 1 + below(2);
    std::vector<Location> locations(size());
    for (Location& location : locations) {
      location = {.host = static_cast<int>(below(hosts)), .socket = static_cast<int>(below(sockets))};
      location.site = location.host % static_cast<int>(sites);
    }
    return Topology(locations);
  }
  Collective collective() const { return algorithm_.collective; }
  float divisor() const { return op_ == Op::avg ? static_cast<float>(size()) : 1; }
  std::size_t blocks_in() const {
    return collective() == scatter || collective() == reduce_scatter || collective() == all_to_all ? size() : 1;
  }
  std::size_t blocks_out() const {
    return collective() == gather || collective() == all_gather || collective() == all_to_all ? size() : 1;
  }
  std::size_t first_for(int rank) const { return blocks_in() > 1 ? rank * count_ : 0; }

  void start(int number, const Schedule& schedule, const PortCodec& codec) {
    Rank& rank = ranks_[number];
    const Bytes given = to_bytes(normal_floats(blocks_in() * count_, random_()), type);
    rank.input = to_floats(given, type);
    rank.residual.resize(rank.input.size());
    const std::size_t block = count_ * size_of(type), own = number * block;
    const std::size_t input = in_place_ && blocks_out() > blocks_in() ? own : 0;
    const std::size_t output = !in_place_ ? given.size() : blocks_in() > blocks_out() ? own : 0;
    rank.memory.resize(std::max(input + given.size(), output + blocks_out() * block));
    std::ranges::copy(given, &rank.memory[input]);
    rank.call = {.collective = collective(),
                 .input = {&rank.memory[input], rank.input.size(), type},
                 .output = {&rank.memory[output], blocks_out() * count_, type},
                 .reduction = op_,
                 .root = root_};

    CheckedCall checked = check(rank.call, number, size());
    if (reduces(collective())) checked.residual = rank.residual.data();
    PlanContext context{number, size(), std::vector<bool>(size()), 1024, {kTile, kTile}};
    if (count_ % 3 == 0) context.tiles_per_turn *= 2;
    rank.plan = compile(schedule, checked, context, codec);
    bind(rank.plan, checked, context);
    while (!connect(rank.plan, network_.links(number), Lane::collective)) continue;
    rank.executor.start(rank.plan, {rank.call.input.data, rank.call.output.data, 1});
  }

  std::mt19937_64 random_;
  const Algorithm& algorithm_;
  std::deque<Rank> ranks_;
  SimulatedNetwork network_;
  const std::size_t count_ = 1 + below(blocks_in() * blocks_out() > 1 ? 400 : 2000);
  const bool in_place_ = below(2) == 0;
  const int root_ = has_root(collective()) ? static_cast<int>(below(size())) : 0;
  const Op op_ = reduces(collective()) && below(2) == 0 ? Op::avg : Op::sum;

 public:
  const Compression compression = std::array{Compression::bf16, Compression::fp8, Compression::int8}[below(3)];
  const DataType type = std::array{DataType::float32, DataType::bfloat16,
                                   DataType::float16}[compression == Compression::bf16 ? 0 : below(3)];
};

TEST(PortCodec, EveryAlgorithmGivesAllRanksTheSameBitsOverAnyMixOfLinks) {
  int lossy = 0;
  for_seeds(350, [&](std::uint64_t seed) {
    const Algorithm& algorithm = algorithms()[seed % algorithms().size()];
    if (algorithm.repeats_folds) return;
    const Collective collective = algorithm.collective;
    CodedCall call(seed, algorithm);
    SCOPED_TRACE(call.describe());
    ASSERT_TRUE(call.run());
    for (int rank = 0; rank < call.size(); ++rank) {
      if (!call.has_output(rank)) continue;
      if (collective == all_reduce || collective == broadcast || collective == all_gather) {
        ASSERT_TRUE(call.output(rank) == call.output(0)) << "rank " << rank;
      }
      const Floats exact = call.exact(rank);
      if (exact.size() < kBlockElements) continue;  // too few for their errors to average out
      const double error = relative_error(to_floats(call.output(rank), call.type), exact);
      lossy += error > 1e-3 ? 1 : 0;
      ASSERT_LT(error, call.compression == Compression::bf16   ? 0.006
                       : call.compression == Compression::int8 ? 0.03
                                                               : 0.1);
      if (reduces(collective) && call.type == DataType::float32) {
        ASSERT_LT(relative_error(call.with_residuals(rank), exact), 1e-6) << "rank " << rank;
      }
    }
  });
  EXPECT_TRUE(lossy > 500 || replayed_seed()) << lossy;
}

}  // namespace
}  // namespace tutti::testing
