// Reads a Hugging Face config.json. Each family is built as transformers builds its causal language model, and a key
// that is left out has the value that transformers gives it. Only the main dimensions must be there.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/names.hpp"
#include "os/files.hpp"
#include "planning/transformer.hpp"

namespace tutti::planning {
namespace {

using Json = nlohmann::json;

constexpr double kLargestDimension = 1 << 24;
constexpr double kMostParameters = 1e15;  // so that a double holds the count exactly

/// Python writes Infinity and NaN, which JSON lacks. No key that is read here can be either, so any huge number will
/// do.
std::string with_finite_numbers(std::string_view text) {
  std::string finite;
  while (!text.empty()) {
    const std::size_t word = text.starts_with("Infinity") ? 8 : text.starts_with("NaN") ? 3 : 0;
    finite += word > 0 ? "1e308" : text.substr(0, 1);
    text.remove_prefix(std::max<std::size_t>(word, 1));
  }
  return finite;
}

class Config {
 public:
  Config(std::string_view text, std::string origin) : origin_(std::move(origin)) {
    if (text.find('\0') != std::string_view::npos) refuse("{} is not UTF-8 text. Save it again as UTF-8.", origin_);
    try {
      json_ = Json::parse(with_finite_numbers(text), nullptr, true, /*ignore_comments=*/true);
    } catch (const Json::exception& fault) {
      std::string_view what = fault.what();
      what = what.substr(0, what.find("; last read"));  // which may be half a character
      refuse("{} is not JSON: {}.", origin_, what.substr(what.find("] ") + 2));
    }
    if (!json_.is_object()) refuse("{} must be one JSON object, in braces.", origin_);
  }

  bool has(const char* key) const { return json_.contains(key); }
  /// Null unless the key has a value.
  const Json* find(const char* key) const { return has(key) && !json_.at(key).is_null() ? &json_.at(key) : nullptr; }

  double count(const char* key, std::optional<double> usual = {}, double least = 1) const {
    const Json* value = find(key);
    if (value == nullptr && !usual) refuse_at(key, "it is missing.");
    return value == nullptr ? *usual : whole_number(key, *value, least);
  }

  /// For a key that has one meaning when it is left out, and another when it is null.
  double nullable_count(const char* key, double if_absent, double if_null) const {
    return has(key) ? count(key, if_null) : if_absent;
  }

  std::set<double> indices(const char* key) const {
    std::set<double> indices;
    const Json* list = find(key);
    if (list == nullptr) return indices;
    if (!list->is_array()) refuse_value(key, *list, "a list");
    for (const Json& index : *list) indices.insert(whole_number(key, index, 0));
    return indices;
  }

  bool flag(const char* key, bool usual = false) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) refuse_value(key, *value, "true or false");
    return value == nullptr ? usual : value->get<bool>();
  }

  bool drops_out(const char* key, bool usual = false) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_number()) refuse_value(key, *value, "a probability");
    return value == nullptr ? usual : value->get<double>() > 0;
  }

  /// transformers takes either name.
  const char* either(const char* key, const char* alias) const { return find(alias) != nullptr ? alias : key; }

  [[noreturn]] void refuse_at(const char* key, std::string_view reason) const {
    refuse("{}: \"{}\": {}", origin_, key, reason);
  }

  [[noreturn]] void refuse_value(const char* key, const Json& value, std::string_view wanted) const {
    const std::string found = value.is_array() ? "a list" : value.is_object() ? "an object" : value.dump();
    refuse_at(key, fmt::format("it must be {}, not {}.", wanted, found));
  }

 private:
  double whole_number(const char* key, const Json& value, double least) const {
    const double number = value.is_number() ? value.get<double>() : -1;
    if (number < least || number > kLargestDimension || number != std::floor(number))
      refuse_value(key, value, fmt::format("a whole number from {} to {}", least, kLargestDimension));
    return number;
  }

  std::string origin_;
  Json json_;
};

void add_mlp(const Transformer& model, Layer& layer, double width, bool bias = false, bool routed = false) {
  layer.linears.push_back({model.hidden, (model.gated_mlp ? 2 : 1) * width, Split::outputs, bias, routed});
  layer.linears.push_back({width, model.hidden, Split::inputs, bias, routed});
  layer.mlp_width += width * (routed ? model.experts_per_token : 1);
}

/// What sets a family's grouped-query attention apart.
struct Grouped {
  std::optional<double> key_value_heads{};  // if the config leaves them out; unset, one for each head
  std::optional<double> head_size{};        // likewise; unset, an equal share of the width
  bool input_bias = false;
  bool output_bias = false;
  bool head_norms = false;
};

