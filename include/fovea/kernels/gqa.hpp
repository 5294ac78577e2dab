// Gqa: the fast GEMM form. The heads of a group are rows of one GEMM, the scale is its alpha, the
// softmax covers only a row's visible range, and the output is normalised instead of the weights.
#pragma once

#include "fovea/kernels/score_matrix.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class Math>
class GqaKernel {
 public:
  using Scores = ScoreMatrix<Isa>;
  static constexpr bool writes_weights = false;

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return Scores::template formats<K, V>(p);
  }

  static Index state_rows(const Shape& shape) { return Scores::state_rows(shape); }
  static Index scratch_bytes(const Shape& shape) { return Scores::scratch_bytes(shape); }

  static Blocking blocking(const Job& job, const Sequence& /*s*/) {
    return {job.problem.group, 1, Scores::max_rows, unsplit};
  }

  static void attend(const Problem& p, const Formats& formats, const Task& task, const State& state,
                     Arena arena) {
    Scores scores(p, formats, task, arena, p.scale);
    state.clear();
    for (Index i = 0; i < state.rows; ++i) {
      const Range visible = visible_columns(p, task.sequence, scores, i);
      float* const x = scores.row(i) + visible.begin;
      if (p.softcap != 0) cap_row<Isa, Math>(x, visible.size(), p.softcap);
      scores.add_bias(i);
      state.max[i] = row_max<Isa>(x, visible.size(), -infinity);
      state.sum[i] = exponentiate_row<Isa, Math>(x, visible.size(), shift_for(state.max[i]));
      fill_zero(scores.row(i), visible.begin);
      fill_zero(x + visible.size(), padded(scores.columns()) - visible.end);
    }
    scores.mix(state);
  }

 private:
  // Widened to whole vectors.
  static Range visible_columns(const Problem& p, const Sequence& s, const Scores& scores, Index i) {
    const Sight sight = visible_keys(p, s, {scores.token(i), scores.token(i) + 1});
    const Range keys = hull({0, sight.pinned}, sight.window);
    Range columns{0, 0};
    for (const auto& piece : scores) {
      const Range seen = intersect(keys, piece.cover.keys);
      if (!seen.empty())
        columns = hull(columns, {piece.column_of(seen.begin), piece.column_of(seen.end)});
    }
    return {round_down(columns.begin, max_lanes), padded(columns.end)};
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
