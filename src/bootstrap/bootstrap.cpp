#include "bootstrap/bootstrap.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/names.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/locate_hosts.hpp"
#include "bootstrap/session.hpp"
#include "rpc/protocol.hpp"
#include "rpc/secret.hpp"

namespace tutti {
namespace {

// The launcher's word, unless the caller has its own.
Launcher place_in_job(const Options& options) {
  const bool self_contained = options.rank && options.size && (options.store || !options.unique_id.empty());
  Launcher launcher = self_contained ? Launcher{} : detect_launcher();
  if (options.size && options.size != launcher.size) launcher.one_host = false;
  if ((options.size && options.size != launcher.size) || (options.rank && options.rank != launcher.rank))
    launcher.has_pmix = false;
  if (options.size) launcher.size = options.size;
  if (options.rank) launcher.rank = options.rank;

  if (!launcher.size && launcher.name.empty() && launcher.rank.value_or(0) == 0) launcher.size = 1;
  if (launcher.size == 1 && !options.rank && (options.size || !launcher.rank)) launcher.rank = 0;
  if (!launcher.size || !launcher.rank)
    refuse(
        "this process seems to be part of a job ({}), but its {} is not given. Set both RANK and WORLD_SIZE, or pass "
        "both to init. For a job of one rank, they are 0 and 1.",
        launcher.name.empty() ? "by init's options" : "by " + launcher.name, launcher.size ? "rank" : "size");
  if (*launcher.size < 1 || *launcher.size > kMostRanks)
    refuse("the size of the job is {}, but it must be from 1 to {}.", *launcher.size, kMostRanks);
  if (*launcher.rank < 0 || *launcher.rank >= *launcher.size)
    refuse("rank {} is out of range: a job of size {} has ranks 0 to {}.", *launcher.rank, *launcher.size,
           *launcher.size - 1);
  return launcher;
}

// `group` has its settings.
Group form_group(const Options& options, Group group, int job_rank, const std::function<void()>& check) {
  group.name = options.name;
  const Launcher launcher = place_in_job(options);
  group.rank = *launcher.rank;
  std::vector<PeerInfo> infos{own_peer_info(group.settings, group.rank)};
  infos.front().address.job_rank = job_rank;

  if (launcher.size > 1 || !options.unique_id.empty()) {
    const std::unique_ptr<RootLocator> locator = make_root_locator(options, launcher, group.settings);
    BootstrapSession session(*locator, group, *launcher.size, infos.front(), check);
    infos = session.run();
    group.settings.secret = session.endpoint()->secret();
    if (infos.size() > 1) group.endpoint = session.endpoint();
  }
  apply_peer_infos(infos, group);
  check_shared_settings(infos, group);
  check_addresses(group);
  locate_hosts(group);
  group.id = identity_of(group.endpoint ? group.peer(0).local_socket : random_token());
  return group;
}

[[noreturn]] void raise_in(const char* call, const Options& options, const Error& error) {
  Error(error.kind(), fmt::format("{} of group \"{}\": {}", call, options.name, error.what()), error.ranks()).raise();
}

}  // namespace

Group bootstrap(const Options& options, int job_rank) {
  try {
    Group group;
    group.settings = load_settings(options.settings);
    group.timeout_from_program = std::ranges::any_of(options.settings, [](const auto& setting) {
      return keyword(setting.first).ends_with("timeout") && !trim(setting.second).empty();
    });
    return form_group(options, std::move(group), job_rank, {});
  } catch (const Error& error) {
    raise_in("init", options, error);
  }
}

Group bootstrap(const Options& options, const Group& old, const std::function<void()>& check) {
  try {
    Group group;
    group.settings = old.settings;
    group.timeout_from_program = old.timeout_from_program;
    return form_group(options, std::move(group), -1, check);
  } catch (const Error& error) {
    raise_in("grow", options, error);
  }
}

}  // namespace tutti
