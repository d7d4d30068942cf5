#include "bootstrap/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/units.hpp"
#include "os/socket.hpp"
#include "rpc/latency.hpp"
#include "rpc/listener.hpp"
#include "rpc/secret.hpp"

namespace tutti {
namespace {

using Outcome = RpcResult::Outcome;
using Reach = RpcEndpoint::Reach;
using State = BootstrapReply::State;

constexpr Seconds kShortestPause{0.0005};
constexpr Seconds kLongestSleep{0.05};
constexpr Seconds kFirstTry{2};        // after this, an address that leads nowhere is looked up again
constexpr Seconds kLongestRefusal{1};  // by a root that was listening before its address was given out
constexpr std::size_t kMostRanksInAWarning = 64;
constexpr const char* kHostService = "host";

[[noreturn]] void raise(const Verdict& verdict) { Error(verdict.kind, verdict.message, verdict.ranks).raise(); }

std::vector<PeerInfo> read_table(const std::string& table, int size) {
  std::vector<PeerInfo> infos;
  for (const std::string& bytes : unpack<std::vector<std::string>>(table).value_or(std::vector<std::string>{}))
    if (std::optional<PeerInfo> info = unpack<PeerInfo>(bytes); info && !info->cpus.empty())
      infos.push_back(std::move(*info));
  if (std::ssize(infos) != size)
    throw SystemError("a rank's addresses cannot be read. Run one version of Tutti everywhere.");
  return infos;
}

}  // namespace

BootstrapSession::BootstrapSession(RootLocator& locator, const Group& group, int size, PeerInfo info,
                                   std::function<void()> check)
    : locator_(locator), settings_(group.settings), info_(std::move(info)), check_(std::move(check)) {
  const Transport transport = settings_.transport;
  request_.self.rank = group.rank;
  request_.size = size;
  request_.needs_tcp = !info_.address.shares_memory || transport == Transport::tcp || transport == Transport::fabric;
  request_.timeout_from_program = group.timeout_from_program;
}

BootstrapSession::~BootstrapSession() {
  const auto paused = poller_->pause();
  client_.reset();
}

std::vector<PeerInfo> BootstrapSession::run() {
  BootstrapReply conclusion;
  try {
    conclusion = exchange();
  } catch (const Error& error) {
    leave(error);
    throw;
  }
  if (conclusion.state == State::failed) raise(conclusion.verdict);
  per_process<Latency>().observe_network(from_milliseconds(conclusion.network_milliseconds), Clock::now());
  const auto paused = poller_->pause();
  endpoint_->keep(client_->relay_for_children());
  return read_table(conclusion.table, request_.size);
}

BootstrapReply BootstrapSession::exchange() {
  BootstrapReply reply = register_with_root();
  if (reply.state != State::next_round) return reply;
  if (request_.remote) {
    info_.address.location.host = elect_host(reply.nonce);
    confirm_round_trip();
  } else {
    endpoint_->listen(reply.several_hosts ? Reach::other_hosts : Reach::this_host);
  }
  {
    const auto paused = poller_->pause();
    client_->submit(packed_info());
  }
  return await_client();
}

BootstrapReply BootstrapSession::register_with_root() {
  const Seconds longest_pause = polling_interval(request_.size);
  for (Seconds pause = kShortestPause; !overdue(); sleep(pause), pause = std::min(2 * pause, longest_pause)) {
    stay_alert();
    if (reach_root()) {
      start_client();
      if (BootstrapReply reply = await_client(); reply.state != State::not_yours) return reply;
      const auto paused = poller_->pause();
      last_outcome_ = client_->last_outcome();
      client_.reset();
      root_answered_ = false;
    }
    if (last_outcome_ == Outcome::gone && locator_.root_was_listening() && stopwatch_.elapsed() > kLongestRefusal)
      raise(blame_root(ErrorKind::rank_lost, "has ended, or no longer takes ranks. " + locator_.advice()));
  }
  const bool unreachable = last_outcome_ == Outcome::unreachable && !root_.addresses.empty();
  raise(blame_root(ErrorKind::timeout,
                   fmt::format("{} within {}. {}",
                               unreachable                        ? "could not be reached"
                               : last_outcome_ == Outcome::silent ? "did not answer"
                               : locator_.root_was_listening()    ? "took no ranks"
                                                                  : "never started, or did not call init",
                               format_time(settings_.timeout), locator_.advice())));
}

// A rank listens on TCP only once it knows that the root is on another host, and not just slow to start.
bool BootstrapSession::reach_root() {
  const std::optional<RootAddress> found = locator_.look();
  if (!found) return false;
  if (!endpoint_ || endpoint_->secret() != found->secret) {
    settings_.secret = found->secret;
    endpoint_ = std::make_shared<RpcEndpoint>(settings_);
    request_.remote = false;
  }
  root_ = found->server;
  if (reachable_locally(root_.local_socket)) return true;

  const Seconds elapsed = stopwatch_.elapsed();
  const Seconds timeout = std::min(kFirstTry + elapsed / 2, settings_.timeout - elapsed + kPingTimeout);
  const RpcResult result = ask(root_, kPingService, {}, timeout);
  last_outcome_ = result.outcome;
  if (result.outcome == Outcome::failed)
    throw SystemError(fmt::format("rank {} cannot reach the root: {}", request_.self.rank, result.message.text));
  if (result.outcome != Outcome::no_service) return false;
  root_answered_ = true;
  round_trip_ = result.round_trip;
  if (!reachable_locally(root_.local_socket) && !std::exchange(request_.remote, true))
    endpoint_->listen(Reach::other_hosts);
  return true;
}

void BootstrapSession::start_client(std::optional<Verdict> leaving) {
  BootstrapRequest request = request_;
  request.info = packed_info();
  request.self.address = info_.address;
  request.leaving = std::move(leaving);
  const auto paused = poller_->pause();
  client_.emplace(*endpoint_, root_, std::move(request),
                  blame_root(ErrorKind::rank_lost, "died or gave up while the ranks were meeting. Check its output."),
                  [this] { doorbell_.ring(); });
}

std::string BootstrapSession::packed_info() {
  const PeerAddress reached = endpoint_->address();
  info_.address.local_socket = reached.local_socket;
  info_.address.addresses = reached.addresses;
  info_.address.port = reached.port;
  return pack(info_);
}

// A long one may have been a moment's congestion.
void BootstrapSession::confirm_round_trip() {
  if (round_trip_ >= kLongRoundTrip)
    round_trip_ = std::min(round_trip_, ask(root_, kPingService, {}, kPingTimeout).round_trip);
  info_.address.microseconds_to_root = round_trip_.count();
}

// Ranks are on one host if they reach each other's Unix sockets. So all try to listen on the same name, and those who
// find it taken ask its holder for the host's number. The root's host is number 0.
int BootstrapSession::elect_host(const std::string& nonce) {
  const int own = request_.self.rank + 1;
  PeerAddress leader;
  leader.local_socket = "tutti-host-" + derive_token(settings_.secret, fmt::format("{} {}", nonce, geteuid()));
  try {
    const auto paused = poller_->pause();
    host_leader_ = std::make_unique<RpcEndpoint>(settings_, leader.local_socket);
    host_leader_->keep(host_leader_->serve(kHostService, [own](const RpcMessage&) { return RpcMessage{pack(own)}; }));
    return own;
  } catch (const NameTaken&) {
    // The name is taken a moment before its holder listens.
    for (int tries = 0; tries < 20 && !reachable_locally(leader.local_socket); ++tries) sleep(kLongestSleep);
    const RpcResult result = ask(leader, kHostService, {}, settings_.timeout - stopwatch_.elapsed());
    if (result.outcome == Outcome::failed) throw SystemError(result.message.text);
    return unpack<int>(result.message.text).value_or(own);
  }
}

BootstrapReply BootstrapSession::await_client() {
  for (Seconds nap = 4 * kShortestPause;; nap = std::min(2 * nap, kLongestSleep)) {
    doorbell_.arm();
    {
      const auto paused = poller_->pause();
      BootstrapReply& progress = client_->progress();
      if (client_->settled() && progress.state == State::waiting)
        raise(blame_root(ErrorKind::timeout, "stopped or was cut off while the ranks were meeting. Check its host."));
      if (client_->settled()) return progress;
      if (overdue() && client_->registered()) client_->leave({ErrorKind::timeout, format_time(settings_.timeout)});
    }
    stopwatch_.sleep(nap, [this](Seconds longest) { doorbell_.sleep(longest); });
    stay_alert();
  }
}

void BootstrapSession::leave(const Error& error) {
  if (!client_ && !root_answered_) return;
  Verdict verdict{error.kind(), error.what(), error.ranks()};
  if (verdict.kind != ErrorKind::mismatch && verdict.kind != ErrorKind::rank_lost)
    verdict = {ErrorKind::aborted,
               fmt::format("{} gave up: {}", locate(request_.self.rank, info_.address), error.what()),
               {request_.self.rank}};
  auto paused = poller_->pause();
  client_ ? client_->leave(verdict) : start_client(verdict);
  while (doorbell_.arm(), !client_->settled()) {
    paused.unlock();
    doorbell_.sleep(kLongestSleep);
    paused.lock();
  }
}

RpcResult BootstrapSession::ask(const PeerAddress& whom, const char* service, std::string request, Seconds timeout) {
  std::future<RpcResult> result = endpoint_->ask(whom, service, {std::move(request)}, timeout);
  for (;; stay_alert()) {
    stopwatch_.sleep(kLongestSleep, [&](Seconds longest) { result.wait_for(longest); });
    if (result.wait_for(Seconds::zero()) == std::future_status::ready) return result.get();
  }
}

void BootstrapSession::sleep(Seconds longest) {
  stopwatch_.sleep(longest, [](Seconds span) { std::this_thread::sleep_for(span); });
}

void BootstrapSession::stay_alert() {
  if (interrupted()) throw Interrupted("interrupted while waiting for the other ranks.");
  if (const auto paused = poller_->pause(); client_ && client_->progress().concluded()) return;
  if (check_) check_();
  locator_.tend();
  if (stopwatch_.elapsed() >= time_to_warn(settings_.timeout) && !std::exchange(warned_, true)) warn();
}

void BootstrapSession::warn() {
  const Log log(settings_.debug, fmt::format("init {}/{}", request_.self.rank, request_.size));
  const std::string waited = format_time(time_to_warn(settings_.timeout));
  if (!client_)
    return log(LogLevel::warn, "still waiting after {} for {}. {}", waited, locator_.root_name(), locator_.advice());
  const RpcResult result = ask(root_, kAttendanceService, pack(kMostRanksInAWarning), kPingTimeout);
  const Attendance attendance = unpack<Attendance>(result.message.text).value_or(Attendance{});
  if (result.outcome == Outcome::answered && attendance.absent.empty()) return;  // the last has just come
  log(LogLevel::warn, "still waiting after {} for {}{}. Check the output there.", waited,
      attendance.absent.empty() ? locator_.root_name() : describe_ranks(attendance.absent),
      attendance.unlisted == 0 ? "" : fmt::format(" and {} more", attendance.unlisted));
}

Verdict BootstrapSession::blame_root(ErrorKind kind, const std::string& what) const {
  return {kind, locator_.root_name() + " " + what,
          locator_.hosted_by_rank_zero() ? std::vector{0} : std::vector<int>{}};
}

}  // namespace tutti
