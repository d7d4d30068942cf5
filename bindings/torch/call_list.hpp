// What one call of torch's comes to.
#pragma once

#include <tutti/compression.hpp>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "calls.hpp"

namespace tutti::pytorch {

/// Calls that take effect as one: all inputs are read as they were before it, and then all outputs are written.
class CallList {
 public:
  /// Blocking calls that depend on what the others brought.
  using Sequel = std::function<void(Communicator&, const CallOptions&)>;

  CallList() = default;
  explicit CallList(TensorCall call) { add(std::move(call)); }

  void add(TensorCall call) {
    call.output.check_writable();
    if (!calls_.empty()) check_same_device(device(), call.device());
    calls_.push_back(std::move(call));
  }

  /// After the last add(). Stages the buffers if the output of one call is the memory of another.
  void separate() {
    if (calls_.size() < 2 || !overlap()) return;
    for (TensorCall& call : calls_) {
      const bool in_place = call.collective == Collective::all_reduce;
      call.input.stage();
      in_place ? void(call.output = call.input) : call.output.stage();
    }
  }

  c10::ArrayRef<TensorCall> calls() const { return calls_; }
  c10::Device device() const { return calls_.empty() ? c10::kCPU : calls_.front().device(); }
  /// Whether there is more to do than the calls themselves.
  bool is_staged() const {
    return sequel != nullptr || std::ranges::any_of(calls_, [](const TensorCall& call) {
             return call.input.staging().defined() || call.output.staging().defined();
           });
  }

  Batch batch() const {
    Batch batch;
    for (const TensorCall& call : calls_) batch.submit(call.call());
    return batch;
  }
  void pack() const {
    for (const TensorCall& call : calls_) call.input.pack();
  }
  void unpack() const {
    for (const TensorCall& call : calls_) call.output.unpack();
  }

  void run(Communicator& communicator, const CallOptions& options) const {
    pack();
    calls_.size() == 1 ? void(communicator.submit(calls_.front().call(), options)) : communicator.run(batch(), options);
    unpack();
  }

  std::vector<Request> start(Communicator& communicator, const CallOptions& options) const {
    if (compression == Compression::by_setting) return communicator.start(batch(), options);
    const auto lost = residual.defined() ? std::span(residual.data_ptr<float>(), residual.numel()) : std::span<float>();
    return Compressed(communicator, compression, lost).start(batch(), options);
  }

  Sequel sequel;
  // Of calls that are started, as in Compressed.
  Compression compression = Compression::by_setting;
  at::Tensor residual;

 private:
  bool overlap() const {
    struct Range {
      std::pair<const std::byte*, const std::byte*> bytes;
      const TensorCall* call;
    };
    std::vector<Range> ranges;
    for (const TensorCall& call : calls_)
      for (const Buffer* buffer : {&call.input, &call.output})
        for (const at::Tensor& tensor : buffer->tensors())
          if (tensor.numel() > 0) ranges.push_back({bytes_spanned(tensor), &call});
    std::ranges::sort(ranges, {}, &Range::bytes);
    for (std::size_t next = 1, furthest = 0; next < ranges.size(); ++next) {
      if (ranges[next].bytes.first < ranges[furthest].bytes.second && ranges[next].call != ranges[furthest].call)
        return true;
      if (ranges[next].bytes.second > ranges[furthest].bytes.second) furthest = next;
    }
    return false;
  }

  c10::SmallVector<TensorCall, 1> calls_;
};

}  // namespace tutti::pytorch
