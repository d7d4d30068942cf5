#pragma once

#include <map>

#include "base/error.hpp"
#include "transport/link_factory.hpp"
#include "transport/tcp/link_sockets.hpp"
#include "transport/tcp/stripe_tuner.hpp"
#include "transport/tcp/stripes.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace tutti {

/// Links over the connection that carried the offers, or over the stripes that an offer lists.
class TcpFactory : public LinkFactory {
 public:
  TcpFactory(const Group& group, Doorbell& doorbell)
      : group_(group), doorbell_(doorbell), stripes_(group), tuner_(std::in_place, group) {}
  ~TcpFactory() override {
    tuner_.reset();
    LinkSockets::forget(group_);
  }

  std::string name(int peer) const override {
    const std::size_t stripes = std::max(first_stripes_.at(peer), tuner_->stripes_to(peer));
    return (group_.settings.tls ? "tcp with TLS" : "tcp") +
           (stripes > 1 ? fmt::format(", striped over {} connections", stripes) : "");
  }
  bool over_tcp() const override { return true; }

  std::shared_ptr<void> prepare(int peer, Lane lane, const std::function<void()>& then) override {
    return stripes_.scout(peer, lane, then);
  }

  RpcMessage offer(int peer, Lane lane) override { return {pack(stripes_.tickets(peer, lane))}; }

  std::unique_ptr<Link> link(int peer, Lane lane, RpcMessage peers_offer, ByteStream connection) override {
    const auto tickets = unpack<std::vector<Stripes::Ticket>>(peers_offer.text);
    if (!tickets) throw SystemError("the peer's offer is malformed.");
    std::vector<ByteStream> streams = stripes_.take(peer, lane, *tickets);
    if (streams.empty()) streams.push_back(std::move(connection));
    const std::size_t stripes = first_stripes_[peer] = streams.size();
    for (const ByteStream& stream : streams) LinkSockets::add(group_, peer, stream.descriptor());
    const auto stream = std::make_shared<StripedStream>(std::move(streams), doorbell_);
    tuner_->add(peer, lane, stream, stripes);
    return make_tcp_link(stream);
  }

 private:
  const Group& group_;
  Doorbell& doorbell_;
  Stripes stripes_;
  std::optional<StripeTuner> tuner_;
  std::map<int, std::size_t> first_stripes_;  // by peer
};

}  // namespace tutti
