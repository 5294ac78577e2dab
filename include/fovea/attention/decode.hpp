// Decode: the unfused kernel, for one or a few tokens.
//
// Scores, softmax and weighted sum are separate passes over some keys of the cache, in place.
// The rows of a KV head share each load.
#pragma once

#include "fovea/attention/modifiers.hpp"
#include "fovea/attention/softmax.hpp"
#include "fovea/products/streamed_products.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
FOVEA_NOINLINE void decode(const Problem& p, const Task& task, StreamedProducts<Isa>& products,
                           const SoftmaxState& state) {
  state.clear<Isa>();
  for (VisibleTiles tiles(p, task); tiles.advance();) {  // a hidden block is never loaded
    products.load(tiles, task.finite_values);
    while (products.advance()) {
      float rescale[StreamedProducts<Isa>::most_rows];
      const RowScores scores = products.qk();
      modify<Isa>(p, task, products.mask(), scores);
      update_softmax<Isa>(state, scores, rescale);
      products.pv(scores, rescale, state.accumulators);
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
