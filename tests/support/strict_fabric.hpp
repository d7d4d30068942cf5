// libfabric's tcp provider forgives any mistake in memory registration; RDMA adapters forgive none. This puts their
// rules in front of it, for ranks that share the test's process:
//
// - A write must name a registration that covers its source, and address its target by virtual address and by a key
//   of the provider's choosing.
// - Registrations come from a cache, as in the verbs provider, unless they bypass it.
// - As on EFA, the target of a write must have inserted the writer's address.
#pragma once

#ifndef TUTTI_HAVE_FABRIC

namespace tutti::testing {
inline bool use_strict_fabric() { return false; }
}  // namespace tutti::testing

#else

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "transport/fabric/libfabric.hpp"
#include "transport/link.hpp"

namespace tutti::testing {
namespace strict_fabric {

inline constexpr int kRules = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

struct Pinned {
  std::uintptr_t begin;
  std::size_t bytes;
  std::uint64_t access;
  fid* domain;
  fid_mr* handle;
  bool cached;
  int users = 1;
  bool stale = false;  // its pages are no longer those of its addresses

  bool covers(std::uintptr_t address, std::size_t size) const {
    return address >= begin && address + size <= begin + bytes;
  }
};

/// What tests set and read, under the mutex.
struct Conditions {
  std::size_t locked_memory_limit = SIZE_MAX;
  bool unreachable = false;   // writes are refused for now, as while a connection is being made
  bool misses_frees = false;  // the cache does, so that writes go to and come from other pages

