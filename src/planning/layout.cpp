#include "planning/layout.hpp"

#include <algorithm>
#include <numeric>

#include "base/names.hpp"
#include "base/units.hpp"
#include "cost/profile.hpp"

namespace tutti::planning {
namespace {

constexpr double kLargestCall = 0x1p62;  // bytes

struct Spelling {
  std::string_view name;
  Strategy strategy;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {"ddp", Strategy::ddp},
    {"dp", Strategy::ddp},
    {"zero1", Strategy::zero1},
    {"zero2", Strategy::zero2},
    {"fsdp", Strategy::fsdp},
    {"zero3", Strategy::fsdp},
    {"hsdp", Strategy::fsdp},
    {"tp", Strategy::tp},
    {"pp", Strategy::pp},
    {"moe", Strategy::moe},
    {"ep", Strategy::moe},
    {"ulysses", Strategy::ulysses},
    {"cp", Strategy::cp},
});

void add_axis(Mesh& mesh, Axis axis) {
  for (const Axis& other : mesh) {
    if (other.strategy == axis.strategy) refuse("the mix has {} twice.", name(axis.strategy));
    if (shards(other.strategy) && shards(axis.strategy))
      refuse("{} and {} both shard the model. Keep one of them.", name(other.strategy), name(axis.strategy));
  }
  mesh.push_back(axis);
}

std::optional<std::string> flaw_in_pipeline(const TrainingJob& job, const Layout& layout) {
  const double layers = job.model.layers;
  const int stages = layout.along(Strategy::pp);
  if (layers < stages) return fmt::format("{} layers cannot fill {} pipeline stages.", layers, stages);
  if (layout.interleave == 1) return std::nullopt;
  if (stages == 1) return fmt::format("--interleave {} needs a pipeline, as in pp=4.", layout.interleave);
  if (layers < stages * layout.interleave)
    return fmt::format("{} layers cannot fill {} pipeline stages {} times over. Lower --interleave.", layers, stages,
                       layout.interleave);
  if (layout.micro_batches < stages)
    return fmt::format("an interleaved pipeline of {0} stages needs at least {0} micro-batches, and this step has {1}.",
                       stages, layout.micro_batches);
  return std::nullopt;
}

std::optional<std::string> flaw_in_attention(const TrainingJob& job, const Layout& layout) {
  const Attention& attention = job.model.attention;
  const int ranks = layout.along(Strategy::tp) * layout.along(Strategy::ulysses);
  const std::string_view who = layout.along(Strategy::ulysses) == 1 ? "tp"
                               : layout.along(Strategy::tp) == 1    ? "ulysses"
                                                                    : "tp and ulysses";
  if (!divides(ranks, attention.heads))
    return fmt::format("{} attention heads cannot be split evenly over the {} ranks of {}.", attention.heads, ranks,
                       who);
  if (!divides(ranks, attention.key_value_heads) && !divides(attention.key_value_heads, ranks))
    return fmt::format("{} key-value heads cannot be split or copied evenly over the {} ranks of {}.",
                       attention.key_value_heads, ranks, who);
  if (!divides(layout.context_ranks(), job.sequence))
    return fmt::format("a sequence of {} tokens cannot be split evenly over {} ranks.", job.sequence,
                       layout.context_ranks());
  return std::nullopt;
}

}  // namespace

std::string label(const Axis& axis) { return fmt::format("{}={}", name(axis.strategy), axis.ranks); }

std::string label(const Mesh& mesh) {
  std::string text;
  for (const Axis& axis : mesh) text.append(text.empty() ? "" : ",").append(label(axis));
  return text;
}

int Layout::along(Strategy strategy) const {
  for (const Axis& axis : mesh)
    if (axis.strategy == strategy) return axis.ranks;
  return 1;
}

int Layout::ranks() const { return data_ranks() * context_ranks() * along(Strategy::tp) * along(Strategy::pp); }

