// Lets an all_to_all_v between hosts be chosen by size, although each rank knows only its own counts.
//
// The ranks first agree, by a small all_reduce, on the largest block and the largest buffer of the call. From those two
// numbers all choose alike. An algorithm that relays needs to know every block's size, so for it the blocks are padded
// to the largest, and go as an even all_to_all. Each carries its true count, which its receiver checks.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "engine/planner.hpp"

namespace tutti {

class SizedAllToAll {
 public:
  /// Null unless the model says that small calls gain more by the choice than agreeing costs them. That is never so on
  /// one host.
  static std::unique_ptr<SizedAllToAll> where_it_pays(const Group& group, Planner& planner);
  SizedAllToAll(const Group& group, Planner& planner);

  static bool serves(const Signature& signature) {
    return signature.collective == Collective::all_to_all && signature.compression == Compression::by_setting;
  }

  /// The plan by which the ranks agree.
  Plan& agree(const CheckedCall& checked);
  /// Once that has run: the plan that moves the blocks.
  Planner::Entry& exchange(const CheckedCall& checked);
  /// Once that has run: fills the output, or returns a rank that sent another count than this one expects.
  std::optional<int> finish(const CheckedCall& checked);

  bool is_agreeing() const { return current_ == &agreement_call_; }
  /// Whose buffers the latest plan runs on.
  const Call& current() const { return *current_; }

 private:
  const Algorithm& choose_by_size(std::size_t padded_bytes) const;
  void pad(const Call& call, std::size_t padded_bytes);

  const Group& group_;
  Planner& planner_;
  const Shape shape_;
  std::array<std::uint64_t, 2> largest_{};  // block and buffer, in bytes
  const Call agreement_call_;
  std::optional<Plan> agreement_;
  Call padded_call_;
  std::vector<std::byte> sent_, received_;
  std::vector<Extent> blocks_;
  const Call* current_ = nullptr;
};

}  // namespace tutti
