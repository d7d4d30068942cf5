#include "engine/buffered_link.hpp"

#include "reduce/fold.hpp"

namespace tutti {

std::byte* BufferedLink::reserve(std::size_t bytes, Origin origin) {
  const bool stable = origin.stable && bytes > 0;
  std::byte* const room = backlog_.empty() ? link_.reserve(bytes, {stable ? origin.data : nullptr, stable}) : nullptr;
  keeps_reserved_ = room == nullptr;
  if (room != nullptr || backlog_.size() == capacity_) return room;

  reserved_.copy = stable ? nullptr : std::make_unique_for_overwrite<std::byte[]>(bytes);
  reserved_.message.payload = stable ? origin.data : reserved_.copy.get();
  return const_cast<std::byte*>(reserved_.message.payload);  // the caller will not write its origin
}

void BufferedLink::commit(Header header) {
  if (!keeps_reserved_) return link_.commit(header);
  reserved_.message.header = header;
  backlog_.push_back(std::move(reserved_));
}

bool BufferedLink::drain() {
  const std::size_t before = backlog_.size();
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const auto& [header, payload] = backlog_.front().message;
    std::byte* const room = link_.reserve(header.bytes, {payload, backlog_.front().copy == nullptr});
    if (room == nullptr) break;
    if (room != payload) copy(payload, {&room, 1}, header.bytes);
    link_.commit(header);
  }
  return backlog_.size() < before;
}

}  // namespace tutti
