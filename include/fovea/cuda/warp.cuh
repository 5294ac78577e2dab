// One warp's part of a tile, in registers: scores, online softmax, and weighted sums of values.
//
// In every 16 x 8 fragment, lane l holds rows l / 4 and l / 4 + 8 of columns 2 (l % 4) and the
// next.
#pragma once

#include "fovea/cuda/output.cuh"
#include "fovea/cuda/tiles.cuh"

namespace fovea::detail::gpu {

// The four warps of a block divide its rows, its tile of keys and V's features among them. Warps
// that differ only in their features each compute the same scores.
template <int Dim, int RowWarps, int RowFragments, int KeyWarps, int Keys>
struct Tiling {
  static constexpr int dim = Dim;
  static constexpr int keys = Keys;
  static constexpr int rows = 16 * RowFragments * RowWarps;
  static constexpr int row_warps = RowWarps;
  static constexpr int key_warps = KeyWarps;
  static constexpr int feature_warps = block_threads / 32 / RowWarps / KeyWarps;
};

template <class T, class Tiling>
class Warp {
 public:
  static constexpr int rows = Tiling::rows / Tiling::row_warps;
  static constexpr int keys = Tiling::keys / Tiling::key_warps;
  static constexpr int features = Tiling::dim / Tiling::feature_warps;
  static constexpr int own_rows = rows / 8;  // that one lane has a part in

  FOVEA_DEVICE Warp() {
    FOVEA_DEVICE_UNROLL
    for (float& x : max_) x = -infinity;
  }

  FOVEA_DEVICE static int lane() { return thread_index() & 31; }
  FOVEA_DEVICE static int first_row() { return digit(1, Tiling::row_warps) * rows; }
  FOVEA_DEVICE static int key_part() { return digit(Tiling::row_warps, Tiling::key_warps); }
  FOVEA_DEVICE static int first_feature() {
    return digit(Tiling::row_warps * Tiling::key_warps, Tiling::feature_warps) * features;
  }

  // In the block's tile: a lane's row r, and its key i.
  FOVEA_DEVICE static int row_of(int r) { return first_row() + 8 * r + (lane() >> 2); }
  FOVEA_DEVICE static int key_of(int i) {
    return key_part() * keys + i / 2 * 8 + (lane() & 3) * 2 + i % 2;
  }
  static constexpr int own_keys = keys / 4;

  FOVEA_DEVICE float& score(int r, int i) { return scores_[r / 2][i / 2][r % 2 * 2 + i % 2]; }

  template <bool DepthInLines, class Queries, class Keys>
  FOVEA_DEVICE void multiply_keys(const Queries& q, const Keys& k) {
    for_each_score([&](int r, int i) { score(r, i) = 0; });
    const int own_lane = opaque(lane());
    FOVEA_DEVICE_UNROLL
    for (int depth = 0; depth < Tiling::dim; depth += 16) {
      Word left[fragments][4];
      FOVEA_DEVICE_UNROLLED (m, fragments)
        q.load_left(left[m], own_lane, first_row() + 16 * m, depth);
      accumulate<DepthInLines, keys>(scores_, left, k, own_lane, depth, key_part() * keys);
    }
  }

  template <class Visit>
  FOVEA_DEVICE void for_each_score(const Visit& visit) {
    FOVEA_DEVICE_UNROLLED (r, own_rows) {
      FOVEA_DEVICE_UNROLLED (i, own_keys) visit(r, i);
    }
  }

