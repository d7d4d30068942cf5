#include "transport/tcp/stripe_tuner.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bitset>
#include <cmath>

#include "base/error.hpp"
#include "base/units.hpp"
#include "cost/model.hpp"
#include "os/socket.hpp"
#include "transport/tcp/addresses.hpp"
#include "transport/tcp/link_sockets.hpp"
#include "transport/tcp/stripe_trial.hpp"

namespace tutti {
namespace {

// Between samples of a busy link. Shorter decides sooner, on noisier figures.
constexpr Seconds kShortestInterval{0.02};
constexpr double kRoundTripsInAnInterval = 2;
// A link that keeps up with its sender is looked at less and less often.
constexpr Seconds kLongestInterval{0.32};
// After a trial that gained nothing. Each further one makes the rest four times as long.
constexpr Seconds kFirstRest{3};
constexpr Seconds kDialTimeout{2};
// Where a host has this many links at work they fill its own link as stripes would, and more only overflow its queue.
constexpr std::ptrdiff_t kEnoughBusyLinks = 4;
// Past this many in a group, links stay as they are.
constexpr std::size_t kMostAddedConnections = 256;

struct Request {
  int rank = 0;
  Lane lane = Lane::collective;
  std::uint64_t stripe = 0;
};

auto fields(Like<Request> auto& request) { return std::tie(request.rank, request.lane, request.stripe); }

/// By level: this rank's part of the narrowest rack's, zone's or site's uplink up to there, or 0.
PerLevel<double> shares_of_uplinks(const Group& group, const Topology& topology) {
  PerLevel<double> shares{};
  if (group.profile.empty()) return shares;
  const Model model = parse_profile(group.profile, "TUTTI_PROFILE");
  double least = INFINITY;
  for (const Level level : topology.levels()) {
    if (level <= Level::host) continue;
    const auto sharers = static_cast<double>(topology.ranks_in(level, topology.domain_of(level, group.rank)).size());
    shares[level] = least = std::min(least, model.uplink(level).bandwidth / sharers);
  }
  return shares;
}

}  // namespace

struct StripeTuner::Tuning {
  int peer = 0;
  Lane lane = Lane::collective;
  std::shared_ptr<StripedStream> stream;
  std::size_t first_stripes = 0;  // that the link began with
  std::size_t kept_stripes = 0;
  std::bitset<kMostStripes> dialled;   // that this end can send on
  std::bitset<kMostStripes> admitted;  // that the peer has been promised
  bool has_dialled = false;
  std::map<std::size_t, std::shared_ptr<void>> calls;  // under way, by stripe

  double share = 0;
  StripeTrial trial;
  Instant busy_at;
  std::uint64_t written = 0;  // at the last sample
  Seconds interval = kShortestInterval;
  Seconds rest = kFirstRest;
  std::optional<Trigger> timer;

