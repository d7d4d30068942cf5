#include "bootstrap/locate_hosts.hpp"

#include <algorithm>
#include <map>

#include "base/names.hpp"
#include "cost/profile.hpp"

namespace tutti {
namespace {

/// By host: its name, its addresses, and its name up to the first dot.
std::vector<std::vector<HostLabel>> labels_of(const Group& group, const Topology& topology) {
  std::vector<std::vector<HostLabel>> hosts(topology.hosts());
  for (int host = 0; host < topology.hosts(); ++host) {
    const PeerAddress& peer = group.peer(topology.ranks_on(host).front());
    const HostLabel full = keyword(peer.host_name), brief = full.substr(0, full.find('.'));
    hosts[host].push_back(full);
    std::ranges::transform(peer.addresses, std::back_inserter(hosts[host]), keyword);
    if (brief != full) hosts[host].push_back(brief);
  }
  return hosts;
}

/// A file may give the DNS domain that a host leaves out of its own name. It then must list that name only once.
void add_listed_names(std::span<const HostLabel> listed, std::vector<std::vector<HostLabel>>& hosts) {
  std::multimap<HostLabel, HostLabel> by_brief;
  for (const HostLabel& label : listed) by_brief.emplace(label.substr(0, label.find('.')), label);
  for (std::vector<HostLabel>& labels : hosts)
    if (by_brief.count(labels.front()) == 1) labels.push_back(by_brief.find(labels.front())->second);
}

}  // namespace

void locate_hosts(Group& group) {
  if (group.profile.empty()) return;
  const Profile profile = read_profile(group.profile, "TUTTI_PROFILE", default_model(true));
  const StatedTree& tree = profile.tree;
  const Topology flat = group.topology();
  if (flat.hosts() == 1 || std::ranges::none_of(kAboveHost, [&](Level level) { return tree.levels[level].count > 0; }))
    return;
  const LogLevel loudness = group.rank == 0 ? LogLevel::warn : LogLevel::trace;

  std::vector<std::vector<HostLabel>> hosts = labels_of(group, flat);
  if (tree.numbers_hosts()) {
    const auto stated = profile.topology ? profile.topology->hosts() : std::ssize(tree.listed_hosts());
    if (stated > 0 && stated != flat.hosts())
      return group.log()(loudness,
                         "TUTTI_PROFILE numbers {} hosts and this group has {}, so its racks, zones and sites are not "
                         "used. List the hosts by name.",
                         stated, flat.hosts());
    for (int host = 0; host < flat.hosts(); ++host) hosts[host] = {std::to_string(host)};
  } else {
    add_listed_names(tree.listed_hosts(), hosts);
  }

  const std::vector<Location> places = tree.locate(hosts);
  std::vector<std::string_view> unlisted;
  for (int host = 0; host < flat.hosts(); ++host) {
    if (std::ranges::any_of(kAboveHost, [&](Level level) { return places[host][level] == kUnlisted; }))
      unlisted.push_back(hosts[host].front());
    for (const int rank : flat.ranks_on(host))
      for (const Level level : kAboveHost) (*group.table)[group.rows[rank]].location[level] = places[host][level];
  }
  if (!unlisted.empty())
    group.log()(loudness,
                "TUTTI_PROFILE does not list {} of this group's {} hosts, such as {}. They are taken to be near each "
                "other and far from the rest. Add them, or run `tutti tune` on this job.",
                unlisted.size(), flat.hosts(), unlisted.front());
}

std::vector<HostLabel> distinct_labels(const Group& group, const Topology& topology) {
  const std::vector<std::vector<HostLabel>> hosts = labels_of(group, topology);
  std::map<HostLabel, int> holders;
  for (const auto& labels : hosts)
    for (const HostLabel& label : labels) ++holders[label];
  const auto is_distinct = [&](const HostLabel& label) {
    return holders[label] == 1 && label.find_first_not_of("0123456789") != HostLabel::npos;
  };
  std::vector<HostLabel> chosen;
  for (const auto& labels : hosts)
    if (const auto label = std::ranges::find_if(labels, is_distinct); label != labels.end()) chosen.push_back(*label);
  if (chosen.size() == hosts.size()) return chosen;

  chosen.assign(hosts.size(), {});
  for (int rank = 0, numbered = 0; rank < topology.size(); ++rank)
    if (HostLabel& label = chosen[topology.host_of(rank)]; label.empty()) label = std::to_string(numbered++);
  return chosen;
}

}  // namespace tutti
