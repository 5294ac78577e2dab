// Reads a config.json as transformers does, as far as attention goes.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

#include "layouts/model.hpp"

namespace bench {
namespace {

using Json = nlohmann::json;
using std::to_string;

// What transformers assumes where a family's published files are silent.
constexpr const char* family_defaults = R"({
  "cohere2": {"sliding_window_pattern": 4},
  "gemma": {"head_dim": 256},
  "gemma2": {"head_dim": 256, "sliding_window": 4096, "sliding_window_pattern": 2},
  "gemma3": {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
             "num_hidden_layers": 26, "sliding_window": 4096, "sliding_window_pattern": 6},
  "gemma3n": {"head_dim": 256, "sliding_window": 512, "sliding_window_pattern": 5,
              "num_kv_shared_layers": 15},
  "gemma4": {"head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
             "sliding_window_pattern": 6},
  "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
  "llama4": {"head_dim": 128, "attention_chunk_size": 8192, "no_rope_layer_interval": 4},
  "qwen2": {"use_sliding_window": false, "max_window_layers": 28},
  "qwen3": {"head_dim": 128, "use_sliding_window": false, "max_window_layers": 28},
  "qwen3_next": {"head_dim": 256, "full_attention_interval": 4}
})";

// Other families' names for the same thing.
constexpr std::pair<const char*, const char*> aliases[] = {
    {"n_head", "num_attention_heads"},         {"n_layer", "num_hidden_layers"},
    {"num_layers", "num_hidden_layers"},       {"n_embd", "hidden_size"},
    {"attention_head_dim", "head_dim"},        {"kv_channels", "head_dim"},
    {"layers_block_type", "layer_types"},      {"multi_query_group_num", "num_key_value_heads"},
    {"num_kv_heads", "num_key_value_heads"},   {"full_attn_idxs", "attn_layer_indices"},
    {"n_positions", "max_position_embeddings"}};

// These give layers shapes or kinds of attention of their own, which are not modelled here.
constexpr const char* unread_keys[] = {
    "per_layer_config",     "block_configs",      "block_types",     "attn_type_list",
    "hybrid_layer_pattern", "linear_attn_config", "compress_ratios", "sparse_attention_config"};

[[noreturn]] void refuse(const std::string& why) { throw std::runtime_error(why); }

// Quoted and escaped, so that it stays one line of text.
std::string shown(const Json& value) { return value.dump(-1, ' ', true).substr(0, 60); }

Json parse(std::istream& file) {
  std::string text(std::size_t{1} << 22, '\0');
  text.resize(static_cast<std::size_t>(
      file.read(text.data(), static_cast<std::streamsize>(text.size())).gcount()));
  if (!file.eof()) refuse("it is over 4 MiB; expected a config.json, not the weights");
  // Python writes these, which JSON lacks. No key that is read here can hold one.
  for (const std::string word : {"-Infinity", "Infinity", "NaN"}) {
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at))
      text.replace(at, word.size(), "0" + std::string(word.size() - 1, ' '));
  }
  try {
    return Json::parse(text, nullptr, true, true);
  } catch (const Json::exception& error) {
    refuse(std::string("it is not JSON in UTF-8: ") + error.what());
  }
}

// The language model's settings. A null counts as absent.
class Config {
 public:
  explicit Config(const Json& file) {
    if (!file.is_object()) refuse("expected an object, as in a Hugging Face config.json");
    keys_ = file;
    for (const char* part : {"text_config", "llm_config", "language_config"}) {
      if (file.contains(part) && file[part].is_object()) keys_ = file[part];
    }
    for (const char* key : {"model_type", "architectures"}) {
      if (!has(key)) keys_[key] = file.value(key, Json());
    }
    for (const auto& [alias, key] : aliases) {
      if (has(alias) && !has(key)) keys_[key] = keys_[alias];
    }
    Json settings = Json::parse(family_defaults).value(family(), Json::object());
    settings.update(keys_);
    keys_ = settings;
  }

  std::string family() const {
    const std::string type = get("model_type", Json::value_t::string, "").get<std::string>();
    return type.substr(0, type.find("_text"));
  }

