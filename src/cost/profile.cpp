#include "cost/profile.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/names.hpp"
#include "base/units.hpp"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 2;  // 1 has only ranks and hosts
constexpr int kDeepestNesting = 8;
constexpr int kMostKeysAndObjects = 200;  // a profile has about twenty

constexpr auto kKeys = std::to_array<std::string_view>({"version",         "hosts",           "ranks_per_host",
                                                        "ranks_per_cpu",   "within_host",     "between_hosts",
                                                        "multicast",       "congestion",      "burst",
                                                        "cache",           "memory_slowdown", "reduction_bandwidth",
                                                        "per_message",     "caches",          "numa_nodes",
                                                        "sockets",         "racks",           "zones",
                                                        "sites",           "between_caches",  "between_numa_nodes",
                                                        "between_sockets", "between_racks",   "between_zones",
                                                        "between_sites"});
constexpr std::array kOtherLevels = {Level::cache, Level::numa_node, Level::socket,
                                     Level::rack,  Level::zone,      Level::site};
constexpr auto kTierKeys = std::to_array<std::string_view>({"latency", "bandwidth", "overhead"});

/// Where the comment that starts at `at` ends: at once, if none does.
std::size_t end_of_comment(const std::string& text, std::size_t at, std::string_view origin) {
  if (text[at] == '#' || text.compare(at, 2, "//") == 0) return std::min(text.find_first_of("\r\n", at), text.size());
  if (text.compare(at, 2, "/*") != 0) return at;
  const std::size_t close = text.find("*/", at + 2);
  if (close == std::string::npos)
    refuse("{}:{}: a comment is never closed. End it with */.", origin,
           std::ranges::count(text.substr(0, at), '\n') + 1);
  return close + 2;
}

/// Turns comments and trailing commas into spaces, so that everything else keeps its place.
std::string plain_json(std::string_view original, std::string_view origin) {
  std::string text(original);
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"' || text[at] == '\n') in_string = text[at] == '"' && !in_string;
    if (in_string) {
      if (text[at] == '\\') ++at;
      continue;
    }
    for (std::size_t blank = at, end = end_of_comment(text, at, origin); blank < end; ++blank)
      if (text[blank] != '\n') text[blank] = ' ';
    if (at == 0 || (text[at] != '}' && text[at] != ']')) continue;
    const std::size_t before = text.find_last_not_of(" \t\r\n", at - 1);
    if (before != std::string::npos && text[before] == ',') text[before] = ' ';
  }
  return text;
}

/// A bare number goes to the parsers too, which say what unit it lacks.
std::string text_of(const Json& value) {
  if (value.is_structured()) refuse("it cannot be {} here.", value.is_array() ? "a list" : "an object");
  return value.is_string() ? value.get<std::string>() : value.dump();
}

int whole_number(const Json& value) {
  const std::uint64_t number = parse_count(text_of(value));
  if (number > kMostPlacedRanks) refuse("{} is more than the limit of {}.", number, kMostPlacedRanks);
  return static_cast<int>(number);
}

int positive_number(const Json& value) {
  if (whole_number(value) == 0) refuse("it must be at least 1.");
  return whole_number(value);
}

Seconds time_of(const Json& value) { return parse_time(text_of(value)); }
double bandwidth_of(const Json& value) { return parse_bandwidth(text_of(value)); }
double bytes_of(const Json& value) { return static_cast<double>(parse_bytes(text_of(value))); }

bool truth_of(const Json& value) {
  if (!value.is_boolean()) refuse("it must be true or false, not {}.", value.dump());
  return value.get<bool>();
}

template <int least>
double factor_of(const Json& value) {
  if (!value.is_number() || value < least || value > 10)
    refuse("it must be a number from {} to 10, not {}.", least, value.dump());
  return value.get<double>();
}

