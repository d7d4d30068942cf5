#include "transport/fabric/fabric_link.hpp"

#include <set>

#include "base/error.hpp"
#include "os/per_process.hpp"
#include "transport/tcp/addresses.hpp"

namespace tutti {
namespace {

FabricHandle<fi_info> find_adapter(const std::string& name) {
  for (auto& offer : find_rdma_adapters())
    if (name == offer->domain_attr->name) return std::move(offer);
  return nullptr;
}

// libfabric can crash if an endpoint closes while a write to it is under way. Over verbs one whose notice is unread is
// enough (up to 2.6), so an adapter's endpoint is always kept. The tcp provider (1.17) needs half a write, as after a
// partition, so its endpoint is kept after a failure. What still arrives can reach only a channel's own ring.
void keep_open(const std::shared_ptr<Hub>& hub) {
  struct Kept {
    std::mutex mutex;
    std::set<std::shared_ptr<Hub>> hubs;
  };
  auto& kept = per_process<Kept>();
  const std::lock_guard lock(kept.mutex);
  kept.hubs.insert(hub);
}

class Hubs {
 public:
  // libfabric is loaded first, so that at exit the threads halt before it is torn down.
  Hubs() { libfabric(); }

  ~Hubs() {
    if (generation_ != fork_generation()) return;
    const std::lock_guard lock(mutex_);
    for (const auto& [address, hub] : hubs_)
      if (const auto alive = hub.lock()) alive->halt();
  }

  std::shared_ptr<Hub> hub_for(const std::string& adapter, const ByteStream& stream) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(generation_, fork_generation()) != fork_generation()) hubs_.clear();
    const std::string address = adapter.empty() ? local_address(stream.descriptor()) : adapter;
    if (auto hub = hubs_[address].lock()) return hub;
    auto provider = adapter.empty() ? find_tcp_provider(address) : find_adapter(adapter);
    if (!provider) throw SystemError(fmt::format("libfabric has no provider for {}. See `fi_info`.", address));
    std::shared_ptr<Hub> hub(new Hub(std::move(provider)), [born = generation_](Hub* ended) {
      if (born == fork_generation()) delete ended;  // in a forked child, the endpoint is still the parent's
    });
    hubs_[address] = hub;
    if (!adapter.empty()) keep_open(hub);
    return hub;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Hub>> hubs_;
  unsigned generation_ = fork_generation();
};

class FabricLink final : public Link {
 public:
  FabricLink(std::shared_ptr<Hub> hub, Channel& channel) : hub_(std::move(hub)), channel_(channel) {}

  ~FabricLink() override {
    if (generation_ != fork_generation()) return;
    const auto held = hub_->lock();
    hub_->recall_buffers(channel_);
    hub_->close(channel_);
  }

  std::byte* reserve(std::size_t bytes, Origin origin) override {
    return ask([&] { return channel_.reserve(bytes, origin); });
  }

  void commit(Header header) override {
    const auto held = hub_->lock();
    channel_.commit(header);
  }

  bool flush() override {
    return ask([&] { return channel_.flushed(); });
  }

  const Message* peek(std::span<std::byte> landing) override {
    return ask([&] { return channel_.peek(landing); });
  }

  void release() override {
    const auto held = hub_->lock();
    channel_.release();
    if (channel_.stalled()) hub_->hand_over();  // the peer may be waiting for this credit
  }

  bool registers_memory() const override { return hub_->registers_buffers(); }

  void preview(bool outbound, std::span<const Tile> tiles) override {
    const auto held = hub_->lock();
    channel_.preview(outbound, tiles);
  }

  void abort() override {
    keep_open(hub_);
    const auto held = hub_->lock();
    channel_.give_up();
    hub_->recall_buffers(channel_);
  }

  void ring_when_ready(bool /*reading*/) override {
    const auto held = hub_->lock();
    channel_.confirm_injections();  // the wait may be for the answer to one that was lost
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

std::shared_ptr<Hub> hub_for(const std::string& adapter, const ByteStream& stream) {
  static Hubs hubs;
  return hubs.hub_for(adapter, stream);
}

std::unique_ptr<Link> make_fabric_link(std::shared_ptr<Hub> hub, Channel& channel) {
  return std::make_unique<FabricLink>(std::move(hub), channel);
}

}  // namespace tutti
