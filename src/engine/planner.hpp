#pragma once

#include <memory>
#include <set>

#include "algorithms/algorithm.hpp"
#include "algorithms/choice.hpp"
#include "base/lru_cache.hpp"
#include "engine/port_codec.hpp"
#include "rpc/group.hpp"

namespace tutti {

/// The model by which a group chooses. Made only of what is the same on all its ranks.
Model model_of(const Group& group);
PlanContext context_of(const Group& group);

/// Gives each call its algorithm and its plan, and remembers the most recent of both.
class Planner {
 public:
  struct Entry {
    Booking booking;
    Plan plan;
    std::optional<std::uint64_t> bound_count{};
  };

  Planner(const Group& group, Stats& stats, const Model& model, PlanContext context);

  /// Bound to the call, and valid until the next.
  Entry& plan(const CheckedCall& checked) {
    if (last_ == nullptr || last_call_ != Key{checked.signature, checked.in_place}) look_up(checked);
    if (checked.signature.uneven || last_->bound_count != checked.signature.count) {
      bind(last_->plan, checked, context_);
      // A compressed call may bring a residual of its own, and is large enough to be bound each time.
      if (last_->plan.compression == Compression::none) last_->bound_count = checked.signature.count;
    }
    return *last_;
  }
  /// The same with an algorithm that the ranks have agreed on. Nothing is compressed.
  Entry& plan_by(const Algorithm& algorithm, const CheckedCall& checked);

  const Topology& topology() const { return topology_; }
  const Model& model() const { return model_; }
  const PlanContext& context() const { return context_; }

 private:
  struct Key {
    Signature signature;
    bool in_place = false;
    bool compressed = false;
    const Algorithm* algorithm = nullptr;

    bool operator==(const Key&) const = default;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const { return key.signature.fingerprint(); }
  };

  struct Method {
    const Algorithm* algorithm;
    std::optional<Model> compressed;  // says which links are, if any
  };

  void look_up(const CheckedCall& checked);
  Method choose_for(const CheckedCall& checked);
  std::optional<Model> compressed_model_for(const CheckedCall& checked);
  PortCodec codec_of(const Signature& signature, const Model& compressed) const;
  std::shared_ptr<Entry> make(const CheckedCall& checked, const Method& method);

  const Group& group_;
  Stats& stats_;
  const Topology topology_;
  const Model model_;
  const PlanContext context_;
  LruCache<Key, std::shared_ptr<Entry>, Hash> by_call_;
  LruCache<Key, std::shared_ptr<Entry>, Hash> by_shape_;
  Entry* last_ = nullptr;
  Key last_call_;
  std::set<std::tuple<Collective, const Algorithm*, bool>> announced_;  // and whether compressed
  bool warned_of_gpu_ = false;
};

}  // namespace tutti
