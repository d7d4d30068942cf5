// Where C meets C++: handles, checked arguments, and exceptions turned into status codes.
#pragma once

#include <tutti/tutti.h>

#include <tutti/tutti.hpp>

#include "base/error.hpp"

struct tutti_comm {
  explicit tutti_comm(tutti::Communicator made)
      : communicator(std::make_shared<tutti::Communicator>(std::move(made))) {}

  std::shared_ptr<tutti::Communicator> communicator;  // shared with its views
  std::optional<tutti::Stream> stream;                // a view has this or the next
  std::optional<tutti::Compressed> compressed;
  bool is_view = false;
  int rank = communicator->rank();
  int size = communicator->size();
};

struct tutti_request {
  tutti::Request request;
};

namespace tutti::c {

/// Keeps the error for tutti_last_error, and returns its status.
tutti_status_t report(const std::exception& error) noexcept;

template <class Body>
tutti_status_t guarded(const Body& body) {
  try {
    body();
    return TUTTI_SUCCESS;
  } catch (const std::exception& error) {
    return report(error);
  }
}

[[noreturn, gnu::cold]] void refuse_null(const char* argument);

[[noreturn]] inline void refuse_compression_on_stream() {
  refuse("a handle cannot have both a stream and a compression: buffers on a GPU travel uncompressed.");
}

template <class T>
T& required(T* pointer, const char* argument) {
  if (pointer == nullptr) refuse_null(argument);
  return *pointer;
}

inline Communicator& communicator(tutti_comm_t comm) { return *required(comm, "comm").communicator; }

/// Where a new handle goes. It stays NULL if the call fails.
template <class Handle>
Handle& cleared(Handle* handle, const char* argument) {
  return required(handle, argument) = nullptr;
}

inline DataType to_type(tutti_type_t type) {
  static_assert(TUTTI_COMPLEX128 + 1 == kDataTypes);
  if (type < 0 || type >= kDataTypes)
    refuse("type {} is not a tutti_type_t. Use one such as TUTTI_FLOAT32.", int{type});
  return static_cast<DataType>(type);
}

/// The op that tutti_op_create_premul_sum gave.
Reduction created_reduction(tutti_op_t op);

inline Reduction to_reduction(tutti_op_t op) {
  static_assert(TUTTI_BIT_XOR + 1 == kOps);
  if (op < 0 || op >= kOps || static_cast<Op>(op) == Op::premul_sum) return created_reduction(op);
  return static_cast<Op>(op);
}

}  // namespace tutti::c
