// One call, lowered to a plain struct. Nothing after this point knows a layout tag.
#pragma once

#include <cstdint>

#include "fovea/cache/slot_map.hpp"
#include "fovea/mask/cover.hpp"
#include "fovea/plan/options.hpp"

namespace fovea {

// All that the size of the workspace depends on. It never shrinks as either length grows.
struct Shape {
  std::int64_t q_heads, kv_heads;
  std::int64_t key_dim, value_dim;
  std::int64_t max_q_len;   // of one sequence
  std::int64_t max_kv_len;  // or the capacity, if the cache has a position per slot
};

namespace detail {

// Keeps the size of every kernel's scratch from overflowing.
inline constexpr Index max_visited_keys = Index{1} << 32;

struct Problem {
  Operand q, k, v;
  Tensor out, lse, weights;
  WeightsStage weights_stage;
  AddressingRule addressing;
  MaskRule mask;  // narrowed to the ring's window
  DenseMask dense;
  Floats alibi_slopes, mask_multipliers, sinks;
  float scale, softcap;
  Precision precision;

  Indices kv_lens, q_positions, q_offsets;
  Index kv_len, q_pos;
  bool has_kv_len, has_q_pos;

  Shape shape;
  Index sequences;
  Index columns;  // that a dense mask must have
  Index group;    // query heads per KV head
  double pairs;   // of a query row and a key that its sequence may see, over the whole batch

  // Computes hidden blocks and masks them, instead of skipping them.
  bool visit_hidden;
  // If not null, counts the query-key pairs of the tiles that are computed.
  Index* pairs_computed;
};

inline namespace FOVEA_ABI {

struct Sequence {
  Index q_batch, q_begin, q_len;  // where its queries are in q, and in every tensor shaped like it
  Index q_pos, kv_len;
  Index key_count;  // keys are numbered from 0 up to here
  SlotMap slots;
};

FOVEA_NOINLINE inline Sequence sequence_of(const Problem& p, Index index) {
  const bool ragged = p.q_offsets.given();
  const Index q_begin = ragged ? p.q_offsets[index] : 0;
  const Index q_len = ragged ? p.q_offsets[index + 1] - q_begin : p.q.values.extent.token;
  const Index kv_len = p.kv_lens.given() ? p.kv_lens[index] : p.kv_len;
  // The clamp keeps a length that has not been checked yet from overflowing.
  Index q_pos = p.has_q_pos ? p.q_pos : max(kv_len, 0) - q_len;
  if (p.q_positions.given()) q_pos = p.q_positions[index];
  const SlotMap slots{&p.addressing, index, p.k.values.extent.token};
  return {ragged ? 0 : index,
          q_begin,
          q_len,
          q_pos,
          kv_len,
          slots.has_positions() ? slots.capacity : kv_len,
          slots};
}

// Here and below, `tokens` counts from the sequence's first query.
FOVEA_INLINE SharedSight sight_of(const Problem& p, const Sequence& s, const Range& tokens) {
  return shared_sight(p.mask, {s.q_pos + tokens.begin, s.q_pos + tokens.end}, s.kv_len);
}

// The keys that the structured mask may show to `tokens`.
inline Sight visible_keys(const Problem& p, const Sequence& s, const Range& tokens) {
  return s.slots.has_positions() ? Sight{0, {0, s.key_count}} : sight_of(p, s, tokens).any;
}

// The keys that the cache holds.
inline Sight stored_keys(const Problem& p, const Sequence& s) {
  if (p.addressing.mode != AddressingMode::ring) return {0, {0, s.key_count}};
  return stored_sight(s.kv_len, s.slots.capacity, p.addressing.pinned);
}

inline Sight visited_keys(const Problem& p, const Sequence& s, const Range& tokens) {
  return p.visit_hidden ? stored_keys(p, s) : visible_keys(p, s, tokens);
}

// Whether the bias of a row depends on its head, and not only on its token.
FOVEA_INLINE bool bias_varies_by_head(const Problem& p) {
  return p.alibi_slopes.given() || p.mask_multipliers.given() || p.dense.values.extent.head > 1;
}

// Classifies `keys`, of the tile that starts at `origin`, for `tokens` of `heads`.
inline Cover cover_of(const Problem& p, const Sequence& s, const Range& heads, const Range& tokens,
                      Index origin, const Range& keys) {
  const SharedSight sight = sight_of(p, s, tokens);
  Cover cover = s.slots.has_positions() ? cover_unordered(sight, s.slots, origin, keys)
                                        : cover_in_order(sight, origin, keys);
  if (p.dense.values.given) {
    apply_dense(cover, p.dense, s.slots, s.q_batch, heads,
                {s.q_begin + tokens.begin, s.q_begin + tokens.end});
  }
  if (p.alibi_slopes.given()) cover.full = 0;
  if (p.visit_hidden) return {origin, keys, blocks_touching(origin, keys), cover.full};
  return cover;
}

FOVEA_INLINE void count_pairs(const Problem& p, Index rows, Index keys) {
  if (p.pairs_computed != nullptr)
    __atomic_fetch_add(p.pairs_computed, rows * keys, __ATOMIC_RELAXED);
}

}  // namespace FOVEA_ABI
}  // namespace detail
}  // namespace fovea
