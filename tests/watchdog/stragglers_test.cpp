#include <gmock/gmock.h>

#include "support/seeds.hpp"
#include "watchdog/simulated_job.hpp"

namespace tutti::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Cause = Straggler::Cause;
using Names = std::set<std::pair<int, Cause>>;
using Step = std::function<void()>;

constexpr int kWorld = SimulatedJob::kWorld;
constexpr int kSteps = 300;
constexpr int kTrials = 20;

/// By the job's numbers, from all groups.
Names named(const SimulatedJob& job) {
  Names names;
  for (const auto& [id, findings] : job.findings())
    for (const Straggler& straggler : findings.stragglers) names.emplace(straggler.job_rank, straggler.cause);
  return names;
}

void repeat(int steps, const Step& step) {
  for (int done = 0; done < steps; ++done) step();
}

Step data_parallel(SimulatedJob& job, double time) {
  return [&job, time] {
    job.all_work(time);
    job.all_reduce(kWorld);
  };
}

Step tensor_and_data_parallel(SimulatedJob& job, double time) {
  const std::array groups = {job.add_group("tp", {0, 1}), job.add_group("tp", {2, 3}), job.add_group("dp", {0, 2}),
                             job.add_group("dp", {1, 3})};
  return [&job, time, groups] {
    job.all_work(time);
    for (const int group : groups) job.all_reduce(group);
  };
}

/// `between[k]` is the group of stages k and k + 1.
void pass(SimulatedJob& job, double time, bool forward, std::array<int, 3> between = {}) {
  for (int place = 0; place < 4; ++place) {
    const int stage = forward ? place : 3 - place, ahead = forward ? 1 : -1;
    if (place > 0) job.recv(between[std::min(stage, stage - ahead)], stage - ahead, stage);
    job.work(stage, time);
    if (place < 3) job.send(between[std::min(stage, stage + ahead)], stage, stage + ahead);
  }
}

Step pipeline_in(SimulatedJob& job, double time, std::array<int, 3> between) {
  return [&job, time, between] {
    for (const bool forward : {true, false}) repeat(4, [&] { pass(job, time / 8, forward, between); });
  };
}

Step pipeline(SimulatedJob& job, double time) { return pipeline_in(job, time, {}); }

Step pipeline_of_pairs(SimulatedJob& job, double time) {
  return pipeline_in(job, time, {job.add_group("a", {0, 1}), job.add_group("b", {1, 2}), job.add_group("c", {2, 3})});
}

Step pipeline_and_barrier(SimulatedJob& job, double time) {
  return [&job, time, stages = job.add_group("stages", {0, 1, 2, 3})] {
    pass(job, time, true, {stages, stages, stages});
    job.all_reduce(kWorld);
  };
}

Step one_way(SimulatedJob& job, double time) {
  return [&job, time] { pass(job, time, true); };
}

Step broadcasts(SimulatedJob& job, double time) {
  return [&job, time] {
    job.all_work(time);
    job.broadcast(kWorld, 0);
  };
}

struct Pattern {
  const char* name;
  Step (*make)(SimulatedJob&, double);
};

class Patterns : public ::testing::TestWithParam<Pattern> {
 protected:
  /// The trials have steps of 10 ms to 10 s.
  static Names play(std::uint64_t seed, std::optional<int> slow_rank, double jitter = 0.02) {
    SimulatedJob job(4, seed);
    job.jitter = jitter;
    if (slow_rank) job.speeds[*slow_rank] = 1 / 1.05;
    repeat(kSteps, GetParam().make(job, std::array{0.01, 0.03, 0.2, 1.0, 10.0}[seed % 5]));
    return named(job);
  }
};

INSTANTIATE_TEST_SUITE_P(, Patterns,
                         ::testing::Values(Pattern{"DataParallel", data_parallel},
                                           Pattern{"Subgroups", tensor_and_data_parallel},
                                           Pattern{"Pipeline", pipeline}, Pattern{"PipelineOfPairs", pipeline_of_pairs},
                                           Pattern{"PipelineAndBarrier", pipeline_and_barrier},
                                           Pattern{"OneWay", one_way}, Pattern{"Broadcasts", broadcasts}),
                         [](const auto& test) { return test.param.name; });

TEST_P(Patterns, ARankThatIsFivePercentSlowerIsNamedAlone) {
  int missed = 0;
  for_seeds(kTrials, [&](std::uint64_t seed) {
    const int slow = static_cast<int>(seed % 4);
    const Names names = play(seed, slow);
    if (names.empty()) return void(++missed);
    EXPECT_EQ(names, (Names{{slow, Cause::late}}));
  });
  EXPECT_LE(missed, 1);
}

