// Either end may dial. If both do at once, the lower rank's call goes through and the other is turned down.
//
// A rank dials only a few peers at a time, the nearest after it in the ring of ranks first. So when all ranks want all
// links, each dials about half of them, and finds the rest open by the time that it comes to them.

#include "transport/connect/connector.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "os/descriptor_reserve.hpp"
#include "os/poller.hpp"
#include "rpc/endpoint.hpp"
#include "transport/connect/selector.hpp"

namespace tutti {
namespace {

// Between calls to a peer that has not made its side of the group yet. It dials by itself when it needs the link.
constexpr Seconds kShortestPause{0.001};
constexpr Seconds kLongestPause{0.1};
constexpr std::size_t kMostDialsAtOnce = 4;
// After this, for each rank on a CPU, a dial no longer holds up the others: its peer may be far away, or stopped.
constexpr Seconds kTurnOfADial{0.02};

struct LinkRequest {
  int rank = 0;
  Lane lane = Lane::collective;
  std::string offer{};
};

auto fields(Like<LinkRequest> auto& request) { return std::tie(request.rank, request.lane, request.offer); }

// The answer to it: an offer in return, or none if the call is turned down.
using Response = std::optional<std::string>;

class Connector : public Links {
 public:
  explicit Connector(const Group& group) : group_(group), selector_(group) {
    for (Directory& directory : directories_) {
      directory.links = std::vector<std::atomic<Link*>>(group.size());
      directory.asked.resize(group.size());
      directory.peers.resize(group.size());
    }
    if (group.size() == 1) return;
    poller_ = Poller::shared();
    next_turn_.emplace(-1, [this] { dial_queued(); });
    service_ = group.endpoint->serve_with_reply(
        service_name(), [this](RpcMessage message, const auto& reply) { consider(std::move(message), reply); });
  }

  ~Connector() override {
    if (!poller_) return;
    const auto paused = poller_->pause();
    service_.reset();
    next_turn_.reset();
    openings_.clear();
  }

  Link* open(int peer, Lane lane) override {
    // Pairs with the release in publish().
    Link* const link = directory(lane).links[peer].load(std::memory_order_acquire);
    if (link == nullptr) [[unlikely]]
      ask_for(peer, lane);
    return link;
  }

  std::span<const int> opened(Lane lane) override {
    const Directory& known = directory(lane);
    return {known.peers.data(), known.count.load(std::memory_order_acquire)};  // pairs with the release in publish()
  }

  Doorbell& doorbell() override { return selector_.doorbell(); }

  std::string transport(int peer) override {
    if (!is_open(peer)) return {};
    const auto paused = poller_->pause();
    return selector_.to(peer).name(peer);
  }

 private:
  // What the driver reads without a lock.
  struct Directory {
    std::vector<std::atomic<Link*>> links;
    std::vector<bool> asked;  // the driver's own
    std::vector<int> peers;
    std::atomic<std::size_t> count{0};
  };

  // A link that is not open yet. Touched only on the control thread, or while that is paused.
  struct Opening {
    int peer = 0;
    Lane lane = Lane::collective;
    bool wanted = false;     // by this end
    bool answering = false;  // this end has accepted a call, and its answer is on the way out
    Seconds pause = kShortestPause;
    Instant dialled{};
    std::shared_ptr<void> call;
    std::shared_ptr<void> handshake;  // the offers have been swapped, and the transport is not done yet
    std::optional<Trigger> redial;
  };

  Directory& directory(Lane lane) { return directories_[static_cast<int>(lane)]; }
  bool is_open(int peer) {
    return std::ranges::any_of(directories_,
                               [&](const Directory& known) { return known.links[peer].load() != nullptr; });
  }
  bool is_open(int peer, Lane lane) { return directory(lane).links[peer].load() != nullptr; }
  std::string service_name() const { return fmt::format("links {:x}", group_.id); }

