#include "transport/tcp/stripes.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "os/poller.hpp"
#include "transport/tcp/addresses.hpp"
#include "transport/tcp/striped_stream.hpp"

namespace tutti {
namespace {

// One connection's packets are handled by one CPU of the receiver, which keeps up with about 25 Gbit/s.
constexpr double kBytesPerSecondOfAConnection = 25e9 / 8;
// Past this many in a group, further links go without: a rank that talks to very many peers needs its descriptors.
constexpr std::size_t kMostStripesInUse = 256;
// What an address that swallows packets delays a link by. Shorter would give up on a busy peer.
constexpr Seconds kRpcTimeout{0.5};

struct Request {
  int rank = 0;
  Lane lane = Lane::collective;
  Stripes::Ticket ticket = 0;
  std::string address{};  // that was dialled
};

auto fields(Like<Request> auto& request) {
  return std::tie(request.rank, request.lane, request.ticket, request.address);
}

bool contains(const std::vector<std::string>& addresses, const std::string& address) {
  return std::ranges::find(addresses, address) != addresses.end();
}

// Bridges, VLANs and tunnels report the speed of a wire that is not theirs.
bool has_own_wire(const std::string& interface) {
  std::ifstream facts("/sys/class/net/" + interface + "/uevent");
  for (std::string fact; facts >> fact;)
    if (fact.starts_with("DEVTYPE=")) return fact == "DEVTYPE=bond";
  return true;
}

std::vector<std::string> own_stripe_addresses(const Group& group) {
  const PeerAddress& self = group.peer(group.rank);
  if (group.topology().hosts() == 1) return {};
  const bool chosen = !group.settings.interface.empty() && !group.settings.interface.starts_with('^');
  std::vector<NetworkAddress> usable = network_addresses();
  std::erase_if(usable, [&](const NetworkAddress& entry) {
    return !contains(self.addresses, entry.address) || !(chosen || has_own_wire(entry.interface));
  });
  return stripe_addresses(usable, chosen);
}

}  // namespace

std::vector<std::string> stripe_addresses(std::span<const NetworkAddress> usable, bool chosen) {
  if (usable.empty() || (usable.front().bytes_per_second == 0 && !chosen)) return {};
  const double speed = usable.front().bytes_per_second;
  std::set<std::string> interfaces;
  std::vector<std::string> one_each;
  for (const NetworkAddress& entry : usable)
    if (entry.bytes_per_second == speed && one_each.size() < kMostStripes && interfaces.insert(entry.interface).second)
      one_each.push_back(entry.address);

  const auto wanted = static_cast<std::size_t>(speed / kBytesPerSecondOfAConnection);
  std::vector<std::string> addresses;
  for (auto each = std::clamp<std::size_t>(wanted, 1, kMostStripes / one_each.size()); each > 0; --each)
    addresses.insert(addresses.end(), one_each.begin(), one_each.end());
  return addresses.size() > 1 ? addresses : std::vector<std::string>{};
}

struct Stripes::Scouting {
  int peer = 0;
  Lane lane = Lane::collective;
  std::function<void()> then;
  std::map<Ticket, std::shared_ptr<void>> calls;  // that are under way
  Streams found;
  bool too_early = false;  // the peer has not made its side of the group yet
  std::optional<Trigger> deadline;
};

Stripes::Stripes(const Group& group) : group_(group), own_(own_stripe_addresses(group)) {
  if (group.size() == 1) return;
  service_ = group.endpoint->serve_with_reply(
      service_name(), [this](const RpcMessage& message, const auto& reply) { admit(message, reply); });
}

std::string Stripes::service_name() const { return fmt::format("stripes {:x}", group_.id); }

std::shared_ptr<void> Stripes::scout(int peer, Lane lane, std::function<void()> then) {
  const PeerAddress& self = group_.peer(group_.rank);
  const PeerAddress& whom = group_.peer(peer);
  if (own_.empty() || in_use_ >= kMostStripesInUse || whom.location.host == self.location.host ||
      dialled_.contains({peer, lane}))
    return nullptr;
  const auto scouting = std::make_shared<Scouting>();
  scouting->peer = peer;
  scouting->lane = lane;
  scouting->then = std::move(then);
  for (auto each = std::ranges::count(own_, own_.front()); each > 0; --each)
    for (const std::string& address : whom.addresses)
      if (!contains(self.addresses, address)) dial(*scouting, address);
  if (scouting->calls.empty()) return nullptr;
  scouting->deadline.emplace(-1, [this, &late = *scouting] { finish(late); });
  scouting->deadline->at(after(kRpcTimeout + group_.endpoint->request_time()));
  return scouting;
}

void Stripes::dial(Scouting& scouting, const std::string& address) {
  PeerAddress whom = group_.peer(scouting.peer);
  whom.addresses = {address};
  const Ticket ticket = ++last_ticket_;
  const auto hear = [this, &scouting, ticket](const RpcResult& answer, ByteStream stream) {
    scouting.calls.erase(ticket);
    scouting.too_early = scouting.too_early || answer.outcome == RpcResult::Outcome::no_service;
    const bool welcome = answer.outcome == RpcResult::Outcome::answered && unpack<bool>(answer.message.text) == true;
    if (welcome && contains(own_, local_address(stream.descriptor())))
      scouting.found.emplace(ticket, std::move(stream));
    if (scouting.calls.empty() || scouting.too_early || scouting.found.size() == own_.size()) finish(scouting);
  };
  const Request request{group_.rank, scouting.lane, ticket, address};
  scouting.calls[ticket] = group_.endpoint->call(whom, service_name(), {pack(request)}, true, hear);
}

void Stripes::finish(Scouting& scouting) {
  if (scouting.found.size() == 1) scouting.found.clear();
  if (!scouting.too_early) dialled_[{scouting.peer, scouting.lane}] = std::move(scouting.found);
  const auto then = std::move(scouting.then);  // which destroys the scouting
  then();
}

void Stripes::admit(const RpcMessage& message, const RpcEndpoint::Reply& reply) {
  const std::optional<Request> request = unpack<Request>(message.text);
  if (!request) throw SystemError("the request for a stripe is malformed.");
  if (in_use_ >= kMostStripesInUse || !contains(own_, request->address)) return reply({pack(false)}, {});
  reply({pack(true)}, [weak = std::weak_ptr(accepted_), asked = *request](ByteStream stream) {
    if (const auto accepted = weak.lock()) (*accepted)[{asked.rank, asked.lane}][asked.ticket] = std::move(stream);
  });
}

std::vector<Stripes::Ticket> Stripes::tickets(int peer, Lane lane) const {
  std::vector<Ticket> tickets;
  if (const auto found = dialled_.find({peer, lane}); found != dialled_.end())
    for (const auto& [ticket, stream] : found->second) tickets.push_back(ticket);
  return tickets;
}

std::vector<ByteStream> Stripes::take(int peer, Lane lane, std::span<const Ticket> peers_tickets) {
  const std::vector<Ticket> own_tickets = tickets(peer, lane);
  const bool own = peers_tickets.empty() || (!own_tickets.empty() && group_.rank < peer);  // if both have dialled
  Streams candidates = std::move((own ? dialled_ : *accepted_)[{peer, lane}]);
  dialled_.erase({peer, lane});
  accepted_->erase({peer, lane});

  std::vector<ByteStream> streams;
  for (const Ticket ticket : own ? own_tickets : peers_tickets) {
    streams.push_back(std::move(candidates[ticket]));
    if (streams.back().descriptor() < 0) throw SystemError("the peer named a connection that never arrived.");
  }
  in_use_ += streams.size();
  return streams;
}

}  // namespace tutti