  std::size_t usable_stripes() const {
    std::size_t count = first_stripes;
    while (count < kMostStripes && dialled[count]) ++count;
    return count;
  }
};

StripeTuner::StripeTuner(const Group& group) : group_(group) {
  const Topology topology = group.topology();
  if (topology.hosts() == 1) return;
  local_size_ = std::ssize(topology.ranks_on(topology.host_of(group.rank)));
  shares_ = shares_of_uplinks(group, topology);
  service_ = group.endpoint->serve_with_reply(
      service_name(), [this](const RpcMessage& message, const auto& reply) { admit(message, reply); });
}

StripeTuner::~StripeTuner() {
  if (!service_) return;
  const auto poller = Poller::shared();
  const auto paused = poller->pause();
  service_.reset();
  tunings_.clear();
}

std::string StripeTuner::service_name() const { return fmt::format("more stripes {:x}", group_.id); }

void StripeTuner::add(int peer, Lane lane, std::shared_ptr<StripedStream> stream, std::size_t stripes) {
  if (stripes == kMostStripes || group_.peer(peer).location.host == group_.peer(group_.rank).location.host) return;
  const auto tuning = tunings_[{peer, lane}] = std::make_shared<Tuning>();
  tuning->peer = peer;
  tuning->lane = lane;
  const Topology ends({group_.peer(group_.rank).location, group_.peer(peer).location});
  tuning->share = shares_[ends.level_between(0, 1)];
  tuning->trial = StripeTrial(tuning->share);
  tuning->stream = std::move(stream);
  tuning->first_stripes = tuning->kept_stripes = stripes;
  tuning->timer.emplace(-1, [this, &self = *tuning] { self.calls.empty() ? sample(self) : begin_trial(self); });
  tuning->stream->set_waker([poller = Poller::shared(), weak = std::weak_ptr(tuning)] {
    poller->post([weak] {
      if (const auto woken = weak.lock()) woken->timer->at(after(woken->interval));
    });
  });
  tuning->stream->wake_on_traffic();
}

std::size_t StripeTuner::stripes_to(int peer) const {
  std::size_t most = 0;
  for (const auto& [link, tuning] : tunings_)
    if (link.first == peer) most = std::max(most, tuning->kept_stripes);
  return most;
}

void StripeTuner::sample(Tuning& tuning) {
  StripedStream& stream = *tuning.stream;
  const StripeTrial::Sample now = stream.sample_output();
  const bool wrote = std::exchange(tuning.written, now.written) != now.written;
  if (now.busy()) tuning.busy_at = now.time;
  const Seconds shortest = std::max(kShortestInterval, kRoundTripsInAnInterval * group_.endpoint->network_latency());
  tuning.interval =
      now.busy() || !wrote ? shortest : std::max(shortest, std::min(2 * tuning.interval, kLongestInterval));

  const StripeTrial::Verdict verdict = tuning.trial.observe(now);
  if (verdict == StripeTrial::Verdict::none) {
    if (now.busy() || wrote) return tuning.timer->at(after(tuning.interval));
    return stream.wake_on_traffic();
  }
  if (verdict == StripeTrial::Verdict::has_its_share) return tuning.timer.reset();
  tuning.trial.interrupt();
  if (verdict == StripeTrial::Verdict::try_more) {
    if (!is_crowded()) return dial_more(tuning);
    tuning.trial = StripeTrial(tuning.share);
    return tuning.timer->at(after(kFirstRest));
  }

  const bool keeps = verdict == StripeTrial::Verdict::keep;
  if (keeps) tuning.kept_stripes = tuning.usable_stripes();
  group_.log()(LogLevel::info, "the link to {} carries {} over {} TCP connections: keeping {}",
               group_.describe(tuning.peer), format_bandwidth(tuning.trial.rate_after()), tuning.usable_stripes(),
               tuning.kept_stripes);
  if (keeps) return;
  stream.want_stripes(tuning.first_stripes);
  tuning.timer->at(after(tuning.rest));
  tuning.rest *= 4;
}

// This rank's neighbours are taken to be as busy as itself.
bool StripeTuner::is_crowded() const {
  const auto was_busy = [](const auto& link) {
    return since(link.second->busy_at) < kFirstRest + kLongestInterval;  // a link that rests takes no samples
  };
  return std::ranges::count_if(tunings_, was_busy) * local_size_ >= kEnoughBusyLinks;
}

// A link that is busy is no reason to run out of descriptors. The lowest free number shows how many are in use.
bool StripeTuner::has_room() const {
  const Descriptor lowest_free(fcntl(tunings_.begin()->second->stream->socket(0), F_DUPFD_CLOEXEC, 0));
  return added_ < kMostAddedConnections && lowest_free &&
         static_cast<std::size_t>(lowest_free.get()) < descriptor_limit() / 2;
}

void StripeTuner::dial_more(Tuning& tuning) {
  if (!std::exchange(tuning.has_dialled, true) && has_room())
    for (std::size_t stripe = tuning.first_stripes; stripe < kMostStripes; ++stripe) dial(tuning, stripe);
  if (tuning.calls.empty()) return begin_trial(tuning);
  tuning.timer->at(after(kDialTimeout + group_.endpoint->request_time()));
}

// The new connections follow the first ones, in turn, so that all their interfaces stay in use.
void StripeTuner::dial(Tuning& tuning, std::size_t stripe) {
  PeerAddress whom = group_.peer(tuning.peer);
  const std::string address = remote_address(tuning.stream->socket(stripe % tuning.first_stripes));
  if (std::ranges::count(whom.addresses, address) > 0) whom.addresses = {address};
  const auto hear = [this, &tuning, stripe](const RpcResult& answer, ByteStream stream) {
    tuning.dialled[stripe] =
        answer.outcome == RpcResult::Outcome::answered && unpack<bool>(answer.message.text) == true;
    if (tuning.dialled[stripe]) {
      LinkSockets::add(group_, tuning.peer, stream.descriptor());
      tuning.stream->add_output(stripe, std::move(stream));
    }
    tuning.calls.erase(stripe);
    if (tuning.calls.empty()) begin_trial(tuning);
  };
  ++added_;
  tuning.calls[stripe] =
      group_.endpoint->call(whom, service_name(), {pack(Request{group_.rank, tuning.lane, stripe})}, true, hear);
}

void StripeTuner::begin_trial(Tuning& tuning) const {
  tuning.calls.clear();
  if (tuning.usable_stripes() == tuning.first_stripes) return tuning.timer.reset();
  group_.log()(LogLevel::info, "the link to {} is busy at {}: trying {} TCP connections", group_.describe(tuning.peer),
               format_bandwidth(tuning.trial.rate_before()), tuning.usable_stripes());
  tuning.stream->want_stripes(tuning.usable_stripes());
  tuning.timer->at(after(tuning.interval));
}

// A request that is put again is turned down, since the link may already be reading from the first connection.
void StripeTuner::admit(const RpcMessage& message, const RpcEndpoint::Reply& reply) {
  const std::optional<Request> request = unpack<Request>(message.text);
  if (!request || request->stripe >= kMostStripes) throw SystemError("the request for a stripe is malformed.");
  const auto found = tunings_.find({request->rank, request->lane});
  if (found == tunings_.end() || request->stripe < found->second->first_stripes ||
      found->second->admitted[request->stripe] || !has_room())
    return reply({pack(false)}, {});
  found->second->admitted[request->stripe] = true;
  ++added_;
  reply({pack(true)}, [this, weak = std::weak_ptr(found->second), stripe = request->stripe](ByteStream stream) {
    const auto tuning = weak.lock();
    if (!tuning || stream.descriptor() < 0) return;
    LinkSockets::add(group_, tuning->peer, stream.descriptor());
    tuning->stream->add_input(stripe, std::move(stream));
  });
}

}  // namespace tutti
