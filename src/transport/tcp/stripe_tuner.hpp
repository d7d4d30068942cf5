// Gives a TCP link between hosts more connections where that makes it faster: under a cap for each flow, or over a
// round trip too long for one connection's window. Each end tunes the direction in which it sends. All of it happens on
// the control thread, and only while large payloads flow.
#pragma once

#include <map>
#include <memory>

#include "rpc/endpoint.hpp"
#include "transport/link.hpp"
#include "transport/tcp/striped_stream.hpp"

namespace tutti {

/// Called on the control thread, or while that is paused.
class StripeTuner {
 public:
  /// `group` outlives this.
  explicit StripeTuner(const Group& group);
  ~StripeTuner();

  /// Looks after the stream of a new link, which has `stripes` connections.
  void add(int peer, Lane lane, std::shared_ptr<StripedStream> stream, std::size_t stripes);
  /// The most connections that a link to `peer` has been found to need for sending; 0 if none is known here.
  std::size_t stripes_to(int peer) const;

 private:
  struct Tuning;

  void sample(Tuning& tuning);
  void dial_more(Tuning& tuning);
  void dial(Tuning& tuning, std::size_t stripe);
  void begin_trial(Tuning& tuning) const;
  void admit(const RpcMessage& message, const RpcEndpoint::Reply& reply);
  bool is_crowded() const;
  bool has_room() const;
  std::string service_name() const;

  const Group& group_;
  std::ptrdiff_t local_size_ = 1;
  PerLevel<double> shares_{};  // of uplinks, for StripeTrial
  std::map<std::pair<int, Lane>, std::shared_ptr<Tuning>> tunings_;
  std::size_t added_ = 0;  // connections
  RpcEndpoint::Service service_;
};

}  // namespace tutti
