#include "transport/shm/shm_link.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "os/ticks.hpp"

namespace tutti {
namespace {

using shm::Storage;

// Ranks that are threads map a mailbox at different addresses, so ThreadSanitizer cannot pair its stores and loads.
#ifdef TUTTI_THREAD_SANITIZER
std::atomic<int> all_mailboxes;
void tell_sanitizer() { all_mailboxes.fetch_add(1, std::memory_order_acq_rel); }
#else
void tell_sanitizer() {}
#endif

/// Below this, a copy is quicker than waiting for a loan to come back.
constexpr std::size_t kSmallestLoan = 2048;
/// Each store of the count costs a cache miss while the sender watches it, so cells are given back in batches.
constexpr std::uint32_t kCellsPerRelease = shm::kCells / 4;
/// How far ahead the sender takes a cell back into its cache.
constexpr std::uint32_t kLookAhead = 2;
/// A reader fetches a payload of up to this size together with its flag, and so waits for one transfer between caches
/// and not two. With more lines, its polling takes too many from the writer before they are written.
constexpr std::size_t kLargestPolled = 512;
/// Up to this size, pushing a payload towards its reader costs less than it saves the reader.
constexpr std::size_t kLargestDemoted = 2048;
/// After a tile of up to this size, the sender takes the next slot back into its cache. A larger one hides that wait.
constexpr std::size_t kLargestTakenBack = std::size_t{64} << 10;
/// A peer that takes longer to finish writing one tile is stopped or dead.
constexpr Seconds kLongestWrite{0.05};

template <class Part>
Part& part_at(const Mapping& segment, std::size_t offset) {
  return *reinterpret_cast<Part*>(segment.data() + offset);
}

std::uint64_t offer_key(const Header& header) { return mix(header.fingerprint, header.call); }

std::byte* checked(std::span<std::byte> memory, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > memory.size() || bytes > memory.size() - offset)
    throw SystemError("a neighbour named memory that it does not share. Look for a stray write in that process.");
  return memory.data() + offset;
}

void for_lines(const std::byte* first, std::size_t bytes, void (*visit)(const void*)) {
  for (std::size_t at = 0; at < bytes; at += shm::kLine) visit(first + at);
}

/// Those that so many bytes of payload take besides the flag's.
void for_further_lines(shm::Cell& cell, std::size_t bytes, void (*visit)(const void*)) {
  for (std::size_t at = shm::kLine - sizeof(cell); at < bytes; at += shm::kLine) visit(cell.payload() + at);
}

std::span<std::byte> whole(const Mapping& mapping) { return {mapping.data(), mapping.size()}; }

}  // namespace

ShmLink::ShmLink(std::shared_ptr<Outbox> outbox, int peer_local_rank, Lane lane, Mapping peers_outbox,
                 std::shared_ptr<HeapView> peers_heap)
    : outbox_(std::move(outbox)),
      peers_outbox_(std::move(peers_outbox)),
      peers_heap_(std::move(peers_heap)),
      ours_(part_at<shm::Mailbox>(outbox_->mapping_, shm::Segment::mailbox(shm::Segment::link(peer_local_rank, lane)))),
      theirs_(
          part_at<shm::Mailbox>(peers_outbox_, shm::Segment::mailbox(shm::Segment::link(outbox_->local_rank_, lane)))),
      peers_doorbell_(part_at<shm::SegmentHeader>(peers_outbox_, 0).doorbell),
      first_slot_(shm::Segment::link(peer_local_rank, lane) * shm::kSlots),
      cell_bytes_(outbox_->segment_.cell_bytes()),
      largest_in_cell_(cell_bytes_ - sizeof(shm::Cell)),
      largest_polled_(std::min(largest_in_cell_, kLargestPolled)),
      our_cells_(outbox_->mapping_.data() + outbox_->segment_.cells(shm::Segment::link(peer_local_rank, lane))),
      their_cells_(peers_outbox_.data() + outbox_->segment_.cells(shm::Segment::link(outbox_->local_rank_, lane))),
      next_outbound_(&cell_in(our_cells_, 1)),
      next_inbound_(&cell_in(their_cells_, 1)) {
  const auto lay_out = [&](const Mapping& mapping, int local_rank, std::size_t first) {
    for (std::size_t index = 0; index < shm::kPingPongBuffers; ++index)
      ping_pong_[first + index] =
          mapping.data() +
          outbox_->segment_.ping_pong(shm::Segment::link(local_rank, lane) * shm::kPingPongBuffers + index);
  };
  const std::size_t own = outbox_->local_rank_ < peer_local_rank ? 0 : shm::kPingPongBuffers;
  lay_out(outbox_->mapping_, peer_local_rank, own);
  lay_out(peers_outbox_, outbox_->local_rank_, shm::kPingPongBuffers - own);
  idle_ping_pong_.reserve(ping_pong_.size());
  for (std::size_t index = 0; index < shm::kPingPongBuffers; ++index) idle_ping_pong_.push_back(own + index);
}

