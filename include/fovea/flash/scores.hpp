// From a panel's scores to its weights.
#pragma once

#include "fovea/flash/panel.hpp"
#include "fovea/softmax/modify.hpp"
#include "fovea/softmax/update.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
FOVEA_INLINE void cap(const PanelScores& scores, float softcap) {
  for (const Range own : scores.keys)
    cap_row<Isa>(scores.data + own.begin * scores.width, own.size() * scores.width, softcap);
}

// `x` has the scores of these keys.
template <class Isa>
FOVEA_INLINE void add_bias(const Problem& p, const Task& task, const Panel& panel,
                           const Range& keys, float* x) {
  constexpr Index pitch = Isa::Tuning::flash_tile_keys + max_lanes;
  alignas(cache_line) float bias[Isa::lanes * pitch];
  if (bias_is_shared(p)) {
    fill_bias<Isa>(p, task.sequence, {task.row(0)}, keys, 0, bias);
    for (Index key = 0, count = keys.size(), width = panel.width; key < count; ++key) {
      for (Index i = 0; i < width; i += Isa::lanes)
        add_bias<Isa>(x + key * width + i, Isa::splat(bias[key]));
    }
    return;
  }
  const auto make = [&](const Range& rows, const float** lines) {
    task.for_each_run(rows, [&](const RowRun& run, Index at) {
      const bool alike = have_one_bias(p, run);
      fill_bias<Isa>(p, task.sequence, alike ? RowRun{run.first} : run, keys, 0, bias + at * pitch,
                     pitch);
      for (Index i = 0; i < run.count; ++i) lines[at + i] = bias + (alike ? at : at + i) * pitch;
    });
  };
  transpose_rows<Isa>(panel, keys.size(), make, [x](Index i, VecOf<Isa> column) FOVEA_LAMBDA {
    add_bias<Isa>(x + i, column);
  });
}

// A panel's scores lie at their keys' places in the tile.
template <class Isa>
FOVEA_NOINLINE void add_bias(const Problem& p, const Task& task, const Panel& panel,
                             const TileMask& mask, const PanelScores& scores) {
  for (const Range own : scores.keys) {
    const Range within{mask.origin + own.begin, mask.origin + own.end};
    mask.for_each_stretch(mask.partial(), within, [&](const Range& keys) {
      add_bias<Isa>(p, task, panel, keys, scores.data + (keys.begin - mask.origin) * scores.width);
    });
    const Blocks beyond_reach = p.relative_bias.given ? mask.live & mask.full : 0;
    mask.for_each_stretch(beyond_reach, within, [&](const Range& keys) {
      float* const x = scores.data + (keys.begin - mask.origin) * scores.width;
      for (Index first = 0; first < scores.width; first += Isa::lanes) {
        float far[max_lanes];
        for (Index i = 0; i < Isa::lanes; ++i) {  // spare lanes repeat the last row
          const Row row = task.row(panel.offset + min(first + i, panel.rows.size() - 1));
          far[i] = far_bias<Isa>(p, task.sequence, row, keys);
        }
        const VecOf<Isa> bias = Isa::load(far);
        for (Index i = first, end = keys.size() * scores.width, step = scores.width; i < end;
             i += step)
          add_bias<Isa>(x + i, bias);
      }
    });
  }
}

// One vector of a panel's rows, four keys at a time. Its accumulators are laid out alike.
template <class Isa>
struct RowsInLanes {
  using Four = Vectors<Isa, 4>;
  static constexpr int abreast = 4, rows = Isa::lanes;

  template <class Visit>
  FOVEA_INLINE void for_each(const Visit& visit) const {
    for (const Range keys : stretches) {
      for (Index key = keys.begin; key < keys.end; key += abreast) visit(data + key * apart);
    }
  }
  template <template <class> class Combine>
  FOVEA_INLINE static VecOf<Isa> combine(const Four& x) {
    return Combine<Isa>::of(Combine<Isa>::of(x[0], x[1]), Combine<Isa>::of(x[2], x[3]));
  }
  FOVEA_INLINE static Four spread(VecOf<Isa> x) { return {{x, x, x, x}}; }
  FOVEA_INLINE void rescale(const SoftmaxState& state, VecOf<Isa> factor) const {
    for (Index i = 0, end = state.pitch * apart; i < end; i += apart)
      Isa::store(accumulators + i, Isa::load(accumulators + i) * factor);
  }

  float *data, *accumulators;
  Index apart;
  const Stretches& stretches;
};

// `state` starts at the panel's first row. The weights are followed by zeros up to a multiple of 4.
template <class Isa>
FOVEA_NOINLINE void update_softmax(const SoftmaxState& state, const PanelScores& scores,
                                   float* accumulators) {
  const Index end = (scores.keys.end() - 1)->end;
  fill_row<Isa>(scores.data + end * scores.width, (-end & 3) * scores.width, -infinity);
  for (Index row = 0; row < scores.width; row += Isa::lanes)
    update_rows<Isa>(
        state.slice({row, state.rows}),
        RowsInLanes<Isa>{scores.data + row, accumulators + row, scores.width, scores.keys});
  for (Index i = 0; state.shrinks && i < end * scores.width; i += Isa::lanes)
    Isa::store(scores.data + i,
               Isa::load(scores.data + i) * Isa::load(state.factor + i % scores.width));
}

}  // namespace fovea::detail::FOVEA_ABI
