// Gemm: the textbook form, one head at a time. GEMM, scale, mask, three-pass softmax, GEMM.
// It is the one kernel that holds whole rows of normalised weights, so it can return them.
#pragma once

#include "fovea/kernels/score_matrix.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class Math>
class GemmKernel {
 public:
  using Scores = ScoreMatrix<Isa>;
  static constexpr bool writes_weights = true;

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return Scores::template formats<K, V>(p);
  }

  static Index state_rows(const Shape& shape) { return Scores::state_rows(shape); }
  static Index scratch_bytes(const Shape& shape) { return Scores::scratch_bytes(shape); }

  static Blocking blocking(const Job& /*job*/, const Sequence& /*s*/) {
    return {1, 1, Scores::max_rows, unsplit};
  }

  static void attend(const Problem& p, const Formats& formats, const Task& task, const State& state,
                     Arena arena) {
    Scores scores(p, formats, task, arena, 1);
    const Index count = padded(scores.columns());
    state.clear();
    for (Index i = 0; i < state.rows; ++i) {
      float* const x = scores.row(i);
      const auto report = [&](WeightsStage stage, float factor = 1) {
        if (p.weights.given && p.weights_stage == stage)
          write_weights(p, task.sequence, scores, i, factor);
      };
      scale_row<Isa>(x, count, p.scale);
      report(WeightsStage::scaled);
      if (p.softcap != 0) cap_row<Isa, Math>(x, count, p.softcap);
      report(WeightsStage::capped);
      scores.add_bias(i);
      report(WeightsStage::masked);

      const float top = row_max<Isa>(x, count, -infinity);
      const float sum = exponentiate_row<Isa, Math>(x, count, shift_for(top));
      if (sum != 0) {
        scale_row<Isa>(x, count, 1 / sum);
        state.max[i] = top + __builtin_logf(sum);
        state.sum[i] = 1;
      }
      report(WeightsStage::softmax,
             p.sinks.given() ? share_of_keys(state.max[i], p.sinks[scores.head(i)]) : 1);
    }
    scores.mix(state);
  }

 private:
  // What the sink leaves of the softmax.
  static float share_of_keys(float log_sum, float sink) {
    const Rescaling r = rescaling_of<Isa>(log_sum, sink);
    return r.first == 0 ? 0 : r.first / (r.first + r.second);
  }

  // Columns that were skipped, or that hold no key, get what a hidden key gets.
  static void write_weights(const Problem& p, const Sequence& s, const Scores& scores, Index i,
                            float factor) {
    const Tensor& to = p.weights;
    char* const row = address(to, s.q_batch, scores.head(i), s.q_begin + scores.token(i));
    float line[max_tile_keys];
    const auto write = [&](Index column, Index count) {
      write_scalars<Isa>(line, count, to.dtype,
                         row + bytes_of(to.dtype, column * to.stride.feature), to.stride.feature);
    };
    const float no_key = p.weights_stage == WeightsStage::softmax ? 0 : -infinity;
    fill(line, max_tile_keys, no_key);
    for (Index column = 0; column < to.extent.feature; column += max_tile_keys) {
      write(column, min(max_tile_keys, to.extent.feature - column));
    }
    // In key order, so that on a ring the newest key of a slot is written last.
    for (const auto& piece : scores) {
      s.slots.for_each_column_run(piece.cover.keys, [&](const Run& run) {
        const float* const from = scores.row(i) + piece.column_of(run.key);
        for (Index j = 0; j < run.count; ++j) {
          const Index position = s.slots.position(run.key + j);
          line[j] = position >= 0 && position < s.kv_len ? from[j] * factor : no_key;
        }
        write(run.slot, run.count);
      });
    }
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
