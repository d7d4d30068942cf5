#include "base/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/names.hpp"
#include "base/units.hpp"

namespace tutti {
namespace {

using Text = std::string_view;
using Scope = SettingEntry::Scope;

constexpr Text kPrefix = "TUTTI_";
constexpr Text kTestPrefix = "TUTTI_TEST_";  // of variables that are no settings, and so no misspellings either

constexpr auto kLevels = std::to_array<Text>({"WARN", "INFO", "TRACE"});
constexpr auto kTransports = std::to_array<Text>({"auto", "shm", "tcp", "fabric"});
constexpr auto kDevicePaths = std::to_array<Text>({"auto", "direct", "staged"});

bool parse_switch(Text text) {
  constexpr auto kOffAndOn = std::to_array<Text>({"0", "1", "off", "on", "no", "yes", "false", "true"});
  return parse_keyword(text, kOffAndOn, "value") % 2 == 1;
}

std::string parse_algorithm(Text text) { return keyword(text) == "auto" ? "" : keyword(text); }

Seconds parse_timeout(Text text) {
  const Seconds timeout = parse_time(text, /*bare_is_seconds=*/true);
  if (timeout.count() == 0) refuse("a timeout must be more than zero. To wait very long, give as much as 1000h.");
  return timeout;
}

int parse_blocks(Text text) {
  constexpr auto kBlocks = std::to_array<Text>({"auto", "1", "2", "4", "8", "16", "32", "64"});
  return (1 << parse_keyword(text, kBlocks, "number of blocks")) / 2;
}

PortRange parse_port_range(Text text) {
  const auto port = [&](Text digits) {
    std::uint16_t number = 0;
    const auto [rest, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc{} || rest != digits.data() + digits.size() || number == 0)
      refuse("\"{}\" is not a range of ports from 1 to 65535. Write it as in 29600-29699.", text);
    return number;
  };
  const std::size_t dash = text.find_first_of("-:");
  const PortRange range{port(trim(text.substr(0, dash))),
                        port(trim(dash == Text::npos ? text : text.substr(dash + 1)))};
  if (range.first > range.last) refuse("\"{}\" ends before it starts. Write the lower port first.", text);
  return range;
}

void check_replaced_backends(Text text) {
  constexpr auto kBackends = std::to_array<Text>({"gloo", "nccl", "both", "none"});
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of(", \t\r\n", start), text.size());
    if (end > start) parse_keyword(text.substr(start, end - start), kBackends, "backend");
  }
}

constexpr auto kTable = std::to_array<SettingEntry>({
    {"DEBUG", [](Text text, Settings& to) { to.debug = static_cast<LogLevel>(parse_keyword(text, kLevels, "level")); },
     "How much to log on standard error"},
    {"ALGORITHM", [](Text text, Settings& to) { to.algorithm = parse_algorithm(text); },
     "The algorithm for every collective that has it"},
    {"TRANSPORT",
     [](Text text, Settings& to) {
       to.transport = static_cast<Transport>(parse_keyword(text, kTransports, "transport"));
     },
     "How ranks reach each other"},
    {"TIMEOUT", [](Text text, Settings& to) { to.timeout = parse_timeout(text); },
     "How long start-up or a call may go without progress"},
    {"REPRODUCIBLE", [](Text text, Settings& to) { to.reproducible = parse_switch(text); },
     "Fold in rank order across hosts too"},
    {"REORDER", [](Text text, Settings& to) { to.reorder = parse_switch(text); },
     "Let reductions on one host leave rank order"},
    {"COMPRESSION", [](Text text, Settings& to) { to.compression = parse_compression(text); },
     "The form in which large sums of floats cross slow links"},
    {"BUFFER_LIMIT", [](Text text, Settings& to) { to.buffer_limit = parse_bytes(text); },
     "Memory for messages that arrive before their receive"},
    {"SECRET", [](Text text, Settings& to) { to.secret = text; },  // refuses nothing, so no error can quote it
     "What the ranks of a job prove to each other"},
    {"INTERFACE", [](Text text, Settings& to) { to.interface = trim(text); }, "The network interfaces to use"},
    {"PORT_RANGE", [](Text text, Settings& to) { to.port_range = parse_port_range(text); },
     "The ports on which ranks may listen"},
    {"TLS", [](Text text, Settings& to) { to.tls = parse_switch(text); }, "Encrypt TCP connections with TLS 1.3"},
    {"PROFILE", [](Text text, Settings& to) { to.profile = text; }, "A file from `tutti tune`, or a topology file"},
    {"LEDGER", [](Text text, Settings& to) { to.ledger = parse_switch(text); }, "Print the ledger at exit"},
    {"TRACE", [](Text text, Settings& to) { to.trace = text; }, "Where to write a timeline of all calls"},
    {"SHARE_TENSORS", [](Text text, Settings& /*to*/) { parse_switch(text); },  // tutti.torch acts on it
     "Put PyTorch's large CPU tensors in shared memory", Scope::process},
    {"REPLACE", [](Text text, Settings& /*to*/) { check_replaced_backends(text); },  // `import torch` acts on it
     "The backends of PyTorch whose groups Tutti serves", Scope::process},
    {"DEVICE_PATH",
     [](Text text, Settings& to) {
       to.device_path = static_cast<DevicePath>(parse_keyword(text, kDevicePaths, "path"));
     },
     "How GPUs of one host reach each other"},
    {"DEVICE_BLOCKS", [](Text text, Settings& to) { to.device_blocks = parse_blocks(text); },
     "The most blocks that a collective on a GPU uses"},
    {"CUDA_LIBRARY", [](Text text, Settings& to) { to.cuda_library = text; }, "Where libtutti_cuda.so is",
     Scope::process},
});

