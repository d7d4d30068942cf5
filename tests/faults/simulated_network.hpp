// Processes on a seeded network, in simulated time. The control protocols run on it unchanged, through Rpc.
//
// A request takes the eight one-way trips of a real one: TCP's handshake, two for the secret, and the request itself.
// A packet that meets a cut is sent again at doubling intervals, as TCP does.
#pragma once

#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <random>

#include "rpc/latency.hpp"
#include "rpc/protocol.hpp"
#include "rpc/rpc.hpp"
#include "support/sanitizers.hpp"

namespace tutti::testing {

inline constexpr int kSeeds = fewer_if_sanitized(1000);

class SimulatedNetwork {
 public:
  /// Times are in seconds from the start.
  struct Interval {
    double from, until;
  };
  struct Conditions {
    double round_trip = 0.001;       // between hosts
    double jitter = 0;               // each trip takes up to this share longer
    std::vector<Interval> cuts{};    // no packet passes between hosts
    std::vector<Interval> pauses{};  // no process runs
  };

  class Process;

  SimulatedNetwork(std::uint64_t seed, Conditions conditions) : random_(seed), conditions_(std::move(conditions)) {}

  /// None, some or all of: a long and varying delay, cuts of up to 4 s, and pauses of up to 20 s.
  static Conditions random_conditions(std::mt19937_64& random) {
    const auto up_to = [&](double most) { return std::uniform_real_distribution(0.0, most)(random); };
    Conditions conditions{.round_trip = random() % 2 == 0 ? up_to(0.6) : 0.001, .jitter = up_to(1)};
    double time = 0;
    for (auto left = random() % 3; left > 0; --left) {
      const double from = time + up_to(3);
      conditions.cuts.push_back({from, time = from + up_to(4)});
    }
    if (const double from = up_to(6); random() % 3 == 0) conditions.pauses.push_back({from, from + up_to(20)});
    return conditions;
  }

  Process& add(int host);
  double now() const { return now_; }
  double up_to(double most) { return std::uniform_real_distribution(0.0, most)(random_); }
  const Conditions& conditions() const { return conditions_; }

  /// In the kernel, which no pause stops.
  void at(double time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  void run_until(double end, const std::function<bool()>& done) {
    while (!events_.empty() && events_.begin()->first < end && !done()) {
      auto event = events_.extract(events_.begin());
      now_ = std::max(now_, event.key());
      event.mapped()();
    }
  }

  /// When a packet sent now arrives.
  double arrival(int from_host, int to_host) {
    if (from_host == to_host) return now_ + 1e-5;
    double sent = now_;
    for (int tries = 0; end_of(conditions_.cuts, sent) > sent; ++tries)
      sent += std::ldexp(0.2 + conditions_.round_trip, tries);
    return sent + conditions_.round_trip / 2 * (1 + (conditions_.jitter > 0 ? up_to(conditions_.jitter) : 0));
  }

 private:
  static double end_of(const std::vector<Interval>& intervals, double time) {
    for (const Interval& interval : intervals)
      if (time >= interval.from && time < interval.until) return interval.until;
    return time;
  }

  /// Many ranks send the same large table, which is then kept once.
  std::shared_ptr<const std::string> share(std::string text) {
    if (text.size() < 4096) return std::make_shared<const std::string>(std::move(text));
    if (!large_ || *large_ != text) large_ = std::make_shared<const std::string>(std::move(text));
    return large_;
  }

  std::mt19937_64 random_;
  Conditions conditions_;
  double now_ = 0;
  std::deque<Process> processes_;
  std::multimap<double, std::function<void()>> events_;
  std::shared_ptr<const std::string> large_;
};

class SimulatedNetwork::Process final : public Rpc {
 public:
  Process(SimulatedNetwork& network, int index, int on_host) : host(on_host), network_(network), index_(index) {}

  const int host;
  bool ended = false;  // its host refuses connections from now on
  std::uint64_t bytes_sent = 0, bytes_received = 0, requests_served = 0;

  /// With names and addresses as long as real ones.
  PeerAddress address() const {
    PeerAddress address;
    address.host_name = fmt::format("gpu-node-{:05}", host);
    address.pid = index_;
    address.location.host = host;
    address.local_socket = fmt::format("tutti-rank-{:032}", index_);
    address.addresses = {fmt::format("10.77.{}.{}", host / 250, host % 250 + 1)};
    address.port = 40000;
    return address;
  }

  /// In this process: not during a pause, and never once it has ended.
  void at(double time, std::function<void()> event) {
    const double resumed = end_of(network_.conditions_.pauses, time);
    network_.at(resumed > time ? resumed + network_.up_to(0.05) : time, [this, event = std::move(event)] {
      if (!ended) event();
    });
  }

  /// As init does, from the root's measure.
  void learn_round_trip(double seconds) { latency_.observe_network(Seconds(seconds), now()); }

