// Over a long round trip, a plan must keep far more tiles on their way than a link takes. So it sends through this,
// which keeps what its link has no room for.
#pragma once

#include <deque>
#include <memory>

#include "transport/link.hpp"

namespace tutti {

/// The sending end of a link, with room for at least `capacity` messages. It shares no memory with other links.
class BufferedLink final : public Link {
 public:
  BufferedLink(Link& link, std::size_t capacity) : link_(link), capacity_(capacity) {}

  std::byte* reserve(std::size_t bytes, Origin origin) override;
  void commit(Header header) override;
  /// Passes on as much of the backlog as the link takes, and returns whether that was any.
  bool drain();
  bool flush() override { return link_.flush() && backlog_.empty(); }

  const Message* peek(std::span<std::byte> landing) override { return link_.peek(landing); }
  void release() override { link_.release(); }
  void ring_when_ready(bool reading) override { link_.ring_when_ready(reading); }
  std::string_view broken() const override { return link_.broken(); }

 private:
  struct Kept {
    Message message{};
    std::unique_ptr<std::byte[]> copy{};  // unless the payload has a stable origin
  };

  Link& link_;
  const std::size_t capacity_;
  std::deque<Kept> backlog_;
  bool keeps_reserved_ = false;
  Kept reserved_;
};

}  // namespace tutti
