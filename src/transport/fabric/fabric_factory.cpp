#include "transport/fabric/fabric_factory.hpp"

#include <atomic>

#include "os/per_process.hpp"

namespace tutti {
namespace {

// How long `auto` waits for a first write before it takes TCP, for each rank on a CPU, unless the timeout is short. A
// connection can take seconds when thousands are made at once.
constexpr Seconds kLongestProbe{5};

struct Offer {
  std::string provider{};
  std::string tcp{};
};

auto fields(Like<Offer> auto& offer) { return std::tie(offer.provider, offer.tcp); }

Offer offer_in(const RpcMessage& message) {
  std::optional<Offer> offer = unpack<Offer>(message.text);
  if (!offer) throw SystemError("the peer's offer is malformed.");
  return std::move(*offer);
}

struct Fallbacks {
  std::atomic<bool> warned{false};
  /// By the socket that names a peer's process, so that later links need not wait again. The control thread's.
  std::map<std::string, std::string> unreachable;
};

void warn_once(const Group& group, const std::string& what, const std::string& why) {
  const LogLevel level = per_process<Fallbacks>().warned.exchange(true) ? LogLevel::info : LogLevel::warn;
  group.log()(level, "{}: {} TUTTI_TRANSPORT=tcp turns this warning off.", what, why);
}

// All ranks of the job count, so that a rank keeps its adapter in every subgroup.
FabricChoice choice_for(const Group& group) {
  // Looking for an RDMA adapter takes time, which a group on one host need not spend.
  if (group.topology().hosts() == 1 && group.settings.transport != Transport::fabric) return {};
  const PeerAddress& self = group.peer(group.rank);
  std::vector<int> numa_nodes;
  std::size_t local_rank = 0;
  for (const PeerAddress& peer : *group.table) {
    if (&peer == &self) local_rank = numa_nodes.size();
    if (peer.location.host == self.location.host) numa_nodes.push_back(peer.location.numa_node);
  }
  FabricChoice choice = choose_fabric(group.settings, numa_nodes, local_rank);
  if (!choice.problem.empty() && local_rank == 0)
    warn_once(group, self.host_name + " has an RDMA adapter, but uses TCP", choice.problem);
  return choice;
}

}  // namespace

FabricFactory::FabricFactory(const Group& group, Doorbell& doorbell)
    : group_(group),
      doorbell_(doorbell),
      required_(group.settings.transport == Transport::fabric),
      choice_(choice_for(group)),
      tcp_(group, doorbell) {}

std::string FabricFactory::name(int peer) const {
  if (!peers_.contains(peer)) return tcp_.name(peer);
  return fmt::format("fabric ({}{}{})", choice_.provider, choice_.adapter.empty() ? "" : " on ", choice_.adapter);
}

std::shared_ptr<void> FabricFactory::prepare(int peer, Lane lane, const std::function<void()>& then) {
  return choice_.provider.empty() ? tcp_.prepare(peer, lane, then) : nullptr;
}

RpcMessage FabricFactory::offer(int peer, Lane lane) {
  return {pack(Offer{choice_.provider, tcp_.offer(peer, lane).text})};
}

std::shared_ptr<void> FabricFactory::open(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection,
                                          const Finish& finish) {
  const Offer theirs = offer_in(peers_offer);
  if (choice_.provider.empty() || theirs.provider != choice_.provider)
    return LinkFactory::open(peer, lane, std::move(peers_offer), std::move(connection), finish);

  // With no way to fall back, giving up serves only to name the cause before the call times out.
  const Seconds timeout = group_.settings.timeout;
  FabricAttempt attempt{choice_.adapter,
                        required_ ? 0.9 * timeout : std::min(timeout / 3, kLongestProbe * group_.most_ranks_per_cpu)};
  const auto& unreachable = per_process<Fallbacks>().unreachable;
  if (const auto known = unreachable.find(group_.peer(peer).local_socket); known != unreachable.end() && !required_)
    attempt.known_problem = known->second;
  return open_fabric_link(std::move(attempt), std::move(connection), doorbell_,
                          [this, peer, lane, finish, tcp_offer = theirs.tcp](FabricOutcome outcome) {
                            finish([&] {
                              if (!outcome.link) return fall_back(peer, lane, tcp_offer, std::move(outcome));
                              peers_.insert(peer);
                              return std::move(outcome.link);
                            });
                          });
}

std::unique_ptr<Link> FabricFactory::link(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection) {
  Offer theirs = offer_in(peers_offer);
  const auto difference = [&] {
    return fmt::format(R"(libfabric offers "{}" here and "{}" there.)", choice_.provider, theirs.provider);
  };
  if (required_) refuse("TUTTI_TRANSPORT is fabric, but {} Unset it to use TCP.", difference());
  if (!choice_.provider.empty())
    warn_once(group_, group_.locate(peer) + " is reached over TCP, not RDMA", difference());
  return tcp_.link(peer, lane, {std::move(theirs.tcp)}, std::move(connection));
}

// With no problem on either side the peer has gone, and the link that this makes is broken.
std::unique_ptr<Link> FabricFactory::fall_back(int peer, Lane lane, std::string tcp_offer, FabricOutcome outcome) {
  const bool own = !outcome.own_problem.empty();
  if (own || !outcome.peers_problem.empty()) {
    const std::string why = own ? outcome.own_problem : "on " + group_.describe(peer) + ", " + outcome.peers_problem;
    if (required_) throw SystemError(why);
    if (outcome.unreachable && own) per_process<Fallbacks>().unreachable[group_.peer(peer).local_socket] = why;
    if (own && (outcome.peers_problem.empty() || group_.rank < peer))
      warn_once(group_, group_.locate(peer) + " is reached over TCP, not RDMA", why);
  }
  return tcp_.link(peer, lane, {std::move(tcp_offer)}, std::move(outcome.stream));
}

}  // namespace tutti
