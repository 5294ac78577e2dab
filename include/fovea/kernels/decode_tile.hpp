// The live blocks of one tile of keys, side by side, and how Decode's passes get at them.
//
// K and V are read in place. What a pass cannot take whole (a strided or odd-length row, or a
// feature-major block that is short or crosses a page) is first copied to scratch, unconverted.
#pragma once

#include "fovea/kernels/arena.hpp"
#include "fovea/kernels/loading.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

static_assert(decode_block == key_block);

// A tile may be several covers long.
inline constexpr Index max_decode_covers = max_decode_keys / max_tile_keys;

template <class Isa>
class DecodeTile {
 public:
  DecodeTile(Arena& arena, const Shape& shape, Index rows)
      : runs_(arena.take<Run>(max_decode_keys)),
        key_rows_(arena.take<const char*>(max_decode_keys)),
        strips_(arena.take<Strip>(max_decode_keys / key_block)),
        scratch_(arena.take<float>(
            decode_scratch_floats(Isa::lanes, rows, max(shape.key_dim, shape.value_dim)))),
        staged_(
            arena.take<char>(4 * max_decode_keys * slab_of(max(shape.key_dim, shape.value_dim)))) {}

  static bool rows_in_place(const Tensor& t) {
    return t.stride.feature == 1 && t.extent.feature % Isa::lanes == 0;
  }

  void clear() { run_count_ = used_ = 0; }

  void add(const Range& keys, const SlotMap& slots) {
    slots.for_each_run(keys, [&](const Run& run) {
      Run* const last = runs_ + max(run_count_ - 1, 0);
      if (run_count_ > 0 && last->page == run.page && last->slot + last->count == run.slot) {
        last->count += run.count;
      } else {
        runs_[run_count_++] = {used_, run.count, run.page, run.slot};
      }
      used_ += run.count;
    });
  }

  // Whole blocks: only the sequence's last one can be short, and the bias hides its spare keys.
  Index keys() const { return round_up(used_, key_block); }