void ShmLink::note_released(std::uint32_t messages) {
  tell_sanitizer();
  const std::uint32_t unreleased = static_cast<std::uint32_t>(sent_) - messages;
  if (unreleased < sent_ - released_by_peer_) released_by_peer_ = sent_ - unreleased;
}

// The peer's counter costs a cache miss, so it is read only when what is known does not suffice.
bool ShmLink::has_released(std::uint64_t message) {
  if (message > released_by_peer_) note_released(theirs_.released.load(std::memory_order_acquire));
  return message <= released_by_peer_;
}

std::byte* ShmLink::reserve(std::size_t bytes, Origin origin) {
  held_up_by_ = this;
  if (!has_free_cell()) return nullptr;
  if (bytes > largest_polled_) return reserve_large(bytes, origin);
  reserved_storage_ = Storage::cell;
  return next_outbound_->payload();
}

[[gnu::noinline]] std::byte* ShmLink::reserve_large(std::size_t bytes, Origin origin) {
  const Mapping& segment = outbox_->mapping_;
  auto* const as_it_lies = const_cast<std::byte*>(origin.data);  // the caller will not write it
  if (origin.stable && bytes >= kSmallestLoan)
    if (const auto offset = heap_.locate({origin.data, bytes})) {
      reserved_storage_ = Storage::senders_heap;
      reserved_offset_ = *offset;
      return as_it_lies;
    }

  if (!origin.multicast && !idle_ping_pong_.empty()) {
    reserved_storage_ = Storage::ping_pong;
    reserved_offset_ = idle_ping_pong_.back();
    return ping_pong_[reserved_offset_];
  }

  if (!origin.multicast && bytes <= largest_in_cell_) {
    reserved_storage_ = Storage::cell;
    return next_outbound_->payload();
  }

  reserved_storage_ = Storage::slot;
  if (segment.contains(origin.data) &&
      segment.offset_of(origin.data) < outbox_->segment_.ping_pong(0)) {  // another link's slot: one write serves both
    reserved_offset_ = segment.offset_of(origin.data);
    return as_it_lies;
  }
  const std::size_t slot = next_slot();
  for (auto& readers = outbox_->readers_[slot]; !readers.empty(); readers.pop_back())
    if (const auto [link, message] = readers.back(); !link->has_released(message)) {
      held_up_by_ = link;
      return nullptr;
    }
  reserved_offset_ = outbox_->segment_.slot(slot);
  return segment.data() + reserved_offset_;
}

bool ShmLink::streams(std::size_t bytes) {
  return reserved_storage_ == Storage::slot && streaming_.begin(bytes, ticks());
}

bool ShmLink::shares_cpu() {
  const int cpu = sched_getcpu() + 1;
  if (ours_.cpu.load(std::memory_order_relaxed) != cpu) ours_.cpu.store(cpu, std::memory_order_relaxed);
  return theirs_.cpu.load(std::memory_order_relaxed) == cpu;
}

