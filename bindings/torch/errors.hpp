// Tutti's errors as torch raises them.
#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <utility>

#include "flight_recorder.hpp"

namespace tutti::pytorch {

/// The error as Python should see it. If Ctrl-C caused it, that is KeyboardInterrupt.
inline std::exception_ptr torch_error(const Error& error) {
  const c10::SourceLocation here{__func__, __FILE__, __LINE__};
  if (error.kind() == ErrorKind::invalid_argument) return std::make_exception_ptr(c10::ValueError(here, error.what()));
  if (auto raised = signal_error()) return raised;
  FailureDump::write(error);
  return std::make_exception_ptr(c10::DistBackendError(here, error.what()));
}

/// The same, for whatever a catch block has caught.
inline std::exception_ptr current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return torch_error(error);
  } catch (...) {
    return std::current_exception();
  }
}

/// Runs `body`, turning Tutti's errors into torch's.
template <class Body>
decltype(auto) with_torch_errors(Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error&) {
    std::rethrow_exception(current_error());
  }
}

}  // namespace tutti::pytorch
