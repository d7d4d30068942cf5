#include "transport/fabric/libfabric.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>

#include "base/error.hpp"

namespace tutti {
namespace {

// Under an older version of the API, some EFA adapters do not use their own RDMA. A library that lacks it gets its own.
constexpr std::uint32_t kWantedVersion = FI_VERSION(1, 18);

template <class Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) throw SystemError(fmt::format("libfabric.so.1 lacks {}. Install a newer libfabric.", name));
}

Libfabric load() {
  // Without this, on such a kernel, the efa provider aborts a process that forks.
  if (!fork_spares_pinned_pages() && std::filesystem::exists("/sys/module/efa")) setenv("FI_EFA_FORK_SAFE", "1", 0);
  const SignalShield shield;
  void* const library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);  // never closed: providers do not survive it
  if (library == nullptr)
    throw SystemError(fmt::format("cannot load libfabric: {}. Install it, or leave TUTTI_TRANSPORT unset.", dlerror()));
  Libfabric functions{};
  resolve(library, "fi_version", functions.version);
  resolve(library, "fi_getinfo", functions.getinfo);
  resolve(library, "fi_dupinfo", functions.dupinfo);
  resolve(library, "fi_freeinfo", functions.freeinfo);
  resolve(library, "fi_fabric", functions.fabric);
  resolve(library, "fi_strerror", functions.strerror);
  return functions;
}

FabricHandle<fi_info> offers_of(const char* provider, const char* address) {
  const FabricHandle<fi_info> hints(libfabric().dupinfo(nullptr));
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_RMA | FI_WRITE | FI_REMOTE_WRITE;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  if (std::string_view(provider) != "efa") hints->tx_attr->msg_order = FI_ORDER_RMA_WAW;  // injection needs it
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->cq_data_size = sizeof(std::uint32_t);
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup(provider);  // freed with the hints

  const SignalShield shield;
  fi_info* offers = nullptr;
  libfabric().getinfo(std::min(kWantedVersion, libfabric().version()), address, nullptr,
                      address != nullptr ? FI_SOURCE : 0, hints.get(), &offers);
  return FabricHandle<fi_info>(offers);
}

bool is_imitation(const fi_info& offer) {
  const std::string_view device = offer.domain_attr->name;
  return device.starts_with("rxe") || device.starts_with("siw");
}

}  // namespace

Libfabric& libfabric() {
  static Libfabric functions = load();
  return functions;
}

void check_fabric(long status, std::string_view action) {
  if (status >= 0) return;
  throw SystemError(
      fmt::format("libfabric cannot {}: {}. FI_LOG_LEVEL=warn says more, `ulimit -l` limits registered memory, and "
                  "TUTTI_TRANSPORT=tcp does without libfabric.",
                  action, libfabric().strerror(static_cast<int>(-status))));
}

bool fork_spares_pinned_pages() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "5.13") >= 0;
}

std::vector<FabricHandle<fi_info>> find_rdma_adapters() {
  std::vector<FabricHandle<fi_info>> adapters;
  std::set<std::string> names;  // an adapter is offered once for each of its addresses
  for (const char* const provider : {"efa", "verbs;ofi_rxm"}) {
    const FabricHandle<fi_info> offers = offers_of(provider, nullptr);
    for (const fi_info* offer = offers.get(); offer != nullptr; offer = offer->next)
      if (!is_imitation(*offer) && names.insert(offer->domain_attr->name).second)
        adapters.emplace_back(libfabric().dupinfo(offer));
    if (!adapters.empty()) break;
  }
  return adapters;
}

FabricHandle<fi_info> find_tcp_provider(const std::string& address) { return offers_of("tcp", address.c_str()); }

SignalShield::SignalShield() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask_);
  for (int signal = 1; signal < kStandardSignals; ++signal) sigaction(signal, nullptr, &actions_[signal]);
}

SignalShield::~SignalShield() {
  for (int signal = 1; signal < kStandardSignals; ++signal) {
    struct sigaction now{};
    sigaction(signal, nullptr, &now);
    if (now.sa_handler != actions_[signal].sa_handler) sigaction(signal, &actions_[signal], nullptr);
  }
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

}  // namespace tutti
