// all_reduce of a sparse COO tensor: every rank gathers all entries, and adds up those that share an index.
#pragma once

#include <algorithm>
#include <vector>

#include "call_list.hpp"

namespace tutti::pytorch {

/// The rows of all ranks, in rank order. Rank k has `rows[k]`.
inline at::Tensor all_gather_rows(Communicator& communicator, const CallOptions& options, const at::Tensor& own,
                                  const Counts& rows) {
  std::vector<std::int64_t> shape = own.sizes().vec();
  const auto width = static_cast<std::size_t>(c10::multiply_integers(shape.begin() + 1, shape.end()));
  Counts counts;
  for (const std::size_t count : rows) counts.push_back(count * width);
  shape[0] = static_cast<std::int64_t>(std::reduce(rows.begin(), rows.end()));
  const at::Tensor packed = own.resolve_conj().resolve_neg().contiguous();
  const at::Tensor all = at::empty(shape, own.options());
  CallList(
      {.collective = Collective::all_gather, .input = Buffer(packed), .output = Buffer(all), .output_counts = counts})
      .run(communicator, options);
  return all;
}

/// Row k of `shapes` holds rank k's number of sparse dimensions, then its shape.
inline void check_same_shapes(const at::Tensor& shapes) {
  const auto row = [&](std::int64_t rank) {
    return at::IntArrayRef(shapes.const_data_ptr<std::int64_t>() + rank * shapes.size(1), shapes.size(1));
  };
  for (std::int64_t rank = 1; rank < shapes.size(0); ++rank) {
    TORCH_CHECK_WITH(DistBackendError, row(rank) == row(0), "all_reduce of a sparse tensor: rank ", rank, " has shape ",
                     row(rank).slice(1), " with ", row(rank)[0], " sparse dimensions, but rank 0 has ", row(0).slice(1),
                     " with ", row(0)[0], ". Every rank must pass the same shape.");
  }
}

inline void reduce_entries(Communicator& communicator, const CallOptions& options, const at::Tensor& tensor, Op op) {
  const at::Tensor own = tensor.coalesce();
  const std::array count = {static_cast<std::size_t>(own._nnz())};
  Counts entries(static_cast<std::size_t>(communicator.size()));
  communicator.submit({.collective = Collective::all_gather, .input = count, .output = entries}, options);
  const at::Tensor indices = all_gather_rows(communicator, options, own._indices().t(), entries).t().contiguous();
  const at::Tensor values = all_gather_rows(communicator, options, own._values(), entries);
  const at::Tensor sum = at::_sparse_coo_tensor_unsafe(indices, values, tensor.sizes(), tensor.options()).coalesce();
  if (op == Op::avg) {
    const bool integral = c10::isIntegralType(sum.scalar_type(), /*includeBool=*/true);
    integral ? sum._values().div_(communicator.size(), "trunc") : sum._values().div_(communicator.size());
  }
  tensor.copy_(sum);
}

inline CallList sparse_all_reduce(const at::Tensor& tensor, Op op, int size) {
  TORCH_CHECK_VALUE(op == Op::sum || op == Op::avg, "all_reduce of a sparse tensor takes sum or avg, not ", name(op),
                    ".");
  TORCH_CHECK_VALUE(tensor.is_cpu(), "tutti takes sparse tensors on the CPU, and this one is on ", tensor.device(),
                    ".");
  const PlainDispatch plain;
  std::vector<std::int64_t> shape = {tensor.sparse_dim()};
  shape.insert(shape.end(), tensor.sizes().begin(), tensor.sizes().end());
  const at::Tensor shapes = at::empty({size, std::ssize(shape)}, at::kLong);
  CallList calls({.collective = Collective::all_gather, .input = Buffer(at::tensor(shape)), .output = Buffer(shapes)});
  calls.sequel = [tensor, op, shapes](Communicator& communicator, const CallOptions& options) {
    const PlainDispatch plain;
    check_same_shapes(shapes);
    reduce_entries(communicator, options, tensor, op);
  };
  mark_written(tensor);
  return calls;
}

}  // namespace tutti::pytorch