TEST_P(Patterns, ASoundJobHasNoneHoweverItsStepsVary) {
  for_seeds(kTrials, [](std::uint64_t seed) { EXPECT_THAT(play(seed, {}, seed % 2 == 0 ? 0.02 : 0.2), IsEmpty()); });
}

TEST(LateRanks, TheCostIsTheTimeThatTheOthersLose) {
  SimulatedJob job(4, 0);
  job.speeds[1] = 0.8;
  job.transfer = 0.025;
  repeat(kSteps, data_parallel(job, 0.06));
  const std::vector<Straggler> stragglers = job.findings()[kWorld].stragglers;
  ASSERT_EQ(stragglers.size(), 1);
  EXPECT_NEAR(stragglers[0].share, 0.15, 0.01);  // 15 ms of every 100
  EXPECT_THAT(stragglers[0].description, HasSubstr("arrives late in group \"world\""));
}

TEST(LateRanks, AVictimIsToldFromTheCause) {
  SimulatedJob job(4, 0);
  job.speeds[3] = 0.9;
  repeat(kSteps, tensor_and_data_parallel(job, 0.02));
  auto findings = job.findings();
  const Slowdowns &cause = findings[2], &beside = findings[3];
  ASSERT_EQ(cause.stragglers.size(), 1);
  EXPECT_EQ(std::pair(cause.stragglers[0].rank, cause.stragglers[0].job_rank), std::pair(1, 3));
  EXPECT_THAT(beside.stragglers, IsEmpty());
  ASSERT_EQ(beside.victims.size(), 1);
  EXPECT_EQ(std::pair(beside.victims[0].rank, beside.victims[0].waits_in), std::pair(1, std::string("tp")));
  ASSERT_EQ(findings[kWorld].stragglers.size(), 1);  // though the world makes no calls
  EXPECT_EQ(findings[kWorld].stragglers[0].rank, 3);
}

TEST(LateRanks, TwoAmongManyAreBothNamedTheCostlierFirst) {
  SimulatedJob job(128, 0);
  job.speeds[17] = 0.9;
  job.speeds[99] = 0.8;
  repeat(100, data_parallel(job, 0.1));
  EXPECT_THAT(job.findings()[kWorld].stragglers,
              ElementsAre(::testing::Field(&Straggler::rank, 99), ::testing::Field(&Straggler::rank, 17)));
}

TEST(LateRanks, ARankIsNoLongerNamedOnceItHasRecovered) {
  SimulatedJob job(4, 0);
  job.speeds[2] = 0.9;
  repeat(3000, data_parallel(job, 0.02));
  std::swap(job.speeds[0], job.speeds[2]);
  repeat(500, data_parallel(job, 0.02));
  EXPECT_EQ(named(job), (Names{{0, Cause::late}}));
}

TEST(LateRanks, OneLongCheckpointNamesNobodyAndHidesNobody) {
  for (const int steps_since : {0, 3, 30, 100})
    for (const double speed : {1.0, 0.95}) {
      SimulatedJob job(4, 0);
      job.speeds[1] = speed;
      repeat(kSteps, data_parallel(job, 0.02));
      job.work(0, 30);
      repeat(steps_since + 1, data_parallel(job, 0.02));
      EXPECT_EQ(named(job), (speed < 1 ? Names{{1, Cause::late}} : Names{})) << steps_since;
    }
}

TEST(LateRanks, LatenessOnceInAStepOfManyCallsIsFound) {
  SimulatedJob job(4, 0);
  repeat(40, [&] {
    job.work(2, 0.25);
    repeat(50, data_parallel(job, 0.1));
  });
  EXPECT_EQ(named(job), (Names{{2, Cause::late}}));
}

TEST(LateRanks, ARankWithLittleToDoMakesNoOtherLate) {
  for (const auto make : {data_parallel, pipeline, pipeline_of_pairs})
    for (const int light : {0, 1, 3}) {
      SimulatedJob job(4, 0);
      job.speeds[light] = 2;
      repeat(kSteps, make(job, 0.05));
      EXPECT_THAT(named(job), IsEmpty()) << light;
    }
}

