// Finds a job's hosts among the racks, zones and sites of its profile.
#pragma once

#include <vector>

#include "rpc/group.hpp"
#include "topology/stated_tree.hpp"

namespace tutti {

/// Writes them into the table of peers, which subgroups and survivors inherit. Hosts that the profile lacks are taken
/// to be together in one more domain, with a warning.
void locate_hosts(Group& group);

/// What a file should call each host of `topology`, which is the group's: names, or addresses where names repeat, or
/// else numbers.
std::vector<HostLabel> distinct_labels(const Group& group, const Topology& topology);

}  // namespace tutti