void add_grouped_attention(const Config& config, Transformer& model, const Grouped& family) {
  const double heads = model.attention.heads;
  const double groups = config.nullable_count("num_key_value_heads", family.key_value_heads.value_or(heads), heads);
  const double size = config.count("head_dim", family.head_size.value_or(std::floor(model.hidden / heads)));
  if (size == 0)
    config.refuse_at("num_attention_heads", fmt::format("{} exceed the width of {}.", heads, model.hidden));
  if (std::fmod(heads, groups) != 0)
    config.refuse_at("num_key_value_heads", fmt::format("{} do not divide the {} attention heads.", groups, heads));
  model.attention.key_value_heads = model.attention.most_parts = groups;
  model.attention.key_size = model.attention.value_size = size;
  model.dense.linears = {{model.hidden, heads * size, Split::outputs, family.input_bias},
                         {model.hidden, 2 * groups * size, Split::outputs, family.input_bias, false, groups},
                         {heads * size, model.hidden, Split::inputs, family.output_bias}};
  if (family.head_norms) model.dense.norm_parameters += 2 * size;
}

/// Queries, keys and values are expanded from narrow latents, which every tensor-parallel rank computes.
void add_latent_attention(const Config& config, Transformer& model) {
  const double heads = model.attention.heads;
  const double query_rank = config.nullable_count("q_lora_rank", 1536, 0);
  const double key_value_rank = config.count("kv_lora_rank", 512);
  const double rotary = config.count("qk_rope_head_dim", 64);
  const double plain = config.count("qk_nope_head_dim", 128);
  const double value = config.count("v_head_dim", 128);
  const bool bias = config.flag("attention_bias");
  model.attention.key_value_heads = heads;
  model.attention.key_size = plain + rotary;
  model.attention.value_size = value;
  model.dense.linears = {{query_rank > 0 ? query_rank : model.hidden, heads * (plain + rotary), Split::outputs},
                         {model.hidden, key_value_rank + rotary, Split::none, bias},
                         {key_value_rank, heads * (plain + value), Split::outputs},
                         {heads * value, model.hidden, Split::inputs, bias}};
  if (query_rank > 0) model.dense.linears.push_back({model.hidden, query_rank, Split::none, bias});
  model.dense.norm_parameters += query_rank + key_value_rank;
}

struct Mixture {
  const char* experts_key;
  const char* width_key;
  double experts_per_token;  // if the config leaves it out
  double layers;
};

/// Completes both kinds of layer, whose attention `model.dense` has so far.
void add_experts(const Config& config, Transformer& model, const Mixture& mixture) {
  model.sparse_layers = mixture.layers;
  model.experts = config.count(mixture.experts_key);
  model.experts_per_token = config.count("num_experts_per_tok", mixture.experts_per_token);
  if (model.experts_per_token > model.experts)
    config.refuse_at("num_experts_per_tok",
                     fmt::format("{} are more than the {} experts.", model.experts_per_token, model.experts));
  model.sparse = model.dense;
  model.sparse.linears.push_back({model.hidden, model.experts, Split::none});  // the router
  add_mlp(model, model.sparse, config.count(mixture.width_key), false, true);
  if (model.sparse_layers < model.layers) add_mlp(model, model.dense, config.count("intermediate_size"));
}

Transformer gpt2(const Config& config) {
  if (config.flag("add_cross_attention")) config.refuse_at("add_cross_attention", "only decoders can be planned.");
  const double hidden = config.count(config.either("n_embd", "hidden_size"));
  const char* heads_key = config.either("n_head", "num_attention_heads");
  const double heads = config.count(heads_key);
  if (std::fmod(hidden, heads) != 0)
    config.refuse_at(heads_key, fmt::format("{} do not divide the width of {}.", heads, hidden));
  Transformer model{.hidden = hidden,
                    .layers = config.count(config.either("n_layer", "num_hidden_layers")),
                    .vocabulary = config.count("vocab_size", 50257),
                    .learned_positions = config.count(config.either("n_positions", "max_position_embeddings"), 1024),
                    .final_norm_parameters = 2 * hidden,
                    .tied_embeddings = config.flag("tie_word_embeddings", true),
                    .residual_dropout = config.drops_out("resid_pdrop", true),
                    .attention = {heads, heads, hidden / heads, hidden / heads}};
  model.attention.dropout = config.drops_out("attn_pdrop", true);
  model.dense = {{{hidden, 3 * hidden, Split::outputs, true}, {hidden, hidden, Split::inputs, true}}, 4 * hidden};
  add_mlp(model, model.dense, config.count("n_inner", 4 * hidden), true);
  return model;
}

/// What all families but GPT-2 have in common: RMSNorm, rotary positions and gated MLPs.
Transformer llama_like(const Config& config) {
  Transformer model{.hidden = config.count("hidden_size"),
                    .layers = config.count("num_hidden_layers"),
                    .vocabulary = config.count("vocab_size"),
                    .tied_embeddings = config.flag("tie_word_embeddings"),
                    .gated_mlp = true};
  model.attention.heads = config.count("num_attention_heads");
  model.attention.dropout = config.drops_out("attention_dropout");
  model.final_norm_parameters = model.hidden;
  model.dense.norm_parameters = 2 * model.hidden;
  return model;
}

Transformer dense_family(const Config& config, const Grouped& attention, bool mlp_bias = false) {
  Transformer model = llama_like(config);
  add_grouped_attention(config, model, attention);
  add_mlp(model, model.dense, config.count("intermediate_size"), mlp_bias);
  return model;
}