  bool has(const char* key) const { return keys_.contains(key) && !keys_[key].is_null(); }

  Json get(const char* key, Json::value_t type, const Json& fallback) const {
    if (has(key) && keys_[key].type() != type)
      wrong(key, std::string("of type ") + Json(type).type_name());
    return has(key) ? keys_[key] : fallback;
  }

  bool flag(const char* key, bool fallback = false) const {
    return get(key, Json::value_t::boolean, fallback).get<bool>();
  }

  // A key that may be absent may also be 0, if that is what its absence means.
  int64_t number(const char* key, std::optional<int64_t> fallback = {}) const {
    if (!has(key) && !fallback)
      refuse(std::string("\"") + key +
             "\" is missing; expected a Hugging Face config.json of a decoder");
    if (!has(key)) return *fallback;
    const double value = keys_[key].is_number() ? keys_[key].get<double>() : -1;
    const int least = fallback == 0 ? 0 : 1;
    if (value < least || value > 1e12 || value != std::floor(value))
      wrong(key, "a whole number from " + to_string(least));
    return static_cast<int64_t>(value);
  }

  [[noreturn]] void wrong(const char* key, const std::string& expected) const {
    refuse(std::string("\"") + key + "\" is " + shown(keys_[key]) + "; expected " + expected);
  }

 private:
  Json keys_;
};

enum class Kind { global, window, chunked, none };

Kind kind_named(const Json& name) {
  static const std::map<Json, Kind> kinds{{"full_attention", Kind::global},
                                          {"attention", Kind::global},
                                          {"indexed_attention", Kind::global},
                                          {"deepseek_sparse_attention", Kind::global},
                                          {"sliding_attention", Kind::window},
                                          {"chunked_attention", Kind::chunked},
                                          {"linear_attention", Kind::none},
                                          {"mamba", Kind::none},
                                          {"conv", Kind::none},
                                          {"mlp", Kind::none},
                                          {"moe", Kind::none}};
  const auto found = kinds.find(name);
  if (found == kinds.end())
    refuse("\"layer_types\" has " + shown(name) + ", a kind of layer that is not known here");
  return found->second;
}

// Files from before "layer_types" each say it in their family's way.
Kind kind_of(const Config& c, int64_t layer, int64_t layers) {
  const auto index = static_cast<std::size_t>(layer);
  const auto entry = [&](const char* key, const auto& list) {
    if (static_cast<int64_t>(list.size()) < layers)
      c.wrong(key, "an entry for each of " + to_string(layers) + " layers");
    return list[index];
  };
  const auto every = [&](const char* key) { return (layer + 1) % c.number(key) == 0; };
  const auto lists = [&](const char* key) {
    const Json list = c.get(key, Json::value_t::array, Json::array());
    return std::find(list.begin(), list.end(), layer) != list.end();
  };
  if (lists("cross_attention_layers")) return Kind::none;
  if (c.has("layer_types"))
    return kind_named(entry("layer_types", c.get("layer_types", Json::value_t::array, {})));
  if (const char* key = "hybrid_override_pattern"; c.has(key))
    return entry(key, c.get(key, Json::value_t::string, {}).get<std::string>()) == '*'
               ? Kind::global
               : Kind::none;
  if (c.has("attn_layer_indices")) return lists("attn_layer_indices") ? Kind::global : Kind::none;
  if (c.has("full_attention_interval"))
    return every("full_attention_interval") ? Kind::global : Kind::none;
  if (c.has("attn_layer_period"))
    return layer % c.number("attn_layer_period") == c.number("attn_layer_offset", 0) ? Kind::global
                                                                                     : Kind::none;
  if (c.has("attention_chunk_size") && c.has("no_rope_layer_interval")) {
    const Json ropes = c.get("no_rope_layers", Json::value_t::array, Json::array());
    return (ropes.empty() ? every("no_rope_layer_interval") : entry("no_rope_layers", ropes) == 0)
               ? Kind::global
               : Kind::chunked;
  }
  if (c.number("sliding_window", 0) == 0 || !c.flag("use_sliding_window", true))
    return Kind::global;
  if (c.has("sliding_window_pattern"))
    return every("sliding_window_pattern") ? Kind::global : Kind::window;
  return layer < c.number("max_window_layers", 0) ? Kind::global : Kind::window;
}

