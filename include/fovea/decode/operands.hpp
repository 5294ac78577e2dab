// What Decode's products work on. They read the cache in place, for up to four query rows a load.
#pragma once

#include "fovea/product/interface.hpp"

namespace fovea::detail::FOVEA_ABI {

// Constants, so that one register addresses all of a micro-kernel's rows. Each starts 5 or 9 lines
// further round the sets of the L1 cache than the last, so that their used parts hardly meet there.
inline constexpr Index score_pitch = max_tile_keys + 80, query_pitch = max_head_dim + 144;

// data[row][score_pitch]
struct RowScores {
  float* data;
  Index rows, keys;

  FOVEA_INLINE float* row(Index i) const { return data + i * score_pitch; }
};

// A piece has up to this many keys, or if the tensor is feature-major this many features.
inline constexpr Index piece_keys = 64, piece_features = max_lanes;

// A piece of a tile, of one head. Its live blocks lie side by side, and a short one is filled up
// with hidden keys. A format with token scales is read as bare codes.
struct PieceOperands {
  const char* data;
  const Index* keys;    // key i is at data + keys[i]. The first piece_keys may always be read
  Index feature_pitch;  // in bytes, if the tensor is feature-major
  Index count, dim;

  float* scores;    // [row][score_pitch]
  float* features;  // [row][pitch]: the queries in qk, and the accumulators in pv
  Index pitch;
  bool continues;  // qk adds to the scores of earlier features
  char* scratch;   // of piece_scratch_bytes, for what a small stack has no room for
};

inline constexpr Index piece_scratch_bytes = Index{40} * 1024;

// The values that are to be read as zeros.
struct Filter {
  const bool* unseen;  // if not null, those of these live keys
  ReadLines read;      // if not null, it reads the tensor, and those that are not finite
};

// For a loop that reads `Values` values of the cache in each step.
template <class Isa, class F, Index Values, int Level = into_l2>
FOVEA_INLINE auto look_ahead(Prefetcher& ahead) {
  constexpr Index bytes = ceil_div(bytes_in<F>(Values * quant_block), quant_block);
  // Nibbles, and bytes that become floats, are not bound by memory.
  constexpr bool from_memory = !F::has_codes || (Level == into_l1 && F::most_code == INT8_MAX);
  constexpr bool scouts = Isa::Tuning::scouts_pages && from_memory;
  constexpr int level = scouts ? into_l1 : Level;
  return Lookahead<ceil_div(bytes, 2 * cache_line), level, scouts>(ahead, bytes);
}

}  // namespace fovea::detail::FOVEA_ABI
