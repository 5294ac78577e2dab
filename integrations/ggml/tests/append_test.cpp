// append on llama.cpp's cache tensors, against ggml_set_rows with llama.cpp's indices.
#include <cstring>

#include "graph.hpp"

namespace {

constexpr int64_t heads = 3, dim = 64, width = heads * dim, cells = 50, tokens = 7;

void expect_same_bytes(ggml_type type, bool transposed, int64_t streams) {
  SCOPED_TRACE(testing::Message() << ggml_type_name(type) << ", transposed " << transposed);
  Graph g;
  ggml_tensor* theirs = g.tensor(type, {width, cells, streams});
  ggml_tensor* ours = ggml_dup_tensor(g, theirs);
  std::memcpy(ours->data, theirs->data, ggml_nbytes(theirs));
  ggml_tensor* source = g.tensor(GGML_TYPE_F32, {dim, heads, tokens, streams});

  const int64_t row = transposed ? 1 : width;
  ggml_tensor* indices = ggml_new_tensor_1d(g, GGML_TYPE_I64, ggml_nelements(source) / row);
  auto* index = static_cast<int64_t*>(indices->data);
  std::vector<int64_t> slots;
  for (int64_t i = 0; i < streams * tokens; ++i) {
    const int64_t stream = i / tokens;
    slots.push_back((i * 13 + 5) % cells);
    for (int64_t e = 0; e < width / row; ++e)
      *index++ = (stream * width / row + e) * cells + slots.back();
  }
  const auto rows_of = [&](ggml_tensor* t) {
    return ggml_reshape_2d(g, t, row, ggml_nelements(t) / row);
  };
  g.compute(ggml_set_rows(g, rows_of(theirs), rows_of(source), indices));

  ASSERT_NE(std::memcmp(ours->data, theirs->data, ggml_nbytes(ours)), 0);
  ASSERT_STREQ(fovea::append(fovea::ggml::cache_view(ours, heads, dim, transposed),
                             fovea::ggml::view_of(source, fovea::Layout::BSHD),
                             fovea::Destination::slots(slots))
                   .message(),
               "ok");
  EXPECT_EQ(std::memcmp(ours->data, theirs->data, ggml_nbytes(ours)), 0);
}

TEST(GgmlAppend, LeavesTheBytesOfSetRows) {
  for (const int64_t streams : {1, 3}) {
    for (const ggml_type type :
         {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0,
          GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
      expect_same_bytes(type, false, streams);
      if (!ggml_is_quantized(type)) expect_same_bytes(type, true, streams);
    }
  }
}

TEST(GgmlAppend, RefusesHeadsThatDoNotFitTheLayer) {
  Graph g;
  ggml_tensor* layer = g.tensor(GGML_TYPE_F16, {width, cells});
  ggml_tensor* source = g.tensor(GGML_TYPE_F32, {dim, heads + 1, 1});
  EXPECT_EQ(fovea::append(fovea::ggml::cache_view(layer, heads + 1, dim),
                          fovea::ggml::view_of(source, fovea::Layout::BSHD), 0)
                .code(),
            fovea::StatusCode::bad_shape);
}

}  // namespace
