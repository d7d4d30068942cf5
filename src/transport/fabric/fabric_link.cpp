#include "transport/fabric/fabric_link.hpp"

#include <glob.h>

#include <set>

#include "base/error.hpp"
#include "os/per_process.hpp"
#include "transport/fabric/hub.hpp"
#include "transport/tcp/addresses.hpp"

namespace tutti {
namespace {

bool has_rdma_device() {
  glob_t found{};
  const bool any = glob("/dev/infiniband/uverbs*", 0, nullptr, &found) == 0;
  globfree(&found);
  return any;
}

FabricHandle<fi_info> rdma_provider() { return has_rdma_device() ? find_rdma_provider() : nullptr; }

// An endpoint is dear, so links share: one for the RDMA adapter, or one for each address of the tcp provider. Each ends
// with its last link, unless one has failed.
class Hubs {
 public:
  // libfabric is loaded first, so that at exit the threads halt before it is torn down.
  Hubs() : rdma_(rdma_provider()) { libfabric(); }

  ~Hubs() {
    if (generation_ != fork_generation()) return;
    const std::lock_guard lock(mutex_);
    for (const auto& [address, hub] : hubs_)
      if (const auto alive = hub.lock()) alive->halt();
  }

  std::shared_ptr<Hub> hub_for(const ByteStream& stream) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(generation_, fork_generation()) != fork_generation()) hubs_.clear();
    const std::string address = rdma_ ? "" : local_address(stream.descriptor());
    if (auto hub = hubs_[address].lock()) return hub;
    auto provider = rdma_ ? FabricHandle<fi_info>(libfabric().dupinfo(rdma_.get())) : find_tcp_provider(address);
    if (!provider) throw SystemError(fmt::format("libfabric has no tcp provider for {}. See `fi_info`.", address));
    std::shared_ptr<Hub> hub(new Hub(std::move(provider)), [born = generation_](Hub* ended) {
      if (born == fork_generation()) delete ended;  // in a forked child, the endpoint is still the parent's
    });
    hubs_[address] = hub;
    return hub;
  }

 private:
  FabricHandle<fi_info> rdma_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Hub>> hubs_;
  unsigned generation_ = fork_generation();
};

// Payloads always lie in the channel's registered rings, so origins and landings are of no use.
class FabricLink final : public Link {
 public:
  FabricLink(std::shared_ptr<Hub> hub, Channel& channel) : hub_(std::move(hub)), channel_(channel) {}

  ~FabricLink() override {
    if (generation_ != fork_generation()) return;
    const auto held = hub_->lock();
    hub_->close(channel_);
  }

  std::byte* reserve(std::size_t bytes, Origin /*origin*/) override {
    return ask([&] { return channel_.reserve(bytes); });
  }

  void commit(Header header) override {
    const auto held = hub_->lock();
    channel_.commit(header);
  }

  bool flush() override {
    return ask([&] { return channel_.flushed(); });
  }

  const Message* peek(std::span<std::byte> /*landing*/) override {
    return ask([&] { return channel_.peek(); });
  }

  void release() override {
    const auto held = hub_->lock();
    channel_.release();
    if (channel_.stalled()) hub_->hand_over();  // the peer may be waiting for this credit
  }

  // libfabric 1.17's tcp provider crashes if its endpoint is closed in the middle of an inbound write, as after a
  // partition. So from now on the endpoint stays for the life of the process, and serves later links.
  void abort() override {
    struct Kept {
      std::mutex mutex;
      std::set<std::shared_ptr<Hub>> hubs;
    };
    auto& kept = per_process<Kept>();
    const std::lock_guard lock(kept.mutex);
    kept.hubs.insert(hub_);
  }

  void ring_when_ready(bool /*reading*/) override {
    const auto held = hub_->lock();
    hub_->hand_over();
  }

  std::string_view broken() const override {
    const auto held = hub_->lock();
    return channel_.broken();
  }

 private:
  /// Asks once more, after polling, if the answer is no.
  template <class Question>
  std::invoke_result_t<Question> ask(Question question) {
    const auto held = hub_->lock();
    if (const auto answer = question()) return answer;
    hub_->attend();
    if (channel_.stalled()) channel_.advance();
    return question();
  }

  std::shared_ptr<Hub> hub_;
  Channel& channel_;
  unsigned generation_ = fork_generation();
};

}  // namespace

std::string fabric_provider(const Settings& settings) {
  if (settings.transport == Transport::fabric) {
    if (settings.tls) refuse("TUTTI_TLS cannot encrypt TUTTI_TRANSPORT=fabric. Unset one of them.");
    if (const auto rdma = rdma_provider()) return rdma->fabric_attr->prov_name;
    libfabric();
    return "tcp";
  }
  if (settings.transport != Transport::automatic || settings.tls) return {};
  try {
    const auto rdma = rdma_provider();
    return rdma ? rdma->fabric_attr->prov_name : "";
  } catch (const SystemError& error) {
    Log(settings.debug)(LogLevel::info, "this host's RDMA adapter goes unused: {}", error.what());
    return {};
  }
}

std::unique_ptr<Link> make_fabric_link(ByteStream stream, Doorbell& doorbell) {
  static Hubs hubs;
  const std::shared_ptr<Hub> hub = hubs.hub_for(stream);
  const auto held = hub->lock();
  return std::make_unique<FabricLink>(hub, hub->open(std::move(stream), doorbell));
}

}  // namespace tutti
