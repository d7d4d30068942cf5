// Where the backend meets the interpreter: Ctrl-C, the GIL and torch.cuda.
#pragma once

#include <sys/syscall.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/object_ptr.h>
#include <unistd.h>

#include <cstdint>
#include <exception>
#include <utility>

namespace tutti::pytorch {

class HoldGil {
 public:
  HoldGil() : state_(PyGILState_Ensure()) {}
  HoldGil(const HoldGil&) = delete;
  ~HoldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Lets go of the GIL if this thread holds it.
class ReleaseGil {
 public:
  ReleaseGil() : saved_(Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil() {
    if (saved_ != nullptr) PyEval_RestoreThread(saved_);
  }

 private:
  PyThreadState* saved_;
};

/// Only the main thread runs Python's signal handlers, so no other has to take the GIL to find out.
inline bool handles_signals() { return syscall(SYS_gettid) == getpid() && Py_IsInitialized() != 0; }

/// While it lives, this thread leaves signals for later.
class DeferSignals {
 public:
  DeferSignals() { ++depth_; }
  DeferSignals(const DeferSignals&) = delete;
  ~DeferSignals() { --depth_; }
  static bool active() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

/// Runs Python's signal handlers. If one raises, the exception stays set for signal_error() to collect.
inline bool signal_raised() {
  if (DeferSignals::active() || !handles_signals()) return false;
  const HoldGil gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

/// With the GIL: takes the exception that is set.
inline std::exception_ptr python_exception() {
  python_error error;
  error.persist();
  return std::make_exception_ptr(std::move(error));
}

inline std::exception_ptr signal_error() {
  if (!handles_signals()) return nullptr;
  const HoldGil gil;
  return PyErr_Occurred() == nullptr ? nullptr : python_exception();
}

/// The whole number that an expression over `cuda`, which is torch.cuda, comes to. Torch's C++ has the same answers
/// only behind CUDA's headers, which its users need not have.
inline std::uintptr_t ask_torch_cuda(const char* expression) {
  const HoldGil gil;
  THPObjectPtr names(Py_BuildValue("{sN}", "cuda", PyImport_ImportModule("torch.cuda")));
  THPObjectPtr answer(names ? PyRun_String(expression, Py_eval_input, names.get(), names.get()) : nullptr);
  const std::uintptr_t number = answer ? PyLong_AsSize_t(answer.get()) : 0;
  if (PyErr_Occurred() != nullptr) std::rethrow_exception(python_exception());
  return number;
}

}  // namespace tutti::pytorch
