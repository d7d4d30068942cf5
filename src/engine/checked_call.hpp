#pragma once

#include <tutti/calls.hpp>

#include "base/signature.hpp"

namespace tutti {

/// A call whose arguments are known to be good. The Call belongs to the caller.
struct CheckedCall {
  const Call* call;
  Signature signature;
  bool in_place = false;
  float* residual = nullptr;  // one for each element of the input: what compression loses is added to it
};

inline std::size_t bytes_of(const Input& buffer) { return buffer.count * size_of(buffer.type); }

}  // namespace tutti
