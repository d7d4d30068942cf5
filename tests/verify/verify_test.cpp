// The verifier must reject each kind of wrong schedule, and for the right reason.
#include "verify/verify.hpp"

#include <gmock/gmock.h>
#include <tutti/errors.hpp>

#include <functional>

#include "support/algorithms.hpp"

namespace tutti {
namespace {

using enum Collective;
using ::testing::HasSubstr;

std::string fault_of(const std::vector<Schedule>& schedules, const Claim& claim) {
  try {
    verify(schedules, claim);
    return "";
  } catch (const InvalidArgument& fault) {
    return fault.what();
  }
}

std::vector<Schedule> real(Collective collective, std::string_view name, int ranks) {
  std::vector<Schedule> schedules(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    schedules[rank] = testing::find_algorithm(collective, name).schedule(rank, Topology::uniform(ranks, 1), 0);
  return schedules;
}

/// Two ranks that do the same.
std::vector<Schedule> pair(int chunks, const std::function<void(Schedule&, int self, Place other)>& write) {
  std::vector<Schedule> schedules(2, {chunks});
  for (const int self : {0, 1}) write(schedules[self], self, peer(1 - self));
  return schedules;
}

TEST(Verifier, RejectsADroppedShare) {
  auto ring = real(all_reduce, "ring", 4);
  ring[2].steps[1].sources.pop_back();
  EXPECT_THAT(fault_of(ring, {all_reduce}), HasSubstr("output 0 gets only the shares of ranks 0-1, 3"));
}

TEST(Verifier, RejectsADoubledShare) {
  auto ring = real(all_reduce, "ring", 4);
  ring[2].steps[1].sources.push_back(input(0));
  EXPECT_EQ(fault_of(ring, {all_reduce}), "step 1 of rank 2 is wrong: it counts rank 2's share of chunk 0 twice");
}

TEST(Verifier, RejectsReceivingBeforeSending) {
  const auto schedules = pair(2, [](Schedule& schedule, int self, Place other) {
    schedule.from(other).to(output(other.index));
    schedule.from(input(self)).to(output(self), other);
  });
  EXPECT_THAT(fault_of(schedules, {all_gather}),
              HasSubstr("deadlock:\n  step 0 of rank 0 waits for a message from rank 1"));
}

TEST(Verifier, RejectsWhatOnlyUnboundedLinksWouldAllow) {
  const auto send_all_first = [](int chunks) {
    return pair(chunks, [=](Schedule& schedule, int self, Place other) {
      for (int chunk = 0; chunk < chunks; ++chunk) schedule.from(input(chunk)).to(other);
      for (int chunk = 0; chunk < chunks; ++chunk)
        schedule.from(self == 0 ? Places{input(chunk), other} : Places{other, input(chunk)}).to(output(chunk));
    });
  };
  EXPECT_EQ(fault_of(send_all_first(kMessagesInFlight), {all_reduce}), "");
  EXPECT_THAT(fault_of(send_all_first(kMessagesInFlight + 1), {all_reduce}), HasSubstr("room on its link to rank 1"));
}

TEST(Verifier, KeepsTheRoomOfAMulticastUntilItsLastReader) {
  // Rank 2 reads chunk 0 only after it has chunk 2 from rank 1, which needs the room that chunk 0 still holds.
  const auto broadcast_with = [](bool multicast) {
    std::vector<Schedule> ranks(3, {3});
    if (multicast) ranks[0].from(input(0)).to(output(0), peer(1), peer(2));
    if (!multicast)
      for (const int to : {1, 2}) ranks[0].from(input(0)).to(output(0), peer(to));
    for (const int chunk : {1, 2}) ranks[0].from(input(chunk)).to(output(chunk), peer(1));
    for (const int chunk : {0, 1, 2}) ranks[1].from(peer(0)).to(output(chunk));
    for (const int chunk : {1, 2}) ranks[1].from(output(chunk)).to(peer(2));
    for (const int chunk : {1, 2}) ranks[2].from(peer(1)).to(output(chunk));
    ranks[2].from(peer(0)).to(output(0));
    return ranks;
  };
  EXPECT_EQ(fault_of(broadcast_with(false), {broadcast}), "");
  EXPECT_THAT(fault_of(broadcast_with(true), {broadcast}), HasSubstr("rank 0 waits for room on its link to rank 1"));
}

TEST(Verifier, RejectsWhatBreaksInPlace) {
  auto schedules = real(all_to_all, "pairwise", 2);
  std::swap(schedules[1].steps[0], schedules[1].steps[1]);
  EXPECT_THAT(fault_of(schedules, {all_to_all}), HasSubstr("in place, chunk 0 of its input has been overwritten"));
}

TEST(Verifier, RejectsRanksThatFoldInDifferentOrders) {
  const auto schedules = pair(1, [](Schedule& schedule, int /*self*/, Place other) {
    schedule.from(input(0)).to(other);
    schedule.from(input(0), other).to(output(0));
  });
  EXPECT_THAT(fault_of(schedules, {all_reduce}), HasSubstr("their bits may differ"));
}

TEST(Verifier, RejectsAFalseClaimOfRankOrder) {
  const Claim claim{all_reduce, 0, Trait::rank_order};
  EXPECT_EQ(fault_of(real(all_reduce, "direct", 3), claim), "");
  EXPECT_THAT(fault_of(real(all_reduce, "ring", 2), claim), HasSubstr("not one fold in rank order"));
  // In rank order, but with a rounding after each step.
  EXPECT_THAT(fault_of(real(all_reduce, "recursive_doubling", 4), claim), HasSubstr("not one fold in rank order"));
}

TEST(Verifier, RejectsARelayThatDoesNotSaySo) {
  EXPECT_THAT(fault_of(real(all_to_all, "bruck", 4), {all_to_all}), HasSubstr("whose size it need not know"));
}

TEST(Verifier, RejectsAMessageTakenForAnotherSize) {
  auto ring = real(all_gather, "ring", 3);
  ring[0].steps[1].chunk = 1;
  EXPECT_THAT(fault_of(ring, {all_gather}), HasSubstr("takes chunk 2 to have the size of chunk 1"));
}

TEST(Verifier, RejectsAFoldThatCompletesAValueOutsideTheOutput) {
  auto schedules = real(reduce, "direct", 2);
  schedules[0].steps[0].destinations = {scratch(0)};
  schedules[0].from(scratch(0)).to(output(0));
  EXPECT_THAT(fault_of(schedules, {reduce}), HasSubstr("completes chunk 0 without writing the output"));
}

TEST(Verifier, RejectsAnotherRanksShareCopiedIntoTheOutput) {
  auto schedules = real(reduce, "direct", 2);
  schedules[0].steps[0].sources = {peer(1)};
  schedules[0].from(output(0), input(0)).to(output(0));
  EXPECT_THAT(fault_of(schedules, {reduce}), HasSubstr("output 0 gets only the shares of rank 1"));
}

TEST(Verifier, RejectsMalformedSteps) {
  const auto fault_with = [](const std::function<void(Schedule&)>& change) {
    auto schedules = real(gather, "direct", 3);
    change(schedules[1]);
    return fault_of(schedules, {gather});
  };
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(input(1)); }), HasSubstr("writes the input"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(output(1)); }), HasSubstr("output has no chunk 1"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(peer(0)); }), HasSubstr("names rank 0 twice"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(peer(1)); }), HasSubstr("not one of its peers"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(peer(2)); }), HasSubstr("never takes a message"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].to(scratch(-1)); }), HasSubstr("scratch has no chunk -1"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.steps[0].round = 1; }), HasSubstr("only rounds 0 to 0"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.round().steps[0].round = 1; }), HasSubstr("sends in round 1"));
  EXPECT_THAT(fault_with([](Schedule& one) { one.chunks = 2; }), HasSubstr("into 2 chunks, not 3"));
}

TEST(Verifier, RejectsEveryAlgorithmWithAnyOneStepLeftOut) {
  for (const Algorithm& algorithm : algorithms()) {
    const auto schedules = real(algorithm.collective, algorithm.name, 5);
    for (int rank = 0; rank < 5; ++rank) {
      for (int step = 0; step < std::ssize(schedules[rank].steps); ++step) {
        auto maimed = schedules;
        maimed[rank].steps.erase(maimed[rank].steps.begin() + step);
        EXPECT_NE(fault_of(maimed, {algorithm.collective, 0, algorithm.trait}), "")
            << name(algorithm.collective) << ' ' << algorithm.name << ", step " << step << " of rank " << rank;
      }
    }
  }
}

}  // namespace
}  // namespace tutti
