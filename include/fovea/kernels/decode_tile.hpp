// The live blocks of one tile of keys, side by side, and where Decode's passes find them.
//
// K and V are read in place. What a pass cannot take whole (a strided or odd-length row, or a
// feature-major block that is short or crosses a page) is first copied to scratch, unconverted.
#pragma once

#include "fovea/kernels/arena.hpp"
#include "fovea/kernels/loading.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

static_assert(decode_block == key_block && decode_score_pitch >= max_tile_keys + max_lanes);

template <class Isa>
class DecodeTile {
 public:
  DecodeTile(Arena& arena, const Shape& shape)
      : runs_(arena.take<Run>(max_tile_keys)), key_rows_(arena.take<const char*>(max_tile_keys + burst)),
        strips_(arena.take<Strip>(max_tile_keys / key_block)),
        staged_(arena.take<char>(4 * max_tile_keys * padded(max(shape.key_dim, shape.value_dim)))) {}

  static bool rows_in_place(const Tensor& t) {
    return t.stride.feature == 1 && t.extent.feature % Isa::lanes == 0;
  }

  static bool is_token_major(const Tensor& t) {
    return rows_in_place(t) && t.stride.head >= t.extent.feature && t.stride.head < t.stride.token;
  }

  void select(const Cover& cover, const Range& keys, const SlotMap& slots) {
    run_count_ = 0;
    used_ = 0;
    cover.for_each_stretch(cover.live, keys, [&](const Range& stretch) {
      slots.for_each_run(stretch, [&](const Run& run) {
        runs_[run_count_++] = {used_, run.count, run.page, run.slot};
        used_ += run.count;
      });
    });
  }

  // Whole blocks: only the sequence's last one can be short, and the bias hides its spare keys.
  Index keys() const { return round_up(used_, key_block); }

  // In these runs, `key` counts from the start of the tile's live blocks.
  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + run_count_; }

  // Keys whose entry in `bias` is -inf read as zeros, if `bias` is not null.
  FOVEA_NOINLINE DecodeSource source(const Tensor& t, Index head, const float* bias) {
    if (is_feature_major(t)) return {nullptr, 0, strips_, cut_strips(t, head, bias)};
    if (rows_in_place(t)) {
      point_at_rows(t, head);
    } else {
      stage_rows(t, head);
    }
    for (Index key = used_; key < keys(); ++key) key_rows_[key] = key_rows_[used_ - 1];
    for (Index key = 0; bias != nullptr && key < keys(); ++key) {
      if (bias[key] == -infinity) key_rows_[key] = zero_row;
    }
    return {key_rows_, bytes_of(t.dtype, t.stride.head), nullptr, 0};
  }

  void gather_scalings(const Operand& x, Index head, float* scales, float* zero_points) const {
    for (const Run& run : *this) {
      for (Index i = 0; i < run.count; ++i) {
        const Scaling scaling = scaling_of(x, run.page, head, run.slot + i);
        scales[run.key + i] = scaling.scale;
        zero_points[run.key + i] = scaling.zero_point;
      }
    }
    fill_zero(scales + used_, keys() - used_);
    fill_zero(zero_points + used_, keys() - used_);
  }

 private:
  static constexpr Index burst = 8;
  alignas(cache_line) static constexpr char zero_row[4 * max_head_dim] = {};

  void point_at_rows(const Tensor& t, Index head) const {
    const Index pitch = bytes_of(t.dtype, t.stride.token);
    for (const Run& run : *this) {
      const char* const first = address(t, run.page, head, run.slot);
      const char** const rows = key_rows_ + run.key;
      Index i = 0;
      for (; i + burst <= run.count; i += burst) {
        for (Index j = 0; j < burst; ++j) rows[i + j] = first + (i + j) * pitch;
      }
      for (; i < run.count; ++i) rows[i] = first + i * pitch;
    }
  }

  void stage_rows(const Tensor& t, Index head) const {
    const Index size = bytes_of(t.dtype, 1);
    const Index dim = t.extent.feature;
    const Index pitch = padded(dim) * size;
    for (const Run& run : *this) {
      for (Index i = 0; i < run.count; ++i) {
        const char* const from = address(t, run.page, head, run.slot + i);
        char* const row = staged_ + (run.key + i) * pitch;
        fill_zero(row + pitch - max_lanes * size, max_lanes * size);
        if (t.stride.feature == 1) {
          copy_bytes(row, from, dim * size);
        } else {
          copy_grid(size, {from, 0, t.stride.feature}, {row, 0, 1}, 1, dim);
        }
        key_rows_[run.key + i] = row;
      }
    }
  }

  Index cut_strips(const Tensor& t, Index head, const float* bias) const {
    const Index size = bytes_of(t.dtype, 1);
    const Index dim = t.extent.feature;
    Index count = 0;
    for (const Run& run : *this) {
      for (Index i = 0, taken = 0; i < run.count; i += taken) {
        const char* const from = address(t, run.page, head, run.slot + i);
        const Index key = run.key + i;
        const Index within = key % key_block;
        taken = within == 0 && bias == nullptr ? round_down(run.count - i, key_block) : 0;
        if (taken > 0) {
          strips_[count++] = {from, t.stride.feature * size, taken};
          continue;
        }
        char* const block = staged_ + (key - within) * dim * size;
        if (within == 0) {
          fill_zero(block, key_block * dim * size);
          strips_[count++] = {block, key_block * size, key_block};
        }
        taken = bias == nullptr ? min(run.count - i, key_block - within) : 1;
        if (bias != nullptr && bias[key] == -infinity) continue;
        copy_grid(size, {from, t.stride.feature, 1}, {block + within * size, key_block, 1}, dim, taken);
      }
    }
    return count;
  }

  Run* runs_;
  const char** key_rows_;
  Strip* strips_;
  char* staged_;
  Index run_count_ = 0;
  Index used_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
