// A message between ranks outside the data path, and what came of sending one.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

namespace tutti {

struct RpcMessage {
  std::string text;                       // at most 64 MiB
  std::vector<Descriptor> descriptors{};  // at most 16, and only between ranks of one host
};

struct RpcResult {
  enum class Outcome {
    answered,
    no_service,   // the process lives, but does not serve that name: not yet, or no longer
    gone,         // its host says that nothing listens there any more
    silent,       // its host took the connection, but the process said nothing in time
    unreachable,  // its host said nothing in time
    failed,       // the message says why
  };
  Outcome outcome;
  RpcMessage message;
  bool peers_fault = false;                // of a failure: the peer could not serve the request
  std::chrono::microseconds round_trip{};  // the shortest that the kernel timed, if an answer came by TCP
};

}  // namespace tutti
