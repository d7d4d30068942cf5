#include "transport/fabric/hub.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "os/memory.hpp"
#include "os/thread.hpp"

namespace tutti {
namespace {

// With nothing to wait on, the thread naps for a share of the time since the last news, within these bounds. Shorter
// naps cost CPU time; longer ones delay a sleeping user.
constexpr double kNapShare = 1.0 / 8;
constexpr Seconds kShortestNap{20e-6};
constexpr Seconds kLongestNap{1e-3};
// Providers also have timers of their own to serve.
constexpr Seconds kLongestWait{0.1};
constexpr Seconds kBetweenExpiries{1};

// How long a peer has to promise that it will write no more, before its keys are taken from it. A write that then
// comes breaks the connection, which the links of other groups may share.
constexpr Seconds kLongestRecall{0.5};
// How long an ending process waits for the acknowledgement of its last small messages.
constexpr Seconds kLongestDelivery{5};

constexpr std::size_t kMostChannels = std::numeric_limits<Channel::Id>::max();

}  // namespace

void Hub::Member::ring() const {
  if (doorbell != nullptr) doorbell->ring_lightly();  // for certain: a sleeper takes the hub's lock after arming
}

Hub::Hub(FabricHandle<fi_info> provider)
    : endpoint_(std::move(provider)),
      probe_page_(endpoint_.allocate(page_bytes(), FI_WRITE | FI_REMOTE_WRITE)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_) throw_errno("make an eventfd");
  thread_ = start_thread("tutti-fabric", [this] { run(); });
}

Hub::~Hub() {
  halt();
  endpoint_.stop();
}

void Hub::halt() {
  if (const auto held = lock(); std::exchange(halted_, true)) return;
  eventfd_write(wake_.get(), 1);
  thread_.join();
  const auto held = lock();
  for (auto& [id, member] : members_) member.channel->await_all();
  const auto delivering = [](const auto& entry) { return entry.second.channel->delivering(); };
  run_while([&] { return std::ranges::any_of(members_, delivering); }, kLongestDelivery);
}

// Does the thread's work, with the lock held throughout.
void Hub::run_while(const std::function<bool()>& condition, Seconds longest) {
  for (const Instant start = Clock::now(); condition() && since(start) < longest;) {
    std::this_thread::sleep_for(std::clamp(since(start) * kNapShare, kShortestNap, kLongestNap));
    poll();
    for (auto& [id, member] : members_)
      if (member.channel->descriptor() >= 0) member.channel->hear();
    advance_all();
    for (auto& [id, member] : members_) member.ring();
  }
}

Channel& Hub::open(Doorbell& doorbell) {
  if (members_.size() == kMostChannels)
    throw SystemError(fmt::format("a process can have {} RDMA links. Destroy some communicators.", kMostChannels));
  while (members_.contains(next_id_)) ++next_id_;
  auto channel = std::make_unique<Channel>(endpoint_, next_id_, buffer_usage_);
  hand_over();
  return *members_.emplace(next_id_++, Member{std::move(channel), &doorbell}).first->second.channel;
}

Hub::Member& Hub::member_of(const Channel& channel) {
  return members_.at(static_cast<Channel::Id>(channel.inbox().id));
}

void Hub::close(Channel& channel) {
  member_of(channel).doorbell = nullptr;
  channel.close();
  hand_over();
}

void Hub::discard(Channel& channel) { members_.erase(static_cast<Channel::Id>(channel.inbox().id)); }

// The group's channels go together, so that its silent peers cost one wait and not one each.
void Hub::recall_buffers(const Channel& channel) {
  const Doorbell* const group = member_of(channel).doorbell;
  std::vector<Channel*> exposed;
  for (auto& [id, member] : members_)
    if (channel.exposes_buffers() && member.doorbell == group && member.channel->exposes_buffers())
      exposed.push_back(member.channel.get());
  for (Channel* const each : exposed) each->close();
  run_while([&] { return !std::ranges::all_of(exposed, &Channel::silent); }, kLongestRecall);
  for (Channel* const each : exposed) each->revoke_buffers();
  member_of(channel).channel->revoke_buffers();
}

bool Hub::probe(std::shared_ptr<Write>& write, fi_addr_t peer, Window target) {
  if (!write) {
    const auto fresh = std::make_shared<Write>();
    // It leaves from another byte than peers write to.
    const RmaWrite transfer{{probe_page_.data() + 1, 1}, &probe_page_.registration(), peer, target, Channel::kNoNews};
    if (endpoint_.start(*fresh, transfer)) probes_.push_back(write = fresh);
  }
  if (poll()) advance_all();
  hand_over();
  std::erase_if(probes_, [](const auto& each) { return each->done; });
  if (write && write->done) check_fabric(-write->error, "write to the peer");
  return write && write->done;
}

void Hub::attend() {
  attended_ = true;
  if (poll()) advance_all();
}

void Hub::hand_over() {
  handed_over_ = last_news_ = Clock::now();
  eventfd_write(wake_.get(), 1);
}

bool Hub::poll() {
  if (!endpoint_.poll(notices_)) return false;
  while (endpoint_.poll(notices_)) {
  }
  for (const std::uint32_t notice : notices_) {
    const auto addressee = members_.find(static_cast<Channel::Id>(notice >> 16));
    if (addressee == members_.end()) continue;
    addressee->second.channel->notice(static_cast<std::uint16_t>(notice));
    addressee->second.ring();
  }
  notices_.clear();
  return true;
}

void Hub::advance_all() {
  for (auto& [id, member] : members_)
    if (member.channel->advance()) member.ring();
}

// Lists each channel's stream, then the wake-up, then the endpoint. poll() ignores a descriptor of -1.
Seconds Hub::plan_wait(std::vector<pollfd>& watched) {
  watched.clear();
  bool stalled = false;
  for (auto& [id, member] : members_) {
    watched.push_back({member.channel->descriptor(), POLLIN, 0});
    stalled = stalled || member.channel->stalled();
  }
  watched.push_back({wake_.get(), POLLIN, 0});
  if (std::exchange(attended_, false) && since(handed_over_) > kLongestNap) return kLongestNap;  // keep out of the way
  watched.push_back({endpoint_.prepare_to_wait(), POLLIN, 0});
  if (watched.back().fd >= 0 && !stalled) return kLongestWait;
  return std::clamp(since(last_news_) * kNapShare, kShortestNap, kLongestNap);
}

void Hub::hear(std::span<const pollfd> watched) {
  for (const pollfd& event : watched) {
    if (event.revents == 0) continue;
    for (auto& [id, member] : members_) {
      if (member.channel->descriptor() != event.fd) continue;
      member.channel->hear();
      member.ring();
    }
  }
}

void Hub::run() {
  std::vector<pollfd> watched;
  Instant last_expiry;
  for (auto held = lock(); !halted_;) {
    if (poll()) last_news_ = Clock::now();
    hear(watched);
    advance_all();
    std::erase_if(members_,
                  [](const auto& entry) { return entry.second.doorbell == nullptr && entry.second.channel->silent(); });
    if (since(last_expiry) > kBetweenExpiries) {
      for (auto& [id, member] : members_) member.channel->expire_buffers();
      last_expiry = Clock::now();
    }
    const timespec longest{.tv_sec = 0, .tv_nsec = static_cast<long>(plan_wait(watched).count() * 1e9)};
    held.unlock();
    ppoll(watched.data(), watched.size(), &longest, nullptr);
    eventfd_t wakes = 0;
    eventfd_read(wake_.get(), &wakes);
    held.lock();
  }
}

}  // namespace tutti
