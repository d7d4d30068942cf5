#include <tutti/compression.hpp>

#include <functional>

#include "base/error.hpp"
#include "base/names.hpp"
#include "communicator/arguments.hpp"
#include "communicator/member.hpp"
#include "cost/compression.hpp"

namespace tutti {
namespace {

void check_residual(const Call& call, std::span<const float> residual) {
  if (!reduces(call.collective))
    refuse("{} takes no residual: only a reduction has error feedback.", name(call.collective));
  if (residual.size() != call.input.count)
    refuse("{}: the residual has {} elements but the input has {}. Give both one size.", name(call.collective),
           residual.size(), call.input.count);
  for (const Input& buffer : {call.input, Input(call.output)}) {
    const auto* const begin = static_cast<const std::byte*>(buffer.data);
    const std::span<const std::byte> own = std::as_bytes(residual);
    const std::less<> before;
    if (buffer.count > 0 && before(begin, own.data() + own.size()) && before(own.data(), begin + bytes_of(buffer)))
      refuse("{}: the residual overlaps the input or the output. Give it memory of its own.", name(call.collective));
  }
}

CheckedCall check(const Call& call, const Group& group, Compression compression, std::span<float> residual) {
  if (static_cast<int>(compression) >= kCompressions) refuse("{} is not a compression.", static_cast<int>(compression));
  if (group.settings.reproducible && compression > Compression::none)
    refuse("{} compression changes a result's bits, which TUTTI_REPRODUCIBLE forbids. Leave out one of the two.",
           name(compression));
  CheckedCall checked = check(call, group.rank, group.size());
  if (!residual.empty()) {
    check_residual(call, residual);
    checked.residual = residual.data();
  }
  // A rank that asks for what the setting gives agrees with one that does not ask.
  Signature asking = checked.signature;
  asking.compression = compression;
  const Compression setting = group.settings.compression;
  if (compression_of(asking, setting) != compression_of(checked.signature, setting)) checked.signature = asking;
  return checked;
}

}  // namespace

Received Compressed::submit(const Call& call, const CallOptions& options) const {
  const Member& member = communicator_.member();
  return member.engine().run(check(call, member.group(), compression_, residual_), member.check(options));
}

Request Compressed::start(const Call& call, const CallOptions& options) const {
  Batch batch;
  batch.submit(call);
  return start(batch, options).front();
}

std::vector<Request> Compressed::start(const Batch& batch, const CallOptions& options) const {
  const Member& member = communicator_.member();
  std::vector<std::shared_ptr<Operation>> operations;
  for (const Call& call : batch.calls())
    operations.push_back(
        member.engine().make_operation(check(call, member.group(), compression_, residual_), member.check(options)));
  member.engine().post(operations);
  return {operations.begin(), operations.end()};
}

}  // namespace tutti