// Where context or expert ranks sum their copies of a shard, each may as well update a part of it between the two
// halves of that all_reduce. Megatron's distributed optimizer does so.
double Layout::parameters_to_update(const TrainingJob& job, const Stage& stage) const {
  const Parameters held = parameters(job, stage);
  const auto is_zero = [](const Axis& axis) {
    return axis.strategy == Strategy::zero1 || axis.strategy == Strategy::zero2;
  };
  if (std::ranges::none_of(mesh, is_zero)) return held.total() / shards();
  return (held.dense / along(Strategy::moe) + held.routed) / (shards() * context_ranks());
}

std::optional<std::string> flaw_in(const TrainingJob& job, const Layout& layout) {
  const Transformer& model = job.model;
  if (auto flaw = flaw_in_pipeline(job, layout)) return flaw;
  if (const int ranks = layout.along(Strategy::moe); ranks > 1) {
    if (model.sparse_layers == 0 && !model.is_generic())
      return fmt::format("this {} model has no experts to spread over {} ranks.", model.architecture, ranks);
    if (!divides(ranks, model.experts))
      return fmt::format("{} experts cannot be spread evenly over {} ranks.", model.experts, ranks);
  }
  const double widest = std::max(model.hidden * model.experts_per_token, model.attention.queries_and_results(2));
  if (layout.micro_batch_size * job.sequence * widest * job.element_bytes > kLargestCall)
    return fmt::format("a micro-batch has activations of more than {}.", format_bytes(kLargestCall));
  return model.is_generic() ? std::nullopt : flaw_in_attention(job, layout);
}

Mix::Mix(std::string_view text) {
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(','));
    if (!trim(piece).empty()) terms_.push_back(parse_term(piece));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  if (std::ranges::count_if(terms_, [](const Term& term) { return !term.ranks; }) > 1)
    refuse("only one strategy of a mix can go without its number of ranks. Write it as in tp=8,pp=4,dp.");
  for (const Term& term : terms_) {
    if (term.ranks.value_or(1) > kMostPlacedRanks / ranks_typed_)
      refuse("a plan can have up to {} ranks.", kMostPlacedRanks);
    ranks_typed_ *= term.ranks.value_or(1);
  }
}

Mix::Term Mix::parse_term(std::string_view text) {
  std::array<std::string_view, kSpellings.size()> names;
  std::ranges::transform(kSpellings, names.begin(), &Spelling::name);
  const std::size_t equals = text.find('=');
  const Spelling& spelling = kSpellings.at(parse_keyword(text.substr(0, equals), names, "strategy"));
  Term term{spelling.strategy, spelling.name == "hsdp", std::nullopt};
  if (equals == std::string_view::npos) return term;
  const std::string_view ranks = text.substr(equals + 1);
  const std::uint64_t count = trim(ranks).empty() ? 0 : parse_count(ranks);
  if (count < 1 || count > kMostPlacedRanks)
    refuse("\"{}\" needs a number of ranks from 1 to {}, as in tp=8.", trim(text), kMostPlacedRanks);
  term.ranks = static_cast<int>(count);
  return term;
}

std::optional<int> Mix::ranks() const {
  const bool is_complete = std::ranges::all_of(terms_, [](const Term& term) { return term.ranks.has_value(); });
  return is_complete && !empty() ? std::optional(ranks_typed_) : std::nullopt;
}

bool Mix::has_hsdp() const { return std::ranges::any_of(terms_, &Term::hybrid); }

Mesh Mix::on(const Shape& shape) const {
  const auto all = static_cast<int>(shape.ranks);
  if (ranks().value_or(all) != all) refuse("the mix has {} ranks, but the cluster has {}.", ranks_typed_, all);
  if (all % ranks_typed_ != 0) refuse("{} ranks cannot be cut into groups of {}.", all, ranks_typed_);

  Mesh mesh;
  auto room = static_cast<int>(shape.ranks_per_host);  // for the next axis, within a host
  for (const Term& term : terms_) {
    const int ranks = term.ranks.value_or(all / ranks_typed_);
    const int near = std::gcd(ranks, room);
    add_axis(mesh, {term.strategy, term.hybrid ? near : ranks});
    if (term.hybrid) add_axis(mesh, {Strategy::ddp, ranks / near});
    room = near == ranks ? room / near : 1;
  }
  return mesh;
}

}  // namespace tutti::planning
