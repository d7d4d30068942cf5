// Torch's calls, with their lists of tensors and split sizes, as Tutti's.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <tutti/calls.hpp>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "buffer.hpp"

namespace tutti::pytorch {

using Counts = std::vector<std::size_t>;

/// A call as torch names it, and as its profiler and flight recorder show it.
struct Label {
  c10d::OpType type;
  Collective collective;
  at::TensorList inputs{};
  at::TensorList results{};    // what its future holds
  std::uint64_t sequence = 0;  // among the group's collectives
};

/// A Call that owns its tensors. With counts, it is the uneven form.
struct TensorCall {
  Collective collective = Collective::barrier;
  Buffer input{};
  Buffer output{};
  Reduction reduction{};
  int root = 0;
  int tag = 0;
  Counts input_counts{};
  Counts output_counts{};

  c10::Device device() const { return input.tensors().empty() ? output.device() : input.device(); }
  bool uneven() const { return !input_counts.empty() || !output_counts.empty(); }

  Call call() const {
    return {.collective = collective,
            .uneven = uneven(),
            .input = input.view(),
            .output = output.view(),
            .reduction = reduction,
            .root = root,
            .tag = tag,
            .input_blocks = {input_counts},
            .output_blocks = {output_counts}};
  }
};

inline Reduction reduction_of(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM: return Op::sum;
    case c10d::ReduceOp::AVG: return Op::avg;
    case c10d::ReduceOp::PRODUCT: return Op::product;
    case c10d::ReduceOp::MIN: return Op::min;
    case c10d::ReduceOp::MAX: return Op::max;
    case c10d::ReduceOp::BAND: return Op::bit_and;
    case c10d::ReduceOp::BOR: return Op::bit_or;
    case c10d::ReduceOp::BXOR: return Op::bit_xor;
    default: break;
  }
  TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::PREMUL_SUM && op.supplement_, "tutti does not know ReduceOp number ",
                    static_cast<int>(op.op_), ", or it lacks its factor.");
  const auto& premul = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  return {Op::premul_sum, premul.tensor_factor.defined() ? premul.tensor_factor.item<double>() : premul.double_factor};
}

/// The numbers of elements in a row, a plane and so on, as far as they lie between 1 and `limit`.
inline c10::SmallVector<std::int64_t, 4> row_lengths(const at::Tensor& tensor, std::int64_t limit) {
  c10::SmallVector<std::int64_t, 4> lengths;
  for (std::int64_t dim = tensor.dim() - 1, length = 1; dim >= 0 && (length *= tensor.size(dim)) < limit; --dim)
    if (length > 1 && tensor.size(dim) > 1) lengths.push_back(length);
  return lengths;
}

/// The places of `block` in the other buffer have its shape, or that with dimensions merged or split. Any other shape
/// of the same size would scramble its rows.
inline void check_shapes(Collective collective, const at::Tensor& block, at::TensorList places) {
  if (block.dim() < 2) return;
  const auto own = row_lengths(block, block.numel());
  for (const at::Tensor& place : places) {
    const auto other = row_lengths(place, block.numel());
    TORCH_CHECK_VALUE(std::ranges::includes(own, other) || std::ranges::includes(other, own), name(collective),
                      ": a tensor of shape ", block.sizes(), " does not fit one of shape ", place.sizes(),
                      ". Give both the same rows, or flatten one.");
  }
}

/// Builds the calls of one rank.
class CallBuilder {
 public:
  CallBuilder(int rank, int size) : rank_(rank), size_(size) {}

  /// Gives `call` its buffers. Several tensors lie end to end.
  TensorCall with(TensorCall call, at::TensorList inputs, at::TensorList outputs) const {
    const Collective collective = call.collective;
    const bool in_place = collective == Collective::all_reduce || collective == Collective::reduce;
    const Use use = in_place || collective == Collective::reduce_scatter ? Use::reduce : Use::move;
    const bool is_root = rank_ == call.root;
    if (collective == Collective::broadcast) {
      (is_root ? call.input : call.output) = Buffer(inputs);
      if (is_root) call.output = call.input.read_only();
      return call;
    }
    call.input = Buffer(inputs, use);
    if (in_place) {
      if (collective == Collective::all_reduce || is_root) call.output = call.input;
      return call;
    }
    call.output = Buffer(outputs, use);
    return separated(std::move(call));
  }

