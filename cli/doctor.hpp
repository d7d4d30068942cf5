// What `tutti doctor` finds, and how it puts it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pairs.hpp"
#include "rpc/group.hpp"

namespace tutti::cli {

/// What one rank knows of itself and of its way to each peer.
struct Checkup {
  std::uint64_t cpus = 0;
  std::uint64_t quota_millicpus = 0;  // 0: there is none
  int ranks_per_cpu = 1;
  std::uint64_t cache_bytes = 0;
  std::uint64_t open_files = 0;  // the limits
  std::uint64_t locked_bytes = 0;
  std::vector<std::string> transports{};  // by peer; empty where no link is open
  std::vector<std::string> obstacles{};   // by peer; empty where it can be reached
};

auto fields(Like<Checkup> auto& it) {
  return std::tie(it.cpus, it.quota_millicpus, it.ranks_per_cpu, it.cache_bytes, it.open_files, it.locked_bytes,
                  it.transports, it.obstacles);
}

struct Software {
  std::string text;  // a section of the report
  std::vector<std::string> findings;
};

/// Runs Python and nvidia-smi. It takes a minute if PyTorch's backend has yet to be compiled.
Software examine_software(const Settings& settings);

/// Whom this rank cannot reach, and why.
std::string own_findings(const Group& group, const Checkup& own);

/// `checkups` are by rank.
std::string doctors_report(const Group& group, const std::vector<Checkup>& checkups,
                           const std::vector<PairSpeed>& speeds, const Software& software);

}  // namespace tutti::cli
