// The one definition of what a query adds to each score, and of which keys it cannot see.
#pragma once

#include "fovea/format/convert.hpp"
#include "fovea/problem/task.hpp"

namespace fovea::detail::FOVEA_ABI {

FOVEA_INLINE bool have_one_bias(const Problem& p, const RowRun& rows) {
  return !rows.of_tokens && !bias_varies_by_head(p);
}

template <class Isa>
void read_dense_bias(const Problem& p, const Sequence& s, const RowRun& rows, const Range& keys,
                     float* bias, Index pitch) {
  using Vec = VecOf<Isa>;
  const Tensor& mask = p.dense.values;
  const Index count = keys.size();
  for (Index r = 0; count % Isa::lanes != 0 && r < rows.count; ++r)
    Isa::store(bias + r * pitch + (count & -Isa::lanes), Isa::splat(0));
  s.slots.for_each_column_run(keys, [&](const Run& run) {
    const char* const first =
        address(mask, s.q_batch, rows.first.head, s.q_begin + rows.first.token, run.slot);
    reader_for<Isa, as_mask>(mask.dtype)(
        {first, rows.count, rows.pitch_in(mask), run.count, mask.stride.feature},
        bias + (run.key - keys.begin), pitch);
  });
  const Vec hidden = Isa::splat(-infinity);
  const Vec zero = Isa::splat(0);
  const Vec lowest = Isa::splat(least_finite);  // a finite entry never hides its key
  const bool is_boolean = mask.dtype == DType::boolean;
  if (!is_boolean && !p.mask_multipliers.given()) return;
  for (Index r = 0; r < rows.count; ++r, bias += pitch) {
    const Vec multiplier = Isa::splat(is_boolean ? 0 : p.mask_multipliers[rows[r].head]);
    for (Index i = 0; i < count; i += Isa::lanes) {
      const Vec x = Isa::load(bias + i);
      Isa::store(bias + i, is_boolean
                               ? Isa::if_less(zero, x * x, zero, hidden)
                               : Isa::if_less(x, lowest, x, Isa::max(lowest, x * multiplier)));
    }
  }
}

// The entry of a head's table for a key that is so far after the query.
template <class Isa>
FOVEA_NOINLINE float relative_bias_at(const Tensor& table, Index head, Index distance) {
  const Index reach = table.extent.feature / 2, entry = reach + clamp(distance, -reach, reach);
  float bias[max_lanes];
  read_scalars<Isa>(table.dtype, address(table, 0, head, 0, entry), 1, 1, bias);
  return bias[0];
}

// Keeps what is hidden so.
template <class Isa>
void add_relative_bias(const Tensor& table, Index head, Index position, const SlotMap& slots,
                       const Range& keys, float* bias) {
  float line[max_tile_keys + 2 * max_lanes];
  const Index reach = table.extent.feature / 2, count = keys.size();
  if (slots.is_in_order()) {
    const Index zero = position - keys.begin, near = clamp(zero - reach, 0, count),
                far = clamp(zero + reach + 1, 0, count);
    if (near > 0) fill_row<Isa>(line, near, relative_bias_at<Isa>(table, head, -reach));
    if (near < far)
      read_scalars<Isa>(table.dtype, address(table, 0, head, 0, reach + near - zero),
                        table.stride.feature, far - near, line + near);
    fill_row<Isa>(line + far, padded(count) - far,
                  far < count ? relative_bias_at<Isa>(table, head, reach) : 0);
  } else {
    fill_row<Isa>(line, padded(count), 0);
    for (Index i = 0; i < count; ++i)
      line[i] = relative_bias_at<Isa>(
          table, head, clamp(slots.position(keys.begin + i), -1, max_position) - position);
  }
  for (Index i = 0; i < count; i += Isa::lanes) {
    const VecOf<Isa> x = Isa::load(bias + i);
    Isa::store(bias + i, Isa::if_less(x, Isa::splat(least_finite), x, x + Isa::load(line + i)));
  }
}

// What the table adds to a row's scores in a stretch of full blocks, all beyond its reach.
template <class Isa>
float far_bias(const Problem& p, const Sequence& s, const Row& row, const Range& keys) {
  return relative_bias_at<Isa>(p.relative_bias, row.head,
                               keys.begin - position_of(p, s, row.token));
}

// For keys that are numbered by position.
template <class Isa>
void add_rules_in_order(const VisibleRange& visible, Index position, float slope, const Range& keys,
                        float* bias) {
  using Vec = VecOf<Isa>;
  if (slope == 0 && visible.window.begin <= keys.begin && keys.end <= visible.window.end) return;
  const auto bound = [&](Index key) FOVEA_LAMBDA {
    return Isa::splat(static_cast<float>(clamp(key - keys.begin, 0, keys.size())));
  };
  const Vec pinned = bound(visible.pinned);
  const Vec begin = bound(visible.window.begin);
  const Vec end = bound(visible.window.end);
  const Vec hidden = Isa::splat(-infinity);
  const Vec query = Isa::splat(static_cast<float>(position - keys.begin));
  Vec key = lane_numbers<Isa>();
  for (Index i = 0; i < keys.size(); i += Isa::lanes, key = key + Isa::splat(Isa::lanes)) {
    Vec x = Isa::load(bias + i);
    if (slope != 0) x = Isa::fma(Isa::max(query - key, key - query), Isa::splat(-slope), x);
    const Vec in_window = Isa::if_less(key, begin, hidden, Isa::if_less(key, end, x, hidden));
    Isa::store(bias + i, Isa::if_less(key, pinned, x, in_window));
  }
}

// For keys that are numbered otherwise.
inline void add_rules_unordered(const VisibleRange& visible, Index position, float slope,
                                const SlotMap& slots, const Range& keys, float* bias) {
  for (Index key = keys.begin; key < keys.end; ++key, ++bias) {
    const Index at = slots.position(key);
    if (!visible.sees(at)) {
      *bias = -infinity;
    } else if (slope != 0) {
      *bias -= slope * static_cast<float>(max(position - at, at - position));
    }
  }
}

// bias[row * pitch + i] is what key keys.begin + i adds to the row's score, or -inf if it is
// hidden. Each row's is followed by `beyond`, up to a multiple of max_lanes.
template <class Isa>
FOVEA_NOINLINE void fill_bias(const Problem& p, const Sequence& s, const RowRun& rows,
                              const Range& keys, float beyond, float* bias, Index pitch = 0) {
  const Index count = keys.size();
  const bool is_dense = p.dense.values.given;
  const bool has_rules = !shows_all(p.mask) || p.alibi_slopes.given() || !s.slots.is_in_order();
  if (is_dense) read_dense_bias<Isa>(p, s, rows, keys, bias, pitch);
  for (Index r = 0; r < rows.count; ++r, bias += pitch) {
    if (!is_dense) fill_row<Isa>(bias, count, 0);
    if (p.relative_bias.given)
      add_relative_bias<Isa>(p.relative_bias, rows[r].head, position_of(p, s, rows[r].token),
                             s.slots, keys, bias);
    if (has_rules) {
      const Index position = position_of(p, s, rows[r].token);
      const VisibleRange visible = visible_range(p.mask, position, s.kv_len);
      const float slope = p.alibi_slopes.given() ? p.alibi_slopes[rows[r].head] : 0;
      if (s.slots.is_in_order()) {
        add_rules_in_order<Isa>(visible, position, slope, keys, bias);
      } else {
        add_rules_unordered(visible, position, slope, s.slots, keys, bias);
      }
    }
    if (count % max_lanes != 0) fill_row<Isa>(bias + count, max_lanes, beyond);
  }
}

// Calls visit(key) for each key of the live blocks, `within` a range, that none of the rows sees.
template <class Isa, class Visit>
FOVEA_NOINLINE void for_each_unseen(const Problem& p, const Task& task, const TileMask& mask,
                                    const Range& within, const Visit& visit) {
  mask.for_each_stretch(mask.partial(), within, [&](const Range& keys) {
    float seen[max_tile_keys], bias[max_tile_keys + max_lanes];
    fill_row<Isa>(seen, keys.size(), 0);
    for (Index i = 0, token = -1; i < task.row_count(); ++i) {
      const Row row = task.row(i);
      if (row.token == token && !bias_varies_by_head(p)) continue;
      token = row.token;
      fill_bias<Isa>(p, task.sequence, {row}, keys, 0, bias);
      for (Index j = 0; j < keys.size(); j += Isa::lanes)
        Isa::store(seen + j, Isa::if_less(Isa::load(bias + j), Isa::splat(least_finite),
                                          Isa::load(seen + j), Isa::splat(1)));
    }
    for (Index j = 0; j < keys.size(); ++j) {
      if (seen[j] == 0) visit(keys.begin + j);
    }
  });
}

}  // namespace fovea::detail::FOVEA_ABI