/// Each entry is a host: how many of the next ranks it holds, or the list of its ranks.
Topology listed_hosts(const Json& hosts) {
  std::vector<std::pair<int, int>> placed;  // rank and host
  for (int host = 0; host < std::ssize(hosts); ++host) {
    if (hosts[host].is_array())
      for (const Json& rank : hosts[host]) placed.emplace_back(whole_number(rank), host);
    else
      for (int left = positive_number(hosts[host]); left > 0; --left) placed.emplace_back(placed.size(), host);
    if (placed.size() > kMostPlacedRanks) refuse("it has more than {} ranks.", kMostPlacedRanks);
  }
  std::ranges::sort(placed);
  std::vector<Location> locations;
  for (const auto& [rank, host] : placed) {
    if (rank < std::ssize(locations)) refuse("rank {} is listed twice.", rank);
    if (rank > std::ssize(locations)) refuse("rank {} is on no host.", locations.size());
    locations.push_back({.host = host});
  }
  return Topology(std::move(locations));
}

/// One JSON object of the file, which knows where its keys stand.
class Section {
 public:
  Section(const Json& object, std::string_view text, std::string_view origin, std::size_t start = 0)
      : object_(object), text_(text), origin_(origin), start_(start) {}

  bool has(std::string_view key) const { return object_.contains(std::string(key)); }
  const Json& at(std::string_view key) const { return object_.at(std::string(key)); }
  Section inside(std::string_view key) const { return {at(key), text_, origin_, position_of(key)}; }

  template <class Value, class Parser>
  void read(std::string_view key, Value& value, Parser parse) const {
    try {
      if (has(key)) value = parse(at(key));
    } catch (const InvalidArgument& fault) {
      refuse_at(key, fault.what());
    }
  }

  void allow_only(std::span<const std::string_view> keys) const {
    for (const auto& item : object_.items())
      if (std::ranges::find(keys, item.key()) == keys.end())
        refuse_at(item.key(), fmt::format("there is no such key. Did you mean \"{}\"?", nearest(item.key(), keys)));
  }

  [[noreturn]] void refuse_at(std::string_view key, std::string_view reason) const {
    const auto line = std::ranges::count(text_.substr(0, position_of(key)), '\n') + 1;
    refuse("{}:{}: \"{}\": {}", origin_, line, key, reason);
  }

 private:
  std::size_t position_of(std::string_view key) const {
    const std::size_t found = text_.find(fmt::format("\"{}\"", key), start_);
    return found == std::string_view::npos ? start_ : found;
  }

  const Json& object_;
  std::string_view text_;
  std::string_view origin_;
  std::size_t start_;
};

Json parse_object(const std::string& text, std::string_view origin) {
  if (text.find('\0') != std::string::npos) refuse("{} is not UTF-8 text. Save it again as UTF-8.", origin);
  std::vector<std::set<std::string>> keys;  // of each open object
  std::size_t position = 0;                 // of the latest key
  int parts = 0;
  const auto watch = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kDeepestNesting) refuse("{} nests deeper than any profile does.", origin);
    if ((event == Json::parse_event_t::key || event == Json::parse_event_t::object_start) &&
        ++parts > kMostKeysAndObjects)
      refuse("{} has more than the limit of {} keys and objects, so it is no profile.", origin, kMostKeysAndObjects);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event != Json::parse_event_t::key) return true;
    if (const std::size_t found = text.find(parsed.dump(), position + 1); found != std::string::npos) position = found;
    if (!keys.back().insert(parsed.get<std::string>()).second)
      Section(parsed, text, origin, position).refuse_at(parsed.get<std::string>(), "it is given twice.");
    return true;
  };
  try {
    Json file = Json::parse(text, watch);
    if (!file.is_object()) refuse("{}:1: it must be one JSON object, in braces.", origin);
    return file;
  } catch (const Json::parse_error& fault) {
    const auto line = std::ranges::count(std::string_view(text).substr(0, fault.byte - 1), '\n') + 1;
    const std::string_view what = fault.what();
    const bool is_ascii = fault.byte > text.size() || static_cast<unsigned char>(text[fault.byte - 1]) < 0x80;
    if (!is_ascii || what.find("UTF-8") != std::string_view::npos)  // `what` would quote a part of the character
      refuse("{}:{}: a character is not JSON. Use straight quotes and plain spaces, and save as UTF-8.", origin, line);
    refuse("{}:{}: {}", origin, line, what.substr(what.find(": ") + 2));
  } catch (const Json::exception& fault) {
    refuse("{}: {}", origin, fault.what());
  }
}

