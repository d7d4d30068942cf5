// The calls of c10d::Backend. Where a call has two names, the older is overridden: newer torch forwards to it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "bundle.hpp"
#include "device_work.hpp"
#include "group.hpp"
#include "host_work.hpp"
#include "memory.hpp"
#include "sparse.hpp"

namespace tutti::pytorch {

class Backend final : public Group {
 public:
  using Group::Group;
  using List = std::vector<at::Tensor>;
  using Lists = std::vector<List>;
  using Result = c10::intrusive_ptr<c10d::Work>;
  using OpType = c10d::OpType;

  /// As NCCL's does, it returns only when every rank's GPU has got this far.
  Result barrier(const c10d::BarrierOptions& options) override {
    connection()->streams()->synchronize(options.device);
    return make_call({OpType::BARRIER, Collective::barrier}, options);
  }

  /// Every barrier is monitored: one that times out names the missing ranks, on all ranks.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    barrier(options)->wait();
  }

  Result broadcast(List& tensors, const c10d::BroadcastOptions& options) override {
    return make_call({OpType::BROADCAST, Collective::broadcast, only(tensors), tensors}, options);
  }

  Result allreduce(List& tensors, const c10d::AllreduceOptions& options) override {
    const Label label{OpType::ALLREDUCE, Collective::all_reduce, only(tensors), tensors};
    if (!tensors[0].is_sparse()) return make_call(label, options);
    return submit(label, sparse_all_reduce(tensors[0], reduction_of(options.reduceOp).op, size_), options);
  }

  Result allreduce_sparse(List& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }

  Result allreduce_coalesced(List& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return make_coalesced({OpType::ALLREDUCE_COALESCED, Collective::all_reduce, tensors, tensors}, options);
  }

  /// A blocking all_reduce of CPU memory that needs no staging, and so no Work.
  void all_reduce_directly(const Buffer& buffer, Op op) {
    const auto open = usable_communicator();
    ++collectives_;
    mark_written(buffer.tensors());
    open->submit(
        {.collective = Collective::all_reduce, .input = buffer.view(), .output = buffer.view(), .reduction = op},
        Callback::options_for(*open));
  }

  /// `residual` may be undefined.
  Result compressed_all_reduce(const at::Tensor& tensor, bool average, Compression compression,
                               const at::Tensor& residual) {
    TORCH_CHECK_VALUE(tensor.is_cpu() && !tensor.is_sparse(), "Only a dense tensor on the CPU can be compressed.");
    TORCH_CHECK_VALUE(!residual.defined() || (residual.is_cpu() && residual.scalar_type() == at::kFloat &&
                                              residual.is_contiguous() && tensor.is_contiguous()),
                      "A residual must be float32 and on the CPU, and both it and its tensor contiguous.");
    c10d::AllreduceOptions options;
    options.reduceOp = average ? c10d::ReduceOp::AVG : c10d::ReduceOp::SUM;
    const Label label{OpType::ALLREDUCE, Collective::all_reduce, tensor, tensor};
    CallList calls(translate(label, options, {}));
    calls.compression = compression;
    calls.residual = residual;
    return submit(label, std::move(calls), options);
  }

  Result reduce(List& tensors, const c10d::ReduceOptions& options) override {
    return make_call({OpType::REDUCE, Collective::reduce, only(tensors), tensors}, options);
  }

  Result allgather(Lists& outputs, List& inputs, const c10d::AllgatherOptions& options) override {
    return make_call({OpType::ALLGATHER, Collective::all_gather, only(inputs), only(outputs)}, options,
                     {.output_counts = build().counts_if_uneven(only(outputs))});
  }

