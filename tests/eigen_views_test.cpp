// Views of Eigen's types, against attention written in Eigen itself.
#include <gtest/gtest.h>

#include <unsupported/Eigen/CXX11/Tensor>

#include "fovea/fovea.hpp"
#include "fovea/interop/eigen.hpp"

namespace {

using fovea::eigen::view_of;
using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr int heads = 2, dim = 12, queries = 5, keys = 37;

// Multiples of 1/16, which every type holds exactly.
Eigen::MatrixXf numbers(int rows, int seed) {
  return Eigen::MatrixXf::NullaryExpr(rows, heads * dim, [=](Eigen::Index i, Eigen::Index j) {
    return static_cast<float>((i * i * 7 + j * 13 + i * j + seed) % 41 - 20) / 16;
  });
}

class EigenViews : public testing::Test {
 protected:
  template <class Q, class K, class V>
  void expect_right(const Q& q_view, const K& k_view, const V& v_view) const {
    Eigen::MatrixXf out(queries, heads * dim);
    fovea::Options options;
    options.kv_len = keys;
    options.scale = 1;
    ASSERT_STREQ(
        fovea::attention(q_view, fovea::KVCacheView{k_view, v_view}, view_of(out, heads), options)
            .message(),
        "ok");
    for (int first = 0; first < heads * dim; first += dim) {
      const auto head = [&](const Eigen::MatrixXf& x) { return x.middleCols(first, dim); };
      const Eigen::MatrixXf weights = head(q).lazyProduct(head(k).transpose()).array().exp();
      const Eigen::MatrixXf sums = weights.lazyProduct(head(v));
      EXPECT_TRUE(head(out).isApprox(weights.rowwise().sum().asDiagonal().inverse() * sums, 1e-5F));
    }
  }

  const Eigen::MatrixXf q = numbers(queries, 1), k = numbers(keys, 2), v = numbers(keys, 3);
};

TEST_F(EigenViews, OfMatricesInEitherOrderAndOfHalves) {
  const RowMajor rows = k;
  const Eigen::MatrixX<Eigen::half> halves = k.cast<Eigen::half>();
  const Eigen::MatrixX<Eigen::bfloat16> columns = v.transpose().cast<Eigen::bfloat16>();
  expect_right(view_of(q, heads), view_of(rows, heads), view_of(v, heads));
  expect_right(view_of(q, heads), view_of(halves, heads), view_of(columns.transpose(), heads));
}

TEST_F(EigenViews, OfBlocksAndStridedMaps) {
  RowMajor wide = RowMajor::Constant(keys + 3, 2 * heads * dim + 1, NAN);
  using Strides = Eigen::Stride<Eigen::Dynamic, 2>;
  Eigen::Map<RowMajor, 0, Strides> spaced(wide.data(), keys, heads * dim, Strides(wide.cols(), 2));
  spaced = k;
  Eigen::MatrixXf tall = Eigen::MatrixXf::Constant(keys + 5, heads * dim + 2, NAN);
  tall.block(3, 1, keys, heads * dim) = v;
  expect_right(view_of(q, heads), view_of(spaced, heads),
               view_of(tall.block(3, 1, keys, heads * dim), heads));
}

TEST_F(EigenViews, OfTensorsInEitherOrder) {
  Eigen::Tensor<float, 4> by_head(1, heads, keys, dim);
  for (int i = 0; i < keys * heads * dim; ++i)
    by_head(0, i / dim % heads, i / dim / heads, i % dim) = k(i / dim / heads, i % (heads * dim));
  const Eigen::TensorMap<Eigen::Tensor<const float, 4, Eigen::RowMajor>> transposed(
      v.data(), 1, heads, dim, keys);
  expect_right(view_of(q, heads), view_of<fovea::BHSD>(by_head), view_of<fovea::BHDS>(transposed));
}

TEST_F(EigenViews, ThatAreConstOrMisshapenAreRefused) {
  Eigen::MatrixXf cache = k;
  EXPECT_EQ(fovea::append(view_of(k, heads), view_of(q, heads), 0).code(),
            fovea::StatusCode::read_only);
  EXPECT_EQ(fovea::append(view_of(cache, 5), view_of(q, 5), 0).code(),
            fovea::StatusCode::bad_shape);
  EXPECT_TRUE(fovea::append(view_of(cache, heads), view_of(q, heads), 2).ok());
  EXPECT_TRUE(cache.middleRows(2, queries) == q);
}

}  // namespace
