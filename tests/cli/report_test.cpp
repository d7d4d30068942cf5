#include "report.hpp"

#include <gmock/gmock.h>

namespace tutti::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// Ring overtakes direct at the third of four sizes, by a fifth. That many of the eight points have this noise, the
/// largest first.
std::string page_with(int noisy_points, double noise) {
  Results results{.shape = {2, 1, 2}, .transport = "auto"};
  for (int size = 0; size < 4; ++size)
    for (const std::string algorithm : {"direct", "ring"})
      results.measurements.push_back(
          {.collective = Collective::all_reduce,
           .count = std::size_t{1024} << size,
           .algorithm = algorithm,
           .chosen = algorithm,
           .time = Seconds(((algorithm == "ring") == (size >= 2) ? 1e-6 : 1.2e-6) * (1 << size)),
           .noise = std::ssize(results.measurements) >= 8 - noisy_points ? noise : 0});
  return report(results_from_json(to_json(results, default_model(true)), "saved"), {}, default_model(true));
}

TEST(BenchReport, SaysWhenNoiseLeavesTheCrossoversWithoutMeaning) {
  EXPECT_THAT(page_with(8, 0.04), Not(HasSubstr("too noisy")));
  EXPECT_THAT(page_with(2, 0.5), Not(HasSubstr("too noisy")));
  EXPECT_THAT(page_with(3, 0.06), HasSubstr("too noisy for these crossovers to mean anything:</b> 3 of 8 points"));
}

TEST(BenchReport, MarksACrossoverThatIsWithinTheNoise) {
  EXPECT_THAT(page_with(8, 0.06), Not(HasSubstr("within the noise")));
  EXPECT_THAT(page_with(4, 0.15), HasSubstr("from 16 KiB<td>ring (within the noise)"));
}

}  // namespace
}  // namespace tutti::cli
