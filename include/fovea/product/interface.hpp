// A product is one way to compute qk (scores = Q K^T) or pv (accumulators += weights V) over one
// tile. Each is a struct in a kernel's micro/, which a rule in its choose.hpp names. It derives
// from Product, and has:
//
//   name           its operands' type and its instruction
//   multiply<N>    the product for N steps of rows, up to its tile's
//   any_size       optional, in Decode: it reads rows of 16 or more features without padding, and
//                  keys in fours. The other scores of a short block stay as they were
//   read<Isa, F>   optional, in Flash's qk: fills the tile with something other than f32 values
//   pack_queries   optional: turns scaled f32 queries, in place, into what `multiply` reads
//   pack_tile      optional, in Flash: the same for some keys of a key-major f32 tile
//   pack_weights   optional, in Decode: the same for a row of weights. Returns whether it left some
//                  in `rest`, times rest_gain, which were too small for it
#pragma once

#include "fovea/format/convert.hpp"
#include "fovea/problem/problem.hpp"
#include "fovea/product/prefetch.hpp"

namespace fovea::detail::FOVEA_ABI {

// data[feature][width], with a factor for the scores of each of those rows.
struct Queries {
  float* data;
  Index width;
  float* factors;
};

// f32 keys or values in scratch. Either step may be the unit one, so no layout needs a transpose.
struct FloatTile {
  float* data;
  Index key_step, feature_step;
  float* scales;  // room for those that pack_tile takes out

  FOVEA_INLINE float* at(Index key, Index feature = 0) const {
    return data + key * key_step + feature * feature_step;
  }
  FOVEA_INLINE FloatTile from_key(Index key) const {
    return {at(key), key_step, feature_step, scales};
  }
};

inline constexpr float rest_gain = 0x1p32F;

// How a task reads one of K and V, and the product that it has chosen for it.
template <class Operands>
struct Method {
  ProductInfo info;
  bool any_size;
  ReadLines read;
  void (*pack_queries)(const Queries& queries, Index dim, float scale);
  void (*pack_tile)(const FloatTile& tile, const Range& keys, Index dim);
  bool (*pack_weights)(float* weights, Index count, float* rest);
  void (*multiply[4])(const Operands& x, Prefetcher& ahead);  // for N = 1 to 4
};

// The defaults. Its innermost loop keeps the sums of `Rows` x `Columns` in registers, where a
// column is a key or a feature. It takes fewer rows in steps of `RowStep`.
template <int Rows, int Columns, int RowStep = 1>
struct Product {
  static constexpr int tile_rows = Rows, tile_columns = Columns, row_steps = Rows / RowStep;
  static constexpr bool any_size = false;
  static constexpr std::nullptr_t pack_queries = nullptr, pack_tile = nullptr,
                                  pack_weights = nullptr;
  template <class Isa, class F>
  static constexpr ReadLines read = read_lines<Isa, F>;
};

}  // namespace fovea::detail::FOVEA_ABI
