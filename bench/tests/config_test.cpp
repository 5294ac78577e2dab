// Each family's way of saying which layers it has, and the defaults of its absent keys.
#include <gtest/gtest.h>

#include <sstream>

#include "layouts/model.hpp"

namespace bench {
namespace {

// "count x query heads/KV heads x head dim" for each kind of layer, or the error.
std::string layers_of(const std::string& config) {
  std::istringstream file(config);
  std::ostringstream text;
  try {
    for (const Layers& layers : read_config(file, 4096).layers) {
      const Workload& w = layers.shape;
      text << '[' << layers.count << 'x' << w.q_heads << '/' << w.kv_heads << 'x' << w.head_dim;
      if (w.value_dim() != w.head_dim)
        text << (w.latent_dim > 0 ? " latent " : " v ") << w.value_dim();
      if (w.window > 0) text << " window " << w.window;
      if (w.selected > 0) text << " top " << w.selected;
      text << (layers.own_cache ? "]" : " shared]");
    }
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return text.str();
}

std::string llama_with(const std::string& keys) {
  return R"({"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 32, "num_key_value_heads": 8, )" +
         keys + "}";
}

TEST(Config, ReadsEachFamily) {
  const std::pair<std::string, std::string> cases[] = {
      {llama_with(R"("model_type": "llama", "head_dim": null)"), "[32x32/8x128]"},
      {llama_with(R"("model_type": "mistral", "sliding_window": 4096)"),
       "[32x32/8x128 window 4096]"},
      {llama_with(R"("sliding_window": 512, "use_sliding_window": false)"), "[32x32/8x128]"},
      {llama_with(R"("model_type": "qwen2", "sliding_window": 512, "use_sliding_window": true)"),
       "[28x32/8x128][4x32/8x128 window 512]"},
      {llama_with(R"("model_type": "qwen3_next")"), "[8x32/8x256]"},
      {llama_with(R"("model_type": "gemma2")"), "[16x32/8x256][16x32/8x256 window 4096]"},
      {llama_with(R"("model_type": "llama4_text", "no_rope_layers": [])"),
       "[8x32/8x128][24x32/8x128 window 8192]"},
      {llama_with(R"("attn_layer_period": 8, "attn_layer_offset": 4)"), "[4x32/8x128]"},
      {llama_with(R"("head_dim": 192, "v_head_dim": 128)"), "[32x32/8x192 v 128]"},
      {llama_with(R"("cross_attention_layers": [3, 8], "v_head_dim": 0)"), "[30x32/8x128]"},
      {llama_with(R"("attn_layer_indices": [9, 18, 27])"), "[3x32/8x128]"},
      {llama_with(R"("multi_query": true)"), "[32x32/1x128]"},
      {llama_with(
           R"("kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128, "index_topk": 2048)"),
       "[32x32/1x576 latent 512 top 2048]"},
      {R"({"model_type": "gemma3", "vision_config": {"num_attention_heads": 16},
           "text_config": {"model_type": "gemma3_text", "num_hidden_layers": 34, "sliding_window": 1024}})",
       "[5x8/4x256][29x8/4x256 window 1024]"},
      {llama_with(
           R"("model_type": "gemma4_text", "attention_k_eq_v": true, "num_global_key_value_heads": 2,
                     "num_kv_shared_layers": 6)"),
       "[4x32/2x512][1x32/2x512 shared][22x32/8x256 window 512][5x32/8x256 window 512 shared]"},
      {R"({"model_type": "gpt_oss", "num_attention_heads": 64, "num_key_value_heads": 8, "num_hidden_layers": 3,
           "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]})",
       "[1x64/8x64][2x64/8x64 window 128]"},
      {R"({"n_head": 12, "n_layer": 12, "n_embd": 768})", "[12x12/12x64]"},
      {R"({"n_head": 4, "n_layer": 4, "attention_head_dim": 96, "hybrid_override_pattern": "M*-*",
           "time_step_limit": [0.0, Infinity]})",
       "[2x4/4x96]"},
      {"\xEF\xBB\xBF" + llama_with("\r\n\"head_dim\": 64.0\r\n"), "[32x32/8x64]"},
  };
  for (const auto& [config, expected] : cases) EXPECT_EQ(layers_of(config), expected) << config;
}

TEST(Config, NamesWhatIsMissingOrWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "not JSON"},
      {"{\n\"a\": 1,}", "line 2"},
      {"[1]", "expected an object"},
      {std::string(5 << 20, ' '), "over 4 MiB"},
      {R"({"temperature": 0.6})", R"("num_attention_heads" is missing)"},
      {R"({"n_head": 12})", R"("num_hidden_layers" is missing)"},
      {R"({"n_head": 12, "n_layer": 2})", R"("hidden_size" is missing)"},
      {llama_with(R"("head_dim": "128")"), R"("head_dim" is "128")"},
      {llama_with(R"("head_dim": 0)"), R"("head_dim" is 0)"},
      {llama_with(R"("head_dim": 1.5)"), R"("head_dim" is 1.5)"},
      {llama_with(R"("model_type": 3)"), R"("model_type" is 3)"},
      {llama_with(R"("num_key_value_heads": 5)"), "a multiple of the 5 KV heads"},
      {llama_with(R"("layer_types": ["full_attention"])"), "each of 32 layers"},
      {llama_with(R"("num_hidden_layers": 1, "layer_types": ["new\n"])"), R"(has "new\n")"},
      {llama_with(R"("num_hidden_layers": 1, "layer_types": ["mamba"])"), "none of its layers"},
      {llama_with(R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])"),
       R"("sliding_window" is missing)"},
      {llama_with(R"("compress_ratios": [0, 4, 128])"), R"("compress_ratios" is not read)"},
      {llama_with(R"("is_encoder_decoder": true)"), "encoder-decoder"},
  };
  for (const auto& [config, expected] : cases)
    EXPECT_NE(layers_of(config).find(expected), std::string::npos) << layers_of(config);
}

}  // namespace
}  // namespace bench
