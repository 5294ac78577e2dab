// The sizes that suit each instruction set. An ISA's table overrides what differs from the first.
#pragma once

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail {

struct BaseTuning {
  // The vectors of rows in a panel of Flash, and the sums that its products keep in registers. 8
  // leave half of 16 registers for the products that an ISA without FMA needs.
  static constexpr int panel_vectors = 2, fma_sums = 8, dot_sums = 8;
  // A panel's scores stay in L1 beside its queries.
  static constexpr Index flash_tile_keys = 128;
  // Of K and V together. Above it a tile is halved, or it and the next push the rows out of L2.
  static constexpr Index whole_tile_features = 640;
  // A row block's queries and accumulators, with a tile each of K and V, fit a 512 KiB L2.
  static constexpr Index flash_block_bytes = Index{288} * 1024;
  // Panels in a block, whatever that allows: to repay converting a tile, and so that its queries
  // and its output can be prefetched into L2.
  static constexpr Index least_panels = 3, most_panels = 8;

  // Sums that Decode's micro-kernels keep in registers: 8 or 16.
  static constexpr int decode_sums = 8;
  // Of K, in a pass for up to four rows. Less costs more in softmax updates; more leaves L1.
  static constexpr Index decode_pass_bytes = 16384;
  static constexpr Index lone_row_pass_bytes = 16384;  // for one row, which memory alone binds
  // Of a piece, with all its heads. Twice that, with the lead of the prefetches, falls out of L2.
  static constexpr Index decode_piece_bytes = Index{36} * 1024;
  static constexpr bool scouts_pages = false;  // see product/prefetch.hpp
  static constexpr bool shares_words = false;  // two dots take one broadcast, and not a load each
  // Rows that share each pass of Decode over the cache. Their queries and accumulators fit L1.
  static constexpr Index decode_rows = 32;
  static constexpr Index decode_task_rows = 64;  // of all the heads that are walked together
  static constexpr Index paged_heads = 4;  // of a small page: fewer stream badly, more leave L2
  // A split has at least this many rows x keys a head, so that its merge costs a few percent.
  static constexpr Index decode_split_pairs = 1024;
  // What converting a tile costs Flash, in rows of work, and Decode's time a row, in % of Flash's.
  static constexpr Index flash_overhead_rows = 7;
  static constexpr Index decode_row_percent = 175, unpacking_row_percent = 175;
  static constexpr Index token_major_row_percent = 175;

  // Rows of scores that Gemm and Gqa hold: enough to repay Eigen's packing.
  static constexpr Index gemm_rows = 128;
};

struct Avx2Tuning : BaseTuning {
  // 12 sums, 3 vectors and 1 broadcast fill the registers. An integer dot needs some for products.
  static constexpr int panel_vectors = 3, fma_sums = 12, dot_sums = 6;
  static constexpr Index decode_row_percent = 133;  // converting f16 is nearly free
};

struct Avx512Tuning : BaseTuning {
  // 24 sums, at 11 loads per 24 FMAs.
  static constexpr int panel_vectors = 3, fma_sums = 24, dot_sums = 24;
  static constexpr Index decode_row_percent = 133;
  static constexpr int decode_sums = 16;
  static constexpr Index lone_row_pass_bytes = 24576;
};

// Measured on Ice Lake. Scouts gain a fifth in f16 and f32, and shared words a twentieth in q4_0.
struct IntelAvx512Tuning : Avx512Tuning {
  static constexpr bool scouts_pages = true, shares_words = true;
  static constexpr Index token_major_row_percent = 133;  // Flash loses as much there
};

struct NeonTuning : BaseTuning {
  // 16 sums keep four FMA pipes of latency 4 busy. With 24, GCC spills: it loads all of a step's
  // operands before the first FMA.
  static constexpr int panel_vectors = 4, fma_sums = 16, dot_sums = 16;
  // They are narrow, and matrix products soon use a tile up.
  static constexpr Index most_panels = 16;
  // The f16 products keep a second row of weights, and a worker is to stay under 2 MiB.
  static constexpr Index decode_task_rows = 48;
  static constexpr int decode_sums = 16;
};

}  // namespace fovea::detail
