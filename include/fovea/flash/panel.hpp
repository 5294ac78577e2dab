// What Flash's products share. Query rows lie in the vector lanes, so a panel of them is
// [depth][rows], K and V are broadcast, and the softmax has no step across lanes.
#pragma once

#include "fovea/isa/transpose.hpp"
#include "fovea/product/load.hpp"

namespace fovea::detail::FOVEA_ABI {

// Some consecutive rows of a task.
struct Panel {
  Range rows;
  Index offset;  // of its first row in the task
  Index width;   // its rows, rounded up to whole vectors
};

// The keys of a tile that a panel computes, counted from the tile's first: a few stretches, with
// holes between them.
struct Stretches {
  static constexpr int capacity = 4;

  Range at[capacity];
  int size;

  FOVEA_INLINE const Range* begin() const { return at; }
  FOVEA_INLINE const Range* end() const { return at + size; }
};

// data[key][width]
struct PanelScores {
  float* data;
  Index width;
  Stretches keys;
};

struct PanelOperands {
  FloatTile tile;
  Index dim;
  PanelScores scores;
  float* features;       // [feature][width]: the queries in qk, and the accumulators in pv
  const float* factors;  // of pack_queries
  float* scratch;        // as large as the scores
};

// Calls visit(index in the panel, vector) with the transpose of a line for each of its rows, and
// with the last row again in spare lanes. make(rows, lines) finds those of some rows of the task.
template <class Isa, class Make, class Visit>
FOVEA_INLINE void transpose_rows(const Panel& panel, Index length, const Make& make,
                                 const Visit& visit) {
  for (Index first = 0, width = panel.width; first < width; first += Isa::lanes) {
    const float* lines[max_lanes];
    const Index count = min(panel.rows.size() - first, Isa::lanes);
    make(Range{panel.offset + first, panel.offset + first + count}, +lines);
    for (Index i = count; i < Isa::lanes; ++i) lines[i] = lines[count - 1];
    for_each_column<Isa>([&](int i) FOVEA_LAMBDA { return lines[i]; }, length,
                         [&](Index i, VecOf<Isa> x) FOVEA_LAMBDA { visit(i * width + first, x); });
  }
}

}  // namespace fovea::detail::FOVEA_ABI
