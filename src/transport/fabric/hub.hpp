// An endpoint and all the channels on it. Providers move data only while somebody polls them. The links' users do that
// while they spin, and the hub's thread does it the rest of the time.
#pragma once

#include <poll.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "os/descriptor.hpp"
#include "os/doorbell.hpp"
#include "transport/fabric/channel.hpp"

namespace tutti {

class Hub {
 public:
  explicit Hub(FabricHandle<fi_info> provider);
  ~Hub();

  /// Hold it to use a channel, and for all the methods below but halt().
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  /// `doorbell` is rung for the channel until close().
  Channel& open(Doorbell& doorbell);
  void close(Channel& channel);
  /// In place of close(), for a channel to which the peer will never write.
  void discard(Channel& channel);
  /// Once this returns, no adapter reaches a caller's buffer through `channel`, nor through the others of its group.
  /// Those that had one in use are closed.
  void recall_buffers(const Channel& channel);

  const FabricAddress& address() const { return endpoint_.address(); }
  fi_addr_t introduce(const FabricAddress& peer) { return endpoint_.introduce(peer); }
  /// Needs no lock.
  bool registers_buffers() const { return endpoint_.registers_buffers(); }
  /// Memory that stays registered for as long as the endpoint lives, so that a late probe does no harm.
  Window probe_target() const { return probe_page_.window(); }
  /// Whether a write to a peer's probe_target() has been acknowledged; throws if it has failed. `write` is null at
  /// first.
  bool probe(std::shared_ptr<Write>& write, fi_addr_t peer, Window target);

  /// For a user who waits for something, and will come again soon.
  void attend();
  /// For a user who will not: the thread takes over.
  void hand_over();
  /// Ends the thread, and waits for the delivery of what the channels have sent.
  void halt();

 private:
  struct Member {
    std::unique_ptr<Channel> channel;
    Doorbell* doorbell;

    void ring() const;
  };

  Member& member_of(const Channel& channel);
  void run_while(const std::function<bool()>& condition, Seconds longest);
  bool poll();
  void advance_all();
  Seconds plan_wait(std::vector<pollfd>& watched);
  void hear(std::span<const pollfd> watched);
  void run();

  std::mutex mutex_;
  Endpoint endpoint_;
  Region probe_page_;
  std::vector<std::shared_ptr<Write>> probes_;  // that are under way
  BufferCache::Usage buffer_usage_;
  std::map<Channel::Id, Member> members_;
  Channel::Id next_id_ = 0;
  std::vector<std::uint32_t> notices_;
  bool attended_ = false;  // since the thread last looked
  bool halted_ = false;
  Instant handed_over_;
  Instant last_news_;
  Descriptor wake_;
  std::thread thread_;
};

}  // namespace tutti