Workload shape_of(const Config& c, Kind kind, int64_t context) {
  Workload w{kind == Kind::global ? "global" : "window",
             c.number("num_attention_heads"),
             1,
             0,
             1,
             context};
  if (kind != Kind::global && c.has("index_topk")) c.wrong("index_topk", "none beside a window");
  if (kind != Kind::global)
    w.window = c.number(kind == Kind::window ? "sliding_window" : "attention_chunk_size");
  w.selected = c.number("index_topk", 0);
  if (c.has("kv_lora_rank")) {
    w.latent_dim = c.number("kv_lora_rank");
    w.head_dim = w.latent_dim + c.number("qk_rope_head_dim");
    return w;
  }
  if (!c.flag("multi_query") || c.flag("new_decoder_architecture"))
    w.kv_heads = c.number("num_key_value_heads", w.q_heads);
  w.head_dim = c.has("head_dim") ? c.number("head_dim") : c.number("hidden_size") / w.q_heads;
  if (kind == Kind::global) {
    w.head_dim = c.number("global_head_dim", w.head_dim);
    if (c.flag("attention_k_eq_v")) w.kv_heads = c.number("num_global_key_value_heads", w.kv_heads);
  }
  if (const int64_t dim = c.number("v_head_dim", 0); dim != 0 && dim != w.head_dim) {
    if (dim > w.head_dim) c.wrong("v_head_dim", "at most the head dim of K");
    w.narrow_dim = dim;
  }
  if (w.q_heads % w.kv_heads != 0)
    c.wrong("num_attention_heads", "a multiple of the " + to_string(w.kv_heads) + " KV heads");
  return w;
}

}  // namespace

Model read_config(std::istream& file, int64_t context) {
  const Config c(parse(file));
  if (c.flag("is_encoder_decoder")) refuse("it is an encoder-decoder; expected a decoder alone");
  for (const char* key : unread_keys) {
    if (c.has(key))
      refuse(std::string("\"") + key +
             "\" is not read here; time each kind of layer with --q_heads and the like");
  }
  c.number("num_attention_heads");  // what another kind of file lacks is best named by this
  const int64_t layers = c.number("num_hidden_layers");
  if (layers > 1000) c.wrong("num_hidden_layers", "at most 1000");

  const int64_t with_caches = layers - c.number("num_kv_shared_layers", 0);
  if (with_caches < 1) c.wrong("num_kv_shared_layers", "fewer than the layers");
  std::map<std::pair<Kind, bool>, int64_t> counts;
  for (int64_t i = 0; i < layers; ++i) ++counts[{kind_of(c, i, layers), i >= with_caches}];

  Model model{c.family().empty() ? "Your model" : "A model of type " + shown(c.family()), {}, {}};
  for (const auto& [key, count] : counts) {
    const auto [kind, shared] = key;
    if (kind == Kind::none) {
      model.notes.push_back(to_string(count) +
                            " layers have no cache of past tokens, and are left out");
    } else {
      model.layers.push_back({shape_of(c, kind, context), count, !shared});
    }
    if (kind == Kind::chunked)
      model.notes.emplace_back("chunks are timed at their longest, as windows");
  }
  if (model.layers.empty()) refuse("none of its layers has attention");
  if (c.has("index_topk")) model.notes.emplace_back("the indexer and its keys are left out");
  if (const std::string classes = c.get("architectures", Json::value_t::array, {}).dump();
      classes != "null" && classes.find("CausalLM") == std::string::npos &&
      classes.find("LMHead") == std::string::npos &&
      classes.find("Generation") == std::string::npos)
    model.notes.emplace_back("it may not be a decoder, but is timed as one");
  if (const int64_t most = c.number("max_position_embeddings", context); most < context)
    model.notes.push_back("the model itself stops at " + to_string(most) + " tokens");
  return model;
}

}  // namespace bench
