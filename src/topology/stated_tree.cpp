#include "topology/stated_tree.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"

namespace tutti {
namespace {

bool is_number(const HostLabel& label) { return label.find_first_not_of("0123456789") == HostLabel::npos; }

/// Which of `parts` equal parts an index falls in.
int part_of(std::int64_t index, std::int64_t total, std::int64_t parts) {
  return static_cast<int>(index * parts / total);
}

std::map<HostLabel, int> domains_by_label(Level level, const StatedDomains& stated) {
  std::map<HostLabel, int> domains;
  for (int domain = 0; domain < std::ssize(stated.hosts); ++domain)
    for (const HostLabel& label : stated.hosts[domain])
      if (!domains.emplace(label, domain).second) refuse("host {} is listed twice among the {}s.", label, name(level));
  return domains;
}

void check_nesting(std::span<const Location> places, std::span<const std::vector<HostLabel>> hosts, Level lower,
                   Level higher) {
  std::map<int, std::size_t> first_hosts;
  for (std::size_t host = 0; host < places.size(); ++host) {
    if (places[host][lower] == kUnlisted) continue;
    const std::size_t first = first_hosts.emplace(places[host][lower], host).first->second;
    if (places[first][higher] != places[host][higher])
      refuse("hosts {0} and {1} share a {2} but not a {3}. Each {2} must lie within one {3}.", hosts[first].front(),
             hosts[host].front(), name(lower), name(higher));
  }
}

}  // namespace

bool StatedTree::empty() const {
  return std::ranges::all_of(levels, [](const StatedDomains& stated) { return stated.count == 0; });
}

std::vector<HostLabel> StatedTree::listed_hosts() const {
  std::vector<HostLabel> labels;
  for (const Level level : kAboveHost) {
    if (!levels[level].hosts.empty()) labels.clear();
    for (const auto& hosts : levels[level].hosts) labels.insert(labels.end(), hosts.begin(), hosts.end());
  }
  if (std::ranges::all_of(labels, is_number))
    std::ranges::sort(labels, {}, [](const HostLabel& label) { return std::pair(label.size(), label); });
  return labels;
}

bool StatedTree::numbers_hosts() const {
  const std::vector<HostLabel> labels = listed_hosts();
  return std::ranges::all_of(labels, is_number);
}

void StatedTree::check() const {
  std::set<HostLabel> all;
  PerLevel<std::map<HostLabel, int>> domains;
  for (const Level level : kAboveHost)
    for (const auto& [label, domain] : domains[level] = domains_by_label(level, levels[level])) all.insert(label);
  if (std::ranges::any_of(all, is_number) && !std::ranges::all_of(all, is_number))
    refuse("some hosts are listed by number and some by name. Use one of the two.");
  for (const Level level : kAboveHost)
    for (const HostLabel& label : all)
      if (!domains[level].empty() && !domains[level].contains(label))
        refuse("host {} is in no {}.", label, name(level));
  for (std::size_t host = 0; host < all.size() && is_number(*all.begin()); ++host)
    if (!all.contains(std::to_string(host))) refuse("host {} is not listed. Hosts are numbered from 0.", host);
}

std::vector<Location> StatedTree::locate(std::span<const std::vector<HostLabel>> hosts) const {
  std::vector<Location> places(hosts.size());
  std::vector<Level> lower;
  for (const Level level : kAboveHost) {
    if (levels[level].count == 0) continue;
    const std::map<HostLabel, int> domains = domains_by_label(level, levels[level]);
    for (int host = 0; host < std::ssize(hosts); ++host) {
      const auto label = std::ranges::find_if(hosts[host], [&](const HostLabel& one) { return domains.contains(one); });
      const int otherwise = domains.empty() ? part_of(host, std::ssize(hosts), levels[level].count) : kUnlisted;
      places[host][level] = label != hosts[host].end() ? domains.at(*label) : otherwise;
    }
    for (const Level below : lower) check_nesting(places, hosts, below, level);
    lower.push_back(level);
  }
  return places;
}

Topology StatedTree::laid_over(const Topology& flat) const {
  const std::vector<HostLabel> listed = listed_hosts();
  std::vector<std::vector<HostLabel>> hosts(flat.hosts());
  for (int host = 0; host < flat.hosts(); ++host)
    hosts[host] = {listed.empty() ? std::to_string(host) : listed[part_of(host, flat.hosts(), std::ssize(listed))]};
  const std::vector<Location> places = locate(hosts);

  std::vector<Location> locations(flat.size());
  for (int rank = 0; rank < flat.size(); ++rank) {
    const int host = flat.host_of(rank);
    locations[rank] = places[host];
    locations[rank].host = host;
    for (const Level level : kWithinHost)
      locations[rank][level] = part_of(flat.local_rank_of(rank), std::ssize(flat.ranks_on(host)), levels[level].count);
  }
  return Topology(std::move(locations));
}

}  // namespace tutti
