// What lets one definition of a call serve tutti_NAME and tutti_iNAME.
#pragma once

#include "boundary.hpp"

namespace tutti::c {

inline void copy_out(const Received& received, tutti_received_t* to) {
  if (to != nullptr) *to = {.source = received.source, .tag = received.tag, .count = received.count};
}

/// Makes a view's call, or enqueues it on its stream. Out of line, so that other calls do not pay for it.
Received submit_on_view(const tutti_comm& view, const Call& call);

/// For a Call or a Batch.
auto start(tutti_comm_t comm, const auto& calls) {
  Communicator& target = communicator(comm);
  if (comm->compressed) return comm->compressed->start(calls);
  return comm->stream ? target.enqueue(calls, *comm->stream) : target.start(calls);
}

/// Makes a call and waits for it or, on a view, enqueues it.
struct Blocking : Calls<Blocking> {
  explicit Blocking(tutti_comm_t comm, tutti_received_t* received = nullptr) : comm(comm), received(received) {}
  void submit(const Call& call) const {
    Communicator& target = communicator(comm);
    copy_out(comm->is_view ? submit_on_view(*comm, call) : target.submit(call), received);
  }

  tutti_comm_t comm;
  tutti_received_t* received;
};

/// Starts a call and hands out its request, which stays NULL if the call is refused.
struct Starting : Calls<Starting> {
  Starting(tutti_comm_t comm, tutti_request_t* request) : comm(comm), request(request) {
    if (request != nullptr) *request = nullptr;
  }
  void submit(const Call& call) const {
    tutti_request_t& result = required(request, "request");
    result = new tutti_request{start(comm, call)};
  }

  tutti_comm_t comm;
  tutti_request_t* request;
};

}  // namespace tutti::c
