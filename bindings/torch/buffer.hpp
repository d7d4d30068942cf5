// The one place where tensors become an Input or an Output.
#pragma once

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <c10/util/SmallVector.h>
#include <tutti/types.hpp>

#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

namespace tutti::pytorch {

using Tensors = c10::SmallVector<at::Tensor, 1>;

/// While it lives, torch's operators do nothing but compute: autograd and Python's dispatch modes do not see them.
class PlainDispatch {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::python_ks};
};

inline std::optional<DataType> data_type(at::ScalarType type) {
  switch (type) {
    case at::kBool: return DataType::boolean;
    case at::kChar: return DataType::int8;
    case at::kByte: return DataType::uint8;
    case at::kShort: return DataType::int16;
    case at::kUInt16: return DataType::uint16;
    case at::kInt: return DataType::int32;
    case at::kUInt32: return DataType::uint32;
    case at::kLong: return DataType::int64;
    case at::kUInt64: return DataType::uint64;
    case at::kFloat8_e4m3fn: return DataType::float8_e4m3;
    case at::kFloat8_e5m2: return DataType::float8_e5m2;
    case at::kHalf: return DataType::float16;
    case at::kBFloat16: return DataType::bfloat16;
    case at::kFloat: return DataType::float32;
    case at::kDouble: return DataType::float64;
    case at::kComplexFloat: return DataType::complex64;
    case at::kComplexDouble: return DataType::complex128;
    default: return std::nullopt;
  }
}

/// The plainest type of the same size. Torch can copy it under any strides, which is not so for every type.
inline at::ScalarType bits_of(at::ScalarType type) {
  switch (c10::elementSize(type)) {
    case 1: return at::kByte;
    case 2: return at::kShort;
    case 4: return at::kInt;
    case 8: return at::kLong;
    default: return type;
  }
}

enum class Use { move, reduce };

/// The type in which elements travel. One that Tutti lacks is moved as bits, and reduced in single precision.
inline at::ScalarType carrier_of(at::ScalarType type, Use use) {
  if (data_type(type)) return type;
  if (use == Use::move) return bits_of(type);
  if (c10::isComplexType(type)) return at::kComplexFloat;
  TORCH_CHECK_VALUE(c10::isFloat8Type(type), "tutti can move tensors of type ", type, " but cannot reduce them.");
  return at::kFloat;
}

inline void check_same_device(c10::Device first, c10::Device other) {
  TORCH_CHECK_VALUE(first == other, "The tensors of one call must be on one device, but there are ", first, " and ",
                    other, ".");
}

/// How far into its storage a tensor reaches.
inline std::size_t storage_needed(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
}

inline std::pair<const std::byte*, const std::byte*> bytes_spanned(const at::Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.const_data_ptr()),
          static_cast<const std::byte*>(tensor.storage().data()) + storage_needed(tensor)};
}

/// Tells autograd, which then refuses a backward pass that needs the old values.
inline void mark_written(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors)
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

