#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>

#include "base/error.hpp"
#include "os/socket.hpp"
#include "status_views.hpp"
#include "watchdog/wording.hpp"

namespace tutti::cli {
namespace {

constexpr int kCommandNotFound = 127;

// As this process numbers it, which in another container is not the rank's own number. 0 if it is out of sight.
int process_of(const PeerAddress& rank) {
  const Opened connection = connect_locally(rank.local_socket);
  ucred peer{};
  socklen_t length = sizeof(peer);
  getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer.pid;
}

// Without --nonblocking, py-spy would pause the rank.
std::string command_for(int pid) { return fmt::format("py-spy dump --nonblocking --pid {}", pid); }

std::string stack_of(const PeerAddress& rank) {
  const int pid = process_of(rank);
  if (pid == 0) return fmt::format("It does not run here. On {}, run: {}", rank.host_name, command_for(rank.pid));

  // NOLINTNEXTLINE(bugprone-command-processor): only a number goes into the command
  FILE* const output = popen((command_for(pid) + " 2>&1").c_str(), "re");
  if (output == nullptr) throw_errno("start py-spy");
  std::string text;
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), output) != nullptr;) text += line.data();
  text.erase(text.find_last_not_of('\n') + 1);
  const int status = pclose(output);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kCommandNotFound)
    return "py-spy is not on PATH. Install it with `pip install py-spy`.";
  return status == 0 ? text : "py-spy failed. It reads Python processes only, and may need sudo. It said:\n" + text;
}

}  // namespace

Stacks take_stacks(const HostSnapshot& host) {
  Stacks stacks;
  for (const GroupSnapshot& snapshot : host.groups) {
    std::vector<int> ranks = assess(snapshot).value_or(Verdict{}).ranks;
    for (const Straggler& straggler : snapshot.findings.stragglers)
      if (straggler.cause == Straggler::Cause::late) ranks.push_back(straggler.rank);
    for (const int rank : ranks)
      if (const PeerAddress& peer = snapshot.group.peer(rank);
          snapshot.reports.at(rank).presence != Presence::gone && !stacks.contains(identity(peer)))
        stacks[identity(peer)] = stack_of(peer);
  }
  return stacks;
}

}  // namespace tutti::cli
