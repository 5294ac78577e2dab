// A bad call returns a Status that names what is wrong, and writes nothing.
#include <climits>

#include "fovea/core/compiler.hpp"
#include "fovea/fovea.hpp"
#include "support/known_answers.hpp"

namespace support {
namespace {

using fovea::Addressing;
using fovea::Dims;
using fovea::Mask;
using Code = fovea::StatusCode;

AnyView reshaped(const AnyView& x, const Dims& extents, const Dims& strides) {
  return {const_cast<void*>(x.data()), x.dtype(), x.layout(), extents, strides};
}

AnyView reshaped(const AnyView& x, const Dims& extents) {
  return reshaped(x, extents, x.strides());
}

AnyView retyped(const AnyView& x, DType dtype, Layout layout) {
  return {const_cast<void*>(x.data()), dtype, layout, x.extents(), x.strides()};
}

// Two sequences of 3 queries and 20 keys, with 4 heads on 2, in a cache of 23 slots.
class BadCall : public testing::Test {
 protected:
  static Spec valid() {
    Spec spec = lengths(3, 20);
    spec.sequences.push_back(spec.sequences[0]);
    spec.q_heads = 4;
    spec.kv_heads = 2;
    spec.scale.reset();
    return spec;
  }

  void reset() {
    q = s.q.scaled();
    cache = s.cache();
    out = s.out.view();
    options = {};
    options.kv_len = 20;
    options.lse = s.lse.view();
  }

  void SetUp() override { reset(); }

  // Then starts again from the valid call.
  void expect_refused(Code code, const std::string& text) {
    const auto before = s.out.bytes();
    const auto lse_before = s.lse.bytes();
    const fovea::Status status = fovea::attention(q, cache, out, options);
    EXPECT_EQ(status.code(), code) << status.message();
    EXPECT_NE(std::string(status.message()).find(text), std::string::npos) << status.message();
    EXPECT_TRUE(s.out.bytes() == before && s.lse.bytes() == lse_before) << text;
    reset();
  }

