// The module itself: errors, Ctrl-C, memory and predictions.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <sys/syscall.h>

#include <algorithm>
#include <tutti/explain.hpp>

#include "extension.hpp"

namespace tutti::python {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return "InvalidArgument";
    case ErrorKind::mismatch: return "Mismatch";
    case ErrorKind::rank_lost: return "RankLost";
    case ErrorKind::timeout: return "Timeout";
    case ErrorKind::deadlock: return "Deadlock";
    case ErrorKind::aborted: return "Aborted";
    case ErrorKind::interrupted: return "Interrupted";
    case ErrorKind::system: return "SystemFailure";
  }
  return "Error";
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    if (PyErr_Occurred() != nullptr) return;  // what a signal handler raised wins
    const nb::object instance = to_python(error);
    PyErr_SetObject(instance.type().ptr(), instance.ptr());
  }
}

/// Runs Python's signal handlers, and leaves what they raise set. Only the main thread has any to run.
bool signal_handler_raised() {
  if (syscall(SYS_gettid) != getpid() || Py_IsInitialized() == 0) return false;  // glibc 2.28 has no gettid()
  const nb::gil_scoped_acquire locked;
  return locked.is_valid() && (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0);
}

nb::ndarray<nb::memview, std::uint8_t> allocate_bytes(std::size_t bytes) {
  void* const memory = allocate(std::max<std::size_t>(bytes, 1));
  return {memory, {bytes}, nb::capsule(memory, [](void* pointer) noexcept { deallocate(pointer); })};
}

}  // namespace

nb::object to_python(const Error& error) {
  // A message may quote a peer or a file, so it need not be UTF-8.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  nb::list ranks;
  for (const int rank : error.ranks()) ranks.append(rank);
  return nb::module_::import_("tutti.errors").attr(class_name(error.kind()))(message, ranks);
}

}  // namespace tutti::python

NB_MODULE(_core, module) {
  using namespace tutti::python;
  nb::set_leak_warnings(false);  // a program may exit with its communicators open
  nb::register_exception_translator(translate);
  tutti::set_interrupt_check(signal_handler_raised);

  module.attr("__version__") = tutti::version();
  module.def("allocate", allocate_bytes);
  module.def("explain", tutti::explain, nb::call_guard<WithoutGil>());
  module.def("plan", tutti::plan, nb::call_guard<WithoutGil>());
  define_ledger(module);
  define_stragglers(module);
  define_communicator(module);
}
