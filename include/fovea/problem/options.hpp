// Everything about an attention call other than its tensors.
#pragma once

#include <optional>

#include "fovea/core/arrays.hpp"
#include "fovea/mask/block_map.hpp"
#include "fovea/mask/mask.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea {

/// The step of the formula after which Options::weights is written.
enum class WeightsStage : int {
  scaled,  ///< The scores, `scale * dot(q, k)`.
  capped,  ///< The scores after Options::softcap.
  masked,  ///< The scores after the bias, with -inf for hidden keys.
  softmax  ///< The weights of the values, with 0 for hidden keys.
};

/// How much a kernel may round. The bounds are on the relative L2 error, for unit-normal data.
enum class Precision : int {
  exact,  ///< f32 products: 1e-5, or 5e-3 if q, the cache and the output are all bf16.
  fast,   ///< May round the operands of both products, to use narrow dot instructions: 2e-2.
};

/// Everything about an attention call other than its tensors.
///
/// A query's score for a key is `x = scale * dot(q, k)`. Then come the softcap, the bias, the mask
/// and the softmax, which turns a query's scores into weights.
///
/// Below, `B`, `Hq` and `Sq` are the batch, head and sequence extents of `q`. A column is a slot of
/// the cache, or a position if the cache is paged. Views and arrays are not owned.
struct Options {
  /// The defaults, to which a call must add #kv_len or #kv_lens.
  FOVEA_INLINE Options() = default;

  /// Tokens that each sequence has so far, the queries' own included. Required, unless #kv_lens is
  /// given: a default would silently read unused slots.
  std::optional<std::int64_t> kv_len;
  /// The position of the first query, which may be negative. By default the queries are the
  /// sequence's last tokens: `kv_len` minus their number.
  std::optional<std::int64_t> q_pos;
  /// The factor of each dot product: any finite value. By default, `1 / sqrt(Dk)`.
  std::optional<float> scale;
  /// If positive, bounds the scores: `x = softcap * tanh(x / softcap)`. 0 is off.
  float softcap = 0;
  /// Which keys each query sees. By default all of them, so a decoder sets Mask::causal().
  Mask mask;

  /// A length for each sequence, in place of #kv_len.
  Indices kv_lens;
  /// The position of each sequence's first query, in place of #q_pos.
  Indices q_positions;
  /// A position for each query, `[B, Sq]`, in place of #q_pos: for queries that are not consecutive
  /// tokens of one text, as over a shared prefix or in a tree of drafts.
  Indices token_positions;
  /// Makes the batch ragged, so that sequences may have different numbers of queries. `q` has
  /// `B = 1`, and sequence `b` owns its tokens `q_offsets[b]` to `q_offsets[b + 1] - 1`.
  Indices q_offsets;

  /// An optional entry for each query and key: `[B, Hq, Sq, columns]`. Each of the first three
  /// extents may be 1. It is boolean, or f32, f16 or bf16 that is added to the scores. False or
  /// -inf hides a key. It applies together with #mask.
  AnyView dense_mask;
  /// An optional summary of #dense_mask, built from the same view, which saves scanning it.
  const BlockMap* block_map = nullptr;

  /// If given, the only keys that each query may see: i32 or i64 `[B, 1 or Hkv, Sq, k]`. Entries
  /// are positions, in any order, with -1 as padding. Only those keys are read, and each counts
  /// once. The masks still apply. select_keys() writes one.
  AnyView selection;
  /// Entry `e` of #selection names this many keys, from position `e * selection_run` on.
  std::int64_t selection_run = 1;
  /// This many keys, up to the query's own, are added to #selection.
  std::int64_t selection_window = 0;

  /// An optional penalty on distance (ALiBi), with a slope for each query head. It adds
  /// `-slope * abs(query position - key position)` to the scores.
  Floats alibi_slopes;
  /// An optional bias by distance, as in T5: f32, f16 or bf16 `[1, Hq, 1, 2 * R + 1]`. It adds
  /// entry `R + clamp(key position - query position, -R, R)` to the scores.
  AnyView relative_bias;
  /// ALiBi as ggml has it: an optional factor for each query head. It multiplies the finite entries
  /// of an additive #dense_mask.
  Floats mask_multipliers;
  /// An optional extra score for each query head. It joins the softmax's denominator and has no
  /// value, so it only takes weight from the keys.
  Floats sinks;

  /// An optional output for merge(): f32 `[B, Hq, Sq, 1]`. It is the log-sum-exp, the natural log
  /// of the softmax's denominator. A row that sees no key gets -inf, or its sink.
  AnyView lse;
  /// An optional output, the weight of each key: f32, f16 or bf16 `[B, Hq, Sq, columns]`.
  /// kernel::Gqa refuses it.
  AnyView weights;
  /// Which step's values go to #weights.
  WeightsStage weights_stage = WeightsStage::softmax;
  /// An optional output, for eviction: f32 `[sequences, Hkv, 1, columns]`. It is each key's
  /// weights, summed over the queries and the heads of its group. kernel::Gemm and kernel::Gqa
  /// refuse it.
  AnyView key_mass;

  /// Whether the kernels may trade accuracy for speed.
  Precision precision = Precision::exact;
};

/// Everything about a call of select_keys() other than its tensors.
struct IndexerOptions {
  /// The defaults, to which a call must add #kv_len or #kv_lens.
  FOVEA_INLINE IndexerOptions() = default;

  std::optional<std::int64_t> kv_len,  ///< Tokens so far, as Options::kv_len.
      q_pos;                           ///< The first query's position, as Options::q_pos.
  Indices kv_lens,                     ///< A length for each sequence, as Options::kv_lens.
      q_positions,                     ///< A position for each sequence, as Options::q_positions.
      q_offsets;                       ///< Makes the batch ragged, as Options::q_offsets.
  /// Of the index keys: linear, the default, or paged.
  Addressing addressing;
  /// Whether the scores may trade accuracy for speed.
  Precision precision = Precision::exact;
  /// An optional output, the score of each position: f32 `[B, Hk, Sq, columns]`. It is -inf where
  /// the query sees no key. With it, the selection may be left out.
  AnyView scores;
};

}  // namespace fovea
