#include "job.hpp"

#include "bootstrap/launcher.hpp"
#include "command.hpp"
#include "communicator/member.hpp"
#include "engine/planner.hpp"
#include "launch.hpp"

namespace tutti::cli {

int run_job(const JobCommand& job) {
  const bool asked = !job.ranks_flag.empty();
  const int ranks = asked ? parse_integer("-n", job.ranks_flag, 1, kMostLocalRanks) : job.default_ranks;
  const Launcher launcher = detect_launcher();
  const bool own_ranks = launcher.name.empty() || (asked && launcher.size.value_or(1) == 1);
  if (!own_ranks && asked && launcher.size != ranks)
    refuse("-n asks for {} ranks, but a launcher has started {}. Leave -n out.", ranks, launcher.size.value_or(1));
  const auto rank_main = [&](int /*rank*/) {
    Communicator world = init({.settings = {{"COMPRESSION", "none"}}});  // the commands check results exactly
    if (!own_ranks && world.rank() == 0) job.prepare(shape_of(topology_of(world)));
    const int code = job.body(world);
    world.barrier();
    return code;
  };
  if (!own_ranks) return rank_main(0);
  job.prepare({ranks, 1, ranks});
  return launch({.ranks = ranks}, rank_main);
}

Topology topology_of(const Communicator& group) {
  return model_in_use(group).tiers_of(group.member().group().topology());
}

Model untuned_model(const Communicator& group) {
  Group facts = group.member().group();
  facts.profile.clear();
  return model_of(facts);
}

Model model_in_use(const Communicator& group) { return model_of(group.member().group()); }

}  // namespace tutti::cli
