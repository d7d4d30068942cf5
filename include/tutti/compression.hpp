// Compression for single calls.
//
//   tutti::Compressed(world, tutti::Compression::int8).all_reduce(gradients, gradients, tutti::Op::avg);
#pragma once

#include <tutti/communicator.hpp>

#include <span>
#include <vector>

namespace tutti {

/// A communicator's calls, with `compression` in place of its setting COMPRESSION. It also covers reduce and the
/// collectives that only move floats. All ranks must ask for the same. Small calls, fast links, other types and ops,
/// sends and receives stay exact.
class TUTTI_API Compressed : public Calls<Compressed> {
 public:
  /// The same calls, each returning a Request at once.
  class Async;

  /// For error feedback, give a reduction a `residual` with one element for each of its input. The call adds to it what
  /// this rank's rounding took from the sum, and owns it until it is complete.
  Compressed(Communicator& communicator, Compression compression, std::span<float> residual = {})
      : communicator_(communicator), compression_(compression), residual_(residual) {}

  /// As those of Communicator.
  Received submit(const Call& call, const CallOptions& options = {}) const;
  [[nodiscard]] Request start(const Call& call, const CallOptions& options = {}) const;
  [[nodiscard]] std::vector<Request> start(const Batch& batch, const CallOptions& options = {}) const;
  Async async() const;

 private:
  Communicator& communicator_;
  Compression compression_;
  std::span<float> residual_;
};

class Compressed::Async : public Calls<Async> {
 public:
  explicit Async(const Compressed& calls) : calls_(calls) {}
  [[nodiscard]] Request submit(const Call& call) const { return calls_.start(call); }

 private:
  Compressed calls_;
};

inline Compressed::Async Compressed::async() const { return Async(*this); }

}  // namespace tutti
