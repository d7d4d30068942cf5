#include "transport/fabric/buffer_cache.hpp"

namespace tutti {
namespace {

// Memory that was freed stays pinned until it expires. These bound how much, and for how long. A full cache keeps what
// it has: a training step goes round its buffers, so the least recently used is the next that is needed.
constexpr std::size_t kMostBytes = std::size_t{4} << 30;
constexpr std::size_t kMostBuffers = 512;  // half of what libfabric's cache takes
constexpr Seconds kLongestUnused{10};

}  // namespace

std::shared_ptr<const Registration> BufferCache::get(std::span<std::byte> buffer, std::uint64_t access) {
  const Key key{buffer.data(), buffer.size(), access};
  const auto known = entries_.find(key);
  const bool full = usage_.bytes + buffer.size() > kMostBytes || usage_.buffers == kMostBuffers;
  if (known == entries_.end() ? full : !known->second.revocable) return nullptr;

  Registration monitored = endpoint_.try_to_register(buffer, access, false);
  if (known != entries_.end()) {
    if (monitored && monitored.key() == known->second.monitored.key()) {
      known->second.used = Clock::now();
      return known->second.revocable;
    }
    erase(known);
  }
  Entry& entry = entries_[key];
  entry.used = Clock::now();
  usage_.bytes += buffer.size();
  ++usage_.buffers;
  if (Registration revocable = monitored ? endpoint_.try_to_register(buffer, access, true) : Registration()) {
    entry.monitored = std::move(monitored);
    entry.revocable = std::make_shared<Registration>(std::move(revocable));
  }
  return entry.revocable;
}

BufferCache::Entries::iterator BufferCache::erase(Entries::iterator entry) {
  usage_.bytes -= std::get<1>(entry->first);
  --usage_.buffers;
  return entries_.erase(entry);
}

void BufferCache::expire() {
  for (auto entry = entries_.begin(); entry != entries_.end();)
    entry = since(entry->second.used) > kLongestUnused ? erase(entry) : std::next(entry);
}

void BufferCache::clear() {
  while (!entries_.empty()) erase(entries_.begin());
}

}  // namespace tutti
