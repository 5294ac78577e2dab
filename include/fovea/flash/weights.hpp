// Flash's second pass, for the weights: qk again, now that each row's softmax is known.
#pragma once

#include "fovea/flash/scores.hpp"
#include "fovea/flash/tiles.hpp"
#include "fovea/softmax/weights.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
struct PanelWeights {
  static constexpr Index pitch = FlashTiles<Isa>::tile_keys + max_lanes;

  void cap() const { detail::cap<Isa>(scores, p.softcap); }
  void add_bias() const { detail::add_bias<Isa>(p, task, panel, mask, scores); }

  // Also adds them up over the rows.
  void to_weights() const {
    const Index width = scores.width;
    const float* const shifts = state.max + panel.offset;
    const float* const factors = state.denominator + panel.offset;
    for (const Range keys : scores.keys) {
      float sums[pitch];
      for (Index first = keys.begin; first < keys.end; first += Isa::lanes) {
        auto totals = Vectors<Isa, Isa::lanes>::filled(0);
        for (Index row = 0; row < width; row += Isa::lanes) {
          const VecOf<Isa> shift = Isa::load(shifts + row), factor = Isa::load(factors + row);
          float* const x = scores.data + first * width + row;
          FOVEA_UNROLLED (i, Isa::lanes) {
            const VecOf<Isa> weight =
                Isa::opaque(weight_of<Isa>(Isa::load(x + i * width), shift, factor));
            Isa::store(x + i * width, weight);
            totals[i] = totals[i] + weight;
          }
        }
        Isa::store(sums + (first - keys.begin), reduce_each<Add>(totals)[0]);
      }
      if (p.key_mass.given)
        add_key_mass<Isa>(p, task.sequence, task.groups.begin, in_sequence(keys), sums);
    }
  }

  void write() const {
    for (const Range keys : scores.keys) {
      for (Index first = 0; first < panel.rows.size(); first += Isa::lanes) {
        float lines[Isa::lanes * pitch];
        const Index rows = min(panel.rows.size() - first, Isa::lanes);
        transpose_lines<Isa>(scores.data + keys.begin * scores.width + first, scores.width,
                             keys.size(), rows, lines, pitch);
        for (Index i = 0; i < rows; ++i)
          WeightsRow<Isa>(p, task.sequence, task.row(panel.offset + first + i))
              .write(in_sequence(keys), lines + i * pitch);
      }
    }
  }

  Range in_sequence(const Range& keys) const {
    return {mask.origin + keys.begin, mask.origin + keys.end};
  }

  const Problem& p;
  const Task& task;
  const SoftmaxState& state;
  const Panel& panel;
  const TileMask& mask;
  PanelScores scores;
};

// Later panels come first, as later row blocks do. So a key's mass does not depend on their size.
template <class Isa>
FOVEA_NOINLINE void weigh(const Problem& p, const Task& task, FlashTiles<Isa>& products,
                          const SoftmaxState& state) {
  for (VisibleTiles tiles(p, task); tiles.advance();) {
    products.load(tiles);
    for (Index index = products.panels(); index-- > 0;) {
      const Panel panel = products.panel(index);
      const TileMask mask = tiles.mask_for(panel.rows);
      if (mask.live != 0)
        weigh_scores(p, PanelWeights<Isa>{p, task, state, panel, mask, products.qk(panel, mask)});
    }
  }
}

}  // namespace fovea::detail::FOVEA_ABI