  // In these runs, `key` counts from the start of the tile's live blocks.
  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + run_count_; }

  // Runs `pass` over `x.heads` heads of `t`. With a `bias`, the keys that it hides read as zeros.
  FOVEA_NOINLINE void run(DecodePass pass, const Tensor& t, Index head, const float* bias,
                          const DecodeOperands& x, Prefetcher& ahead) {
    // Staging takes a quarter of the tile at a time, cut across the sums rather than along them.
    DecodeOperands part = x;
    if (is_feature_major(t)) {
      const Index slab = bias == nullptr && few_ragged_blocks() ? x.dim : slab_of(x.dim);
      for (Index first = 0; first < x.dim; first += part.dim) {
        part.dim = min(slab, x.dim - first);
        part.features = x.features + first;
        pass({nullptr, 0, strips_, cut_strips(t, head, {first, first + part.dim}, bias), scratch_},
             part, ahead);
      }
      return;
    }
    point_at_rows(t, head);
    for (Index first = 0; first < x.keys; first += part.keys) {
      part.keys = rows_in_place(t) ? x.keys : min(max_tile_keys, x.keys - first);
      part.scores = x.scores + first;
      if (!rows_in_place(t)) stage_rows(t, key_rows_ + first, part.keys);
      for (Index key = first; bias != nullptr && key < first + part.keys; ++key) {
        if (bias[key] == -infinity) key_rows_[key] = zero_row;
      }
      pass({key_rows_ + first, bytes_of(t.dtype, t.stride.head), nullptr, 0, scratch_}, part,
           ahead);
    }
  }

  void gather_scalings(const Operand& x, Index head, float* scales, float* zero_points) const {
    for (const Run& run : *this) {
      read_scalars<Isa>(DType::f32, address(x.scales, run.page, head, run.slot),
                        x.scales.stride.token, run.count, scales + run.key);
      if (!x.zero_points.given) continue;
      read_scalars<Isa>(DType::i8, address(x.zero_points, run.page, head, run.slot),
                        x.zero_points.stride.token, run.count, zero_points + run.key);
    }
    fill_zero(scales + used_, keys() - used_);
    const Index given = x.zero_points.given ? used_ : 0;
    fill_zero(zero_points + given, keys() - given);
  }

 private:
  alignas(cache_line) static constexpr char zero_row[4 * max_head_dim] = {};

  static Index slab_of(Index dim) { return padded(ceil_div(dim, max_decode_covers)); }

  // Whether the blocks that need staging are at most a quarter. A ragged run has up to two.
  bool few_ragged_blocks() const {
    Index ragged = 0;
    for (const Run& run : *this) ragged += (run.key | run.count) % key_block != 0 ? 2 : 0;
    return ragged <= max_tile_keys / key_block;
  }

  void point_at_rows(const Tensor& t, Index head) const {
    const Index pitch = bytes_of(t.dtype, t.stride.token);
    for (const Run& run : *this) {
      const char* const first = address(t, run.page, head, run.slot);
      const char** const rows = key_rows_ + run.key;
      const Index count = run.count;
      // Loops of a fixed length, which compilers vectorize.
      constexpr Index burst = 8;
      Index offsets[burst];
      for (Index j = 0; j < burst; ++j) offsets[j] = j * pitch;
      Index i = 0;
      for (; i + burst <= count; i += burst) {
        const char* const from = first + i * pitch;
        for (Index j = 0; j < burst; ++j) rows[i + j] = from + offsets[j];
      }
      for (; i < count; ++i) rows[i] = first + i * pitch;
    }
    for (Index key = used_; key < keys(); ++key) key_rows_[key] = key_rows_[used_ - 1];
  }

  // Points `rows` at packed copies that are padded with zeros.
  void stage_rows(const Tensor& t, const char** rows, Index count) const {
    const Index size = bytes_of(t.dtype, 1);
    const Index dim = t.extent.feature;
    const Index pitch = padded(dim) * size;
    for (Index key = 0; key < count; ++key) {
      char* const row = staged_ + key * pitch;
      fill_zero(row + pitch - max_lanes * size, max_lanes * size);
      if (t.stride.feature == 1) {
        copy_bytes(row, rows[key], dim * size);
      } else {
        copy_grid(size, {rows[key], 0, t.stride.feature}, {row, 0, 1}, 1, dim);
      }
      rows[key] = row;
    }
  }

  Index cut_strips(const Tensor& t, Index head, const Range& features, const float* bias) const {
    const Index size = bytes_of(t.dtype, 1);
    const Index pitch = t.stride.feature * size;
    Index count = 0;
    char* next_block = staged_;
    char* block = nullptr;
    for (const Run& run : *this) {
      for (Index i = 0, taken = 0; i < run.count; i += taken) {
        const char* const from = address(t, run.page, head, run.slot + i) + features.begin * pitch;
        const Index key = run.key + i;
        const Index within = key % key_block;
        taken = within == 0 && bias == nullptr ? round_down(run.count - i, key_block) : 0;
        if (taken > 0) {
          strips_[count++] = {from, pitch, taken};
          continue;
        }
        if (within == 0) {
          block = next_block;
          next_block += key_block * features.size() * size;
          fill_zero(block, key_block * features.size() * size);
          strips_[count++] = {block, key_block * size, key_block};
        }
        taken = bias == nullptr ? min(run.count - i, key_block - within) : 1;
        if (bias != nullptr && bias[key] == -infinity) continue;
        copy_grid(size, {from, t.stride.feature, 1}, {block + within * size, key_block, 1},
                  features.size(), taken);
      }
    }
    return count;
  }

  Run* runs_;
  const char** key_rows_;
  Strip* strips_;
  float* scratch_;
  char* staged_;
  Index run_count_ = 0;
  Index used_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
