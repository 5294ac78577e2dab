// The C API gives what the C++ one does.
#include "fovea/api/describe.hpp"
#include "fovea/api/format_info.hpp"
#include "fovea/dispatch/dispatched.hpp"
#include "fovea/fovea.h"
#include "support/known_answers.hpp"
#include "support/random_spec.hpp"

namespace support {
namespace {

fovea_view c_view(const AnyView& x) {
  const fovea::Dims& e = x.extents();
  const fovea::Dims& s = x.strides();
  return {x.data(),
          static_cast<int>(x.dtype()),
          static_cast<int>(x.layout()),
          {e[0], e[1], e[2], e[3]},
          {s[0], s[1], s[2], s[3]}};
}

fovea_tensor c_tensor(const Scaled& x) {
  return {c_view(x.codes), c_view(x.scales), c_view(x.zero_points)};
}

fovea_indices c_indices(const fovea::Indices& x) {
  return {x.data(), x.size(), x.size_bytes() == 8 * x.size()};
}

fovea_cache c_cache(const Scenario& s) {
  const auto rule = fovea::detail::contents_of(s.cache().addressing);
  return {c_tensor(s.k.scaled()),
          c_tensor(s.v.scaled()),
          static_cast<int>(s.spec.cache),
          rule.window,
          rule.pinned,
          rule.table_width,
          c_indices(rule.entries),
          c_indices(rule.offsets)};
}

fovea_options c_options(const Scenario& s) {
  const fovea::Options o = s.options();
  const MaskSpec& mask = s.spec.mask;
  return {o.kv_len.has_value(),
          o.q_pos.has_value(),
          o.scale.has_value(),
          o.kv_len.value_or(0),
          o.q_pos.value_or(0),
          o.scale.value_or(0),
          o.softcap,
          static_cast<int>(s.spec.seed % 3),
          mask.chunk > 0 ? FOVEA_MASK_CHUNKED : FOVEA_MASK_WINDOW,
          mask.left < 0 ? INT64_MAX : mask.left,
          mask.right < 0 ? INT64_MAX : mask.right,
          mask.chunk,
          mask.prefix,
          mask.pinned,
          c_indices(o.kv_lens),
          c_indices(o.q_positions),
          c_indices(o.q_offsets),
          c_view(o.dense_mask),
          nullptr,
          o.alibi_slopes.data(),
          o.mask_multipliers.data(),
          o.sinks.data(),
          c_view(o.lse),
          static_cast<int>(o.precision),
          c_view(o.selection),
          o.selection_run,
          o.selection_window,
          c_indices(o.token_positions),
          c_view(o.relative_bias),
          c_view(o.key_mass),
          c_view(o.weights)};
}

void run_backwards(void* /*context*/, int workers, void (*work)(const void*, int),
                   const void* job) {
  while (workers-- > 0) work(job, workers);
}

TEST(CApi, RandomCallsMatchTheReference) {
  fovea_block_map* map = nullptr;
  for (unsigned seed = 950000; seed < 950000 + sweep_size(150); ++seed) {
    Scenario s = random_serving_scenario(seed);
    if (seed % 3 == 0) s.want_weights({}), s.want_key_mass({});
    const fovea_tensor q = c_tensor(s.q.scaled());
    const fovea_cache cache = c_cache(s);
    const fovea_view out = c_view(s.out.view());
    fovea_options options = c_options(s);
    if (options.dense_mask.data != nullptr) {
      EXPECT_STREQ(fovea_block_map_build(&map, &options.dense_mask).message, "ok");
      options.block_map = map;
    }
    std::vector<char> memory(fovea_max_workspace_size(
        s.spec.q_heads, s.spec.kv_heads, s.spec.key_dim, s.spec.value_dim, 71, 2400, 3));
    const fovea_executor executor{3, run_backwards, nullptr, memory.data(), memory.size()};
    EXPECT_STREQ(
        fovea_attention(&q, &cache, &out, &options, seed % 2 == 0 ? &executor : nullptr).message,
        "ok")
        << seed;
    EXPECT_EQ(mismatch(s, s.expected()), "") << seed;
    const auto written = std::pair(s.weights.bytes(), s.key_mass.bytes());
    s.weights.fill_bytes(0), s.key_mass.fill_bytes(0);
    attend({"Auto", "", fovea::detail::chosen_kernels().automatic}, s.q.scaled(), s.cache(),
           s.out.view(), s.options());
    EXPECT_TRUE(written == std::pair(s.weights.bytes(), s.key_mass.bytes())) << seed;
    char text[128];
    EXPECT_EQ(fovea_describe(&q, &cache, &out, &options, 0, text, sizeof text).code, 0);
    const char* const kernels[] = {"Auto", "Flash", "Decode"};
    EXPECT_STREQ(text, fovea::describe(s.plan(engines(kernels[options.kernel]).back())).text);
  }
  fovea_block_map_free(map);
}

TEST(CApi, CopiesSlotsOfOneTensor) {
  float values[] = {1, 2};
  const int32_t order[] = {0, 1, 0};
  fovea_cache cache{};
  cache.k.values = fovea_packed_view(values, FOVEA_F32, FOVEA_BSHD, 1, 2, 1, 1);
  const fovea_indices sources{order, 2, false}, targets{order + 1, 2, false};
  EXPECT_STREQ(fovea_copy_slots(&cache, &sources, &targets).message, "ok");
  EXPECT_EQ(std::pair(values[0], values[1]), std::pair(2.0F, 1.0F));
  EXPECT_NE(fovea_copy_slots(&cache, nullptr, &targets).code, 0);
}

TEST(CApi, SelectsKeysInPages) {
  const float one = 1, pages[] = {5, 1, 2, 9};
  const int32_t table[] = {1, 0};
  const fovea_tensor q{fovea_packed_view(&one, FOVEA_F32, FOVEA_BHSD, 1, 1, 1, 1), {}, {}};
  fovea_cache keys{};
  keys.k.values = fovea_packed_view(pages, FOVEA_F32, FOVEA_BHSD, 2, 1, 2, 1);
  keys.addressing = FOVEA_PAGED;
  keys.table_width = 2;
  keys.entries = {table, 2, false};
  int64_t top[2] = {};
  const fovea_view selection = fovea_packed_view(top, FOVEA_I64, FOVEA_BHSD, 1, 1, 1, 2);
  fovea_indexer_options options{};
  options.has_kv_len = true;
  options.kv_len = 4;
  std::vector<char> memory(fovea_max_indexer_workspace_size(1, 1, 1, 1, 4, 3));
  fovea_executor executor{3, run_backwards, nullptr, memory.data(), memory.size()};
  EXPECT_STREQ(fovea_select_keys(&q, &q.values, &keys, &selection, &options, &executor).message,
               "ok");
  EXPECT_EQ(std::pair(top[0], top[1]), std::pair(int64_t{1}, int64_t{2}));
  float scores[4] = {};
  options.scores = fovea_packed_view(scores, FOVEA_F32, FOVEA_BHSD, 1, 1, 1, 4);
  EXPECT_STREQ(fovea_select_keys(&q, &q.values, &keys, nullptr, &options, &executor).message, "ok");
  EXPECT_GT(std::min(scores[1], scores[2]), std::max(scores[0], scores[3]));
  --executor.workspace_size;
  EXPECT_EQ(fovea_select_keys(&q, &q.values, &keys, &selection, &options, &executor).code,
            static_cast<int>(fovea::StatusCode::workspace_too_small));
}

TEST(CApi, AppendsAtSlotsAndAtRaggedPositions) {
  const float values[] = {1, 2, 3};
  const int32_t slots[] = {5, -1, 0}, positions[] = {2, 0}, offsets[] = {0, 1, 3};
  std::vector<float> stored(6);
  fovea_cache cache{};
  cache.k.values = fovea_packed_view(stored.data(), FOVEA_F32, FOVEA_BSHD, 1, 6, 1, 1);
  const fovea_tensor source{fovea_packed_view(values, FOVEA_F32, FOVEA_BSHD, 1, 3, 1, 1), {}, {}};
  fovea_destination where{};
  where.slots = {slots, 3, false};
  EXPECT_STREQ(fovea_append_tensor(&cache, &source, &where).message, "ok");
  EXPECT_EQ(stored, (std::vector<float>{3, 0, 0, 0, 0, 1}));
  cache.k.values = fovea_packed_view(stored.data(), FOVEA_F32, FOVEA_BSHD, 2, 3, 1, 1);
  where = {0, {positions, 2, false}, {offsets, 3, false}, {}, FOVEA_REFUSE};
  EXPECT_STREQ(fovea_append_tensor(&cache, &source, &where).message, "ok");
  EXPECT_EQ(stored, (std::vector<float>{3, 0, 1, 2, 3, 1}));
}

TEST(CApi, RefusesNullStructsAndUnknownNames) {
  char text[8];
  for (const fovea_status& status :
       {fovea_describe(nullptr, nullptr, nullptr, nullptr, 0, text, sizeof text),
        fovea_select_keys(nullptr, nullptr, nullptr, nullptr, nullptr, nullptr),
        fovea_causal_conv(nullptr, nullptr, nullptr, nullptr, nullptr, nullptr),
        fovea_block_map_build(nullptr, nullptr)})
    EXPECT_EQ(status.code, static_cast<int>(fovea::StatusCode::null_pointer)) << status.message;
  EXPECT_NE(fovea_cap_isa("abacus").code, 0);
}

TEST(CApi, AppendsToOneTensorAndSaturatesOnlyIfAsked) {
  const float value = 7e4F;
  fovea::f16 stored[2] = {};
  fovea_cache cache{};
  cache.k.values = fovea_packed_view(stored, FOVEA_F16, FOVEA_BSHD, 1, 2, 1, 1);
  const fovea_tensor source{fovea_packed_view(&value, FOVEA_F32, FOVEA_BSHD, 1, 1, 1, 1), {}, {}};
  fovea_destination where{};
  where.position = 1;
  EXPECT_EQ(fovea_append_tensor(&cache, &source, &where).code, 17);
  EXPECT_EQ(stored[1].bits, 0);
  where.overflow = FOVEA_SATURATE;
  EXPECT_STREQ(fovea_append_tensor(&cache, &source, &where).message, "ok");
  EXPECT_EQ(static_cast<float>(stored[1]), 65504);
  where.overflow = 2;
  EXPECT_STREQ(fovea_append_tensor(&cache, &source, &where).message,
               "overflow is 2; expected refuse or saturate");
}

TEST(CApi, MergesAndRefuses) {
  float first[] = {1, 0};
  float second[] = {3, 0};
  const auto scalar = [](float* x) {
    return fovea_packed_view(x, FOVEA_F32, FOVEA_BSHD, 1, 1, 1, 1);
  };
  const fovea_view views[] = {scalar(first), scalar(first + 1), scalar(second), scalar(second + 1)};
  EXPECT_EQ(fovea_merge(views, views + 1, views + 2, views + 3).code, 0);
  EXPECT_EQ(first[0], 2);
  EXPECT_FLOAT_EQ(first[1], std::log(2.0F));
  EXPECT_STREQ(fovea_attention(nullptr, nullptr, nullptr, nullptr, nullptr).message,
               "q is null; expected a struct");
  const fovea_tensor tensor{views[2], {}, {}};
  fovea_cache cache{tensor, tensor, FOVEA_LINEAR, 0, 0, 0, {}, {}};
  fovea_options options{};
  options.has_kv_len = true;
  options.dense_mask = scalar(nullptr);
  EXPECT_STREQ(fovea_attention(&tensor, &cache, views, &options, nullptr).message,
               "dense_mask has null data but is not empty");
  const int32_t zero = 0;
  const fovea_destination both{0, {&zero, 1, false}, {}, {&zero, 1, false}, FOVEA_REFUSE};
  EXPECT_NE(fovea_append(&cache, &tensor, &tensor, &both).code, 0);
  cache.addressing = 9;
  EXPECT_STREQ(fovea_append(&cache, nullptr, nullptr, nullptr).message,
               "cache.addressing is 9; expected 0 to 4");
}

TEST(CApi, DescribesEveryFormat) {
  std::string listed;
  for (int type = 0; fovea_format_info(type).block_bytes != 0; ++type) {
    const fovea_format f = fovea_format_info(type);
    const std::int64_t bits = 8 * 32 * f.block_bytes / f.block_values;
    if (f.for_caches)
      listed += std::string(f.name) + (f.token_scales ? "+" : ":") + std::to_string(bits) + " ";
  }
  EXPECT_EQ(listed,
            "f32:1024 f16:512 bf16:512 q8_0:272 q4_0:144 i8+256 q4_1:160 q5_0:176 q5_1:192 "
            "iq4_nl:144 fp8_e4m3+256 ");
  static_assert(fovea::cache_formats().size() == 11);
  static_assert(fovea::format_info(static_cast<DType>(-1)).block_bytes == 0);
}

TEST(CApi, LinearAttentionAndItsConvolution) {
  const auto column = [](const float* data, int64_t tokens) {
    return fovea_packed_view(data, FOVEA_F32, FOVEA_BHSD, 1, 1, tokens, 1);
  };
  std::vector<char> memory(fovea_max_linear_workspace_size(1, 1, 2));
  const fovea_executor executor{2, nullptr, nullptr, memory.data(), memory.size()};
  const float x[] = {1, 2}, weights[] = {10, 1}, halves[] = {0.5F, 0.5F};
  std::vector<float> y(2), memo{3};
  const fovea_view in = column(x, 2), taps = column(weights, 2), out = column(y.data(), 2),
                   state = column(memo.data(), 1);
  fovea_conv_options conv{};
  conv.bias = column(halves, 1);
  ASSERT_STREQ(fovea_causal_conv(&in, &taps, &state, &out, &conv, &executor).message, "ok");
  EXPECT_EQ(y, (std::vector{31.5F, 12.5F}));

  fovea_linear_options linear{};
  linear.beta = column(halves, 2);
  linear.has_scale = true, linear.scale = 2;
  // The state goes from 2 to 2 + (10 - 2) / 2 = 6, and then to 6 + 2 * (1 - 12) / 2 = -5.
  ASSERT_STREQ(fovea_linear_attention(&in, &in, &taps, &state, &out, &linear, &executor).message,
               "ok");
  EXPECT_EQ(y, (std::vector{12.0F, -20.0F}));
  EXPECT_NE(fovea_linear_attention(&in, &in, &taps, nullptr, &out, &linear, nullptr).code, 0);
  EXPECT_EQ(fovea_max_linear_workspace_size(0, 1, 1), 0U);
}

}  // namespace
}  // namespace support
