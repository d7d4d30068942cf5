#include <unistd.h>

#include <climits>
#include <thread>

#include "base/units.hpp"
#include "command.hpp"
#include "metrics_server.hpp"
#include "status_views.hpp"

namespace tutti::cli {
namespace {

constexpr int kMostHistory = 63;
constexpr Seconds kShortestInterval{0.1};

struct StatusFlags {
  std::string history = "0";
  bool json = false;
  bool stacks = false;
  bool watch = false;
  std::string interval;
  std::string count;
  bool prometheus = false;
  std::string serve;
};

void refuse_conflicts(const StatusFlags& flags, std::size_t history) {
  if (!flags.prometheus && !flags.serve.empty()) refuse("--serve serves metrics. Add --prometheus.");
  if (!flags.watch && !(flags.interval + flags.count).empty()) refuse("--interval and --count need --watch.");
  if (flags.json + flags.watch + flags.prometheus > 1) refuse("give only one of --json, --watch and --prometheus.");
  if (flags.prometheus && flags.stacks) refuse("metrics hold no stacks. Leave out --stacks or --prometheus.");
  if (history > 0 && (flags.prometheus || flags.watch)) refuse("--watch and --prometheus list no --history.");
}

Stacks stacks_for(const StatusFlags& flags, const HostSnapshot& host) {
  return flags.stacks ? take_stacks(host) : Stacks{};
}

void watch(const StatusFlags& flags) {
  const auto parse = [](std::string_view text) { return parse_time(text, /*bare_is_seconds=*/true); };
  const Seconds interval = flags.interval.empty() ? Seconds(1) : parse_flag("--interval", flags.interval, parse);
  if (interval < kShortestInterval) refuse("--interval must be {} or more.", format_time(kShortestInterval));
  const int count = flags.count.empty() ? INT_MAX : parse_integer("--count", flags.count, 1, INT_MAX);
  const char* const clear_screen = isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : "";

  Instant then = Clock::now();
  HostSnapshot earlier = snapshot_host();
  for (int shown = 0; shown < count && std::fflush(stdout) == 0; ++shown) {
    std::this_thread::sleep_until(after(interval));
    const Instant now = Clock::now();
    HostSnapshot host = snapshot_host();
    fmt::print("{}{}", clear_screen, to_rates(host, earlier, now - then, stacks_for(flags, host)));
    then = now;
    earlier = std::move(host);
  }
}

int run(const StatusFlags& flags) {
  const auto history = static_cast<std::size_t>(parse_integer("--history", flags.history, 0, kMostHistory));
  refuse_conflicts(flags, history);
  if (!flags.serve.empty()) serve_metrics(flags.serve, [] { return to_prometheus(snapshot_host()); });
  if (flags.watch) {
    watch(flags);
    return 0;
  }
  const HostSnapshot host = snapshot_host();
  const Stacks stacks = stacks_for(flags, host);
  fmt::print("{}", flags.prometheus ? to_prometheus(host)
                   : flags.json     ? to_json(host, stacks)
                                    : to_text(host, history, stacks));
  return 0;
}

}  // namespace

Command status_command() {
  static StatusFlags flags;
  return {
      .name = "status",
      .help = "Show what each rank of your running jobs is doing, whom it waits for, and which are slow",
      .example =
          "tutti status --history 5\n"
          "tutti status --watch\n"
          "tutti status --prometheus --serve 9464",
      .flags = {{"--history", &flags.history, "How many of each rank's last calls to list"},
                {"--json", &flags.json, "Print JSON"},
                {"--stacks", &flags.stacks, "Show where late or stuck ranks are in their Python code, with py-spy"},
                {"--watch", &flags.watch, "Keep showing each rank's calls, bandwidth and waiting"},
                {"--interval", &flags.interval, "Between the views of --watch (1s)"},
                {"--count", &flags.count, "End --watch after this many views"},
                {"--prometheus", &flags.prometheus, "Print metrics in Prometheus's text format"},
                {"--serve", &flags.serve, "Serve those metrics at PORT on loopback, or at ADDRESS:PORT"}},
      .run = [] { return run(flags); },
  };
}

}  // namespace tutti::cli
