// The little that links need of libfabric: to write into a peer's registered memory, with a 32-bit notice that the peer
// gets once the bytes are in place. Writes may overtake each other. One thread at a time uses an endpoint.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "transport/fabric/libfabric.hpp"

namespace tutti {

using FabricAddress = std::array<std::byte, 128>;

/// Where a peer may write.
struct Window {
  std::uint64_t base;
  std::uint64_t key;
};

/// Makes memory reachable for the adapter, while it lives.
class Registration {
 public:
  explicit operator bool() const { return handle_ != nullptr; }
  std::uint64_t key() const { return fi_mr_key(handle_.get()); }
  /// `place` lies in the registered memory.
  Window window(const std::byte* place) const { return {reinterpret_cast<std::uintptr_t>(place) - origin_, key()}; }

 private:
  friend class Endpoint;

  FabricHandle<fid_mr> handle_;
  std::uintptr_t origin_ = 0;  // from which the provider counts addresses
  int error_ = 0;
};

/// Registered memory, which a forked child does not inherit.
class Region {
 public:
  std::byte* data() const { return memory_.get(); }
  const Registration& registration() const { return registration_; }
  Window window() const { return registration_.window(data()); }

 private:
  friend class Endpoint;
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
  Registration registration_;
};

struct RmaWrite {
  std::span<const std::byte> source;
  const Registration* registration;  // of the source
  fi_addr_t peer;
  Window target;
  std::uint32_t notice;
};

/// A write under way. It stays where it is until it is done.
struct Write {
  fi_context2 scratch{};  // the provider's; first, so that its address is ours
  bool done = false;
  int error = 0;
};

class Endpoint {
 public:
  explicit Endpoint(FabricHandle<fi_info> provider);

  const FabricAddress& address() const { return address_; }
  fi_addr_t introduce(const FabricAddress& peer);
  /// `access` is FI_WRITE for a source, FI_REMOTE_WRITE for a target. The region must not outlive the endpoint.
  Region allocate(std::size_t bytes, std::uint64_t access);
  /// Empty if it fails. One that is `revocable` bypasses the provider's cache, and needs registers_buffers().
  Registration try_to_register(std::span<std::byte> memory, std::uint64_t access, bool revocable);
  /// Whether it is safe to register the callers' buffers: see buffer_cache.hpp.
  bool registers_buffers() const { return registers_buffers_; }

  /// False if it must be tried again later. The write is done when its bytes have reached the peer's endpoint.
  bool start(Write& write, const RmaWrite& transfer);
  /// The same, but the write is done at once, and its source is free. A later write that start() makes to the same peer
  /// is done only after this one has arrived.
  bool inject(Write& write, const RmaWrite& transfer);
  std::size_t largest_injection() const { return largest_injection_; }
  /// Moves data, marks finished writes, and adds the notices that have come. False if nothing finished or came.
  bool poll(std::vector<std::uint32_t>& notices);
  /// A descriptor that is readable once poll() has work; -1 if the provider has none, or if there is work already.
  int prepare_to_wait();
  /// Ends all traffic, so that regions can go with writes unfinished.
  void stop();

 private:
  void open_queue();
  bool can_register_buffers();

  FabricHandle<fi_info> provider_;
  FabricHandle<fid_fabric> fabric_;
  FabricHandle<fid_domain> domain_;
  FabricHandle<fid_av> peers_;
  FabricHandle<fid_cq> completions_;
  FabricHandle<fid_ep> endpoint_;
  FabricAddress address_{};
  std::map<FabricAddress, fi_addr_t> known_;
  int wait_descriptor_ = -1;
  std::size_t largest_injection_ = 0;
  bool registers_buffers_ = false;
};

}  // namespace tutti
