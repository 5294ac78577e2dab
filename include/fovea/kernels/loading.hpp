// Reads queries, and tiles of the cache, as f32.
#pragma once

#include "fovea/kernels/formats.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Turns `count` int8 codes, and the rest of their last vector, into values.
template <class Isa>
FOVEA_INLINE void dequantize_row(float* x, Index count, const Scaling& scaling) {
  for (Index i = 0; i < count; i += Isa::lanes) {
    Isa::store(x + i,
               (Isa::load(x + i) - Isa::splat(scaling.zero_point)) * Isa::splat(scaling.scale));
  }
}

// Writes factor * query, followed by zeros up to the padded length.
template <class Isa>
FOVEA_NOINLINE void load_query(const Problem& p, const Sequence& s, Index head, Index token,
                               float factor, float* to) {
  const Tensor& q = p.q.values;
  const Index dim = q.extent.feature;
  token += s.q_begin;
  read_scalars<Isa>(q.dtype, address(q, s.q_batch, head, token), q.stride.feature, dim, to);
  if (p.q.scales.given) dequantize_row<Isa>(to, dim, scaling_of(p.q, s.q_batch, head, token));
  scale_row<Isa>(to, dim, factor);
  fill(to + dim, padded(dim) - dim, 0);
}

// The stored lines of a run of keys: one per feature if the tensor is feature-major, else per key.
FOVEA_INLINE Lines lines_of(const Tensor& t, Index head, const Run& run) {
  const char* first = address(t, run.page, head, run.slot);
  if (is_feature_major(t)) {
    return {first, t.extent.feature, bytes_of(t.dtype, t.stride.feature), run.count, 1};
  }
  return {first, run.count, bytes_of(t.dtype, t.stride.token), t.extent.feature, t.stride.feature};
}

// Queues a run of tokens of `heads`, in the order of their addresses.
FOVEA_NOINLINE inline void queue_run(ReadQueue& queue, const Tensor& t, const Range& heads,
                                     const Run& run) {
  const Lines lines = lines_of(t, heads.begin, run);
  const Index bytes = bytes_of(t.dtype, lines.length);
  const Index head_pitch = bytes_of(t.dtype, t.stride.head);
  if (lines.stride != 1) return;
  if (is_token_major(t))
    return queue.add(lines.data, heads.size() * bytes, lines.pitch_bytes, lines.count);
  if (lines.pitch_bytes == bytes)
    return queue.add(lines.data, lines.count * bytes, head_pitch, heads.size());
  for (Index i = 0; i < heads.size(); ++i)
    queue.add(lines.data + i * head_pitch, bytes, lines.pitch_bytes, lines.count);
}

FOVEA_INLINE Index tile_floats(Index keys, Index dim) { return skewed(keys) * skewed(dim); }

template <class Isa>
void dequantize_run(const Operand& x, Index head, const Run& run, const Tile& tile) {
  const Index dim = x.values.extent.feature;
  Index key = 0;
  for (; tile.key_step == 1 && key + Isa::lanes <= run.count; key += Isa::lanes) {
    float scales[max_lanes];
    float zero_points[max_lanes];
    for (int i = 0; i < Isa::lanes; ++i) {
      const Scaling scaling = scaling_of(x, run.page, head, run.slot + key + i);
      scales[i] = scaling.scale;
      zero_points[i] = scaling.zero_point;
    }
    for (Index d = 0; d < dim; ++d) {
      float* codes = &tile.at(key, d);
      Isa::store(codes, (Isa::load(codes) - Isa::load(zero_points)) * Isa::load(scales));
    }
  }
  for (; key < run.count; ++key) {
    const Scaling scaling = scaling_of(x, run.page, head, run.slot + key);
    if (tile.feature_step == 1) {
      dequantize_row<Isa>(&tile.at(key, 0), dim, scaling);
      continue;
    }
    for (Index d = 0; d < dim; ++d)
      tile.at(key, d) = (tile.at(key, d) - scaling.zero_point) * scaling.scale;
  }
}

// An empty tile with the orientation of `t`, in a `buffer` of tile_floats(capacity, dim).
inline Tile tile_for(const Tensor& t, Index capacity, float* buffer) {
  return is_feature_major(t) ? Tile{buffer, 1, skewed(capacity)}
                             : Tile{buffer, skewed(t.extent.feature), 1};
}

// Copies `keys` of one head to `tile`. Both axes are padded with zeros to a multiple of
// max_columns.
template <class Isa>
FOVEA_NOINLINE void load_tile(const Operand& x, ReadLines read, const SlotMap& slots, Index head,
                              const Range& keys, const Tile& tile) {
  const Index dim = x.values.extent.feature;
  const bool by_feature = tile.key_step == 1;
  const Index pitch = by_feature ? tile.feature_step : tile.key_step;
  slots.for_each_run(keys, [&](const Run& run) {
    const Tile part = tile.from_key(run.key - keys.begin);
    read(lines_of(x.values, head, run), part.data, pitch);
    if (x.scales.given) dequantize_run<Isa>(x, head, run, part);
  });
  const Index lines = by_feature ? dim : keys.size();
  const Index length = by_feature ? keys.size() : dim;
  const Index whole = round_up(length, max_columns);
  for (Index line = whole == length ? lines : 0; line < round_up(lines, max_columns); ++line) {
    const Index kept = line < lines ? length : 0;
    fill_zero(tile.data + line * pitch + kept, whole - kept);
  }
}

// The same into a key-major tile of any layout, with its features padded to whole vectors.
// `spare` is a buffer for a tile.
template <class Isa>
FOVEA_NOINLINE void load_key_major(const Operand& x, ReadLines read, const SlotMap& slots,
                                   Index head, const Range& keys, const Tile& tile, float* spare) {
  const Index dim = x.values.extent.feature;
  const Index count = round_up(keys.size(), max_columns);
  const Tile stored = is_feature_major(x.values) ? tile_for(x.values, count, spare) : tile;
  load_tile<Isa>(x, read, slots, head, keys, stored);
  for (Index key = 0; key < count && stored.data == spare; key += Isa::lanes) {
    panel_to_rows<Isa>(spare + key, stored.feature_step, count - key, dim, &tile.at(key, 0),
                       tile.key_step);
  }
  for (Index key = 0; key < count && dim % max(Isa::lanes, max_columns) != 0; ++key)
    fill_zero(&tile.at(key, dim), padded(dim) - dim);
}

template <class Isa>
bool all_finite(const Tile& tile, Index keys, Index dim) {
  return tile.key_step == 1 ? all_finite<Isa>(tile.data, keys, dim, tile.feature_step)
                            : all_finite<Isa>(tile.data, dim, keys, tile.key_step);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