void ShmLink::commit(Header header) {
  const std::uint64_t number = ++sent_;
  shm::Cell& cell = *next_outbound_;
  cell.released = received_;
  cell.header = header;
  cell.storage = reserved_storage_;
  if (reserved_storage_ != Storage::cell) hold_until_released(cell);
  tell_sanitizer();
  cell.number.store(static_cast<std::uint32_t>(number), std::memory_order_release);  // pairs with the load in peek()
  if (demotes_ && received_in_a_row_ > 0 && header.bytes <= kLargestDemoted) demote_message(cell);
  next_outbound_ = &cell_in(our_cells_, number + 1);
  received_in_a_row_ = 0;
  shm::Cell& ahead = cell_in(our_cells_, number + kLookAhead);
  prefetch_for_writing(&ahead);
  peers_doorbell_.ring_lightly();
  if (reserved_storage_ == Storage::cell)
    for_further_lines(ahead, header.bytes, prefetch_for_writing);
  else if (streaming_.writing())
    end_one_way_tile(header.bytes);
}

// For a reply, which its reader is likely to be waiting for. It would only slow down a sender that runs ahead.
[[gnu::noinline]] void ShmLink::demote_message(shm::Cell& cell) {
  if (reserved_storage_ == Storage::cell) for_further_lines(cell, cell.header.bytes, demote);
  if (reserved_storage_ == Storage::ping_pong) for_lines(ping_pong_[reserved_offset_], cell.header.bytes, demote);
  demote(&cell);
}

// The next tile then leaves sooner. That wait still counts as the price of writing through the cache.
[[gnu::noinline]] void ShmLink::end_one_way_tile(std::size_t bytes) {
  const auto is_done = [](const Outbox::Reader& reader) { return reader.message <= reader.link->released_by_peer_; };
  if (bytes <= kLargestTakenBack && streaming_.caches() && std::ranges::all_of(outbox_->readers_[next_slot()], is_done))
    for_lines(outbox_->mapping_.data() + outbox_->segment_.slot(next_slot()), bytes, prefetch_for_writing);
  streaming_.end(ticks());
}

[[gnu::noinline]] void ShmLink::hold_until_released(shm::Cell& cell) {
  cell.offset() = reserved_offset_;
  if (reserved_storage_ == Storage::ping_pong) {
    idle_ping_pong_.pop_back();
  } else if (reserved_storage_ == Storage::slot) {
    const std::size_t slot = (reserved_offset_ - outbox_->segment_.slot(0)) / outbox_->segment_.tile;
    outbox_->readers_[slot].push_back({this, sent_});
    if (slot == next_slot()) ++slots_used_;
  } else if (reserved_storage_ == Storage::senders_heap) {
    last_loan_ = sent_;
  } else {
    ours_.writing.store(false, std::memory_order_release);  // pairs with the load in abort()
  }
}

bool ShmLink::flush() { return has_released(last_loan_); }

const Message* ShmLink::peek(std::span<std::byte> /*landing*/) {
  shm::Cell& cell = *next_inbound_;
  const std::uint32_t number = cell.number.load(std::memory_order_acquire);
  for_further_lines(cell, polled_bytes_, prefetch);
  if (number != received_ + 1) return nullptr;
  note_released(cell.released);
  message_storage_ = cell.storage;
  message_ = {cell.header, cell.payload()};
  return message_storage_ == Storage::cell && message_.header.bytes <= largest_in_cell_ ? &message_
                                                                                        : locate_payload(cell);
}