TEST(LateRanks, RanksThatWaitForEachOtherDoNotBlameTheRest) {
  SimulatedJob job(5, 0);
  repeat(kSteps, [&] {
    job.work(0, 0.04);  // only reports to rank 1
    job.send(kWorld, 0, 1);
    job.work(4, 0.04);  // makes no calls
    for (const auto& [from, to] : {std::pair(1, 2), std::pair(2, 3), std::pair(3, 1)}) {
      job.work(from, 0.02);
      job.send(kWorld, from, to);
      job.recv(kWorld, from, to);
    }
  });
  EXPECT_THAT(named(job), IsEmpty());
}

TEST(LateRanks, StagesThatOverlapTheirGradientsUnequallyAreNotBlamed) {
  SimulatedJob job(4, 0);
  const std::array pipelines = {job.add_group("pp", {0, 1}), job.add_group("pp", {2, 3})};
  const std::array replicas = {job.add_group("dp", {0, 2}), job.add_group("dp", {1, 3})};
  repeat(kSteps, [&] {
    job.all_work(0.05);
    job.all_reduce(replicas[0], 0.02);
    job.all_reduce(replicas[1]);
    for (const int group : pipelines) job.all_reduce(group);
  });
  EXPECT_THAT(named(job), IsEmpty());
}

TEST(LateRanks, ThreadsThatListenForCommandsBlameAndHideNobody) {
  for (const auto& [speed, by_broadcast] : {std::pair{1.0, false}, {0.9, false}, {1.0, true}, {0.9, true}}) {
    SimulatedJob job(4, 0);
    const int commands = job.add_group("commands", {0, 1, 2, 3});
    job.speeds[2] = speed;
    repeat(kSteps, data_parallel(job, 0.02));
    std::vector<Timing> timings = job.timings();
    for (int rank = 0; rank < 4; ++rank) {
      GroupTiming& listening = timings[rank][commands];
      listening.age = timings[rank][kWorld].age;
      for (const Interval& step : timings[rank][kWorld].intervals) {
        const std::uint64_t waited = rank == 0 ? 0 : step.length * 999 / 1000;
        listening.intervals.push_back({step.length, step.weight, waited});
        listening.intervals.back().*(by_broadcast ? &Interval::collectives : &Interval::messages) = step.collectives;
        if (rank > 0 && !by_broadcast) listening.intervals.back().peers = {{0, 0, step.collectives, waited}};
      }
    }
    std::vector<int> ranks;
    auto findings = find_stragglers(job.world(), timings);
    for (const Straggler& straggler : findings[kWorld].stragglers) ranks.push_back(straggler.rank);
    EXPECT_EQ(ranks, speed < 1 ? std::vector{2} : std::vector<int>{});
  }
}

TEST(LateRanks, MicrosecondsBetweenCallsAreNoLateness) {
  SimulatedJob job(2, 0);
  job.speeds[0] = 0.5;
  job.transfer = 50e-6;
  repeat(20000, data_parallel(job, 5e-6));
  EXPECT_THAT(named(job), IsEmpty());
}

TEST(LateRanks, AGroupIsNotJudgedWithoutAllItsRanks) {
  SimulatedJob job(4, 0);
  job.speeds[2] = 0.5;
  repeat(kSteps, data_parallel(job, 0.02));
  std::vector<Timing> timings = job.timings();
  timings[0].clear();
  EXPECT_THAT(find_stragglers(job.world(), timings), IsEmpty());
}

using Edges = std::vector<std::pair<int, int>>;

/// Each host's link is shared evenly among its flows of one direction, and a flow gets the lesser of its two shares.
Names send_over(const Edges& edges, const std::vector<double>& links, std::uint64_t seed,
                const std::function<double(int from, int to)>& limit = {}, int late_receiver = -1) {
  SimulatedJob job(static_cast<int>(links.size()), seed);
  job.transfer = 0.05;
  repeat(kSteps, [&] {
    data_parallel(job, 0.02)();
    for (const auto& [from, to] : edges) {
      const double out = links[from] / static_cast<double>(std::ranges::count(edges, from, &Edges::value_type::first));
      const double in = links[to] / static_cast<double>(std::ranges::count(edges, to, &Edges::value_type::second));
      job.flow(from, to, 1e6, 1e8 * std::min({out, in, limit ? limit(from, to) : 1}), to == late_receiver ? 0.03 : 0);
    }
  });
  return named(job);
}

Edges both_ways(Edges edges) {
  for (const auto& [from, to] : Edges(edges)) edges.emplace_back(to, from);
  return edges;
}

const Edges kRing = {{0, 1}, {1, 2}, {2, 3}, {3, 0}};
const Edges kAllPairs = both_ways({{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}});

