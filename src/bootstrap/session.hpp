#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "bootstrap/client.hpp"
#include "bootstrap/peer_info.hpp"
#include "bootstrap/root_locator.hpp"
#include "os/poller.hpp"
#include "os/stopwatch.hpp"
#include "rpc/endpoint.hpp"

namespace tutti {

/// One rank's init, on the caller's thread: it finds the root, opens the sockets, runs a BootstrapClient and keeps the
/// time.
class BootstrapSession {
 public:
  /// Of `group` it takes the rank and the settings. `check` is called while it waits, and may throw to end the init.
  BootstrapSession(RootLocator& locator, const Group& group, int size, PeerInfo info, std::function<void()> check);
  BootstrapSession(const BootstrapSession&) = delete;
  BootstrapSession& operator=(const BootstrapSession&) = delete;
  ~BootstrapSession();

  /// Blocks until it has the PeerInfo of every rank. If it fails, it first tells the others why.
  std::vector<PeerInfo> run();
  const std::shared_ptr<RpcEndpoint>& endpoint() const { return endpoint_; }

 private:
  BootstrapReply exchange();
  BootstrapReply register_with_root();
  bool reach_root();
  void start_client(std::optional<Verdict> leaving = {});
  std::string packed_info();
  void confirm_round_trip();
  int elect_host(const std::string& nonce);
  BootstrapReply await_client();
  void leave(const Error& error);

  RpcResult ask(const PeerAddress& whom, const char* service, std::string request, Seconds timeout);
  void sleep(Seconds longest);
  bool overdue() const { return stopwatch_.elapsed() >= settings_.timeout; }
  void stay_alert();
  void warn();
  Verdict blame_root(ErrorKind kind, const std::string& what) const;

  Doorbell doorbell_;
  RootLocator& locator_;
  Settings settings_;
  BootstrapRequest request_;
  PeerInfo info_;
  std::function<void()> check_;
  Stopwatch stopwatch_;
  PeerAddress root_;
  RpcResult::Outcome last_outcome_ = RpcResult::Outcome::gone;  // of looking for the root
  bool root_answered_ = false;
  std::chrono::microseconds round_trip_{};  // to the root
  bool warned_ = false;
  std::shared_ptr<Poller> poller_ = Poller::shared();
  std::shared_ptr<RpcEndpoint> endpoint_;
  std::unique_ptr<RpcEndpoint> host_leader_;
  std::optional<BootstrapClient> client_;  // used with the poller paused
};

}  // namespace tutti
