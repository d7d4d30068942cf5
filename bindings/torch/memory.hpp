// Tensors in memory that the other ranks of this host can reach, which saves their calls a copy.
#pragma once

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <tutti/communicator.hpp>

#include <cstddef>

#include "errors.hpp"

namespace tutti::pytorch {

/// Allocates with tutti::allocate, and leaves what is too small to the allocator that torch had before.
class SharedAllocator : public c10::Allocator {
 public:
  /// Below this a copy costs less than the trip to the shared heap saves.
  static constexpr std::size_t kLarge = std::size_t{32} << 10;

  /// For tensors that were asked for as shared. Both allocators live for ever, as storages point to them.
  static SharedAllocator& for_all() {
    static auto* const allocator = new SharedAllocator(1, WhenFull::fail);
    return *allocator;
  }

  /// Makes torch's own CPU allocator share large tensors, or stop doing so.
  static void share_large_tensors(bool enabled) {
    static auto* const allocator = new SharedAllocator(kLarge, WhenFull::fall_back);
    c10::SetCPUAllocator(enabled ? allocator : &ordinary());
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes < smallest_) return ordinary().allocate(bytes);
    void* data = with_torch_errors([&] { return from_heap(bytes); });
    if (data == nullptr) return ordinary().allocate(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, &release, c10::kCPU};
  }

  /// oneDNN allocates and frees by bare pointer, so one function must free both kinds.
  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  enum class WhenFull { fail, fall_back };

  SharedAllocator(std::size_t smallest, WhenFull when_full) : smallest_(smallest), when_full_(when_full) { ordinary(); }

  /// Null to fall back.
  void* from_heap(std::size_t bytes) const {
    try {
      return tutti::allocate(bytes);
    } catch (const SystemError&) {
      if (when_full_ == WhenFull::fall_back) return nullptr;
      throw;
    }
  }

  static c10::Allocator& ordinary() {
    static c10::Allocator* const allocator = c10::GetCPUAllocator();
    return *allocator;
  }

  static void release(void* data) {
    if (!is_shared(data)) return ordinary().raw_deallocate(data);
    c10::profiledCPUMemoryReporter().Delete(data);
    deallocate(data);
  }

  const std::size_t smallest_;
  const WhenFull when_full_;
};

inline at::Tensor shared_empty(at::IntArrayRef shape, at::ScalarType type) {
  return at::detail::empty_generic(shape, &SharedAllocator::for_all(), c10::DispatchKeySet(c10::DispatchKey::CPU), type,
                                   std::nullopt);
}

}  // namespace tutti::pytorch
