#include "transport/fabric/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sys/mman.h>
#include <sys/random.h>

#include <algorithm>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "os/memory.hpp"

namespace tutti {
namespace {

constexpr std::size_t kCompletionQueueSize = 16384;
// What adapters take inline. Providers accept more, and copy it.
constexpr std::size_t kLargestInjection = 256;

template <class Object, class Open>
void open(FabricHandle<Object>& handle, std::string_view action, Open open) {
  Object* object = nullptr;
  check_fabric(open(&object), action);
  handle.reset(object);
}

// Where the provider lets us choose, only those whom we tell can write here.
std::uint64_t random_key(std::size_t bytes) {
  std::uint64_t key = 0;
  if (getentropy(&key, std::min(bytes, sizeof key)) != 0) throw_errno("draw a key for registered memory");
  return key;
}

}  // namespace

void Region::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

Endpoint::Endpoint(FabricHandle<fi_info> provider) : provider_(std::move(provider)) {
  const SignalShield shield;
  fi_info* const info = provider_.get();
  fi_av_attr table{};
  table.type = FI_AV_TABLE;
  open(fabric_, "open the fabric", [&](auto out) { return libfabric().fabric(info->fabric_attr, out, nullptr); });
  open(domain_, "open the adapter", [&](auto out) { return fi_domain(fabric_.get(), info, out, nullptr); });
  open(peers_, "open an address table", [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); });
  open_queue();
  open(endpoint_, "open an endpoint", [&](auto out) { return fi_endpoint(domain_.get(), info, out, nullptr); });
  check_fabric(fi_ep_bind(endpoint_.get(), &peers_->fid, 0), "bind an address table");
  check_fabric(fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
  check_fabric(fi_enable(endpoint_.get()), "enable an endpoint");
  std::size_t size = address_.size();
  check_fabric(fi_getname(&endpoint_->fid, address_.data(), &size), "name an endpoint");
  if ((info->tx_attr->msg_order & FI_ORDER_RMA_WAW) != 0)
    largest_injection_ = std::min(info->tx_attr->inject_size, kLargestInjection);
  registers_buffers_ = can_register_buffers();
}

void Endpoint::open_queue() {
  fi_cq_attr queue{};
  queue.size = kCompletionQueueSize;
  queue.format = FI_CQ_FORMAT_DATA;
  queue.wait_obj = FI_WAIT_FD;
  open(completions_, "open a completion queue", [&](auto out) {
    if (fi_cq_open(domain_.get(), &queue, out, nullptr) == 0) return 0;
    queue.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(domain_.get(), &queue, out, nullptr);
  });
  if (queue.wait_obj == FI_WAIT_FD) fi_control(&completions_->fid, FI_GETWAIT, &wait_descriptor_);
}

fi_addr_t Endpoint::introduce(const FabricAddress& peer) {
  if (const auto known = known_.find(peer); known != known_.end()) return known->second;
  fi_addr_t handle = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(peers_.get(), peer.data(), 1, &handle, 0, nullptr);
  check_fabric(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "use the peer's address");
  return known_[peer] = handle;
}

Region Endpoint::allocate(std::size_t bytes, std::uint64_t access) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("allocate memory for an RDMA link");
  Region region;
  region.memory_ = {static_cast<std::byte*>(memory), {bytes}};
  madvise(memory, bytes, MADV_DONTFORK);  // copy-on-write would move the pages away from under the adapter

  region.registration_ = try_to_register({region.data(), bytes}, access, false);
  check_fabric(region.registration_.error_, "register memory");
  return region;
}

Registration Endpoint::try_to_register(std::span<std::byte> memory, std::uint64_t access, bool revocable) {
  const fi_domain_attr& rules = *provider_->domain_attr;
  Registration registration;
  fid_mr* handle = nullptr;
  registration.error_ = fi_mr_reg(domain_.get(), memory.data(), memory.size(), access, 0, random_key(rules.mr_key_size),
                                  revocable ? kBypassCache : 0, &handle, nullptr);
  if (registration.error_ == 0) registration.handle_.reset(handle);
  if ((rules.mr_mode & FI_MR_VIRT_ADDR) == 0) registration.origin_ = reinterpret_cast<std::uintptr_t>(memory.data());
  return registration;
}

// The flag that bypasses the cache is not part of libfabric's public API, so this checks that it has that effect. EFA
// is left out because some of its writes are carried out in software, which a closed key does not stop.
bool Endpoint::can_register_buffers() {
  if (std::string_view(provider_->fabric_attr->prov_name) == "efa" || !fork_spares_pinned_pages()) return false;
  const Region page = allocate(page_bytes(), FI_REMOTE_WRITE);
  const auto has_own_key = [&](bool revocable) -> std::optional<bool> {
    const Registration again = try_to_register({page.data(), page_bytes()}, FI_REMOTE_WRITE, revocable);
    return again ? std::optional(again.key() != page.registration().key()) : std::nullopt;
  };
  return has_own_key(false) == false && has_own_key(true) == true;
}

bool Endpoint::start(Write& write, const RmaWrite& transfer) {
  write = {};
  const iovec source{const_cast<std::byte*>(transfer.source.data()), transfer.source.size()};
  void* registration = fi_mr_desc(transfer.registration->handle_.get());
  const fi_rma_iov target{transfer.target.base, transfer.source.size(), transfer.target.key};
  const fi_msg_rma message{&source, &registration, 1, transfer.peer, &target, 1, &write, transfer.notice};
  const ssize_t status =
      fi_writemsg(endpoint_.get(), &message, FI_REMOTE_CQ_DATA | FI_COMPLETION | FI_TRANSMIT_COMPLETE);
  if (status == -FI_EAGAIN) return false;
  if (status < 0) write = {.done = true, .error = static_cast<int>(-status)};
  return true;
}

bool Endpoint::inject(Write& write, const RmaWrite& transfer) {
  const ssize_t status = fi_inject_writedata(endpoint_.get(), transfer.source.data(), transfer.source.size(),
                                             transfer.notice, transfer.peer, transfer.target.base, transfer.target.key);
  if (status == -FI_EAGAIN) return false;
  write = {.done = true, .error = static_cast<int>(-status)};
  return true;
}

bool Endpoint::poll(std::vector<std::uint32_t>& notices) {
  std::array<fi_cq_data_entry, 16> entries;
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (count == -FI_EAVAIL) {
    fi_cq_err_entry failure{};
    if (fi_cq_readerr(completions_.get(), &failure, 0) <= 0) return false;
    if (auto* const write = static_cast<Write*>(failure.op_context)) *write = {.done = true, .error = failure.err};
    return true;
  }
  for (const fi_cq_data_entry& entry : std::span(entries).first(std::max<ssize_t>(count, 0))) {
    if ((entry.flags & FI_REMOTE_WRITE) != 0)
      notices.push_back(static_cast<std::uint32_t>(entry.data));
    else if (entry.op_context != nullptr)
      static_cast<Write*>(entry.op_context)->done = true;
  }
  return count > 0;
}

int Endpoint::prepare_to_wait() {
  fid* queue = &completions_->fid;
  return wait_descriptor_ >= 0 && fi_trywait(fabric_.get(), &queue, 1) == 0 ? wait_descriptor_ : -1;
}

void Endpoint::stop() { endpoint_.reset(); }

}  // namespace tutti
