#include "rpc/call.hpp"

#include <algorithm>
#include <cerrno>

#include "os/network.hpp"
#include "os/per_process.hpp"
#include "os/socket.hpp"
#include "os/tcp_counters.hpp"
#include "rpc/latency.hpp"

namespace tutti {
namespace {

using Outcome = RpcResult::Outcome;
using Fault = Connection::Fault;

// How long an address has to itself. Longer keeps to the best network under load; shorter passes a dead one sooner.
constexpr Seconds kHeadStart{0.1};
constexpr Seconds kLongestPause{0.2};
constexpr Seconds kLateWakeUp{0.1};
constexpr int kMostRestarts = 3;
// A cut in the network also silences the request that is under way, but not the next.
constexpr int kSilencesOfAStoppedProcess = 3;

}  // namespace

std::deque<std::string> Routes::to(const PeerAddress& whom) {
  if (whom.port == 0) return {};
  if (!own_) {
    std::set<std::string> own;
    for (const NetworkAddress& entry : network_addresses()) own.insert(entry.address);
    own_ = std::move(own);
  }
  // An address that both hosts have, such as docker0's, leads back here.
  std::deque<std::string> addresses(whom.addresses.begin(), whom.addresses.end());
  std::erase_if(addresses, [&](const std::string& address) { return address.empty() || own_->contains(address); });
  if (addresses.empty()) addresses.assign(whom.addresses.begin(), whom.addresses.end());
  std::stable_partition(addresses.begin(), addresses.end(), [best = proven(whom)](auto& one) { return one == best; });
  return addresses;
}

std::string Routes::proven(const PeerAddress& whom) const {
  const auto found = proven_.find(whom.addresses);
  return found == proven_.end() ? "" : found->second;
}

Outcome Routes::interpret(const PeerAddress& whom, Outcome outcome) {
  const auto earlier = silences_.find(whom.local_socket);
  if (outcome == Outcome::silent)
    ++silences_[whom.local_socket];
  else if (earlier != silences_.end() && outcome == Outcome::unreachable &&
           earlier->second >= kSilencesOfAStoppedProcess)
    return Outcome::silent;
  else
    silences_.erase(whom.local_socket);
  return outcome;
}

RpcCall::RpcCall(Order order, Credentials credentials, std::shared_ptr<Routes> routes)
    : order_(std::move(order)),
      credentials_(std::move(credentials)),
      routes_(std::move(routes)),
      untried_(order_.over_tcp ? routes_->to(order_.whom) : std::deque<std::string>{""}),
      timer_(-1, [this] { proceed(); }) {
  timer_.at(Clock::now());
}

void RpcCall::proceed() {
  // If this process itself was kept from running, the peer may have been too.
  if (!start_ || (since(wake_up_) > kLateWakeUp && restarts_++ < kMostRestarts)) start_ = Clock::now();
  const bool under_way = !attempts_.empty() || !hung_up_.empty();
  if (under_way && time_left() <= Seconds::zero()) return finish({outcome_without_answer(), {}});
  try {
    while (!untried_.empty() && Clock::now() >= next_dial_) {
      const std::string address = std::move(untried_.front());
      untried_.pop_front();
      dial(address);
    }
  } catch (const std::exception& error) {
    return finish({Outcome::failed, {error.what()}});
  }
  if (untried_.empty() && attempts_.empty()) return finish({outcome_without_answer(), {}});
  wake_up_ = untried_.empty() ? after(time_left()) : std::min(std::max(next_dial_, Clock::now()), after(time_left()));
  timer_.at(wake_up_);
}

Seconds RpcCall::time_left() const {
  Instant heard = *start_;
  for (const Attempt& attempt : attempts_) heard = std::max(heard, attempt.connection.last_heard());
  return per_process<Latency>().patience(order_.timeout, Clock::now()) - since(heard);
}

void RpcCall::dial(const std::string& address) {
  const PeerAddress& whom = order_.whom;
  Opened opened = address.empty() ? connect_locally(whom.local_socket) : connect_to(address, whom.port);
  if (opened.error == EAGAIN) return note(address, Fault::hung_up);
  if (!opened.socket) return note(address, opened.error == ECONNREFUSED ? Fault::nobody : Fault::no_route);

  const auto attempt = attempts_.emplace(attempts_.end(), address, std::move(opened.socket));
  attempt->connection.on_fault([this, attempt, address](Fault fault, const std::string& why) {
    if (fault == Fault::failed) return finish({Outcome::failed, {why}});
    attempts_.erase(attempt);
    doubt_ = doubt_ || fault == Fault::no_route;
    note(address, fault);
    proceed();
  });
  attempt->connection.call(identity_of(whom.local_socket), credentials_, [this, attempt] { deliver(attempt); });
  next_dial_ = after(std::min(kHeadStart, time_left() / static_cast<double>(untried_.size() + 1)));
}

void RpcCall::deliver(std::list<Attempt>::iterator attempt) {
  attempts_.remove_if([&](const Attempt& other) { return &other != &*attempt; });
  untried_.clear();
  if (!attempt->address.empty()) routes_->worked(order_.whom, attempt->address);
  Connection& connection = attempt->connection;
  connection.send(order_.request, [this, &connection] {
    connection.receive([this, &connection](RpcFrame frame) {
      const Outcome outcome = frame.kind == RpcHeader::Kind::message      ? Outcome::answered
                              : frame.kind == RpcHeader::Kind::no_service ? Outcome::no_service
                                                                          : Outcome::failed;
      finish({outcome, std::move(frame.message), outcome == Outcome::failed && !frame.lost_here}, connection.release());
    });
  });
}

void RpcCall::note(const std::string& address, Fault fault) {
  next_dial_ = {};
  hung_up_.erase(address);
  if (fault == Fault::hung_up) {
    // A process that died hangs up, and so does one that tired of waiting for us. The next call tells them apart.
    hung_up_.insert(address);
    untried_.push_back(address);
    next_dial_ = after(pause_before_redial_);
    pause_before_redial_ = std::min(2 * pause_before_redial_, kLongestPause);
  } else if (address.empty()) {
    if (order_.request.message.descriptors.empty()) untried_ = routes_->to(order_.whom);
    refused_ = untried_.empty();
  } else if (fault == Fault::nobody) {
    // Once the host is known at one address, a refusal at another may be a stranger's.
    const std::string proven = routes_->proven(order_.whom);
    refused_ = refused_ || proven.empty() || proven == address;
    if (proven != address) return;
    doubt_ = false;
    untried_.clear();
    attempts_.clear();
    hung_up_.clear();
  }
}

Outcome RpcCall::outcome_without_answer() const {
  const auto taken = [](const Attempt& attempt) { return attempt.connection.established(); };
  if (!hung_up_.empty() || std::any_of(attempts_.begin(), attempts_.end(), taken)) return Outcome::silent;
  return refused_ && !doubt_ && attempts_.empty() ? Outcome::gone : Outcome::unreachable;
}

void RpcCall::finish(RpcResult answer, ByteStream stream) {
  const auto then = std::exchange(order_.then, {});
  const std::string host = order_.whom.host_name;
  attempts_.clear();
  untried_.clear();
  if (!then) return;
  answer.round_trip = shortest_round_trip_of(stream.descriptor());
  answer.outcome = routes_->interpret(order_.whom, answer.outcome);
  try {
    then(std::move(answer), std::move(stream));
  } catch (const std::exception& error) {
    Log()(LogLevel::warn, "an answer from {} was dropped: {}", host, error.what());
  }
}

}  // namespace tutti
