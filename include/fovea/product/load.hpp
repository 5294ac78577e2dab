// Reads queries, tokens and tiles of the cache as f32.
#pragma once

#include "fovea/format/convert.hpp"
#include "fovea/problem/task.hpp"
#include "fovea/product/interface.hpp"

namespace fovea::detail::FOVEA_ABI {

// Flash takes keys and features in steps of up to this many, so tiles are padded to it.
inline constexpr Index max_columns = 8;

// Turns `count` int8 codes, and the rest of their last vector, into values.
template <class Isa>
FOVEA_INLINE void dequantize_row(float* x, Index count, const Scaling& scaling) {
  for (Index i = 0; i < count; i += Isa::lanes)
    Isa::store(x + i,
               (Isa::load(x + i) - Isa::splat(scaling.zero_point)) * Isa::splat(scaling.scale));
}

// One token and head, followed by zeros up to the padded length.
template <class Isa>
FOVEA_NOINLINE void load_token(const Operand& x, ReadLines read, Index batch, Index head,
                               Index token, float* to) {
  const Tensor& t = x.values;
  const Index dim = t.extent.feature;
  read({address(t, batch, head, token), 1, 0, dim, t.stride.feature}, to, 0);
  if (x.scales.given) dequantize_row<Isa>(to, dim, scaling_of(x, batch, head, token));
  if (dim % max_lanes != 0) fill_zero(to + dim, padded(dim) - dim);
}

// Of `some` rows of the task, each padded with zeros. This is where every kernel applies the scale.
template <class Isa>
FOVEA_NOINLINE void load_queries(const Problem& p, const Task& task, const Range& some, float* to,
                                 Index pitch) {
  const Tensor& q = p.q.values;
  const Sequence& s = task.sequence;
  const Index dim = q.extent.feature;
  const ReadLines read = reader_for<Isa, as_query>(q.dtype);
  for (Index i = 0; dim % max_lanes != 0 && i < some.size(); ++i)
    fill_row<Isa>(to + i * pitch + (dim & -max_lanes), max_lanes, 0);
  task.for_each_run(some, [&](const RowRun& run, Index at) {
    if (!p.q.scales.given)
      return read({address(q, s.q_batch, run.first.head, s.q_begin + run.first.token), run.count,
                   run.pitch_in(q), dim, q.stride.feature},
                  to + at * pitch, pitch);
    for (Index i = 0; i < run.count; ++i)
      load_token<Isa>(p.q, read, s.q_batch, run[i].head, s.q_begin + run[i].token,
                      to + (at + i) * pitch);
  });
  const float scale = p.scale;  // a copy that the stores cannot alias
  for (Index i = 0, count = some.size(); i < count; ++i) scale_row<Isa>(to + i * pitch, dim, scale);
}

FOVEA_INLINE Index tile_floats(Index keys, Index dim) { return skewed(keys) * skewed(dim); }

// An empty tile in a `buffer` of tile_floats(capacity, dim).
inline FloatTile tile_in(float* buffer, bool by_feature, Index capacity, Index dim,
                         float* scales = nullptr) {
  return by_feature ? FloatTile{buffer, 1, skewed(capacity), scales}
                    : FloatTile{buffer, skewed(dim), 1, scales};
}

// The scales or zero points of a run, if they are given.
template <class Isa>
void read_side(const Tensor& t, Index head, const Run& run, float* to) {
  if (t.given)
    read_scalars<Isa>(t.dtype, address(t, run.page, head, run.slot), t.stride.token, run.count, to);
}

template <class Isa>
void dequantize_run(const Operand& x, Index head, const Run& run, const FloatTile& tile) {
  const Index dim = x.values.extent.feature;
  if (tile.feature_step == 1) {
    for (Index key = 0; key < run.count; ++key)
      dequantize_row<Isa>(tile.at(key), dim, scaling_of(x, run.page, head, run.slot + key));
    return;
  }
  for (Index key = 0; key < run.count; key += Isa::lanes) {
    float scales[max_lanes] = {};
    float zero_points[max_lanes] = {};
    const Run part{0, min(Isa::lanes, run.count - key), run.page, run.slot + key};
    read_side<Isa>(x.scales, head, part, scales);
    read_side<Isa>(x.zero_points, head, part, zero_points);
    for (Index d = 0; d < dim; ++d) {
      float* const codes = tile.at(key, d);
      Isa::store(codes, (Isa::load(codes) - Isa::load(zero_points)) * Isa::load(scales));
    }
  }
}

// Copies `keys` of one head to a `tile` with the tensor's own orientation. Both axes are padded
// with zeros to a multiple of max_columns, and a key-major tile's features to whole vectors.
template <class Isa>
FOVEA_NOINLINE void load_tile(const Operand& x, ReadLines read, const SlotMap& slots, Index head,
                              const Range& keys, bool finite_only, const FloatTile& tile) {
  const Tensor& t = x.values;
  const Index dim = t.extent.feature;
  const bool by_feature = tile.key_step == 1;
  const Index pitch = by_feature ? tile.feature_step : tile.key_step;
  const Index stored_pitch = bytes_of(t.dtype, by_feature ? t.stride.feature : t.stride.token);
  slots.for_each_run(keys, [&](const Run& run) {
    const FloatTile part = tile.from_key(run.key - keys.begin);
    const char* const first = address(t, run.page, head, run.slot);
    read(by_feature ? Lines{first, dim, stored_pitch, run.count, 1}
                    : Lines{first, run.count, stored_pitch, dim, t.stride.feature},
         part.data, pitch);
    if (x.scales.given) dequantize_run<Isa>(x, head, run, part);
  });
  const Index lines = by_feature ? dim : keys.size();
  const Index length = by_feature ? keys.size() : dim;
  const Index whole = by_feature ? round_up(length, max_columns) : padded(length);
  for (Index line = whole == length ? lines : 0; line < round_up(lines, max_columns); ++line) {
    const Index kept = line < lines ? length : 0;
    fill_zero(tile.data + line * pitch + kept, whole - kept);
  }
  for (Index line = 0; finite_only && line < lines; ++line)
    zero_non_finite(tile.data + line * pitch, length);
}

}  // namespace fovea::detail::FOVEA_ABI