  // Turns scores into weights relative to the new maximum, and rescales the sums to it.
  FOVEA_DEVICE void soften(float to_power_of_two) {
    FOVEA_DEVICE_UNROLLED (r, own_rows) {
      float top = max_[r];
      FOVEA_DEVICE_UNROLLED (i, own_keys) top = fmaxf(top, score(r, i));
      top = fmaxf(top, exchange(top, 1));
      top = fmaxf(top, exchange(top, 2));
      const float shift = shift_for(top);
      const float rescale = power_of_two((max_[r] - shift) * to_power_of_two);
      max_[r] = top;
      float sum = 0;
      FOVEA_DEVICE_UNROLLED (i, own_keys) {
        score(r, i) = power_of_two(fmaf(score(r, i) - shift, to_power_of_two, lift));
        sum += score(r, i);
      }
      sum_[r] = fmaf(sum_[r], rescale, sum);
      FOVEA_DEVICE_UNROLLED (j, features / 4) value(r, j) *= rescale;
    }
    // Two fragments of scores have the layout of one left operand.
    FOVEA_DEVICE_UNROLLED (r, own_rows) {
      FOVEA_DEVICE_UNROLL
      for (int i = 0; i < own_keys; i += 2)
        weights_[i / 4][r / 2][(i & 2) + r % 2] = narrow<T>(score(r, i), score(r, i + 1));
    }
  }

  template <bool DepthInLines, class Values>
  FOVEA_DEVICE void multiply_values(const Values& v) {
    const int own_lane = opaque(lane());
    FOVEA_DEVICE_UNROLLED (step, keys / 16) {
      accumulate<DepthInLines, features>(values_, weights_[step], v, own_lane,
                                         key_part() * keys + 16 * step, first_feature());
    }
  }

  // Calls store_row(row, maximum, sum) once for each row, and store_value(row, feature, value).
  template <class StoreRow, class StoreValue>
  FOVEA_DEVICE void store(const StoreRow& store_row, const StoreValue& store_value) {
    FOVEA_DEVICE_UNROLLED (r, own_rows) {
      float sum = sum_[r] + exchange(sum_[r], 1);
      sum += exchange(sum, 2);
      if ((lane() & 3) == 0 && first_feature() == 0) store_row(row_of(r), max_[r], sum * unlift);
      FOVEA_DEVICE_UNROLLED (j, features / 4)
        store_value(row_of(r), first_feature() + j / 2 * 8 + (lane() & 3) * 2 + j % 2,
                    value(r, j) * (std::is_same_v<T, f16> ? unlift : 1));
    }
  }

 private:
  static constexpr int fragments = rows / 16;
  // Weights are 2^lift too large, or f16 would lose the many small ones beside a dominant key.
  // In bf16 they are too small, or a sum of large values would overflow: write_piece undoes that.
  static constexpr int lift = std::is_same_v<T, f16> ? 14 : -32;
  static constexpr float unlift = std::is_same_v<T, f16> ? 0x1p-14F : bf16_headroom;

  // Of the warp's number, in a mixed radix.
  FOVEA_DEVICE static int digit(int place, int radix) {
    return (thread_index() >> 5) / place & (radix - 1);
  }

  FOVEA_DEVICE float& value(int r, int j) { return values_[r / 2][j / 2][r % 2 * 2 + j % 2]; }

  // sums += left * right, over 16 of the depth.
  template <bool DepthInLines, int Columns, class Sums, class Left, class Right>
  FOVEA_DEVICE static void accumulate(Sums& sums, const Left& left, const Right& right,
                                      int own_lane, int depth, int first_column) {
    FOVEA_DEVICE_UNROLL
    for (int n = 0; n < Columns / 8; n += 2) {
      Word x[4];
      right.template load_right<DepthInLines>(x, own_lane, depth, first_column + 8 * n);
      FOVEA_DEVICE_UNROLLED (m, fragments) {
        multiply_add<T>(sums[m][n], left[m], x[0], x[1]);
        multiply_add<T>(sums[m][n + 1], left[m], x[2], x[3]);
      }
    }
  }

  float scores_[fragments][keys / 8][4];
  Word weights_[keys / 16][fragments][4];
  float values_[fragments][features / 8][4] = {};
  float max_[own_rows];
  float sum_[own_rows] = {};  // over this lane's keys only
};

}  // namespace fovea::detail::gpu