Transformer llama(const Config& config) {
  const bool bias = config.flag("attention_bias");
  return dense_family(config, {.input_bias = bias, .output_bias = bias}, config.flag("mlp_bias"));
}

Transformer mistral(const Config& config) {
  Transformer model = dense_family(config, {.key_value_heads = 8});
  model.attention.window = config.nullable_count("sliding_window", 4096, kUnlimited);
  return model;
}

Transformer qwen2(const Config& config) { return dense_family(config, {.key_value_heads = 32, .input_bias = true}); }

Transformer qwen3(const Config& config) {
  const bool bias = config.flag("attention_bias");
  return dense_family(config, {32, 128, bias, bias, true});
}

Transformer mixtral(const Config& config) {
  Transformer model = llama_like(config);
  add_grouped_attention(config, model, {.key_value_heads = 8});
  model.attention.window = config.count("sliding_window", kUnlimited);
  add_experts(config, model, {config.either("num_local_experts", "num_experts"), "intermediate_size", 2, model.layers});
  return model;
}

/// Every so many layers have experts, but for those that are listed.
Transformer qwen_moe(const Config& config, const Grouped& attention, double experts_per_token) {
  Transformer model = llama_like(config);
  add_grouped_attention(config, model, attention);
  const double period = config.count("decoder_sparse_step", 1);
  double layers = std::floor(model.layers / period);
  for (const double index : config.indices("mlp_only_layers"))
    if (index < model.layers && std::fmod(index + 1, period) == 0) --layers;
  const char* experts_key = config.either("num_experts", "num_local_experts");
  add_experts(config, model, {experts_key, "moe_intermediate_size", experts_per_token, layers});
  return model;
}

Transformer qwen2_moe(const Config& config) {
  Transformer model = qwen_moe(config, {.key_value_heads = 16, .input_bias = config.flag("qkv_bias", true)}, 4);
  add_mlp(model, model.sparse, config.count("shared_expert_intermediate_size", 5632, 0));
  model.sparse.linears.push_back({model.hidden, 1, Split::none});  // the shared expert's gate
  return model;
}

Transformer qwen3_moe(const Config& config) {
  const bool bias = config.flag("attention_bias");
  return qwen_moe(config, {4, std::nullopt, bias, bias, true}, 8);
}

Transformer deepseek_v3(const Config& config) {
  Transformer model = llama_like(config);
  add_latent_attention(config, model);
  const double layers = std::max(0.0, model.layers - config.count("first_k_dense_replace", 3, 0));
  const char* experts_key = config.either("n_routed_experts", "num_local_experts");
  add_experts(config, model, {experts_key, "moe_intermediate_size", 8, layers});
  add_mlp(model, model.sparse, config.count("n_shared_experts", 1, 0) * config.count("moe_intermediate_size"));
  return model;
}

struct Family {
  std::string_view model_type;
  Transformer (*build)(const Config& config);
};

constexpr auto kFamilies = std::to_array<Family>({
    {"gpt2", gpt2},
    {"llama", llama},
    {"mistral", mistral},
    {"mixtral", mixtral},
    {"qwen2", qwen2},
    {"qwen2_moe", qwen2_moe},
    {"qwen3", qwen3},
    {"qwen3_moe", qwen3_moe},
    {"deepseek_v3", deepseek_v3},
});

const Family& family_of(const Config& config) {
  const Json* type = config.find("model_type");
  if (type != nullptr && !type->is_string()) config.refuse_value("model_type", *type, "a name");
  const std::string name = type != nullptr ? type->get<std::string>() : "";
  if (const auto* family = std::ranges::find(kFamilies, name, &Family::model_type); family != kFamilies.end())
    return *family;

  std::array<std::string_view, kFamilies.size()> known;
  std::ranges::transform(kFamilies, known.begin(), &Family::model_type);
  const Json* classes = config.find("architectures");
  const bool has_class = classes != nullptr && classes->is_array() && !classes->empty() && classes->front().is_string();
  config.refuse_at(
      "model_type",
      fmt::format("{}{}. Tutti knows {}. For another model, give --params, --layers and --hidden.",
                  type != nullptr ? "unknown architecture " + type->dump() : "it is missing",
                  has_class ? fmt::format(" ({})", classes->front().get<std::string>()) : "", join(known)));
}

Config load(std::string_view source) {
  if (trim(source).starts_with('{')) return {source, "the config"};
  std::filesystem::path path(source);
  std::error_code ignored;  // read_file reports it
  if (std::filesystem::is_directory(path, ignored)) path /= "config.json";
  const bool missing = std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found;
  if (missing && path.extension() != ".json")
    refuse("cannot read {}: there is no such file or folder. If it names a model on a hub, download its config.json.",
           source);
  return {read_file(path), path};
}

}  // namespace

Transformer read_config(std::string_view source) {
  const Config config = load(source);
  const Family& family = family_of(config);
  Transformer model = family.build(config);
  model.architecture = family.model_type;
  if (parameters_of(model) > kMostParameters)
    refuse("the model has {:.3g} parameters, and the limit is {:g}.", parameters_of(model), kMostParameters);
  return model;
}

}  // namespace tutti::planning