  std::size_t own_registrations = 0;   // made past the cache
  std::size_t bytes_from_buffers = 0;  // written from those
  std::size_t bytes_into_buffers = 0;
  std::size_t injections = 0;
};

inline std::mutex mutex;
inline Conditions conditions;
inline std::map<std::uint64_t, Pinned> registrations;  // by key
inline std::uint64_t last_key = 0;
inline std::map<fid*, std::set<std::string> > inserted;  // addresses, by domain
inline std::map<fid*, fid*> domain_of;                   // by address table

template <class Table>
inline Table real{};

/// Points `table` at a copy of itself that `change` has altered. The original is then real<Table>.
template <class Table>
void intercept(Table*& table, auto change) {
  static Table copy = [&] {
    Table changed = real<Table> = *table;
    change(changed);
    return changed;
  }();
  table = &copy;
}

inline int deregister(fid* region) {
  const std::lock_guard lock(mutex);
  const auto found = registrations.find(fi_mr_key(reinterpret_cast<fid_mr*>(region)));
  if (--found->second.users > 0) return 0;
  registrations.erase(found);
  return real<fi_ops>.close(region);
}

inline int register_memory(fid* domain, const void* memory, std::size_t bytes, std::uint64_t access,
                           std::uint64_t offset, std::uint64_t /*key*/, std::uint64_t flags, fid_mr** region,
                           void* context) {
  const std::lock_guard lock(mutex);
  const auto begin = reinterpret_cast<std::uintptr_t>(memory);
  const bool cached = (flags & kBypassCache) == 0;
  std::size_t locked = bytes;
  for (auto& [key, known] : registrations) {
    locked += known.bytes;
    if (!cached || !known.cached || known.stale || known.domain != domain || !known.covers(begin, bytes)) continue;
    ++known.users;
    *region = known.handle;
    return 0;
  }
  if (locked > conditions.locked_memory_limit) return -FI_ENOMEM;
  const int status = real<fi_ops_mr>.reg(domain, memory, bytes, access, offset, ++last_key, 0, region, context);
  if (status != 0) return status;
  registrations[last_key] = {begin, bytes, access, domain, *region, cached};
  conditions.own_registrations += cached ? 0 : 1;
  intercept((*region)->fid.ops, [](fi_ops& ops) { ops.close = deregister; });
  return 0;
}

/// What libfabric's monitor does when memory is unmapped.
inline void note_free(std::span<const std::byte> memory) {
  const std::lock_guard lock(mutex);
  const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
  for (auto& [key, known] : registrations)
    if (known.begin < begin + memory.size() && begin < known.begin + known.bytes) known.stale = true;
}

inline std::string address_of(fid_ep* endpoint) {
  std::string address(sizeof(sockaddr_in), '\0');
  std::size_t size = address.size();
  fi_getname(&endpoint->fid, address.data(), &size);
  return address;
}

inline int insert(fid_av* table, const void* address, std::size_t count, fi_addr_t* handles, std::uint64_t flags,
                  void* context) {
  const std::lock_guard lock(mutex);
  inserted[domain_of[&table->fid]].emplace(static_cast<const char*>(address), sizeof(sockaddr_in));
  return real<fi_ops_av>.insert(table, address, count, handles, flags, context);
}

/// Turns the target's address into an offset. False if the write breaks a rule.
inline bool admit(fid_ep* endpoint, fi_rma_iov& target) {
  const auto found = registrations.find(target.key);
  const Pinned* const window = found != registrations.end() ? &found->second : nullptr;
  const bool allowed = window != nullptr && (window->access & FI_REMOTE_WRITE) != 0 && !window->stale &&
                       window->covers(target.addr, target.len);
  EXPECT_TRUE(allowed) << "a write's target is not registered";
  if (!allowed) return false;
  EXPECT_TRUE(inserted[window->domain].contains(address_of(endpoint))) << "a write's target does not know the writer";
  target.addr -= window->begin;
  conditions.bytes_into_buffers += window->cached ? 0 : target.len;
  return true;
}

inline ssize_t write(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  const std::lock_guard lock(mutex);
  if (conditions.unreachable) return -FI_EAGAIN;
  iovec source = *message->msg_iov;
  const auto found = std::ranges::find_if(registrations, [&](const auto& entry) {
    const Pinned& pinned = entry.second;
    return message->desc != nullptr && fi_mr_desc(pinned.handle) == *message->desc && !pinned.stale &&
           (pinned.access & FI_WRITE) != 0 &&
           pinned.covers(reinterpret_cast<std::uintptr_t>(source.iov_base), source.iov_len);
  });
  EXPECT_TRUE(found != registrations.end()) << "a write's source is not registered";
  fi_rma_iov target = *message->rma_iov;
  if (found == registrations.end() || !admit(endpoint, target)) return -FI_EACCES;
  if (!found->second.cached) conditions.bytes_from_buffers += source.iov_len;
  static std::vector<std::byte> old_pages(kLargestTile);
  if (!found->second.cached && conditions.misses_frees) source.iov_base = old_pages.data();
  fi_msg_rma by_offset = *message;
  by_offset.msg_iov = &source;
  by_offset.rma_iov = &target;
  return real<fi_ops_rma>.writemsg(endpoint, &by_offset, flags);
}

inline ssize_t inject(fid_ep* endpoint, const void* source, std::size_t bytes, std::uint64_t notice, fi_addr_t peer,
                      std::uint64_t address, std::uint64_t key) {
  const std::lock_guard lock(mutex);
  if (conditions.unreachable) return -FI_EAGAIN;
  fi_rma_iov target{address, bytes, key};
  if (!admit(endpoint, target)) return -FI_EACCES;
  ++conditions.injections;
  return real<fi_ops_rma>.injectdata(endpoint, source, bytes, notice, peer, target.addr, key);
}

inline FabricHandle<fi_info> without_rules(const fi_info* info) {
  FabricHandle<fi_info> lenient(libfabric().dupinfo(info));
  lenient->domain_attr->mr_mode &= ~kRules;
  return lenient;
}

inline int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  const int status = real<fi_ops_domain>.endpoint(domain, without_rules(info).get(), endpoint, context);
  if (status != 0) return status;
  intercept((*endpoint)->rma, [](fi_ops_rma& ops) {
    ops.writemsg = write;
    ops.injectdata = inject;
  });
  return 0;
}

inline int open_table(fid_domain* domain, fi_av_attr* attributes, fid_av** table, void* context) {
  const int status = real<fi_ops_domain>.av_open(domain, attributes, table, context);
  if (status != 0) return status;
  const std::lock_guard lock(mutex);
  domain_of[&(*table)->fid] = &domain->fid;
  inserted.erase(&domain->fid);
  intercept((*table)->ops, [](fi_ops_av& ops) { ops.insert = insert; });
  return 0;
}

inline int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  const int status = real<fi_ops_fabric>.domain(fabric, without_rules(info).get(), domain, context);
  if (status != 0) return status;
  intercept((*domain)->ops, [](fi_ops_domain& ops) {
    ops.endpoint = open_endpoint;
    ops.av_open = open_table;
  });
  intercept((*domain)->mr, [](fi_ops_mr& ops) { ops.reg = register_memory; });
  return 0;
}

inline int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  const int status = real<Libfabric>.fabric(attributes, fabric, context);
  if (status == 0) intercept((*fabric)->ops, [](fi_ops_fabric& ops) { ops.domain = open_domain; });
  return status;
}

inline int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
                    const fi_info* hints, fi_info** offers) {
  if ((hints->domain_attr->mr_mode & kRules) != kRules || node == nullptr) return -FI_ENODATA;
  const int status = real<Libfabric>.getinfo(version, node, service, flags, without_rules(hints).get(), offers);
  for (fi_info* offer = status == 0 ? *offers : nullptr; offer != nullptr; offer = offer->next)
    offer->domain_attr->mr_mode |= kRules;
  return status;
}

}  // namespace strict_fabric

/// Call it before the first fabric link opens. False if this build has no libfabric.
inline bool use_strict_fabric() {
  using namespace strict_fabric;
  if (libfabric().getinfo == &get_info) return true;
  real<Libfabric> = libfabric();
  libfabric().getinfo = &get_info;
  libfabric().fabric = &open_fabric;
  return true;
}

}  // namespace tutti::testing

#endif
