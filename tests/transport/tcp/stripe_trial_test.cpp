#include "transport/tcp/stripe_trial.hpp"

#include <gtest/gtest.h>

namespace tutti {
namespace {

using Verdict = StripeTrial::Verdict;

class Trial : public ::testing::Test {
 protected:
  /// Sends at that rate until there is a verdict, or for 100 intervals.
  Verdict send(double megabytes_per_second, std::uint64_t backlog = 1 << 20, int intervals = 100) {
    for (int interval = 0; interval < intervals; ++interval) {
      time_ += std::chrono::milliseconds(20);
      acknowledged_ += static_cast<std::uint64_t>(megabytes_per_second * 2e4);
      const Verdict verdict =
          trial_.observe({time_, acknowledged_ + backlog, backlog, restriped_at_, held_by_receiver_});
      if (verdict != Verdict::none) return verdict;
    }
    return Verdict::none;
  }

  StripeTrial trial_;
  Instant time_;
  std::uint64_t restriped_at_ = 0;
  bool held_by_receiver_ = false;
  std::uint64_t acknowledged_ = 0;
};

TEST_F(Trial, LeavesAloneALinkThatKeepsUp) { EXPECT_EQ(send(100, 3000), Verdict::none); }

TEST_F(Trial, WaitsOutADeadPathAndASlowReceiver) {
  EXPECT_EQ(send(0), Verdict::none);
  ASSERT_EQ(send(30), Verdict::try_more);
  held_by_receiver_ = true;
  EXPECT_EQ(send(30), Verdict::none);
  held_by_receiver_ = false;
  EXPECT_EQ(send(120), Verdict::keep);
}

TEST_F(Trial, KeepsConnectionsThatPayOnceTheOldBacklogHasLeft) {
  ASSERT_EQ(send(30), Verdict::try_more);
  restriped_at_ = acknowledged_ + 12'000'000;
  ASSERT_EQ(send(30, 4 << 20, 20), Verdict::none);
  EXPECT_EQ(send(120), Verdict::keep);
  EXPECT_NEAR(trial_.rate_before(), 30e6, 1);
  EXPECT_NEAR(trial_.rate_after(), 120e6, 1);
}

TEST_F(Trial, IsNotMadeByALinkThatHasItsShareOfAnUplink) {
  trial_ = StripeTrial(10e6);
  ASSERT_EQ(send(4, 1 << 20, 20), Verdict::none);  // others have more for a while
  EXPECT_EQ(send(9), Verdict::has_its_share);
  trial_ = StripeTrial(10e6);
  EXPECT_EQ(send(4), Verdict::try_more);
}

TEST_F(Trial, GoesBackOnAFullLinkAndCanTryAgain) {
  ASSERT_EQ(send(5, 1 << 20, 4), Verdict::none);  // a brief hold-up does not lower the mark
  ASSERT_EQ(send(120), Verdict::try_more);
  EXPECT_EQ(send(125), Verdict::go_back);
  ASSERT_EQ(send(30), Verdict::try_more);
  EXPECT_EQ(send(120), Verdict::keep);
}

}  // namespace
}  // namespace tutti