  Result _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return make_call({OpType::_ALLGATHER_BASE, Collective::all_gather, input, output}, options);
  }

  /// outputs[k][i] becomes rank k's inputs[i].
  Result allgather_coalesced(Lists& outputs, List& inputs, const c10d::AllgatherOptions& options) override {
    List results;
    for (const List& of_rank : outputs) {
      check_paired(of_rank, inputs);
      results.insert(results.end(), of_rank.begin(), of_rank.end());
    }
    CallList calls;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      List column;
      for (const List& of_rank : outputs) column.push_back(of_rank[i]);
      calls.add(build().with({.collective = Collective::all_gather, .output_counts = build().counts_if_uneven(column)},
                             inputs[i], column));
    }
    return submit({OpType::ALLGATHER_COALESCED, Collective::all_gather, inputs, results}, std::move(calls), options);
  }

  Result allgather_into_tensor_coalesced(List& outputs, List& inputs, const c10d::AllgatherOptions& options) override {
    return make_coalesced({OpType::ALLGATHER_COALESCED, Collective::all_gather, inputs, outputs}, options);
  }

  Result reduce_scatter(List& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
    return make_call({OpType::REDUCE_SCATTER, Collective::reduce_scatter, only(inputs), only(outputs)}, options,
                     {.input_counts = build().counts_if_uneven(only(inputs))});
  }

  Result _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    return make_call({OpType::_REDUCE_SCATTER_BASE, Collective::reduce_scatter, input, output}, options);
  }

  Result reduce_scatter_tensor_coalesced(List& outputs, List& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    return make_coalesced({OpType::COALESCED, Collective::reduce_scatter, inputs, outputs}, options);
  }

  Result gather(Lists& outputs, List& inputs, const c10d::GatherOptions& options) override {
    const at::TensorList list = build().root_list(outputs, check_rank(options.rootRank));
    return make_call({OpType::GATHER, Collective::gather, only(inputs), list}, options);
  }

  Result gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
    const at::TensorList whole = rank_ == options.rootRank ? at::TensorList(output) : at::TensorList();
    return make_call({OpType::GATHER, Collective::gather, input, whole}, options);
  }

  Result scatter(List& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    const at::TensorList list = build().root_list(inputs, check_rank(options.rootRank));
    return make_call({OpType::SCATTER, Collective::scatter, list, only(outputs)}, options);
  }

  // Both take the uneven form always: one rank's blocks may be equal while another's are not.
  Result alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_rows,
                       std::vector<std::int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    return make_call({OpType::ALLTOALL_BASE, Collective::all_to_all, input, output}, options,
                     {.input_counts = build().counts_of_rows(input, input_rows),
                      .output_counts = build().counts_of_rows(output, output_rows)});
  }

  Result alltoall(List& outputs, List& inputs, const c10d::AllToAllOptions& options) override {
    return make_call({OpType::ALLTOALL, Collective::all_to_all, inputs, outputs}, options,
                     {.input_counts = build().counts_of(inputs), .output_counts = build().counts_of(outputs)});
  }

  Result send(List& tensors, int destination, int tag) override {
    return transfer({OpType::SEND, Collective::send, only(tensors), tensors}, check_rank(destination), tag);
  }

  Result recv(List& tensors, int source, int tag) override {
    return transfer({OpType::RECV, Collective::recv, only(tensors), tensors}, check_rank(source), tag);
  }

  Result recvAnysource(List& tensors, int tag) override {
    return transfer({OpType::RECVANYSOURCE, Collective::recv, only(tensors), tensors}, kAnySource, tag);
  }

  /// On the CPU no order of starting calls can deadlock, and without coalescing batch_isend_irecv returns a Work for
  /// each call, as on Gloo. A GPU must start them together. Torch does not say which it is asking for.
  bool supportsCoalescing() const override { return ask_torch_cuda("cuda.is_initialized()") != 0; }

  void startCoalescing() override { coalescing_[this] = {}; }

  Result endCoalescing() override {
    auto block = coalescing_.extract(this);
    TORCH_CHECK_VALUE(block, "Coalescing was ended on a group where it had not been started.");
    // With every rank taking its peers in ascending order, the lowest unfinished pair can always move. So a batch
    // ends even if the GPU runs the streams one after another.
    for (const auto& [peer, works] : block.mapped().held) DeviceWork::launch(peer, works);
    return c10::make_intrusive<Bundle>(std::move(block.mapped().works));
  }

  /// From now on a Work on the CPU knows its duration.
  void enableCollectivesTiming() override { timed_ = true; }
  bool collectivesTimingEnabled() const { return timed_; }

  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }

  /// Only the CPU has no index.
  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }

  at::Tensor allocateTensor(long count, at::TensorOptions options) override {
    TORCH_CHECK_VALUE(options.device().is_cpu(), "tutti allocates CPU tensors, not ones on ", options.device(), ".");
    return shared_empty(count, options.dtype().toScalarType());
  }

  std::shared_ptr<c10::Allocator> getMemAllocator() override {
    return {std::shared_ptr<void>(), &SharedAllocator::for_all()};
  }

 private:
  struct Coalescing {
    std::vector<c10::intrusive_ptr<Work>> works;
    std::map<int, std::vector<c10::intrusive_ptr<DeviceWork>>> held;  // CUDA sends and receives, by peer
  };

  c10::intrusive_ptr<c10d::Backend> make(const Rendezvous& rendezvous) const override {
    return c10::make_intrusive<Backend>(rendezvous, /*meet_later=*/false);
  }

  CallBuilder build() const { return {rank_, size_}; }

  /// Raises a failure of CUDA calls too.
  std::shared_ptr<Communicator> usable_communicator() const {
    connection()->streams()->check();
    return communicator();
  }

  template <class TorchOptions>
  TensorCall translate(const Label& label, const TorchOptions& options, TensorCall call) const {
    call.collective = label.collective;
    if constexpr (requires { options.reduceOp; }) call.reduction = reduction_of(options.reduceOp);
    if constexpr (requires { options.rootRank; }) call.root = check_rank(options.rootRank);
    return build().with(std::move(call), label.inputs, label.results);
  }

  /// `counts` has those of an uneven call.
  template <class TorchOptions>
  Result make_call(const Label& label, const TorchOptions& options, TensorCall counts = {}) {
    return submit(label, CallList(translate(label, options, std::move(counts))), options);
  }

  /// A call for each input and its result.
  template <class TorchOptions>
  Result make_coalesced(const Label& label, const TorchOptions& options) {
    check_paired(label.results, label.inputs);
    CallList calls;
    for (std::size_t i = 0; i < label.inputs.size(); ++i)
      calls.add(translate({label.type, label.collective, label.inputs[i], label.results[i]}, options, {}));
    return submit(label, std::move(calls), options);
  }

  template <class TorchOptions>
  Result submit(Label label, CallList&& calls, const TorchOptions& given) {
    bool blocking = calls.calls().empty();  // torch 2.7 tells for a few calls only
    if constexpr (requires { given.asyncOp; }) blocking |= !given.asyncOp;
    std::optional<Seconds> timeout;
    if (given.timeout != c10d::kUnsetTimeout) timeout = std::max(given.timeout, kShortestTimeout);
    label.sequence = ++collectives_;
    calls.separate();
    return begin(Streams::kEveryone, label, std::move(calls), timeout, blocking);
  }

  Result transfer(const Label& label, int peer, int tag) {
    TORCH_CHECK_VALUE(tag >= 0, "A tag cannot be negative, and this one is ", tag, ".");
    TensorCall call{.collective = label.collective, .root = peer, .tag = tag};
    (label.collective == Collective::send ? call.input : call.output) = Buffer(label.inputs);
    TORCH_CHECK_VALUE(peer != kAnySource || call.device().is_cpu(),
                      "A receive into a CUDA tensor must name its source.");
    return begin(peer, label, CallList(std::move(call)), {}, /*blocking=*/false);
  }

  Result begin(int peer, const Label& label, CallList&& calls, std::optional<Seconds> timeout, bool blocking) {
    const auto open = usable_communicator();
    for (const TensorCall& call : calls.calls()) mark_written(call.output.tensors());
    auto work = recorder().record(label, peer, [&] {
      if (!calls.device().is_cpu()) return launch(peer, label, std::move(calls), timeout);
      return with_torch_errors([&] { return start(label, std::move(calls), open, timeout, blocking); });
    });
    if (blocking) work->wait();
    if (const auto block = coalescing_.find(this); block != coalescing_.end()) block->second.works.push_back(work);
    return work;
  }

  c10::intrusive_ptr<Work> start(const Label& label, CallList&& calls, const std::shared_ptr<Communicator>& group,
                                 std::optional<Seconds> timeout, bool blocking) const {
    CallOptions options = label.sequence > 0 ? Callback::options_for(*group) : CallOptions();
    options.timeout = timeout;
    // Packing must wait for earlier calls, which may write the same tensors.
    const bool at_once =
        blocking && !calls.sequel && (!calls.is_staged() || group->reserve(options.within).reached().done());
    if (!at_once) {
      auto work = c10::make_intrusive<HostWork>(label, timed_);
      work->start(std::move(calls), group, options);
      return work;
    }
    auto work = c10::make_intrusive<Work>(label, timed_);
    std::exception_ptr error;
    try {
      calls.run(*group, options);
    } catch (const Error& cause) {
      error = torch_error(cause);
    }
    work->settle(error);
    return work;
  }

  c10::intrusive_ptr<Work> launch(int peer, const Label& label, CallList&& calls, std::optional<Seconds> timeout) {
    auto work = c10::make_intrusive<DeviceWork>(label, std::move(calls), connection()->streams());
    if (const auto block = coalescing_.find(this); block != coalescing_.end() && peer != Streams::kEveryone) {
      block->second.held[peer].push_back(work);
    } else {
      TORCH_CHECK_VALUE(peer != rank_, "On a GPU, a send to oneself and its receive must start together. ",
                        "Pass both to batch_isend_irecv.");
      DeviceWork::launch(peer, work, timeout);
    }
    return work;
  }

  template <class Item>
  static const Item& only(const std::vector<Item>& items) {
    TORCH_CHECK_VALUE(items.size() == 1, "tutti takes one tensor, or one list of tensors, for each rank, but got ",
                      items.size(), ".");
    return items.front();
  }

  static void check_paired(at::TensorList outputs, at::TensorList inputs) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "A coalesced call needs an output for each input, but has ",
                      outputs.size(), " for ", inputs.size(), ".");
  }

  static constexpr std::chrono::milliseconds kShortestTimeout{1};
  static inline thread_local std::map<const Backend*, Coalescing> coalescing_;  // the `with` blocks that it is in

  std::atomic<std::uint64_t> collectives_{0};
  std::atomic<bool> timed_{false};
};

}  // namespace tutti::pytorch
