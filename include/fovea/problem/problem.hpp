// One call, lowered to a plain struct. Nothing after this point knows a layout tag.
#pragma once

#include "fovea/cache/slot_map.hpp"
#include "fovea/mask/tile_mask.hpp"
#include "fovea/problem/options.hpp"

namespace fovea {

/// All that the size of a Workspace depends on. The size never shrinks as either length grows.
struct Shape {
  std::int64_t q_heads,     ///< Query heads, `Hq`: a multiple of #kv_heads.
      kv_heads;             ///< Heads of the cache, `Hkv`.
  std::int64_t key_dim,     ///< Features of a key, `Dk`: 1 to 1024.
      value_dim;            ///< Features of a value, `Dv`: 1 to 1024.
  std::int64_t max_q_len;   ///< The most query tokens of one sequence in one call.
  std::int64_t max_kv_len;  ///< The longest sequence, or with a position per slot the capacity.
};

/// One of the two products of a kernel, in a Description.
struct ProductInfo {
  const char* name;  ///< The operands' type and the instruction, such as "i16_dot". Static.
  int rows,          ///< The query rows of its innermost loop, or 0 for a product of Eigen's.
      columns;       ///< The keys or features that it multiplies them by.
};

/// What a Plan does with one sequence. Its names may change between releases.
struct Description {
  const char* kernel;  ///< "Flash", "Decode", "Gemm" or "Gqa"; "none" if nothing would run. Static.
  ProductInfo qk,      ///< The product that gives the scores.
      pv;              ///< The product that gives the weighted sums.
  std::int64_t splits;  ///< The parts that a row's keys are cut into, which workers may share.
  char text[128];       ///< All of that, in words. Ends with a zero.
};

namespace detail {

// Keeps the size of every kernel's scratch from overflowing.
inline constexpr Index max_visited_keys = Index{1} << 32;

struct Selection {
  Tensor entries;  // axes: batch, KV head, token = query, feature = entry
  Index run, window;
};

// Of the optional outputs that a kernel may lack.
enum class Writes { neither, weights, weights_and_mass };

struct Problem {
  Operand q, k, v;
  Tensor out, lse, weights, key_mass;
  WeightsStage weights_stage;
  AddressingRule addressing;
  MaskRule mask;  // narrowed to the ring's window
  DenseMask dense;
  Selection selection;
  Tensor relative_bias;
  Floats alibi_slopes, mask_multipliers, sinks;
  float scale, softcap;
  Precision precision;

  Indices kv_lens, q_positions, token_positions, q_offsets;
  Index kv_len, q_pos;
  bool has_kv_len, has_q_pos;

  Shape shape;
  Index sequences;
  Index columns;  // that a dense mask must have
  Index group;    // query heads per KV head
  double pairs;   // of a query row and a key that its sequence may see, over the whole batch
  int workers;
  bool two_phases;  // workers may share a row's keys, and merge afterwards

