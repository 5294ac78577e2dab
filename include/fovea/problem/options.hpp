// Everything about an attention call other than its tensors.
#pragma once

#include <optional>

#include "fovea/core/arrays.hpp"
#include "fovea/mask/block_map.hpp"
#include "fovea/mask/mask.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea {

// The step of the formula after which Options::weights is written.
enum class WeightsStage : int { scaled, capped, masked, softmax };

enum class Precision : int {
  exact,  // f32 products: a relative error of 1e-5, or 5e-3 for a bf16 query on a bf16 cache
  fast,   // may round the operands of both products, to use narrow dot instructions: 2e-2
};

// x = scale * q.k, then softcap, then bias, then the mask, then softmax.
//
// Below, B, Hq and Sq are the batch, head and sequence extents of q. A column is a slot of the
// cache, or a position if the cache is paged. Views and arrays are not owned.
struct Options {
  FOVEA_INLINE Options() = default;

  // Tokens that the sequence has so far, the queries' own included. Required, unless kv_lens is
  // given: a default would silently read unused slots.
  std::optional<std::int64_t> kv_len;
  // Position of the first query. Default: kv_len - q_len.
  std::optional<std::int64_t> q_pos;
  // Default: 1 / sqrt(head dim of K).
  std::optional<float> scale;
  // x = softcap * tanh(x / softcap). 0 is off.
  float softcap = 0;
  Mask mask;

  // kv_len and q_pos for each sequence, in place of the single values.
  Indices kv_lens;
  Indices q_positions;
  // A ragged batch: q has B = 1, and sequence b owns tokens q_offsets[b] to q_offsets[b + 1] - 1.
  Indices q_offsets;

  // [B, Hq, Sq, columns], where each of the first three may be 1. Boolean, or added to the scores.
  // False or -inf hides a key. It applies together with `mask`.
  AnyView dense_mask;
  // Optional, built from dense_mask.
  const BlockMap* block_map = nullptr;

  // i32 or i64 [B, 1 or Hkv, Sq, k]: the keys that each query may see, in any order, with -1 as
  // padding. Only those are read, and each counts once. The masks still apply.
  AnyView selection;
  // Entry e names this many keys, from position e * selection_run on.
  std::int64_t selection_run = 1;
  // This many keys, up to the query's own, are selected too.
  std::int64_t selection_window = 0;

  // ALiBi from positions: adds -slope * |query position - key position|.
  Floats alibi_slopes;
  // ALiBi as ggml has it: multiplies the finite entries of dense_mask.
  Floats mask_multipliers;
  // A logit that joins the softmax's denominator and has no value.
  Floats sinks;

  // Output, f32 [B, Hq, Sq, 1]: the natural log of the softmax's denominator.
  AnyView lse;
  // Output, [B, Hq, Sq, columns]. Only kernel::Gemm writes it; the others refuse it.
  AnyView weights;
  WeightsStage weights_stage = WeightsStage::softmax;

  Precision precision = Precision::exact;
};

}  // namespace fovea
