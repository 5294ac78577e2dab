// Keeps NaN and infinities out of the rows that should have none, for every kernel.
//
// A hidden key's weight is 0, but 0 * NaN is NaN. And a sum of large values can overflow although
// their mean would not. Checking each tile would slow every call, so the result is checked instead.
// While it is tainted, the kernel runs again in the next of these ways, none of which changes a bit
// of a row that was right:
//
//   1. without the values that no row sees, as in freed cells. A worker then starts this way.
//   2. with zeros for NaN and infinities, which are afterwards added to the rows that see them.
//   3. with smaller weights in the rows that are tainted even then, and so have overflowed.
#pragma once

#include "fovea/problem/visible_tiles.hpp"
#include "fovea/product/load.hpp"
#include "fovea/softmax/bias.hpp"
#include "fovea/softmax/state.hpp"

namespace fovea::detail::FOVEA_ABI {

// A row whose scores hold a NaN is all NaN anyway.
template <class Isa>
FOVEA_NOINLINE bool is_tainted(const SoftmaxState& state) {
  constexpr float margin = 512;  // so that no merge of a row's splits overflows either
  if (all_finite<Isa>(state.accumulators, state.rows * state.pitch, margin)) return false;
  for (Index row = 0; row < state.rows; ++row) {
    if (!is_nan(state.denominator[row]) &&
        !all_finite<Isa>(state.accumulator(row), state.pitch, margin))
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
      fill_bias<Isa>(p, task.sequence, {task.row(i)}, {key, key + 1}, 0, bias);
      if (*bias != -infinity) blend_row<Isa>(state.accumulator(i), 1, value, 1, state.pitch);
    }
  }
}

// Calls attend(task, state) once, or up to four times if it must. It starts from `usual`.
template <class Isa, class Attend>
FOVEA_INLINE void attend_guarded(const Problem& p, Task task, ReadLines read_v, SoftmaxState state,
                                 Values& usual, const Attend& attend) {
  fill_row<Isa>(state.factor, state.rows, 1);
  for (task.values = usual; task.values != Values::finite;) {
    attend(task, state);
    if (!is_tainted<Isa>(state)) {
      usual = task.values;
      return;
    }
    task.values = task.values == Values::all ? Values::seen : Values::finite;
  }
  attend(task, state);
  for (Index row = 0; row < state.rows; ++row) {
    if (!is_tainted<Isa>(state.slice({row, row + 1}))) continue;
    state.factor[row] = shrink_factor;
    state.shrinks = true;
  }
  if (state.shrinks) attend(task, state);
  for (VisibleTiles tiles(p, task); tiles.advance();) {
    const TileMask& mask = tiles.current();
    mask.for_each_stretch(mask.live, mask.keys, [&](const Range& keys) {
      for (Index key = keys.begin; key < keys.end; ++key)
        add_non_finite<Isa>(p, task, read_v, key, state);
    });
  }
}

}  // namespace fovea::detail::FOVEA_ABI