  Scenario s{valid()};
  Scaled q;
  fovea::KVCacheView<Scaled, Scaled> cache;
  AnyView out;
  fovea::Options options;
};

TEST_F(BadCall, TheValidCallPasses) {
  EXPECT_STREQ(fovea::attention(q, cache, out, options).message(), "ok");
}

TEST_F(BadCall, WeightsThatCannotBeWritten) {
  const Buffer weights({}, {2, 4, 3, 20});
  options.weights = weights.view();
  const fovea::Plan gqa =
      fovea::detail::make_plan(gqa_engine().backend, q, cache, out, options, 1, fovea::Phases::two);
  EXPECT_EQ(gqa.status().code(), Code::unsupported);
  options.weights_stage = static_cast<fovea::WeightsStage>(9);
  expect_refused(Code::bad_option, "weights_stage is 9");
  const int32_t first = 0;
  options.weights = weights.view();
  options.weights_stage = fovea::WeightsStage::scaled;
  options.selection = fovea::view<fovea::BHSD>(&first, {2, 1, 3, 1}, {0, 0, 0, 0});
  expect_refused(Code::unsupported, "leaves other keys unread");
}

TEST_F(BadCall, PagesWithoutATable) {
  cache.addressing = Addressing::paged({}, 1);
  expect_refused(Code::null_pointer, "index array is not given");
}

TEST_F(BadCall, Shapes) {
  q.codes = reshaped(q.codes, {2, 3, 3, 32});
  expect_refused(Code::bad_shape, "q has 3 heads and the cache 2");
  cache.k.codes = reshaped(cache.k.codes, {2, 0, 23, 32});
  cache.v.codes = reshaped(cache.v.codes, {2, 0, 23, 32});
  expect_refused(Code::bad_shape, "the cache 0");
  q.codes = reshaped(q.codes, {1, 3, 4, 32});
  expect_refused(Code::bad_shape, "q has batch extent 1; expected 2");
  q.codes = reshaped(q.codes, {2, 3, 4, 16});
  expect_refused(Code::bad_shape, "q has feature extent 16; expected 32");
  cache.v.codes = reshaped(cache.v.codes, {2, 2, 22, 32});
  expect_refused(Code::bad_shape, "cache.v has sequence extent 22; expected 23");
  out = reshaped(out, {2, 2, 4, 32});
  expect_refused(Code::bad_shape, "out has sequence extent 2; expected 3");
  q.codes = reshaped(q.codes, {2, -3, 4, 32});
  expect_refused(Code::bad_shape, "q has sequence extent -3");
  q.codes = reshaped(q.codes, {INT64_MAX, INT64_MAX, 4, 32});
  expect_refused(Code::bad_shape, "q has batch extent");
  for (const int dim : {0, 1025}) {
    cache.v.codes = reshaped(cache.v.codes, {2, 2, 23, dim});
    expect_refused(Code::bad_shape, "cache.v has head dim " + std::to_string(dim));
  }
  options.lse = reshaped(options.lse, {2, 4, 2, 1});
  expect_refused(Code::bad_shape, "lse has sequence extent 2");
}

TEST_F(BadCall, Strides) {
  cache.k.codes = reshaped(cache.k.codes, {2, 2, 23, 32}, {0, 0, -32, 1});
  expect_refused(Code::bad_stride, "cache.k has sequence stride -32");
  cache.k.codes = reshaped(cache.k.codes, {2, 2, 23, 32}, {0, 0, INT64_MAX, 1});
  expect_refused(Code::bad_stride, "cache.k has sequence stride");
  out = reshaped(out, {2, 3, 4, 32}, {384, 0, 32, 1});
  expect_refused(Code::bad_stride, "out has sequence stride 0");
  out = reshaped(out, {2, 3, 4, 32}, {384, 128, 16, 1});
  expect_refused(Code::bad_stride, "expected distinct elements");
  out = reshaped(out, {2, 3, 4, 32}, {1100, 100, 1000, 1});  // no two of these axes collide
  expect_refused(Code::bad_stride, "expected distinct elements");
}

TEST_F(BadCall, PointersAndTypes) {
  cache.v.codes = fovea::view(nullptr, DType::f32, Layout::BHSD, {2, 2, 23, 32});
  expect_refused(Code::null_pointer, "cache.v has null data");
  out = {};
  expect_refused(Code::null_pointer, "out is not given");
  out = {out.data(), out.dtype(), out.layout(), out.extents(), out.strides()};
  expect_refused(Code::read_only, "out views const data");
  out = retyped(out, DType::q8_0, Layout::BSHD);
  expect_refused(Code::bad_type, "out has type q8_0");
  q.codes = retyped(q.codes, static_cast<DType>(99), Layout::BSHD);
  expect_refused(Code::bad_type, "q has type unknown");
  q.codes = retyped(q.codes, DType::f32, static_cast<Layout>(7));
  expect_refused(Code::bad_type, "q has layout 7");
  q.codes = retyped(q.codes, DType::f32, Layout::BHDS);
  expect_refused(Code::unsupported, "q has layout BHDS");
  cache.k.codes = retyped(cache.k.codes, DType::i8, Layout::BHSD);
  expect_refused(Code::bad_type, "cache.k is i8 without scales");
  cache.k.scales = options.lse;
  expect_refused(Code::bad_type, "only i8 and fp8_e4m3 take them");
  cache.k = {retyped(cache.k.codes, DType::i8, Layout::BHSD), options.lse};
  expect_refused(Code::bad_shape, "cache.k.scales has head extent 4");
}

TEST_F(BadCall, BlockFormats) {
  for (const DType dtype : {DType::q8_0, DType::q4_0}) {
    cache.v.codes = reshaped(retyped(cache.v.codes, dtype, Layout::BHSD), {2, 2, 23, 80});
    expect_refused(Code::bad_shape, "cache.v has head dim 80");
    cache.v.codes = retyped(cache.v.codes, dtype, Layout::BHDS);
    expect_refused(Code::unsupported, "in layout BHDS");
    cache.v.codes =
        reshaped(retyped(cache.v.codes, dtype, Layout::BHSD), {2, 2, 23, 32}, {0, 0, 48, 1});
    expect_refused(Code::bad_stride, "sequence stride 48");
  }
}

TEST_F(BadCall, Overlaps) {
  q.codes = out;
  expect_refused(Code::overlap, "out overlaps q");
  options.lse = reshaped(out, {2, 3, 4, 1});
  expect_refused(Code::overlap, "out overlaps lse");
  options.sinks = {static_cast<const float*>(out.data()) + 700, 4};
  expect_refused(Code::overlap, "out overlaps sinks");
}

// An engine's sequences may lie in separate allocations, with the call's own workspace between
// them.
TEST(Overlap, TheHeapMayLieBetweenTheRowsOfAView) {
  static struct { float out[2], key = 3; } low;
  const float high = 5;
  const auto gap = reinterpret_cast<intptr_t>(&high) - reinterpret_cast<intptr_t>(&low.key);
  if (gap < 0) GTEST_SKIP() << "the stack lies below static data";
  const auto x = fovea::view<fovea::BSHD>(&low.key, {2, 1, 1, 1}, {gap / 4, 1, 1, 1});
  fovea::Options options;
  options.kv_len = 1;
  const auto out = fovea::view<fovea::BSHD>(low.out, {2, 1, 1, 1});
  EXPECT_STREQ(fovea::attention(x, fovea::KVCacheView{x, x}, out, options).message(), "ok");
  EXPECT_EQ(low.out[0], 3);
  EXPECT_EQ(low.out[1], 5);
}

TEST_F(BadCall, LengthsAndPositions) {
  options.kv_len.reset();
  expect_refused(Code::bad_length, "neither kv_len nor kv_lens");
  for (const int64_t length : {int64_t{-1}, int64_t{24}, int64_t{INT_MAX}, INT64_MAX, INT64_MIN}) {
    options.kv_len = length;
    expect_refused(Code::bad_length, "kv_len is " + std::to_string(length));
    const std::vector<int64_t> lengths{20, length};
    options.kv_len.reset();
    options.kv_lens = lengths;
    expect_refused(Code::bad_length, "in sequence 1; expected 0 to 23");
  }
  const std::vector<int32_t> three{1, 2, 3};
  options.kv_lens = three;
  expect_refused(Code::bad_length, "both kv_len and kv_lens");
  options.q_positions = three;
  expect_refused(Code::bad_shape, "q_positions has 3 entries; expected 2");
  options.q_positions = {static_cast<const int32_t*>(nullptr), 2};
  expect_refused(Code::null_pointer, "q_positions has null data");
  for (const int64_t position : {INT64_MIN, INT64_MAX}) {
    options.q_pos = position;
    expect_refused(Code::bad_position, "q_pos is " + std::to_string(position));
  }
}

TEST_F(BadCall, RaggedOffsets) {
  for (const std::vector<int32_t>& offsets : {std::vector{0, 2, 1}, {0, 2, 4}, {-1, 2, 3}}) {
    q.codes = reshaped(q.codes, {1, 3, 4, 32});
    out = reshaped(out, {1, 3, 4, 32});
    options.lse = {};
    options.q_offsets = offsets;
    expect_refused(Code::bad_index, "q_offsets[");
  }
}

TEST_F(BadCall, MasksAndScores) {
  for (const auto& [mask, text] :
       {std::pair{Mask::sliding_window(0), "window (its left distance plus 1) is 0"},
        {Mask::sliding_window(-5), "is -5"},
        {Mask::window(-1, 0), "left distance"},
        {Mask::window(3, -1), "right distance is -1"},
        {Mask::chunked(0), "chunk size is 0"},
        {Mask::causal().with_prefix(-1), "prefix is -1"},
        {Mask::causal().with_pinned(-2), "pinned count is -2"}}) {
    options.mask = mask;
    expect_refused(Code::bad_window, text);
  }
  options.scale = NAN;
  expect_refused(Code::bad_option, "scale is nan");
  options.softcap = -1;
  expect_refused(Code::bad_option, "softcap is -1");
  const std::vector<float> two{1, 2};
  options.sinks = two;
  expect_refused(Code::bad_shape, "sinks has 2 entries; expected 4");
  options.mask_multipliers = two;
  expect_refused(Code::bad_option, "expected a dense_mask too");
  const Buffer table({}, {1, 4, 1, 6}), narrow({}, {2, 4, 3, 19}), mass({}, {2, 4, 1, 20});
  options.relative_bias = table.view();
  expect_refused(Code::bad_shape, "an odd number of distances");
  options.weights = narrow.view();
  expect_refused(Code::bad_shape, "weights has 19 columns");
  options.key_mass = mass.view();
  expect_refused(Code::bad_shape, "key_mass");
  std::vector<int64_t> positions(5);
  options.token_positions = positions;
  expect_refused(Code::bad_shape, "token_positions has 5 entries; expected 6");
  positions.push_back(INT64_MAX);
  options.token_positions = positions;
  expect_refused(Code::bad_position, "one of token_positions is");
  options.token_positions = positions, options.q_pos = 0;
  expect_refused(Code::bad_position, "both q_pos and token_positions");
}

TEST_F(BadCall, DenseMasks) {
  const Buffer mask({}, {2, 4, 3, 20});
  options.dense_mask = reshaped(mask.view(), {1, 1, 3, 19});
  expect_refused(Code::bad_shape, "dense_mask has 19 columns; expected at least 20");
  options.dense_mask = reshaped(mask.view(), {1, 2, 3, 20});
  expect_refused(Code::bad_shape, "dense_mask has head extent 2; expected 4");
  options.dense_mask = retyped(mask.view(), DType::i8, Layout::BHSD);
  expect_refused(Code::bad_type, "dense_mask has type i8");
  fovea::BlockMap map;
  for (int built = 0; built < 2; ++built) {
    options.dense_mask = mask.view();
    options.block_map = &map;
    expect_refused(Code::bad_option, "block_map was not built from dense_mask");
    EXPECT_TRUE(map.build(reshaped(mask.view(), {1, 1, 3, 20})).ok());
  }
  EXPECT_EQ(map.build({}).code(), Code::null_pointer);
}

TEST_F(BadCall, Rings) {
  cache.addressing = Addressing::ring(0);
  expect_refused(Code::bad_window, "the ring's window is 0");
  cache.addressing = Addressing::ring(4, 23);
  expect_refused(Code::bad_window, "the ring pins 23 tokens");
  cache.addressing = Addressing::ring(4);
  options.mask = Mask::sliding_window(5);
  expect_refused(Code::bad_window, "the mask needs a window of 5");
  cache.addressing = Addressing::ring(22);
  options.kv_len = 100;
  expect_refused(Code::ring_too_small, "the ring has 23 slots; sequence 0 needs 24");
}

TEST_F(BadCall, Pages) {
  for (const int32_t id : {-1, 2, INT_MAX}) {
    const std::vector<int32_t> table{0, id};
    cache.addressing = Addressing::paged(table, 1);
    expect_refused(Code::bad_index, "page 0 of sequence 1 has id " + std::to_string(id));
  }
  const std::vector<int32_t> pages{0, 1};
  cache.addressing = Addressing::paged(pages, 1);
  options.kv_len = 24;
  expect_refused(Code::bad_length, "expected 0 to 23");
  cache.addressing = Addressing::paged(pages, 0);
  expect_refused(Code::bad_shape, "width is 0");
  cache.addressing = Addressing::paged(pages, 3);
  expect_refused(Code::bad_shape, "a multiple of its width");
  const std::vector<int64_t> offsets{0, 1, 3};
  cache.addressing = Addressing::paged_csr(pages, offsets);
  expect_refused(Code::bad_index, "page offsets[2] is 3");
  cache.addressing = Addressing::paged_csr(pages, {});
  expect_refused(Code::null_pointer, "page offsets");
  cache.addressing = Addressing::slot_positions(pages);
  expect_refused(Code::bad_shape, "slot positions has 2 entries; expected 46");
}

// No query sees a key, but a block may reach into a freed page, and then page 0 stands in.
TEST_F(BadCall, AFreedPageBetweenQueriesNeedsAPoolWithAPage) {
  const std::vector<int32_t> freed{-1, -1}, positions{-5, 100, 100, -5, 100, 100};
  cache.addressing = Addressing::paged(freed, 1);
  options.mask = Mask::sliding_window(4);
  options.token_positions = positions;
  EXPECT_STREQ(fovea::attention(q, cache, out, options).message(), "ok");
  const Dims n = cache.k.codes.extents();
  cache.k.codes = cache.v.codes = reshaped(cache.k.codes, {0, n[1], n[2], n[3]});
  expect_refused(Code::bad_index, "page 0 of sequence 0 has id -1");
}

TEST_F(BadCall, EmptyCallsDoNothing) {
  options.lse = {};
  const auto nothing = [](const Dims& extents) {
    return fovea::view(nullptr, DType::f32, Layout::BSHD, extents);
  };
  EXPECT_STREQ(
      fovea::attention(nothing({2, 0, 4, 32}), cache, nothing({2, 0, 4, 32}), options).message(),
      "ok");
  EXPECT_STREQ(
      fovea::attention(nothing({2, 3, 0, 32}), cache, nothing({2, 3, 0, 32}), options).message(),
      "ok");
  const fovea::KVCacheView no_sequences{nothing({0, 23, 2, 32}), nothing({0, 23, 2, 32})};
  EXPECT_STREQ(
      fovea::attention(nothing({0, 3, 4, 32}), no_sequences, nothing({0, 3, 4, 32}), options)
          .message(),
      "ok");
}

TEST_F(BadCall, EmptyCachesGiveZerosWhateverTheirStrides) {
  const AnyView blocks =
      fovea::view(nullptr, DType::q8_0, Layout::BHSD, {2, 2, 0, 32}, {0, 0, 1, 0});
  options.kv_len = 0;
  EXPECT_TRUE(fovea::attention(
                  q, fovea::KVCacheView{blocks, fovea::view<fovea::BHSD>(nullptr, {2, 2, 0, 32})},
                  out, options)
                  .ok());
  EXPECT_EQ(s.output({1, 3, 2}), Values(32, 0));
}

TEST_F(BadCall, ScratchSizesCannotOverflow) {
  constexpr int64_t keys = int64_t{1} << 48;
  cache.k.codes = cache.v.codes = reshaped(cache.k.codes, {2, 2, keys, 32}, {0, 0, 0, 1});
  options.kv_len = keys;
  fovea::Options windowed = options;
  windowed.mask = Mask::sliding_window(4);
  attend(gemm_engine(), q, cache, out, windowed);
  EXPECT_TRUE(is_close(s.output({0, 0, 0})[0], s.k.get({0, 0, 0})[0]));
  expect_refused(Code::bad_length, "expected at most 2^32");
}

TEST_F(BadCall, TheWidestMasksAndPositionsDoNotOverflow) {
  options.mask =
      Mask::window(INT64_MAX - 1, INT64_MAX - 1).with_prefix(INT64_MAX).with_pinned(INT64_MAX);
  for (const int64_t position : {-(int64_t{1} << 60), int64_t{1} << 60}) {
    options.q_pos = position;
    s.out.fill_bytes(0xff);
    EXPECT_TRUE(fovea::attention(q, cache, out, options).ok());
    reference::Error error;
    error.add(s.output({1, 3, 2}), s.expected().back().row.out);
    EXPECT_LT(error.relative(), 1e-5);
  }
}

}  // namespace
}  // namespace support