  /// The list of gather or scatter, which only the root has. The others could not tell that it is uneven.
  at::TensorList root_list(const std::vector<std::vector<at::Tensor>>& lists, int root) const {
    if (rank_ != root) return {};
    TORCH_CHECK_VALUE(lists.size() == 1, "The root of gather or scatter must pass one list of tensors.");
    const Counts counts = counts_if_uneven(lists[0]);
    TORCH_CHECK_VALUE(counts.empty(), "The tensors of gather or scatter must be equally long, but these have ",
                      c10::ArrayRef(counts), " elements.");
    return lists[0];
  }

  Counts counts_of(at::TensorList list) const {
    TORCH_CHECK_VALUE(std::ssize(list) == size_, "The list has ", list.size(), " tensors, but the group has ", size_,
                      " ranks. Pass one tensor for each rank.");
    Counts counts;
    for (const at::Tensor& tensor : list) counts.push_back(static_cast<std::size_t>(tensor.numel()));
    return counts;
  }

  Counts counts_if_uneven(at::TensorList list) const {
    Counts counts = counts_of(list);
    if (std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end()) counts.clear();
    return counts;
  }

  Counts counts_of_rows(const at::Tensor& tensor, at::IntArrayRef splits) const {
    TORCH_CHECK_VALUE(tensor.dim() > 0, "all_to_all_single splits the first dimension, and this tensor has none.");
    const std::int64_t rows = tensor.size(0);
    const std::int64_t width = rows == 0 ? 0 : tensor.numel() / rows;
    if (splits.empty()) {
      TORCH_CHECK_VALUE(rows % size_ == 0, "all_to_all_single cannot split ", rows, " rows equally between ", size_,
                        " ranks. Pass split sizes.");
      return Counts(static_cast<std::size_t>(size_), static_cast<std::size_t>(rows / size_ * width));
    }
    const bool fit = std::ssize(splits) == size_ &&
                     std::ranges::all_of(splits, [&](std::int64_t split) { return split >= 0 && split <= rows; }) &&
                     std::reduce(splits.begin(), splits.end()) == rows;
    TORCH_CHECK_VALUE(fit, "all_to_all_single needs ", size_, " split sizes that add up to the tensor's ", rows,
                      " rows, but got ", splits, ".");
    Counts counts;
    for (const std::int64_t split : splits) counts.push_back(static_cast<std::size_t>(split * width));
    return counts;
  }

 private:
  /// Torch allows any overlap of input and output. Unless it is Tutti's own in-place form, the input is copied.
  TensorCall separated(TensorCall call) const {
    const Buffer& input = call.input;
    const Buffer& output = call.output;
    if (input.tensors().empty() || output.tensors().empty()) return call;
    check_same_device(input.device(), output.device());
    const auto input_type = input.tensors().front().scalar_type();
    const auto output_type = output.tensors().front().scalar_type();
    TORCH_CHECK_VALUE(input_type == output_type, name(call.collective), ": the input has type ", input_type,
                      " and the output ", output_type, ". They must have the same.");
    const bool gathers = gathers_blocks(call.collective);
    const at::TensorList blocks = (gathers ? input : output).tensors(), places = (gathers ? output : input).tensors();
    if (!call.uneven())
      check_shapes(call.collective, blocks.front(), places);
    else if (size_ > 1 && std::ssize(places) == size_)  // only this rank's own block is known
      check_shapes(call.collective, blocks[blocks.size() > 1 ? rank_ : 0], places[rank_]);
    if (input.begin() < output.end() && output.begin() < input.end() && !is_in_place(call)) call.input.stage();
    return call;
  }

  static bool gathers_blocks(Collective collective) {
    return collective == Collective::all_gather || collective == Collective::gather;
  }

  bool is_in_place(const TensorCall& call) const {
    if (call.uneven()) return call.input.begin() == call.output.begin() && call.input_counts == call.output_counts;
    const bool gathers = gathers_blocks(call.collective);
    const Buffer& block = gathers ? call.input : call.output;
    const Buffer& whole = gathers ? call.output : call.input;
    return block.begin() - whole.begin() == (block.end() - block.begin()) * rank_;
  }

  int rank_;
  int size_;
};

}  // namespace tutti::pytorch
