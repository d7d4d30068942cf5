// The two ends swap a note in each of three rounds. If either note names a problem, both stop there.
//
//   1. "My endpoint and my ring are here."
//   2. "I have inserted your address."  EFA drops a write from an address that its target does not know.
//   3. "My write to you was acknowledged."

#include "transport/fabric/handshake.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/units.hpp"
#include "os/network.hpp"
#include "os/poller.hpp"
#include "transport/fabric/adapters.hpp"
#include "transport/fabric/fabric_link.hpp"

namespace tutti {
namespace {

// The probe is looked at after this share of the time that it has taken so far, within these bounds.
constexpr double kPauseShare = 1.0 / 8;
constexpr Seconds kLongestPause{0.05};

struct Note {
  FabricAddress address;
  Channel::Inbox inbox;
  Window probe_target;
  std::array<char, 320> problem;
};

class Handshake {
 public:
  Handshake(FabricAttempt attempt, ByteStream stream, Doorbell& doorbell, std::function<void(FabricOutcome)> then)
      : attempt_(std::move(attempt)), stream_(std::move(stream)), doorbell_(doorbell), then_(std::move(then)) {
    trigger_.emplace(stream_.descriptor(), [this] { advance(); });
    trigger_->at(Clock::now());
  }
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;

  ~Handshake() {
    trigger_.reset();
    if (channel_ == nullptr || generation_ != fork_generation()) return;
    const auto held = hub_->lock();
    const bool peer_may_write = round_ == Round::probe && note_sent_ && problem_.empty();
    if (peer_may_write) channel_->connect(peer_, peer_card_.inbox, std::move(stream_));
    peer_may_write ? hub_->close(*channel_) : hub_->discard(*channel_);
  }

 private:
  enum class Round { introduction, insertion, probe };

  void advance() {
    for (;; round_ = static_cast<Round>(static_cast<int>(round_) + 1), note_sent_ = false, bytes_heard_ = 0) {
      if (!note_sent_ && !do_own_part()) return;
      if (!std::exchange(note_sent_, true) && !send_note()) return finish({});
      const auto rest = std::as_writable_bytes(std::span(&heard_, 1)).subspan(bytes_heard_);
      bytes_heard_ += stream_.read(rest);
      if (stream_.exhausted()) return finish({});
      if (bytes_heard_ < sizeof heard_) return trigger_->when_ready(true, false);

      heard_.problem.back() = '\0';
      if (!problem_.empty() || heard_.problem.front() != '\0')
        return finish(
            {.own_problem = problem_, .peers_problem = heard_.problem.data(), .unreachable = round_ == Round::probe});
      if (round_ == Round::introduction) peer_card_ = heard_;
      if (round_ == Round::probe) return succeed();
    }
  }

  // False if that is still under way.
  bool do_own_part() {
    try {
      if (round_ == Round::probe) return probe();
      round_ == Round::introduction ? open_channel() : insert_address();
    } catch (const std::exception& error) {
      problem_ = error.what();
    }
    return true;
  }

  void open_channel() {
    if (!attempt_.known_problem.empty()) throw SystemError(attempt_.known_problem);
    hub_ = hub_for(attempt_.adapter, stream_);
    const auto held = hub_->lock();
    channel_ = &hub_->open(doorbell_);
    own_card_ = {hub_->address(), channel_->inbox(), hub_->probe_target(), {}};
  }

  void insert_address() {
    const auto held = hub_->lock();
    peer_ = hub_->introduce(peer_card_.address);
  }

  bool probe() {
    if (!probe_began_) probe_began_ = Clock::now();
    if (const auto held = hub_->lock(); hub_->probe(probe_, peer_, peer_card_.probe_target)) return true;
    const Seconds waited = since(*probe_began_);
    if (waited > attempt_.patience)
      throw SystemError(fmt::format(
          "an RDMA write was not acknowledged in {}. Check that the adapters reach each other, and `ulimit -l`.",
          format_time(attempt_.patience)));
    trigger_->at(after(std::min(waited * kPauseShare, kLongestPause)));
    return false;
  }

  // A note fits in any socket's buffer, and the last has been read by the time of the next but one.
  bool send_note() {
    Note note = own_card_;
    problem_.copy(note.problem.data(), note.problem.size() - 1);
    return stream_.write(std::as_bytes(std::span(&note, 1))) == sizeof note;
  }

  void succeed() {
    trigger_.reset();
    auto held = hub_->lock();
    channel_->connect(peer_, peer_card_.inbox, std::move(stream_));
    hub_->hand_over();
    held.unlock();
    finish({.link = make_fabric_link(hub_, *std::exchange(channel_, nullptr))});
  }

  void finish(FabricOutcome outcome) {
    trigger_.reset();
    if (channel_ != nullptr) {
      const auto held = hub_->lock();
      hub_->discard(*std::exchange(channel_, nullptr));
    }
    outcome.stream = std::move(stream_);
    std::exchange(then_, {})(std::move(outcome));  // which may destroy this
  }

  FabricAttempt attempt_;
  ByteStream stream_;
  Doorbell& doorbell_;
  std::function<void(FabricOutcome)> then_;
  std::shared_ptr<Hub> hub_;
  Channel* channel_ = nullptr;
  unsigned generation_ = fork_generation();

  Round round_ = Round::introduction;
  std::string problem_;
  bool note_sent_ = false;
  Note heard_{};
  std::size_t bytes_heard_ = 0;
  Note own_card_{};
  Note peer_card_{};
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  std::optional<Instant> probe_began_;
  std::shared_ptr<Write> probe_;
  std::optional<Trigger> trigger_;
};

}  // namespace

FabricChoice choose_fabric(const Settings& settings, std::span<const int> numa_nodes, std::size_t local_rank) {
  const bool required = settings.transport == Transport::fabric;
  if (required && settings.tls) refuse("TUTTI_TLS cannot encrypt TUTTI_TRANSPORT=fabric. Unset one of them.");
  if (!required && (settings.transport != Transport::automatic || settings.tls || !has_rdma_device())) return {};
  try {
    libfabric();
  } catch (const SystemError& error) {
    if (required) throw;
    return {.problem = error.what()};
  }
  const auto offers = has_rdma_device() ? find_rdma_adapters() : std::vector<FabricHandle<fi_info>>{};
  if (offers.empty() && required) return {.provider = "tcp"};
  if (offers.empty())
    return {.problem =
                "libfabric's efa and verbs providers find no adapter that is up, has an IP address and is not "
                "software. `fi_info` lists what they find."};

  std::vector<Adapter> adapters;
  for (const auto& offer : offers) {
    const fid_nic* const nic = offer->nic;
    const bool described = nic != nullptr && nic->device_attr->name != nullptr;
    adapters.push_back(locate_adapter(offer->domain_attr->name, described ? nic->device_attr->name : "",
                                      described ? static_cast<double>(nic->link_attr->speed) : 0));
  }
  return {offers.front()->fabric_attr->prov_name, deal_adapters(std::move(adapters), numa_nodes).at(local_rank)};
}

std::shared_ptr<void> open_fabric_link(FabricAttempt attempt, ByteStream stream, Doorbell& doorbell,
                                       std::function<void(FabricOutcome)> then) {
  return std::make_shared<Handshake>(std::move(attempt), std::move(stream), doorbell, std::move(then));
}

}  // namespace tutti