std::vector<Text> setting_names() {
  std::vector<Text> names(kTable.size());
  std::ranges::transform(kTable, names.begin(), &SettingEntry::name);
  return names;
}

// The table's spelling of a name given in code.
Text resolve_name(Text given) {
  const std::string lower = keyword(given);
  const Text bare = Text(lower).substr(lower.starts_with(keyword(kPrefix)) ? kPrefix.size() : 0);
  const std::vector<Text> names = setting_names();
  const Text name = nearest(bare, names);
  if (keyword(name) != bare)
    refuse("there is no setting \"{}\". Did you mean {}? The settings are: {}.", given, name, join(names));
  return name;
}

void warn_of_misspelt_variables() {
  static std::mutex mutex;
  static std::set<std::string> warned;
  const std::vector<Text> names = setting_names();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const Text variable = Text(*entry).substr(0, Text(*entry).find('='));
    if (!variable.starts_with(kPrefix) || variable.starts_with(kTestPrefix)) continue;
    const Text bare = variable.substr(kPrefix.size());
    if (std::ranges::find(names, bare) != names.end()) continue;
    const std::lock_guard lock(mutex);
    if (warned.emplace(variable).second)
      Log()(LogLevel::warn, "{} is not a setting and is ignored. Did you mean {}{}?", variable, kPrefix,
            nearest(bare, names));
  }
}

void apply(const SettingEntry& entry, Text origin, Text text, Settings& settings) {
  if (trim(text).empty()) return;
  try {
    entry.parse(text, settings);
  } catch (const InvalidArgument& error) {
    refuse("{}: {}", origin, error.what());
  }
}

}  // namespace

std::string_view name(Transport transport) { return kTransports[static_cast<std::size_t>(transport)]; }

std::span<const SettingEntry> settings_table() { return kTable; }

Settings load_settings(const std::map<std::string, std::string>& overrides) {
  warn_of_misspelt_variables();
  std::map<Text, Text> given;
  for (const auto& [name, text] : overrides)
    if (!given.emplace(resolve_name(name), text).second) refuse("the setting {} is given twice.", resolve_name(name));
  Settings settings;
  for (const SettingEntry& entry : kTable) {
    const std::string variable = fmt::format("{}{}", kPrefix, entry.name);
    if (given.contains(entry.name) && entry.scope == Scope::process)
      refuse("the setting {} holds for the whole process. Give it in the environment, as {}.", entry.name, variable);
    if (given.contains(entry.name))
      apply(entry, fmt::format("the setting {}", entry.name), given[entry.name], settings);
    else if (const char* text = std::getenv(variable.c_str()))
      apply(entry, variable, text, settings);
  }
  if (settings.reproducible && settings.compression != Compression::none)
    refuse("TUTTI_COMPRESSION={} changes a result's bits, which TUTTI_REPRODUCIBLE forbids. Unset one of the two.",
           name(settings.compression));
  return settings;
}

}  // namespace tutti