  Instant now() const override {
    return Instant(std::chrono::duration_cast<Clock::duration>(Seconds(1 + network_.now_)));
  }
  Seconds latency() const override { return latency_.round_trip(now()); }
  Seconds network_latency() const override { return latency_.network(now()); }

  std::shared_ptr<void> schedule(Seconds delay, std::function<void()> task) override {
    auto handle = std::make_shared<std::function<void()>>(std::move(task));
    at(network_.now_ + delay.count(), [weak = std::weak_ptr(handle)] {
      if (const auto living = weak.lock()) (*living)();
    });
    return handle;
  }

  Service serve_with_reply(const std::string& name, std::function<void(RpcMessage, Reply)> handler) override {
    auto shared = std::make_shared<Handler>(std::move(handler));
    services_[name] = shared;
    return shared;
  }

  void ask(const PeerAddress& whom, const std::string& service, RpcMessage request, Seconds timeout,
           std::function<void(RpcResult)> then) override {
    const auto call = std::make_shared<Call>(
        Call{network_.processes_[whom.pid], service, std::move(request.text), timeout, std::move(then), network_.now_});
    send(call, 0);
    watch(call);
  }

 private:
  using Handler = std::function<void(RpcMessage, Reply)>;
  using Outcome = RpcResult::Outcome;
  static constexpr int kLastExchange = 3;
  static constexpr std::size_t kOverhead = sizeof(Hello) + kProofBytes + sizeof(RpcHeader);  // each way

  struct Call {
    Process& callee;
    std::string service, request;
    Seconds timeout;
    std::function<void(RpcResult)> then;  // empty once it has run
    double last_heard;
    bool connected = false;
  };

  static void finish(Call& call, Outcome outcome, std::string text = {}) {
    if (call.then) std::exchange(call.then, {})({outcome, {std::move(text)}});
  }

  void watch(const std::shared_ptr<Call>& call) {
    const double due = call->last_heard + latency_.patience(call->timeout, now()).count();
    if (due <= network_.now_) return finish(*call, call->connected ? Outcome::silent : Outcome::unreachable);
    at(due, [this, call, due] {
      if (network_.now_ > due + 0.1) call->last_heard = network_.now_;
      if (call->then) watch(call);
    });
  }

  void send(const std::shared_ptr<Call>& call, int exchange) {
    Process& callee = call->callee;
    network_.at(network_.arrival(host, callee.host), [this, call, exchange, &callee] {
      if (callee.ended) return come_back(call, [call] { finish(*call, Outcome::gone); });
      const auto go_on = [this, call, exchange] { come_back(call, [this, call, exchange] { hear(call, exchange); }); };
      if (exchange == 0) return go_on();
      exchange < kLastExchange ? callee.at(network_.now_, go_on)
                               : callee.at(network_.now_, [this, call] { serve(call); });
    });
  }

  void come_back(const std::shared_ptr<Call>& call, std::function<void()> event) {
    at(network_.arrival(call->callee.host, host), std::move(event));
  }

  void hear(const std::shared_ptr<Call>& call, int exchange) {
    if (!call->then) return;
    if (exchange == 2) {
      latency_.observe_reply(Seconds(network_.now_ - call->last_heard), now());
      if (call->callee.host != host)
        for (Process* end : {this, &call->callee}) end->learn_round_trip(network_.conditions_.round_trip);
    }
    call->connected = true;
    call->last_heard = network_.now_;
    send(call, exchange + 1);
  }

  void serve(const std::shared_ptr<Call>& call) {
    Process& callee = call->callee;
    const std::size_t bytes = kOverhead + call->service.size() + call->request.size();
    bytes_sent += bytes;
    callee.bytes_received += bytes;
    ++callee.requests_served;
    const auto answer = [this, call](Outcome outcome, std::string text) {
      call->callee.bytes_sent += kOverhead + text.size();
      bytes_received += kOverhead + text.size();
      come_back(call, [call, outcome, shared = network_.share(std::move(text))] { finish(*call, outcome, *shared); });
    };
    const std::shared_ptr<Handler> handler = callee.services_[call->service].lock();
    if (!handler) return answer(Outcome::no_service, {});
    callee.unanswered_.emplace_back(this, call);
    (*handler)({call->request}, [answer, call](RpcMessage message, const auto&) {
      std::erase_if(call->callee.unanswered_, [&](const auto& entry) { return entry.second == call; });
      answer(Outcome::answered, std::move(message.text));
    });
  }

 public:
  /// Its callers find their connections closed, and the next refused.
  void end() {
    ended = true;
    for (const auto& [caller, call] : std::exchange(unanswered_, {})) caller->send(call, 0);
  }

 private:
  SimulatedNetwork& network_;
  int index_;
  Latency latency_;
  std::map<std::string, std::weak_ptr<Handler>> services_;
  std::vector<std::pair<Process*, std::shared_ptr<Call>>> unanswered_;
};

inline SimulatedNetwork::Process& SimulatedNetwork::add(int host) {
  return processes_.emplace_back(*this, static_cast<int>(processes_.size()), host);
}

}  // namespace tutti::testing