[[gnu::noinline]] const Message* ShmLink::locate_payload(shm::Cell& cell) {
  const std::size_t bytes = message_.header.bytes;
  if (message_storage_ == Storage::cell) {
    message_.payload = checked({cell.payload(), largest_in_cell_}, 0, bytes);
  } else if (message_storage_ == Storage::ping_pong) {
    message_ping_pong_ = cell.offset() % ping_pong_.size();
    message_.payload = checked({ping_pong_[message_ping_pong_], outbox_->segment_.tile}, 0, bytes);
  } else if (message_storage_ == Storage::senders_heap) {
    if (theirs_.recalled.load()) return nullptr;
    message_.payload = in_peers_heap(cell.offset(), bytes);
  } else {
    message_.payload =
        checked(message_storage_ == Storage::slot ? whole(peers_outbox_) : offered_, cell.offset(), bytes);
  }
  return &message_;
}

std::byte* ShmLink::in_peers_heap(std::uint64_t offset, std::uint64_t bytes) {
  if (offset + bytes > reached_.size()) reached_ = peers_heap_->reach(offset + bytes);
  return checked(reached_, offset, bytes);
}

void ShmLink::confirm() {
  if (message_storage_ == Storage::senders_heap) check_loan();
}

[[gnu::noinline]] void ShmLink::check_loan() {
  ours_.released.fetch_add(0);  // a read-modify-write, so that loads from the loan cannot sink below the check
  if (theirs_.recalled.load())
    throw Aborted("a neighbour's call failed while this rank was reading its buffer. See that rank's error.");
}

void ShmLink::release() {
  tell_sanitizer();
  next_inbound_ = &cell_in(their_cells_, ++received_ + std::uint64_t{1});
  polled_bytes_ = message_.header.bytes <= largest_polled_ ? message_.header.bytes : 0;
  // Where data flows one way, the sender is most likely ahead. Elsewhere this would take lines that it has yet to
  // write.
  if (++received_in_a_row_ > 1) {
    prefetch(next_inbound_);
    if (message_storage_ == Storage::cell) for_further_lines(*next_inbound_, message_.header.bytes, prefetch);
  }
  if (received_ % kCellsPerRelease == 0 || message_storage_ != Storage::cell) give_back_storage();
}

[[gnu::noinline]] void ShmLink::give_back_storage() {
  confirm();
  if (message_storage_ == Storage::ping_pong) idle_ping_pong_.push_back(message_ping_pong_);
  ours_.released.store(received_, std::memory_order_release);
  peers_doorbell_.ring_lightly();
}

void ShmLink::offer(const Header& header, std::span<std::byte> landing) {
  const auto offset = landing.size() >= kSmallestLoan ? heap_.locate(landing) : std::nullopt;
  if (!offset && offered_.empty()) return;
  offered_ = offset ? landing : std::span<std::byte>{};
  ours_.offer.offset.store(offset.value_or(0), std::memory_order_relaxed);
  ours_.offer.bytes.store(landing.size(), std::memory_order_relaxed);
  tell_sanitizer();
  ours_.offer.key.store(offset ? offer_key(header) : 0, std::memory_order_release);  // pairs with the load in claim()
}

// The offer cannot change meanwhile: the peer's call lasts until this tile has come.
std::byte* ShmLink::claim(const Header& header, std::size_t offset) {
  if (theirs_.offer.key.load(std::memory_order_acquire) != offer_key(header) || !has_free_cell()) return nullptr;
  const std::uint64_t bytes = theirs_.offer.bytes.load(std::memory_order_relaxed);
  std::byte* const landing = in_peers_heap(theirs_.offer.offset.load(std::memory_order_relaxed), bytes);
  tell_sanitizer();
  ours_.writing.store(true);
  if (theirs_.recalled.load()) {
    ours_.writing.store(false);
    return nullptr;
  }
  reserved_storage_ = Storage::receivers_heap;
  reserved_offset_ = offset;
  return checked({landing, bytes}, offset, header.bytes);
}

void ShmLink::abort() {
  ours_.writing.store(false);
  ours_.recalled.store(true);
  const Instant deadline = after(kLongestWrite);
  while (theirs_.writing.load()) {
    if (Clock::now() > deadline) return heap_.withdraw(offered_);
    std::this_thread::yield();
  }
}

}  // namespace tutti
