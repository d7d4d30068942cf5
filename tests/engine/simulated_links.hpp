// Links between ranks that one thread runs in turn. A seed decides when each message arrives, whether it arrives in
// pieces, and whether its memory is lent, so a failure can be replayed.
#pragma once

#include <cstring>
#include <deque>
#include <map>
#include <random>

#include "base/error.hpp"
#include "transport/links.hpp"

namespace tutti::testing {

class SimulatedNetwork {
 public:
  SimulatedNetwork(int ranks, std::uint64_t seed) : random_(seed) {
    for (int rank = 0; rank < ranks; ++rank) ends_.emplace_back(*this, rank);
  }

  Links& links(int rank) { return ends_[rank]; }
  /// The peer notices only once it has read a loan, as when the recall comes in the middle of the read.
  void recall(int rank, int peer) {
    wires_[{rank, peer}].recalled = true;
    wires_[{peer, rank}].offered = {};
  }
  /// Whether every message that was sent has been read.
  bool drained() const {
    return std::all_of(wires_.begin(), wires_.end(), [](const auto& wire) { return wire.second.parcels.empty(); });
  }

 private:
  struct Parcel {
    Message message{};
    std::vector<std::byte> copy;  // empty if the payload is lent or was written to an offer
    bool lent = false;
    bool arrived = false;
  };

  /// One direction of a link.
  struct Wire {
    std::deque<Parcel> parcels;
    Header offered_to{};
    std::span<std::byte> offered;
    bool recalled = false;
  };

  class End final : public Link, public PeerMemory {
   public:
    bool shares_cpu() override { return true; }
    End(SimulatedNetwork& network, Wire& out, Wire& in) : network_(network), out_(out), in_(in) {}

    std::byte* reserve(std::size_t bytes, Origin origin) override {
      if (out_.parcels.size() == kTilesInFlight) return nullptr;
      next_ = {};
      next_.lent = origin.stable && bytes > 0 && network_.one_in(2);
      if (!next_.lent) next_.copy.resize(bytes + 1);
      next_.message.payload = next_.lent ? origin.data : next_.copy.data();
      return const_cast<std::byte*>(next_.message.payload);
    }

    std::byte* claim(const Header& header, std::size_t offset) override {
      const bool on_offer = out_.offered_to == Header{header.call, 0, header.fingerprint} && !out_.offered.empty();
      if (!on_offer || out_.parcels.size() == kTilesInFlight || network_.one_in(3)) return nullptr;
      next_ = {};
      next_.message.payload = &out_.offered[offset];
      return &out_.offered[offset];
    }

    PeerMemory* peer_memory() override { return this; }
    const Link* held_up_by() const override { return this; }
    bool streams(std::size_t /*bytes*/) override { return network_.one_in(2); }

    void commit(Header header) override {
      next_.message.header = header;
      out_.parcels.push_back(std::move(next_));
    }

    bool flush() override {
      return std::none_of(out_.parcels.begin(), out_.parcels.end(), [](const Parcel& parcel) { return parcel.lent; });
    }

    const Message* peek(std::span<std::byte> landing) override {
      if (in_.parcels.empty()) return nullptr;
      Parcel& parcel = in_.parcels.front();
      if (parcel.arrived) return &parcel.message;
      // As a socket does, it fills the landing piece by piece, long before the message is complete.
      const bool lands = !parcel.copy.empty() && !landing.empty() && landing.size() == parcel.message.header.bytes;
      parcel.arrived = network_.one_in(3);
      if (lands) std::memcpy(landing.data(), parcel.copy.data(), parcel.arrived ? landing.size() : landing.size() / 2);
      if (lands && parcel.arrived) parcel.message.payload = landing.data();
      return parcel.arrived ? &parcel.message : nullptr;
    }

    void confirm() override {
      if (in_.recalled && in_.parcels.front().lent) throw Aborted("the loan was recalled");
    }
    void release() override {
      confirm();
      in_.parcels.pop_front();
    }
    void offer(const Header& header, std::span<std::byte> landing) override {
      in_.offered_to = header;
      in_.offered = landing;
    }
    void ring_when_ready(bool /*reading*/) override {}
    std::string_view broken() const override { return {}; }

   private:
    SimulatedNetwork& network_;
    Wire& out_;
    Wire& in_;
    Parcel next_;
  };

  class Ends final : public Links {
   public:
    Ends(SimulatedNetwork& network, int rank) : network_(network), rank_(rank) {}

    Link* open(int peer, Lane /*lane*/) override {
      if (!links_.contains(peer) && network_.one_in(2)) return nullptr;
      return &links_.try_emplace(peer, network_, network_.wires_[{rank_, peer}], network_.wires_[{peer, rank_}])
                  .first->second;
    }
    std::span<const int> opened(Lane /*lane*/) override { return {}; }
    Doorbell& doorbell() override { return doorbell_; }

   private:
    Doorbell doorbell_;
    SimulatedNetwork& network_;
    int rank_;
    std::map<int, End> links_;
  };

  bool one_in(unsigned odds) { return random_() % odds == 0; }

  std::minstd_rand random_;
  std::map<std::pair<int, int>, Wire> wires_;
  std::deque<Ends> ends_;
};

}  // namespace tutti::testing
