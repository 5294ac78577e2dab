// Keeps a hidden NaN or infinity in V out of the rows that cannot see it, for every kernel.
//
// A hidden key's weight is 0, but 0 * NaN is NaN. Checking each tile would slow every call, so the
// result is checked instead. If it is tainted, the kernel runs again and reads such values as
// zeros, which gives each row the bits that any finite value would. They are then added to the rows
// that do see them.
#pragma once

#include "fovea/attention/bias.hpp"
#include "fovea/attention/softmax.hpp"
#include "fovea/problem/visible_tiles.hpp"

namespace fovea::detail::FOVEA_ABI {

// A row whose scores hold a NaN is all NaN anyway.
template <class Isa>
FOVEA_NOINLINE bool is_tainted(const SoftmaxState& state) {
  if (all_finite<Isa>(state.accumulators, state.rows * state.pitch)) return false;
  for (Index row = 0; row < state.rows; ++row) {
    if (!is_nan(state.denominator[row]) && !all_finite<Isa>(state.accumulator(row), state.pitch))
      return true;
  }
  return false;
}

// No weight is needed: a NaN or an infinity stays what it is under any positive factor.
template <class Isa>
void add_non_finite(const Problem& p, const Task& task, ReadLines read, Index key,
                    const SoftmaxState& state) {
  const Run at = task.sequence.slots.locate(key, key + 1);
  for (Index first = 0; first < state.rows; first += task.rows.size()) {
    float value[max_head_dim];
    load_token<Isa>(p.v, read, at.page, task.row(first).head / p.group, at.slot, value);
    if (all_finite<Isa>(value, state.pitch)) continue;
    for (Index i = 0; i < state.pitch; ++i) value[i] = is_finite(value[i]) ? 0 : value[i];
    for (Index i = first; i < first + task.rows.size(); ++i) {
      float bias[1 + max_lanes];
      fill_bias<Isa>(p, task.sequence, task.row(i), {key, key + 1}, 0, bias);
      if (*bias != -infinity) blend_row<Isa>(state.accumulator(i), 1, value, 1, state.pitch);
    }
  }
}

// Calls attend(task, state) once, or twice if it must.
template <class Isa, class Attend>
FOVEA_INLINE void attend_guarded(const Problem& p, Task task, ReadLines read_v,
                                 const SoftmaxState& state, const Attend& attend) {
  attend(task, state);
  if (!is_tainted<Isa>(state)) return;
  task.finite_values = true;
  attend(task, state);
  for (VisibleTiles tiles(p, task); tiles.advance();) {
    const TileMask& mask = tiles.current();
    mask.for_each_stretch(mask.live, mask.keys, [&](const Range& keys) {
      for (Index key = keys.begin; key < keys.end; ++key)
        add_non_finite<Isa>(p, task, read_v, key, state);
    });
  }
}

}  // namespace fovea::detail::FOVEA_ABI
