#include "transport/shm/outbox.hpp"

#include "base/error.hpp"
#include "os/cpus.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/shm_link.hpp"

namespace tutti {

bool can_share_memory() { return static_cast<bool>(Heap::instance().file()); }

Outbox::Outbox(int local_rank, int local_size)
    : local_rank_(local_rank),
      segment_{local_size, largest_tile(local_size)},
      file_(anonymous_file("tutti-outbox", segment_.bytes())),
      readers_(segment_.links() * shm::kSlots) {
  if (!file_) throw_errno("make shared memory");
  mapping_ = Mapping(file_);  // all zeros, which is the initial state of every part
  // A reader may touch a page first, and would draw it to its own node.
  if (const std::optional<int> node = own_numa_node()) prefer_numa_node({mapping_.data(), mapping_.size()}, *node);
}

std::shared_ptr<Outbox> Outbox::create(int local_rank, int local_size) {
  return std::shared_ptr<Outbox>(new Outbox(local_rank, local_size));
}

Doorbell& Outbox::doorbell() { return reinterpret_cast<shm::SegmentHeader*>(mapping_.data())->doorbell; }

std::vector<Descriptor> Outbox::invitation() const {
  std::vector<Descriptor> files;
  files.push_back(file_.duplicate());
  files.push_back(Heap::instance().file().duplicate());
  return files;
}

std::unique_ptr<Link> Outbox::link(int peer_local_rank, Lane lane, std::vector<Descriptor> invitation) {
  if (invitation.size() != 2 || peer_local_rank < 0 || peer_local_rank >= segment_.local_size)
    throw SystemError("a neighbour's shared memory did not arrive. Check the limit on open files (`ulimit -n`).");
  Mapping theirs(invitation[0]);
  if (theirs.size() != mapping_.size())
    throw SystemError(
        fmt::format("a neighbour's shared memory has {} bytes, not {}. Run one build of Tutti on all ranks.",
                    theirs.size(), mapping_.size()));
  return std::make_unique<ShmLink>(shared_from_this(), peer_local_rank, lane, std::move(theirs),
                                   HeapView::of(std::move(invitation[1])));
}

}  // namespace tutti
