// From the scores of Decode's rows to their weights.
#pragma once

#include "fovea/decode/operands.hpp"
#include "fovea/softmax/modify.hpp"
#include "fovea/softmax/update.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
FOVEA_INLINE void cap(const RowScores& scores, float softcap) {
  for (Index i = 0; i < scores.rows; ++i) cap_row<Isa>(scores.row(i), scores.keys, softcap);
}

// The scores of all the task's rows, with the tile's live blocks side by side.
template <class Isa>
FOVEA_INLINE void add_bias(const Problem& p, const Task& task, const TileMask& mask,
                           const RowScores& scores) {
  mask.for_each_stretch(mask.partial(), {0, task.sequence.key_count}, [&](const Range& keys) {
    constexpr Index room = max_tile_keys + max_lanes;
    alignas(cache_line) float bias[room];
    const Index count = padded(keys.size()), pitch = count + max_lanes;
    const auto add = [&](const RowRun& run, Index at) {
      const bool alike = have_one_bias(p, run);
      for (Index first = 0, step = alike ? run.count : room / pitch; first < run.count;
           first += step) {
        const Index rows = min(step, run.count - first);
        fill_bias<Isa>(p, task.sequence, {run[first], alike ? 1 : rows, run.of_tokens}, keys,
                       -infinity, bias, pitch);
        float* const x = scores.row(at + first) + mask.live_before(keys.begin);
        for (Index i = 0; i < rows; ++i)
          bias_row<Isa>(x + i * score_pitch, bias + (alike ? 0 : i * pitch), count);
      }
    };
    if (bias_is_shared(p)) return add({task.row(0), scores.rows}, 0);  // the first stands for all
    task.for_each_run({0, scores.rows}, add);
  });
  const Blocks beyond_reach = p.relative_bias.given ? mask.live & mask.full : 0;
  mask.for_each_stretch(beyond_reach, {0, task.sequence.key_count}, [&](const Range& keys) {
    for (Index i = 0; i < scores.rows; ++i) {
      const VecOf<Isa> bias = Isa::splat(far_bias<Isa>(p, task.sequence, task.row(i), keys));
      float* const x = scores.row(i) + mask.live_before(keys.begin);
      for (Index j = 0; j < keys.size(); j += Isa::lanes) add_bias<Isa>(x + j, bias);
    }
  });
}

// Whether a row goes alone changes no bit.
template <class Isa>
FOVEA_NOINLINE void update_softmax(const SoftmaxState& state, const RowScores& scores) {
  Index row = 0;
  for (; row + 4 <= scores.rows; row += 4)
    update_rows<Isa>(state.slice({row, row + 4}),
                     KeysInLanes<Isa, 4, score_pitch>{scores.row(row), scores.keys});
  for (; row < scores.rows; ++row)
    update_rows<Isa>(state.slice({row, row + 1}),
                     KeysInLanes<Isa, 1>{scores.row(row), scores.keys});
  for (row = 0; state.shrinks && row < scores.rows; ++row)
    scale_row<Isa>(scores.row(row), scores.keys, state.factor[row]);
}

}  // namespace fovea::detail::FOVEA_ABI
