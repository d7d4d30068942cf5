#include "base/signature.hpp"

#include <fmt/core.h>

#include "base/names.hpp"

namespace tutti {
namespace {

std::string describe_count(const Signature& signature) {
  if (!signature.uneven) return fmt::format("count={}, ", signature.count);
  return signature.count == 0 ? "" : fmt::format("hash of counts={:#x}, ", signature.count);
}

}  // namespace

std::string to_string(const Signature& signature) {
  const Collective collective = signature.collective;
  if (collective == Collective::barrier) return signature.on_device ? "barrier(on a GPU)" : "barrier()";
  std::string text = fmt::format("{}{}({}{}", name(collective), signature.uneven ? "_v" : "", describe_count(signature),
                                 name(signature.type));
  if (reduces(collective)) text += fmt::format(", {}", name(signature.op));
  if (has_root(collective)) text += fmt::format(", root={}", signature.root);
  if (is_point_to_point(collective)) {
    text += collective == Collective::send ? ", to " : ", from ";
    text += signature.root < 0 ? "any rank" : fmt::format("rank {}", signature.root);
  }
  if (signature.compression != Compression::by_setting)
    text += fmt::format(", compression={}", name(signature.compression));
  return text + (signature.on_device ? ", on a GPU)" : ")");
}

}  // namespace tutti