/// The elements of some tensors, end to end, each in the order of its logical index. Where their memory already looks
/// like that it is used as it is. Otherwise there is a staging area, which pack() fills and unpack() empties.
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(at::TensorList tensors, Use use = Use::move) : tensors_(tensors.begin(), tensors.end()) {
    if (tensors.empty()) return;
    device_ = tensors.front().device();
    type_ = tensors.front().scalar_type();
    carrier_ = carrier_of(type_, use);
    for (const at::Tensor& tensor : tensors) {
      check(tensor);
      count_ += static_cast<std::size_t>(tensor.numel());
    }
    if (!find_in_place()) stage();
  }

  at::TensorList tensors() const { return tensors_; }
  const at::Tensor& staging() const { return staging_; }
  c10::Device device() const { return device_; }
  Output view() const { return {data_, count_, *data_type(carrier_)}; }
  std::byte* begin() const { return data_; }
  std::byte* end() const { return data_ + count_ * c10::elementSize(carrier_); }

  /// Moves the view to memory of its own. Copies of the Buffer share it.
  void stage() {
    const PlainDispatch plain;
    staging_ = at::empty({static_cast<std::int64_t>(count_)}, at::dtype(carrier_).device(device_));
    data_ = static_cast<std::byte*>(staging_.data_ptr());
  }

  /// The same memory, with nothing to unpack.
  Buffer read_only() const {
    Buffer copy = *this;
    copy.tensors_.clear();
    return copy;
  }

  void check_writable() const {
    if (!staging_.defined()) return;
    for (const at::Tensor& tensor : tensors_) {
      TORCH_CHECK_VALUE(tensor.numel() == 0 || at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                        "tutti cannot write to a tensor whose elements share memory (shape ", tensor.sizes(),
                        ", strides ", tensor.strides(), "). Call clone() on it first.");
    }
  }

  // On a GPU these two are ordered on the current stream.
  void pack() const { copy(Direction::to_staging); }
  void unpack() const { copy(Direction::to_tensors); }

 private:
  enum class Direction { to_staging, to_tensors };

  void check(const at::Tensor& tensor) const {
    TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), "tutti takes CPU and CUDA tensors, and this one is on ",
                      tensor.device(), ".");
    check_same_device(device_, tensor.device());
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                      "tutti takes dense tensors, and sparse COO ones in all_reduce, but not ", tensor.toString(), ".");
    TORCH_CHECK_VALUE(tensor.scalar_type() == type_, "The tensors of one list must have one type, but there are ",
                      type_, " and ", tensor.scalar_type(), ".");
    TORCH_CHECK_VALUE(
        tensor.numel() == 0 || (tensor.has_storage() && tensor.storage().nbytes() >= storage_needed(tensor)),
        "A tensor of shape ", tensor.sizes(), " needs ", storage_needed(tensor), " bytes of storage, but has ",
        tensor.has_storage() ? tensor.storage().nbytes() : 0, ". Was its storage freed or resized?");
  }

  /// Whether the tensor's bits are the carrier's, with no conversion or lazy negation between them.
  bool holds_carrier(const at::Tensor& tensor) const {
    return c10::elementSize(type_) == c10::elementSize(carrier_) && !tensor.is_conj() && !tensor.is_neg();
  }

  bool find_in_place() {
    std::byte* next = nullptr;
    for (const at::Tensor& tensor : tensors_) {
      if (tensor.numel() == 0) continue;
      if (!tensor.is_contiguous() || !holds_carrier(tensor)) return false;
      auto* data = static_cast<std::byte*>(tensor.data_ptr());
      if (next == nullptr) {
        data_ = data;
      } else if (data != next || !tensor.is_alias_of(tensors_.front())) {
        return false;
      }
      next = data + tensor.nbytes();
    }
    return true;
  }

  void copy(Direction direction) const {
    if (!staging_.defined()) return;
    std::int64_t start = 0;
    for (const at::Tensor& tensor : tensors_) {
      if (tensor.numel() > 0) copy_one(tensor, start, direction);
      start += tensor.numel();
    }
  }

  void copy_one(const at::Tensor& tensor, std::int64_t start, Direction direction) const {
    const bool packing = direction == Direction::to_staging;
    if (device_.is_cpu() && holds_carrier(tensor) && tensor.is_contiguous()) {
      std::byte* place = data_ + start * tensor.element_size();
      packing ? std::memcpy(place, tensor.const_data_ptr(), tensor.nbytes())
              : std::memcpy(tensor.data_ptr(), place, tensor.nbytes());
      return;
    }
    const PlainDispatch plain;
    const bool as_bits = holds_carrier(tensor);
    const at::Tensor own = as_bits ? tensor.view(bits_of(type_)) : tensor;
    const at::Tensor staged =
        staging_.narrow(0, start, tensor.numel()).view(as_bits ? bits_of(type_) : carrier_).view(tensor.sizes());
    packing ? staged.copy_(own) : own.copy_(staged);
  }

  Tensors tensors_;
  at::Tensor staging_;
  std::byte* data_ = nullptr;
  std::size_t count_ = 0;
  c10::Device device_ = c10::kCPU;
  at::ScalarType type_ = at::kByte;
  at::ScalarType carrier_ = at::kByte;
};

}  // namespace tutti::pytorch