  std::shared_ptr<Opening> opening_of(int peer, Lane lane) {
    std::shared_ptr<Opening>& opening = openings_[{peer, lane}];
    if (opening) return opening;
    opening = std::make_shared<Opening>();
    opening->peer = peer;
    opening->lane = lane;
    opening->redial.emplace(-1, [this, &self = *opening] { enqueue(self); });
    return opening;
  }

  void ask_for(int peer, Lane lane) {
    if (failed_) throw SystemError(failure_, {culprit_});
    if (directory(lane).asked[peer]) return;
    directory(lane).asked[peer] = true;
    const auto paused = poller_->pause();
    if (is_open(peer, lane)) return;
    const auto opening = opening_of(peer, lane);
    opening->wanted = true;
    enqueue(*opening);
  }

  void enqueue(const Opening& opening) {
    if (opening.wanted) queue_.emplace((opening.peer + group_.size() - group_.rank) % group_.size(), opening.lane);
    dial_queued();
  }

  void dial_queued() {
    const Seconds turn = kTurnOfADial * group_.ranks_per_cpu;
    std::erase_if(dialling_, [&](const std::weak_ptr<Opening>& weak) {
      const auto opening = weak.lock();
      return !opening || !opening->call || since(opening->dialled) >= turn;
    });
    while (dialling_.size() < kMostDialsAtOnce && !queue_.empty()) {
      const auto [distance, lane] = queue_.extract(queue_.begin()).value();
      const auto found = openings_.find({(group_.rank + distance) % group_.size(), lane});
      if (found == openings_.end()) continue;
      dial(*found->second);
      if (found->second->call) dialling_.push_back(found->second);
    }
    if (!queue_.empty())
      next_turn_->at(after(turn - since(dialling_.front().lock()->dialled)));
    else if (std::exchange(news_, false))
      doorbell().ring();  // once for many links, as each ring costs the driver a pass over all of its tasks
  }

  void dial(Opening& opening) {
    if (!opening.wanted || opening.answering || opening.call || opening.handshake) return;
    opening.dialled = Clock::now();
    try {
      LinkFactory& factory = selector_.to(opening.peer);
      opening.call = factory.prepare(opening.peer, opening.lane, [this, &opening] { redial_later(opening); });
      if (opening.call) return;
      RpcMessage message = factory.offer(opening.peer, opening.lane);
      message.text = pack(LinkRequest{group_.rank, opening.lane, message.text});
      opening.call =
          group_.endpoint->call(group_.peer(opening.peer), service_name(), std::move(message), factory.over_tcp(),
                                [this, &opening](RpcResult answer, ByteStream connection) {
                                  hear(opening, std::move(answer), std::move(connection));
                                  dial_queued();
                                });
    } catch (const std::exception& error) {
      fail(group_.rank, opening.peer, error.what());
    }
  }

  void hear(Opening& opening, RpcResult answer, ByteStream connection) {
    opening.call.reset();
    if (answer.outcome == RpcResult::Outcome::failed)
      return answer.peers_fault ? fail(opening.peer, group_.rank, answer.message.text)
                                : fail(group_.rank, opening.peer, answer.message.text);
    if (answer.outcome == RpcResult::Outcome::gone) return;
    if (const Response offer = unpack<Response>(answer.message.text).value_or(std::nullopt))
      return finish_opening(opening.peer, opening.lane, {*offer, std::move(answer.message.descriptors)},
                            std::move(connection));
    redial_later(opening);
  }

  void redial_later(Opening& opening) {
    opening.call.reset();
    opening.redial->at(after(opening.pause + group_.endpoint->latency()));
    opening.pause = std::min(2 * opening.pause, kLongestPause);
  }

