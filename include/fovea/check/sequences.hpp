// The checks of a call's lengths and positions, which also find its Shape.
#pragma once

#include "fovea/cache/check_cache.hpp"
#include "fovea/problem/selection.hpp"

namespace fovea::detail::FOVEA_ABI {

inline bool check_sequence(Status& status, const Problem& p, const Sequence& s) {
  const Index limit = length_limit(s.slots);
  if (s.kv_len < 0 || s.kv_len > limit)
    return refuse(status, StatusCode::bad_length,
                  "kv_len is %lld in sequence %lld; expected 0 to %lld", s.kv_len, s.slots.sequence,
                  limit);
  for (Index token = 0; token < (p.token_positions.given() ? s.q_len : 1); ++token) {
    if (const Index position = position_of(p, s, token);
        position < -max_position || position > max_position)
      return refuse(status, StatusCode::bad_position,
                    "%s is %lld in sequence %lld; expected -2^60 to 2^60",
                    p.token_positions.given() ? "one of token_positions" : "q_pos", position,
                    s.slots.sequence);
  }
  if (s.q_len == 0) return true;
  const Range window = visible_range(p, s, {0, s.q_len}).any.window;
  return window.end <= max(window.begin, p.addressing.pinned) ||
         check_ring_holds(status, s.slots, window.begin, s.kv_len);
}

inline bool check_lengths(Status& status, const Problem& p) {
  if (p.has_kv_len == p.kv_lens.given())
    return refuse(
        status, StatusCode::bad_length, "%s; expected exactly one of them",
        p.has_kv_len ? "both kv_len and kv_lens are set" : "neither kv_len nor kv_lens is set");
  if (int{p.has_q_pos} + int{p.q_positions.given()} + int{p.token_positions.given()} > 1)
    return refuse(status, StatusCode::bad_position,
                  "both %s and %s are set; expected at most one of them",
                  p.has_q_pos ? "q_pos" : "q_positions",
                  p.token_positions.given() ? "token_positions" : "q_positions");
  const Axes& q = p.q.values.extent;
  return check_array(status, "kv_lens", p.kv_lens, p.sequences, "one per sequence") &&
         check_array(status, "q_positions", p.q_positions, p.sequences, "one per sequence") &&
         (!p.token_positions.given() ||
          check_array(status, "token_positions", p.token_positions,
                      min(q.batch, max_position / max(q.token, 1)) * q.token, "one per query")) &&
         check_offsets(status, "q_offsets", p.q_offsets, p.sequences, p.q.values.extent.token,
                       p.addressing.on_device);
}

inline bool check_sequences(Status& status, Problem& p) {
  const bool differ = sequences_differ(p) || (is_paged(p.addressing) && !p.addressing.on_device);
  // With no array to tell them apart, the first sequence stands for all, however many they are.
  const Index copies = differ ? 1 : p.sequences;
  for (Index index = 0; index < p.sequences; index += copies) {
    const Sequence s = sequence_of(p, index);
    if (!check_sequence(status, p, s)) return false;
    if (s.q_len == 0) continue;
    p.shape.max_q_len = max(p.shape.max_q_len, s.q_len);
    const Index keys = visited_keys(p, s, {0, s.q_len}).count();
    p.shape.max_kv_len = max(p.shape.max_kv_len, keys);
    p.pairs += static_cast<double>(copies * s.q_len * p.shape.q_heads) *
               static_cast<double>(most_selected(p.selection, keys));
    p.columns = max(p.columns, stored_keys(p, s).count());
  }
  return p.shape.max_kv_len <= max_visited_keys ||
         refuse(status, StatusCode::bad_length,
                "a sequence's queries see %lld keys; expected at most 2^32", p.shape.max_kv_len);
}

}  // namespace fovea::detail::FOVEA_ABI