  // Computes hidden blocks and masks them, instead of skipping them.
  bool visit_hidden;
  // If not null, counts the query-key pairs of the tiles that are computed.
  Index* pairs_computed;
};

// It has no V and no `out`.
struct IndexerProblem : Problem {
  Tensor head_weights, chosen, scores;
};

namespace FOVEA_ABI {

struct Sequence {
  Index q_batch, q_begin, q_len;  // where its queries are in q, and in every tensor shaped like it
  Index q_pos, kv_len;
  Index key_count;  // keys are numbered from 0 up to here
  SlotMap slots;
  // If not 0, this is one query of a sequence of so many, and has only the keys that it selected.
  Index cut_from = 0;
};

FOVEA_NOINLINE inline Sequence sequence_of(const Problem& p, Index index) {
  const bool ragged = p.q_offsets.given();
  const Index q_begin = ragged ? p.q_offsets[index] : 0;
  const Index q_len = ragged ? p.q_offsets[index + 1] - q_begin : p.q.values.extent.token;
  const Index kv_len = p.kv_lens.given() ? p.kv_lens[index] : p.kv_len;
  // The clamp keeps a length that has not been checked yet from overflowing.
  Index q_pos = p.has_q_pos ? p.q_pos : max(kv_len, 0) - q_len;
  if (p.q_positions.given()) q_pos = p.q_positions[index];
  const SlotMap slots{&p.addressing, index, p.k.values.extent.token, p.k.values.extent.batch};
  const Index key_count = slots.has_positions() ? slots.capacity : kv_len;
  return {ragged ? 0 : index, q_begin, q_len, q_pos, kv_len, key_count, slots};
}

// Otherwise all sequences have the same lengths and positions.
FOVEA_INLINE bool sequences_differ(const Problem& p) {
  return p.kv_lens.given() || p.q_positions.given() || p.q_offsets.given() ||
         p.token_positions.size() > 0;
}

// Here and below, tokens count from the sequence's first query.
FOVEA_INLINE Index position_of(const Problem& p, const Sequence& s, Index token) {
  if (!p.token_positions.given()) return s.q_pos + token;
  return p.token_positions[s.q_batch * p.q.values.extent.token + s.q_begin + token];
}

// From the lowest to the highest.
FOVEA_NOINLINE inline Range positions_of(const Problem& p, const Sequence& s, const Range& tokens) {
  if (!p.token_positions.given() || tokens.empty())
    return {s.q_pos + tokens.begin, s.q_pos + tokens.end};
  Range all{max_position, -max_position};
  for (Index token = tokens.begin; token < tokens.end; ++token)
    all = {min(all.begin, position_of(p, s, token)), max(all.end, position_of(p, s, token) + 1)};
  return all;
}

FOVEA_INLINE SharedRange visible_range(const Problem& p, const Sequence& s, const Range& tokens) {
  const VisibleRange all{0, {0, s.key_count}};
  if (s.cut_from != 0) return {all, all};
  return shared_range(p.mask, positions_of(p, s, tokens), s.kv_len);
}

// The keys that the structured mask may show to `tokens`.
inline VisibleRange visible_keys(const Problem& p, const Sequence& s, const Range& tokens) {
  return s.slots.has_positions() ? VisibleRange{0, {0, s.key_count}}
                                 : visible_range(p, s, tokens).any;
}

// The keys that the cache holds.
inline VisibleRange stored_keys(const Problem& p, const Sequence& s) {
  if (p.addressing.mode != AddressingMode::ring || s.cut_from != 0) return {0, {0, s.key_count}};
  return stored_range(s.kv_len, s.slots.capacity, p.addressing.pinned);
}

inline VisibleRange visited_keys(const Problem& p, const Sequence& s, const Range& tokens) {
  return p.visit_hidden ? stored_keys(p, s) : visible_keys(p, s, tokens);
}

// Whether the bias of a row depends on its head, and not only on its token.
FOVEA_INLINE bool bias_varies_by_head(const Problem& p) {
  return p.alibi_slopes.given() || p.relative_bias.given || p.mask_multipliers.given() ||
         p.dense.values.extent.head > 1;
}

// Whether all rows have one bias, as with a mask for padding alone.
FOVEA_INLINE bool bias_is_shared(const Problem& p) {
  return shows_all(p.mask) && p.dense.values.extent.token <= 1 && !bias_varies_by_head(p);
}

FOVEA_INLINE bool weighs(const Problem& p) { return p.weights.given || p.key_mass.given; }

FOVEA_INLINE bool selects_by_head(const Problem& p) { return p.selection.entries.extent.head > 1; }

// The most rows that one KV head has in one sequence.
FOVEA_INLINE Index rows_per_head(const Shape& shape) {
  return shape.q_heads / shape.kv_heads * shape.max_q_len;
}

FOVEA_INLINE void count_pairs(const Problem& p, Index rows, Index keys) {
  if (p.pairs_computed != nullptr)
    __atomic_fetch_add(p.pairs_computed, rows * keys, __ATOMIC_RELAXED);
}

}  // namespace FOVEA_ABI
}  // namespace detail
}  // namespace fovea