  void consider(RpcMessage message, const RpcEndpoint::Reply& reply) {
    const std::optional<LinkRequest> request = unpack<LinkRequest>(message.text);
    if (!request || request->rank < 0 || request->rank >= group_.size() || request->rank == group_.rank ||
        static_cast<int>(request->lane) >= kLanes)
      throw SystemError("the request for a link is malformed.");
    const auto opening = is_open(request->rank, request->lane) ? nullptr : opening_of(request->rank, request->lane);
    if (!opening || opening->answering || opening->handshake || (opening->call && group_.rank < opening->peer))
      return reply({pack(Response{})}, {});

    require_descriptors();
    RpcMessage answer = selector_.to(opening->peer).offer(opening->peer, opening->lane);
    answer.text = pack(Response{answer.text});
    opening->call.reset();
    opening->answering = true;
    // The link appears only once the answer has left, so this rank may send on it and exit at once.
    const auto peers_offer = std::make_shared<RpcMessage>(RpcMessage{request->offer, std::move(message.descriptors)});
    reply(std::move(answer), [this, weak = std::weak_ptr(opening), peers_offer](ByteStream connection) {
      const auto accepted = weak.lock();
      if (!accepted) return;
      accepted->answering = false;
      if (connection.descriptor() < 0) return enqueue(*accepted);
      finish_opening(accepted->peer, accepted->lane, std::move(*peers_offer), std::move(connection));
      dial_queued();
    });
  }

  void finish_opening(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection) {
    const auto opening = opening_of(peer, lane);
    try {
      require_descriptors();
      opening->handshake = selector_.to(peer).open(peer, lane, std::move(peers_offer), std::move(connection),
                                                   [this, peer, lane](const auto& make) {
                                                     publish(peer, lane, make);
                                                     dial_queued();
                                                   });
    } catch (const std::exception& error) {
      fail(group_.rank, peer, error.what());
    }
  }

  void publish(int peer, Lane lane, const std::function<std::unique_ptr<Link>()>& make) {
    LinkFactory& factory = selector_.to(peer);
    try {
      links_.push_back(make());
    } catch (const std::exception& error) {
      return fail(group_.rank, peer, error.what());
    }
    openings_.erase({peer, lane});
    if (!is_open(peer))
      group_.log()(LogLevel::info, "{} ({}) is reached over {}", group_.describe(peer), group_.peer(peer).host_name,
                   factory.name(peer));

    Directory& known = directory(lane);
    const std::size_t count = known.count.load(std::memory_order_relaxed);  // no other thread writes it
    known.peers[count] = peer;
    known.links[peer].store(links_.back().get(), std::memory_order_release);
    known.count.store(count + 1, std::memory_order_release);
    news_ = true;
  }

  // A link may not take what is kept for telling the others.
  static void require_descriptors() {
    if (!refill_descriptor_reserve()) throw_errno("keep a connection");
  }

  void fail(int culprit, int other, const std::string& why) {
    if (failed_) return;
    failure_ = fmt::format("group \"{}\": {} cannot open its link to {}: {}", group_.name, group_.locate(culprit),
                           group_.describe(other), why);
    culprit_ = culprit;
    failed_ = true;
    doorbell().ring();
  }

  const Group& group_;
  std::shared_ptr<Poller> poller_;
  TransportSelector selector_;
  std::array<Directory, kLanes> directories_;
  std::vector<std::unique_ptr<Link>> links_;
  std::map<std::pair<int, Lane>, std::shared_ptr<Opening>> openings_;
  std::set<std::pair<int, Lane>> queue_;  // to be dialled, by distance in the ring
  std::vector<std::weak_ptr<Opening>> dialling_;
  std::optional<Trigger> next_turn_;
  bool news_ = false;  // a link has opened since the doorbell last rang
  std::atomic<bool> failed_{false};
  std::string failure_;  // written once, before `failed_`
  int culprit_ = 0;      // likewise
  RpcEndpoint::Service service_;
};

}  // namespace

std::unique_ptr<Links> make_links(const Group& group) { return std::make_unique<Connector>(group); }

}  // namespace tutti
