// libfabric, loaded at run time: it takes long to load, and most hosts have no use for it.
#pragma once

#include <rdma/fabric.h>
#undef count_of  // libfabric's macro takes the name of one of our functions

#include <array>
#include <csignal>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// All else is reached through the objects that these return.
struct Libfabric {
  decltype(&fi_version) version;
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  const char* (*strerror)(int);
};

/// Loads it on first use, or throws SystemError. Tests may replace entries.
Libfabric& libfabric();

/// Throws SystemError, as in "libfabric cannot `action`: reason", if `status` is negative.
void check_fabric(long status, std::string_view action);

struct FabricRelease {
  void operator()(fi_info* info) const { libfabric().freeinfo(info); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <class Object>
using FabricHandle = std::unique_ptr<Object, FabricRelease>;

/// A flag of fi_mr_reg() in the range that is left to providers, who know it as OFI_MR_NOCACHE.
inline constexpr std::uint64_t kBypassCache = std::uint64_t{1} << 60;

/// Whether the kernel gives a forked child its own copy of registered pages at once. Older ones may instead move the
/// parent away from the pages that its adapter uses.
bool fork_spares_pinned_pages();

/// An offer for each RDMA adapter that can do what links need, all from one provider. Software imitations do not count.
std::vector<FabricHandle<fi_info>> find_rdma_adapters();
/// The tcp provider on `address`, a number that belongs to this host; or null.
FabricHandle<fi_info> find_tcp_provider(const std::string& address);

/// Some providers install signal handlers and start threads as they load or open. While this lives, new threads block
/// all signals; when it ends, the handlers are as they were.
class SignalShield {
 public:
  SignalShield();
  SignalShield(const SignalShield&) = delete;
  SignalShield& operator=(const SignalShield&) = delete;
  ~SignalShield();

 private:
  static constexpr int kStandardSignals = 32;

  sigset_t mask_{};
  std::array<struct sigaction, kStandardSignals> actions_{};
};

}  // namespace tutti