TEST(SlowLinks, AHostAtHalfRateIsNamedAlone) {
  for_seeds(4, [](std::uint64_t slow) {
    std::vector<double> links(4, 1);
    links[slow] = 0.5;
    for (const Edges& edges : {kRing, kAllPairs, both_ways(kRing)})
      EXPECT_EQ(send_over(edges, links, slow), (Names{{slow, Cause::link}}));
  });
}

TEST(SlowLinks, FlowsThatShareALinkByDesignAreNotBlamed) {
  const Edges star = {{0, 1}, {0, 2}, {0, 3}, {0, 4}, {0, 5}, {0, 6}};
  const Edges tree = {{0, 1}, {0, 2}, {1, 3}, {1, 4}, {2, 5}, {5, 6}};
  const Edges scatter_and_ring = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {2, 3}, {3, 1}};
  const Edges two_servers = both_ways({{0, 2}, {0, 3}, {0, 4}, {0, 5}, {1, 2}, {1, 3}, {1, 4}, {1, 5}});
  for (const Edges& edges :
       {kRing, kAllPairs, star, both_ways(star), tree, both_ways(tree), scatter_and_ring, two_servers})
    EXPECT_THAT(send_over(edges, std::vector<double>(7, 1), 0), IsEmpty());
}

TEST(SlowLinks, NoHostIsBlamedForTheLinkBetweenTwoSites) {
  for (const Edges& edges : {kRing, kAllPairs})
    EXPECT_THAT(send_over(edges, {1, 1, 1, 1}, 0, [](int from, int to) { return from / 2 == to / 2 ? 1 : 0.1; }),
                IsEmpty());
}

TEST(SlowLinks, OfTwoHostsNeitherIsBlamed) { EXPECT_THAT(send_over(both_ways({{0, 1}}), {1, 0.5}, 0), IsEmpty()); }

TEST(SlowLinks, ARootIsNotBlamedThoughTheFlowsThatWaitForItPassInBursts) {
  const Edges scatter_and_ring = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {2, 3}, {3, 1}};
  EXPECT_THAT(send_over(scatter_and_ring, {1, 4, 4, 4}, 0, [](int /*from*/, int /*to*/) { return 4; }), IsEmpty());
}

TEST(SlowLinks, ALateRankIsCalledLateThoughDataPilesUpAtIt) {
  SimulatedJob job(4, 0);
  job.speeds[1] = 0.5;
  job.transfer = 0.05;
  repeat(kSteps, [&] {
    data_parallel(job, 0.02)();
    for (const auto& [from, to] : kRing) job.flow(from, to, 1e6, from == 1 || to == 1 ? 5e7 : 1e8);
  });
  EXPECT_EQ(named(job), (Names{{1, Cause::late}}));
}

TEST(SlowLinks, AReceiverThatDoesNotReadHasNoSlowLink) {
  EXPECT_THAT(send_over({{0, 1}, {1, 2}, {0, 3}, {2, 3}}, {1, 1, 1, 2}, 0, {}, 3), IsEmpty());
}

TEST(Timings, AHistoryStaysShortAndKeepsItsSums) {
  std::vector<Interval> history;
  for (int added = 1; added <= 20000; ++added) {
    extend(history, {.length = 10, .waited = 3, .peers = {{.peer = added % 40, .sends = 1}}});
    ASSERT_LT(history.size(), Interval::kMostKept);
  }
  std::uint64_t weight = 0;
  for (const Interval& interval : history) {
    EXPECT_EQ(std::pair(interval.length, interval.waited), std::pair(10 * interval.weight, 3 * interval.weight));
    EXPECT_LE(interval.peers.size(), Interval::kMostPeers);
    weight += interval.weight;
  }
  EXPECT_GT(weight, 8192);
}

TEST(Timings, OneThatIsTooLongLosesItsOldestIntervalsAndOneThatMakesNoSenseIsDropped) {
  Timing timing = {{.id = 1, .size = 2}};
  for (std::uint64_t length = 1; length <= 100; ++length) timing[0].intervals.push_back({length});
  const std::string bytes = encode(timing, 200);
  EXPECT_LE(bytes.size(), 200);
  EXPECT_EQ(decode_timing(bytes).at(0).intervals.back().length, 100);
  timing[0].intervals[0].peers = {{.peer = 2}};
  EXPECT_THAT(decode_timing(pack(timing)), IsEmpty());
}

}  // namespace
}  // namespace tutti::testing