void read_tier(const Section& file, std::string_view key, Tier& tier) {
  if (!file.has(key) || !file.at(key).is_object()) {
    file.read(key, tier, [](const Json& value) { return parse_tier(text_of(value)); });
    return;
  }
  const Section section = file.inside(key);
  section.allow_only(kTierKeys);
  if (!section.has("latency") || !section.has("bandwidth")) file.refuse_at(key, "it needs a latency and a bandwidth.");
  section.read("latency", tier.latency, time_of);
  section.read("bandwidth", tier.bandwidth, bandwidth_of);
  tier = plain_tier(tier.latency, tier.bandwidth);
  section.read("overhead", tier.overhead, time_of);
}

HostLabel label_of(const Json& host) {
  if (!host.is_string()) return std::to_string(whole_number(host));
  HostLabel label = keyword(host.get<std::string>());
  if (label.empty() || label.find_first_of(", \t[*") != HostLabel::npos)
    refuse(R"({} is not one host. List each by itself, as in ["node1", "node2"].)", host.dump());
  return label;
}

/// A number of domains; or above the host a list of their lists of hosts, or an object that names each list.
StatedDomains domains_of(Level level, const Json& domains) {
  if (!domains.is_structured() || level < Level::host) return {positive_number(domains)};
  if (domains.empty()) refuse("it lists no {}.", name(level));
  StatedDomains stated{static_cast<int>(domains.size())};
  for (const Json& hosts : domains) {
    if (!hosts.is_array() || hosts.empty())
      refuse(R"(each {} must be a list of its hosts, as in [["node1", "node2"], ["node3"]].)", name(level));
    std::ranges::transform(hosts, std::back_inserter(stated.hosts.emplace_back()), label_of);
  }
  return stated;
}

StatedTree read_tree(const Section& file, int version, const Model& defaults, Model& model) {
  StatedTree tree;
  for (const Level level : kOtherLevels) {
    const std::string domains = plural_key(level), uplink = "between_" + domains;
    for (const std::string& key : {domains, uplink})
      if (file.has(key) && version < 2) file.refuse_at(key, "it needs \"version\": 2.");
    read_tier(file, uplink, model.uplink(level));
    file.read(domains, tree.levels[level], [&](const Json& value) {
      tree.levels[level] = domains_of(level, value);
      tree.check();
      return tree.levels[level];
    });
    if (file.has(domains) && !model.uplink(level).is_known())
      file.refuse_at(domains, fmt::format(R"(say what joins them, as in "{}": "1ms, 10Gb/s".)", uplink));
    if (level > Level::host && file.has(uplink) && !file.has(domains) && !defaults.uplink(level).is_known())
      file.refuse_at(uplink, fmt::format(R"(say in "{}" which hosts each {} holds.)", domains, name(level)));
  }
  return tree;
}

/// Refuses a tree that does not go with the file's own hosts.
void check_fit(const Section& file, const StatedTree& tree, const std::optional<Topology>& topology) {
  const auto listed = static_cast<int>(tree.listed_hosts().size());
  if (topology && listed > 0 && listed != topology->hosts())
    file.refuse_at("hosts", fmt::format("that is {} hosts, but the file lists {}.", topology->hosts(), listed));
  const auto lowest = std::ranges::find_if(kAboveHost, [&](Level level) { return file.has(plural_key(level)); });
  if (lowest == kAboveHost.end() || (!topology && listed == 0)) return;
  try {
    tree.laid_over(Topology::uniform(topology ? topology->hosts() : listed, 1));
  } catch (const InvalidArgument& fault) {
    file.refuse_at(plural_key(*lowest), fault.what());
  }
}

std::optional<Topology> read_hosts(const Section& file, int listed) {
  if (file.has("ranks_per_host") && (file.has("hosts") ? file.at("hosts").is_array() : listed == 0))
    file.refuse_at("ranks_per_host", "it goes with a number of \"hosts\".");
  int ranks_per_host = 1;
  file.read("ranks_per_host", ranks_per_host, positive_number);
  const auto full_hosts = [&](int hosts) {
    if (hosts > kMostPlacedRanks / ranks_per_host) refuse("that is over {} ranks.", kMostPlacedRanks);
    return Topology::uniform(hosts * ranks_per_host, ranks_per_host);
  };
  std::optional<Topology> topology;
  file.read("hosts", topology, [&](const Json& hosts) {
    if (hosts.is_array()) return listed_hosts(hosts);
    if (hosts.is_object()) refuse("hosts have no names. List how many ranks each holds, as in [8, 8, 4].");
    return full_hosts(positive_number(hosts));
  });
  if (!topology) file.read("ranks_per_host", topology, [&](const Json&) { return full_hosts(listed); });
  return topology;
}

