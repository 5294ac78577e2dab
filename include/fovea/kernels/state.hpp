// The softmax state that every kernel produces: how two of them merge, and how one becomes output.
#pragma once

#include "fovea/kernels/arena.hpp"
#include "fovea/plan/tasks.hpp"
#include "fovea/simd/convert.hpp"
#include "fovea/simd/rows.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// For each row of a task, over the keys so far: the largest score, the sum of exp(score - max), and
// the values weighted by the same terms. A row that has seen nothing is (-inf, 0, zeros).
struct State {
  State(Arena& arena, Index row_count, Index value_dim)
      : rows(row_count),
        pitch(padded(value_dim)),
        max(arena.take<float>(rows)),
        sum(arena.take<float>(rows)),
        values(arena.take<float>(rows * pitch)) {}

  FOVEA_NOINLINE static Index bytes(Index row_count, Index value_dim) {
    Arena arena;
    static_cast<void>(State(arena, row_count, value_dim));
    return arena.used();
  }

  FOVEA_INLINE float* row(Index index) const { return values + index * pitch; }

  void clear() const {
    fill(max, rows, -infinity);
    fill_zero(sum, rows);
    fill_zero(values, rows * pitch);
  }

  Index rows, pitch;
  float *max, *sum, *values;
};

// The bytes of partial states that one worker may hold for the merge phase.
inline constexpr Index spill_budget = Index{512} * 1024;

inline Index most_splits(Index rows, Index value_dim) {
  return min(max_splits, 1 + spill_budget / State::bytes(rows, value_dim));
}

// The factors that bring two sums onto one maximum.
struct Rescaling {
  float max, first, second;
};

template <class Isa>
FOVEA_INLINE Rescaling rescaling_of(float first_max, float second_max) {
  const float top = first_max < second_max ? second_max : first_max;
  return {top, exp_of<Isa>(first_max - shift_for(top)), exp_of<Isa>(second_max - shift_for(top))};
}

// Merges the state of later keys into `total`. Not inlined, so that both phases round alike.
template <class Isa>
FOVEA_NOINLINE void fold(const State& total, const State& later) {
  for (Index row = 0; row < total.rows; ++row) {
    const Rescaling r = rescaling_of<Isa>(total.max[row], later.max[row]);
    total.max[row] = r.max;
    total.sum[row] = total.sum[row] * r.first + later.sum[row] * r.second;
    blend_row<Isa>(total.row(row), r.first, later.row(row), r.second, total.pitch);
  }
}

// Adds the sink, normalises, and writes the output and the log-sum-exp.
template <class Isa>
FOVEA_NOINLINE void write_output(const Problem& p, const Task& task, const State& state) {
  const Sequence& s = task.sequence;
  Index index = 0;
  for (Index g = task.groups.begin; g < task.groups.end; ++g) {
    for (Index row = task.rows.begin; row < task.rows.end; ++row, ++index) {
      const Index head = task.head(g, row);
      const Index token = s.q_begin + task.token(row);
      Rescaling r{state.max[index], 1, 0};
      if (p.sinks.given()) r = rescaling_of<Isa>(r.max, p.sinks[head]);
      const float sum = state.sum[index] * r.first + r.second;
      scale_row<Isa>(state.row(index), p.shape.value_dim, sum == 0 ? 0 : r.first / sum);
      write_scalars<Isa>(state.row(index), p.shape.value_dim, p.out.dtype,
                         address(p.out, s.q_batch, head, token), p.out.stride.feature);
      if (p.lse.given) {
        element<float>(p.lse, s.q_batch, head, token) =
            sum == 0 ? -infinity : r.max + __builtin_logf(sum);
      }
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
