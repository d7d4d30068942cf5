// The backend as one translation unit, which tutti.torch compiles against the user's own torch.
//
// Python reaches it through torch's operators and two functions of its own C API, and gets the backend from a
// ProcessGroup. So nothing here is bound with pybind11, whose version would have to be the one that torch was built
// with.
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"
#include "direct.hpp"

namespace tutti::pytorch {
namespace {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;

/// Torch 2.7 shows a group's store to subclasses only.
struct StoreAccess : c10d::ProcessGroup {
  static c10::intrusive_ptr<c10d::Store> of(const c10d::ProcessGroup& group) { return group.*&StoreAccess::store_; }
};

/// Null if the group's backend is another.
c10::intrusive_ptr<Backend> backend_if_any(const GroupPointer& group) {
  for (const c10::Device device : group->getDeviceTypes()) {
    if (auto* backend = dynamic_cast<Backend*>(group->getBackend(device.type()).get())) {
      return c10::intrusive_ptr<Backend>::reclaim_copy(backend);
    }
  }
  return nullptr;
}

c10::intrusive_ptr<Backend> backend_of(const GroupPointer& group) {
  auto backend = backend_if_any(group);
  TORCH_CHECK_VALUE(backend, "This process group's backend is not tutti, or torch has wrapped it because ",
                    "TORCH_DISTRIBUTED_DEBUG is DETAIL.");
  return backend;
}

/// Meets the other ranks through the store of `carrier`, and leaves the new backend in it. If they are a part of
/// `world`, Tutti serves that, and `world_ranks` says which they are, they know each other already.
void connect(const GroupPointer& carrier, const std::string& name, std::int64_t timeout_ms, bool meet_later,
             const std::optional<GroupPointer>& world, const std::vector<std::int64_t>& world_ranks,
             bool settings_changed) {
  set_interrupt_check(signal_raised);
  Rendezvous rendezvous{.store = StoreAccess::of(*carrier),
                        .name = name,
                        .rank = carrier->getRank(),
                        .size = carrier->getSize(),
                        .timeout = std::chrono::milliseconds(timeout_ms),
                        .settings_changed = settings_changed};
  if (world) {
    rendezvous.job_rank = (*world)->getRank();
    rendezvous.ranks_in_parent.assign(world_ranks.begin(), world_ranks.end());
    if (const auto backend = backend_if_any(*world); backend && !world_ranks.empty())
      rendezvous.parent = backend->communicator_if_any();
  }
  carrier->setBackend(c10::kCPU, c10d::ProcessGroup::CUSTOM, c10::make_intrusive<Backend>(rendezvous, meet_later));
}

std::int64_t attach_callback(const std::optional<WorkPointer>& work, std::int64_t code) {
  return Callback::attach(work ? dynamic_cast<Work*>(work->get()) : nullptr, code);
}

void await_work(const WorkPointer& work) {
  if (auto* const own = dynamic_cast<Work*>(work.get())) own->advance(kNever);
}

void set_timeout(const GroupPointer& group, std::int64_t timeout_ms) {
  backend_of(group)->setTimeout(std::chrono::milliseconds(timeout_ms));
}

std::vector<std::int64_t> ranks_at_fault(const GroupPointer& group) {
  const auto error = backend_of(group)->error();
  if (!error) return {};
  return {error->ranks().begin(), error->ranks().end()};
}

/// Of the backend that takes the group's CPU tensors, or zero if that is another.
std::int64_t cpu_backend_address(const GroupPointer& group) {
  const auto devices = group->getDeviceTypes();
  if (std::ranges::none_of(devices, &c10::Device::is_cpu)) return 0;
  return reinterpret_cast<std::intptr_t>(dynamic_cast<Backend*>(group->getBackend(c10::kCPU).get()));
}

std::int64_t backend_address(const GroupPointer& group) {
  return reinterpret_cast<std::intptr_t>(backend_of(group).get());
}

WorkPointer compressed_all_reduce(const GroupPointer& group, const at::Tensor& tensor, bool average,
                                  const std::string& compression, const std::optional<at::Tensor>& residual) {
  return backend_of(group)->compressed_all_reduce(tensor, average,
                                                  with_torch_errors([&] { return parse_compression(compression); }),
                                                  residual.value_or(at::Tensor()));
}

bool tensor_is_shared(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.has_storage() && is_shared(tensor.storage().data());
}

}  // namespace

TORCH_LIBRARY(tutti, library) {
  library.def("connect", connect);
  library.def("set_timeout", set_timeout);
  library.def("ranks_at_fault", ranks_at_fault);
  library.def("backend_address", backend_address);
  library.def("cpu_backend_address", cpu_backend_address);
  library.def("compressed_all_reduce", compressed_all_reduce);
  library.def("close_all", Connection::close_all);
  library.def("attach_callback", attach_callback);
  library.def("enter_callback", Callback::enter);
  library.def("leave_callback", Callback::leave);
  library.def("await_work", await_work);
  library.def("empty(int[] shape, ScalarType dtype) -> Tensor", shared_empty);
  library.def("is_shared", tensor_is_shared);
  library.def("share_large_tensors", SharedAllocator::share_large_tensors);
}

}  // namespace tutti::pytorch

extern "C" __attribute__((visibility("default"))) PyObject* tutti_functions() { return tutti::pytorch::functions(); }