Json to_json(const Tier& tier) {
  return {{"latency", format_time(tier.latency)},
          {"bandwidth", format_bandwidth(tier.bandwidth)},
          {"overhead", format_time(tier.overhead)}};
}

Json domains_to_json(Level level, const Topology& topology, std::span<const HostLabel> hosts) {
  if (level < Level::host) return (topology.domains(level) + topology.hosts() - 1) / topology.hosts();
  std::vector<std::vector<HostLabel>> domains(topology.domains(level));
  for (int host = 0; host < topology.hosts(); ++host)
    domains[topology.domain_of(level, topology.ranks_on(host).front())].push_back(hosts[host]);
  return domains;
}

}  // namespace

std::string plural_key(Level level) {
  return level == Level::numa_node ? "numa_nodes" : fmt::format("{}s", name(level));
}

Profile read_profile(std::string_view text, std::string_view origin, const Model& defaults) {
  const std::string plain = plain_json(text, origin);
  const Json json = parse_object(plain, origin);
  const Section file(json, plain, origin);
  int version = 0;
  file.read("version", version, positive_number);
  if (version == 0) file.refuse_at("version", fmt::format("it is missing. Add \"version\": {}.", kVersion));
  if (version > kVersion)
    file.refuse_at("version", fmt::format("this Tutti reads up to version {}, not {}. Upgrade it.", kVersion, version));
  file.allow_only(kKeys);

  Model model = defaults;
  read_tier(file, "within_host", model.within_host);
  read_tier(file, "between_hosts", model.between_hosts);
  file.read("multicast", model.multicast, truth_of);
  file.read("congestion", model.congestion, factor_of<0>);
  file.read("burst", model.burst, bytes_of);
  file.read("cache", model.cache, bytes_of);
  file.read("memory_slowdown", model.memory_slowdown, factor_of<1>);
  file.read("reduction_bandwidth", model.reduction_bandwidth, bandwidth_of);
  file.read("per_message", model.per_message, time_of);
  file.read("ranks_per_cpu", model.ranks_per_cpu, positive_number);
  StatedTree tree = read_tree(file, version, defaults, model);
  std::optional<Topology> topology = read_hosts(file, static_cast<int>(tree.listed_hosts().size()));
  check_fit(file, tree, topology);
  return {model, std::move(topology), std::move(tree)};
}

Model parse_profile(std::string_view text, std::string_view origin) {
  return read_profile(text, origin, default_model(true)).model;
}

std::string format_profile(const Model& model, const Topology& measured_on, std::span<const HostLabel> hosts) {
  Json file = {{"version", 1},
               {"hosts", measured_on.hosts()},
               {"ranks_per_host", measured_on.most_ranks_on_a_host()},
               {"ranks_per_cpu", model.ranks_per_cpu},
               {"within_host", to_json(model.within_host)},
               {"between_hosts", to_json(model.between_hosts)},
               {"multicast", model.multicast},
               {"congestion", std::round(model.congestion * 1000) / 1000},
               {"burst", format_bytes(std::round(model.burst))},
               {"cache", format_bytes(model.cache)},
               {"memory_slowdown", std::round(model.memory_slowdown * 1000) / 1000},
               {"per_message", format_time(model.per_message)}};
  if (std::isfinite(model.reduction_bandwidth))
    file["reduction_bandwidth"] = format_bandwidth(model.reduction_bandwidth);
  for (const Level level : kOtherLevels) {
    if (!measured_on.has(level)) continue;
    file["version"] = kVersion;
    file[plural_key(level)] = domains_to_json(level, measured_on, hosts);
    file["between_" + plural_key(level)] = to_json(model.uplink(level));
  }
  return file.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti
