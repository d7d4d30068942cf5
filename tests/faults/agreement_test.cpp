// The agreement protocol on a simulated network. A failure names its seed; TEST_SEED=N replays that one alone.
#include "membership/agreement.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <random>

#include "support/sanitizers.hpp"
#include "support/seeds.hpp"

namespace tutti {
namespace {

using State = Agreement::State;

struct Weather {
  int deaths = 0;        // at most
  int loss_percent = 0;  // of messages; a lost one may still arrive much later
  bool partition = false;
};

// Time is in ticks. A message takes up to 10, a vote is given up after 25, and absent ranks after 600.
class Simulation {
 public:
  Simulation(std::uint64_t seed, const Weather& weather) : random_(seed), weather_(weather), size_(1 + below(7)) {
    for (int rank = 0; rank < size_; ++rank) {
      ranks.push_back({{rank, size_, {}}, static_cast<Intent>(below(3)), weather.partition && below(2) == 0});
      std::vector<int> suspects;
      for (int other = 0; other < size_ && weather.loss_percent > 0; ++other)
        if (below(3) == 0) suspects.push_back(other);
      later(below(100), [this, rank, suspects] { enter(rank, suspects); });
    }
    for (int left = below(weather.deaths + 1); left > 0; --left)
      later(below(2) == 0 ? below(250) : below(900), [this] { ranks[below(size_)].dead = true; });
    cut_from_ = below(2) == 0 ? 0 : below(200);
    cut_until_ = below(2) == 0 ? kEnd : below(1500);
  }

  void run() {
    while (!events_.empty() && now_ < kEnd) {
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
      ASSERT_NO_FATAL_FAILURE(check_that_the_living_agree());
    }
  }

  struct Rank {
    Agreement agreement;
    Intent intent;
    bool far_side;
    bool dead = false;
    int overdue_at = 0;
    int round = 0;
    std::size_t asked = 0;
    std::map<int, Vote> votes{};
  };
  std::deque<Rank> ranks;

 private:
  static constexpr int kEnd = 5000;

  int below(int limit) { return static_cast<int>(random_() % limit); }
  void later(int ticks, std::function<void()> event) { events_.emplace(now_ + ticks, std::move(event)); }

  void carry(int from, int to, std::function<void()> arrival) {
    if (ranks[from].far_side != ranks[to].far_side && now_ >= cut_from_ && now_ < cut_until_) return;
    const bool lost = below(100) < weather_.loss_percent;
    if (!lost || below(2) == 0) later(lost ? below(400) : 1 + below(10), std::move(arrival));
  }

  void enter(int rank, const std::vector<int>& suspects) {
    ranks[rank].overdue_at = now_ + 600;
    ranks[rank].agreement.enter(ranks[rank].intent, suspects);
    begin_round(rank);
  }

  void begin_round(int rank) {
    Rank& self = ranks[rank];
    if (self.dead) return;
    if (self.agreement.state() == State::outnumbered && below(2) == 0)
      later(below(100), [this, rank] { enter(rank, {}); });
    if (self.agreement.state() != State::working) return;
    const Agreement::Round round = self.agreement.next();
    const int number = ++self.round;
    self.votes.clear();
    self.asked = round.ranks.size();
    const int pause = round.repeated ? below(30) : 0;
    for (const int other : round.ranks) later(pause, [=, this] { ask(rank, other, number, round.message); });
    later(pause + (round.ranks.empty() ? 0 : 25), [=, this] { end_round(rank, number); });
  }

  void ask(int rank, int other, int number, const PaxosMessage& message) {
    if (ranks[rank].dead) return;
    carry(rank, other, [=, this] {
      const Vote vote = ranks[other].dead ? Vote{Vote::Kind::dead} : ranks[other].agreement.answer(message);
      carry(other, rank, [=, this] {
        if (ranks[rank].round != number) return;
        ranks[rank].votes[other] = vote;
        if (ranks[rank].votes.size() == ranks[rank].asked) end_round(rank, number);
      });
    });
  }

  void end_round(int rank, int number) {
    Rank& self = ranks[rank];
    if (self.dead || self.round != number) return;
    ++self.round;
    self.agreement.count(self.votes, now_ >= self.overdue_at);
    begin_round(rank);
  }

  void check_that_the_living_agree() {
    const Proposal* first = nullptr;
    for (const Rank& rank : ranks) {
      if (rank.dead || rank.agreement.state() != State::decided) continue;
      if (first == nullptr) first = &rank.agreement.decision();
      ASSERT_TRUE(first->same_value(rank.agreement.decision())) << "at tick " << now_;
    }
  }

  std::mt19937_64 random_;
  Weather weather_;
  int size_;
  int now_ = 0;
  int cut_from_ = 0;
  int cut_until_ = 0;
  std::multimap<int, std::function<void()>> events_;
};

TEST(Agreement, EverySurvivorIsInTheDecisionWhoeverDiesWhenever) {
  testing::for_seeds(testing::fewer_if_sanitized(3000), [](std::uint64_t seed) {
    Simulation simulation(seed, {.deaths = 4});
    simulation.run();
    for (int rank = 0; rank < std::ssize(simulation.ranks); ++rank) {
      const auto& self = simulation.ranks[rank];
      if (self.dead) continue;
      ASSERT_EQ(self.agreement.state(), State::decided) << "rank " << rank;
      EXPECT_EQ(std::ranges::count(self.agreement.decision().members, rank), 1);
      EXPECT_LE(self.agreement.decision().intent, self.intent);
    }
  });
}

TEST(Agreement, NoTwoLivingRanksDifferUnderPartitionsLossesAndDeaths) {
  int with_a_rank_left_behind = 0;
  testing::for_seeds(testing::fewer_if_sanitized(5000), [&](std::uint64_t seed) {
    Simulation simulation(seed,
                          {.deaths = 4, .loss_percent = static_cast<int>(seed % 4) * 10, .partition = seed % 3 > 0});
    simulation.run();
    with_a_rank_left_behind += std::ranges::any_of(simulation.ranks, [](const auto& rank) {
      return rank.agreement.state() == State::decided && rank.agreement.leaves_out_the_living();
    });
  });
  EXPECT_TRUE(with_a_rank_left_behind > testing::fewer_if_sanitized(500) || testing::replayed_seed())
      << with_a_rank_left_behind;
}

TEST(Agreement, OneSideOfAPartitionGoesOn) {
  testing::for_seeds(testing::fewer_if_sanitized(1000), [](std::uint64_t seed) {
    Simulation simulation(seed, {.partition = true});
    simulation.run();
    EXPECT_TRUE(
        std::ranges::any_of(simulation.ranks, [](auto& rank) { return rank.agreement.state() == State::decided; }));
  });
}

TEST(Agreement, ExcludedRanksAreNeitherAskedNorCounted) {
  Agreement agreement(2, 4, {0, 1, 3});
  agreement.enter(Intent::shrink, {});
  while (agreement.state() == State::working) {
    ASSERT_TRUE(agreement.next().ranks.empty());
    agreement.count({}, false);
  }
  EXPECT_EQ(agreement.decision().members, std::vector{2});
}

}  // namespace
}  // namespace tutti
