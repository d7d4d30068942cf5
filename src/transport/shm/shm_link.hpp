#pragma once

#include <memory>
#include <vector>

#include "transport/shm/heap.hpp"
#include "transport/shm/outbox.hpp"
#include "transport/shm/streaming.hpp"

namespace tutti {

/// Each message is a cell in the sender's outbox. The payload lies in that cell, in a ping-pong buffer, in a
/// slot that several links may share, or, with no copy at all, in the heap of either side.
class ShmLink final : public Link, public PeerMemory {
 public:
  ShmLink(std::shared_ptr<Outbox> outbox, int peer_local_rank, Lane lane, Mapping peers_outbox,
          std::shared_ptr<HeapView> peers_heap);

  std::byte* reserve(std::size_t bytes, Origin origin) override;
  const Link* held_up_by() const override { return held_up_by_; }
  bool streams(std::size_t bytes) override;
  bool shares_cpu() override;
  void commit(Header header) override;
  bool flush() override;
  const Message* peek(std::span<std::byte> landing) override;
  void confirm() override;
  void release() override;

  void offer(const Header& header, std::span<std::byte> landing) override;
  std::byte* claim(const Header& header, std::size_t offset) override;
  PeerMemory* peer_memory() override { return this; }
  void abort() override;

  void ring_when_ready(bool /*reading*/) override {}  // the peer rings whenever it commits or releases
  std::string_view broken() const override { return {}; }

 private:
  void note_released(std::uint32_t messages);
  bool has_released(std::uint64_t message);
  bool has_free_cell() { return sent_ - released_by_peer_ < shm::kCells || has_released(sent_ + 1 - shm::kCells); }
  shm::Cell& cell_in(std::byte* cells, std::uint64_t message) const {
    return *reinterpret_cast<shm::Cell*>(cells + (message - 1) % shm::kCells * cell_bytes_);
  }
  std::byte* reserve_large(std::size_t bytes, Origin origin);
  void hold_until_released(shm::Cell& cell);
  std::size_t next_slot() const { return first_slot_ + slots_used_ % shm::kSlots; }
  void demote_message(shm::Cell& cell);
  void end_one_way_tile(std::size_t bytes);
  const Message* locate_payload(shm::Cell& cell);
  std::byte* in_peers_heap(std::uint64_t offset, std::uint64_t bytes);
  void check_loan();
  void give_back_storage();

  const std::shared_ptr<Outbox> outbox_;
  const Mapping peers_outbox_;
  const std::shared_ptr<HeapView> peers_heap_;
  std::span<std::byte> reached_;  // of that
  Heap& heap_ = Heap::instance();
  shm::Mailbox& ours_;
  const shm::Mailbox& theirs_;
  Doorbell& peers_doorbell_;
  const std::size_t first_slot_;
  const std::size_t cell_bytes_;
  const std::size_t largest_in_cell_;
  const std::size_t largest_polled_;
  const bool demotes_ = can_demote();
  std::byte* const our_cells_;
  std::byte* const their_cells_;
  /// Those of the lower local rank's outbox first, so that both ends number them alike.
  std::array<std::byte*, 2 * shm::kPingPongBuffers> ping_pong_{};
  std::vector<std::uint64_t> idle_ping_pong_;  // at this end, the one last read on top

  // Messages are numbered from 1. Shared memory holds only the low 32 bits of a number.
  std::uint64_t sent_ = 0;
  std::uint64_t released_by_peer_ = 0;  // as last seen
  std::uint64_t last_loan_ = 0;
  std::uint32_t received_ = 0;
  std::uint32_t slots_used_ = 0;
  std::uint32_t received_in_a_row_ = 0;  // since this end last sent
  std::size_t polled_bytes_ = 0;         // of the next payload: as many as the last one had
  shm::Cell* next_outbound_;
  shm::Cell* next_inbound_;
  const Link* held_up_by_ = this;
  shm::Streaming streaming_;

  shm::Storage reserved_storage_ = shm::Storage::cell;
  std::uint64_t reserved_offset_ = 0;
  Message message_{};
  shm::Storage message_storage_ = shm::Storage::cell;
  std::uint64_t message_ping_pong_ = 0;
  std::span<std::byte> offered_;
};

}  // namespace tutti
