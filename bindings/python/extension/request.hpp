#pragma once

#include <memory>
#include <optional>

#include "buffer.hpp"

namespace tutti::python {

/// What a call has borrowed from Python.
struct Loan {
  Buffer input;
  Buffer output;
  std::optional<Stream> stream;  // for a call that is to be enqueued
  std::optional<Buffer> residual{};
};

/// An asynchronous call, as Python holds it. The loan lasts until the call is over, even if this is dropped before.
class PendingCall {
 public:
  /// `owner` is the communicator, which lives at least as long as this.
  PendingCall(Request request, std::shared_ptr<const Loan> loan, nb::object owner)
      : request_(std::move(request)), loan_(std::move(loan)), owner_(std::move(owner)) {}
  PendingCall(PendingCall&&) = default;
  PendingCall& operator=(PendingCall&&) = delete;
  ~PendingCall();

  bool test();
  Received wait();
  bool wait_for(double seconds);

 private:
  Request request_;
  std::shared_ptr<const Loan> loan_;
  nb::object owner_;
};

/// Gives back the loans of dropped calls that are over by now. It looks at no more than `running` that are not.
void return_loans(std::size_t running = 1);

}  // namespace tutti::python
