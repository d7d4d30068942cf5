// The functions that Python calls past torch's dispatcher, which alone costs more than a small all_reduce. Each takes
// the address of a Backend that the caller keeps alive.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include <array>
#include <memory>

#include "backend.hpp"

namespace tutti::pytorch {

inline Backend& backend_at(PyObject* address) { return *static_cast<Backend*>(PyLong_AsVoidPtr(address)); }

/// Whether torch would do nothing with the object but hand it on: no subclass, mode, transform or profiler takes an
/// interest, and its memory can be reduced where it lies.
inline bool is_plain(PyObject* object) {
  using enum c10::DispatchKey;
  static const auto plain_keys =
      c10::DispatchKeySet{CPU, AutogradCPU, AutocastCPU, ADInplaceOrView, BackendSelect}.raw_repr();
  if (!THPVariable_CheckExact(object) || at::impl::torch_function_mode_enabled() || at::hasCallbacks()) return false;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  const auto keys = (tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_).raw_repr();
  return (keys & ~plain_keys) == 0 && tensor.is_contiguous() && !tensor.requires_grad() && !tensor.is_complex() &&
         data_type(tensor.scalar_type());
}

inline PyObject* raise_in_python(const std::exception_ptr& error) {
  torch::translate_exception_to_python(error);
  return nullptr;
}

/// all_reduce(address, tensor, op) returns False, with nothing done, unless the tensor is plain.
inline PyObject* all_reduce(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t /*count*/) {
  Backend& backend = backend_at(arguments[0]);
  const c10d::ReduceOp op(static_cast<c10d::ReduceOp::RedOpType>(PyLong_AsLong(arguments[2])));
  try {
    if (!is_plain(arguments[1])) Py_RETURN_FALSE;
    const Buffer buffer(THPVariable_Unpack(arguments[1]), Use::reduce);  // with the GIL, which copying a tensor needs
    const ReleaseGil released;
    backend.all_reduce_directly(buffer, reduction_of(op).op);
  } catch (const std::exception&) {
    return raise_in_python(current_error());
  }
  Py_RETURN_TRUE;
}

/// communicator(address) returns a capsule from which tutti._core makes a Communicator.
inline PyObject* communicator(PyObject* /*module*/, PyObject* address) {
  using Shared = std::shared_ptr<Communicator>;
  static constexpr const char* kName = "tutti.Communicator";
  try {
    return PyCapsule_New(new Shared(backend_at(address).communicator()), kName, [](PyObject* capsule) {
      const auto* const shared = static_cast<Shared*>(PyCapsule_GetPointer(capsule, kName));
      const ReleaseGil released;
      delete shared;
    });
  } catch (const std::exception&) {
    return raise_in_python(current_error());
  }
}

inline PyObject* functions() {
  static std::array<PyMethodDef, 3> methods = {
      {{"all_reduce", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(all_reduce)), METH_FASTCALL, nullptr},
       {"communicator", communicator, METH_O, nullptr},
       {}}};
  THPObjectPtr module(PyModule_New("tutti.torch._functions"));
  return module && PyModule_AddFunctions(module.get(), methods.data()) == 0 ? module.release() : nullptr;
}

}  // namespace tutti::pytorch
