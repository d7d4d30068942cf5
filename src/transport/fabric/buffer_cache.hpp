// Registers the callers' buffers, and keeps them registered for the next call. Two things must hold:
//
// A registration pins pages, not addresses. After the memory is freed and the address used again it is stale, and data
// would go to or come from the old pages. libfabric's own cache watches for that, so each buffer is registered there
// too. While that cache still answers with the same key, the pages are the same.
//
// After a failure no write may reach the buffer. libfabric's cache keeps a key alive when it is closed, so the key that
// is used, and shown to the peer, comes from a second registration that bypasses that cache.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "base/clock.hpp"
#include "transport/fabric/endpoint.hpp"

namespace tutti {

/// Of one link, so that taking its keys back touches no other.
class BufferCache {
 public:
  /// What all the caches of an endpoint hold. Once that is at its limit, further buffers are copied.
  struct Usage {
    std::size_t bytes = 0;
    std::size_t buffers = 0;
  };

  BufferCache(Endpoint& endpoint, Usage& usage) : endpoint_(endpoint), usage_(usage) {}
  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;
  ~BufferCache() { clear(); }

  /// Valid for the call in hand; null if the buffer cannot be registered. `access` is as in Endpoint::allocate.
  std::shared_ptr<const Registration> get(std::span<std::byte> buffer, std::uint64_t access);
  /// Lets go of buffers that have not been used for a while, since they may have been freed.
  void expire();
  /// A key ends with the last copy of its registration.
  void clear();

 private:
  using Key = std::tuple<std::byte*, std::size_t, std::uint64_t>;
  struct Entry {
    Registration monitored;
    std::shared_ptr<const Registration> revocable;  // null if registering failed, which is not worth trying again
    Instant used;
  };
  using Entries = std::map<Key, Entry>;

  Entries::iterator erase(Entries::iterator entry);

  Endpoint& endpoint_;
  Usage& usage_;
  Entries entries_;
};

}  // namespace tutti
