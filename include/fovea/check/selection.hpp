// The checks of Options::selection.
#pragma once

#include "fovea/problem/selection.hpp"
#include "fovea/tensor/check_tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

inline bool is_asked_for(const Selection& selection) {
  return selection.entries.given || selection.run != 1 || selection.window != 0;
}

// All but its entries.
inline bool check_selection(Status& status, Problem& p) {
  Selection& selection = p.selection;
  if (!is_asked_for(selection)) return true;
  if (selection.run < 1 || selection.window < 0)
    return refuse(status, StatusCode::bad_option,
                  "selection_run is %lld and selection_window %lld; expected at least 1 and 0",
                  selection.run, selection.window);
  if (!selection.entries.given)
    return refuse(status, StatusCode::bad_option,
                  "selection_run or selection_window is set; expected a selection too");
  if (p.addressing.mode == AddressingMode::slot_positions)
    return refuse(status, StatusCode::unsupported,
                  "selection is given, and the slots are in no order; expected a linear, ring or "
                  "paged cache");
  if (p.visit_hidden)
    return refuse(status, StatusCode::unsupported,
                  "selection is given, which leaves other keys unread; expected a weights_stage of "
                  "masked or softmax");
  Tensor& entries = selection.entries;
  const Axes& q = p.q.values.extent;
  const Axes expected{q.batch, entries.extent.head == 1 ? 1 : p.shape.kv_heads, q.token,
                      entries.extent.feature};
  if (!check_optional(status, "selection", entries, index_types, expected,
                      "q, with 1 head or the cache's"))
    return false;
  entries = collapse_broadcast(entries);
  if (entries.stride.feature == 0) entries.extent.feature = min(entries.extent.feature, 1);
  selection.run = min(selection.run, max_position);
  selection.window = min(selection.window, 2 * max_position);
  return true;
}

inline bool check_entries(Status& status, const Problem& p, const Sequence& s, Index head,
                          Index token) {
  const IndexRow row = IndexRow::of(p.selection.entries, s.q_batch, head, token);
  const Index runs = ceil_div(s.kv_len, p.selection.run);
  for (Index i = 0; i < row.size; ++i) {
    if (row[i] >= -1 && row[i] < runs) continue;
    return refuse(
        status, StatusCode::bad_index,
        "selection[%lld, %lld, %lld, %lld] is %lld; expected -1 to %lld, for %lld keys in "
        "runs of %lld",
        s.q_batch, head, token, i, row[i], runs - 1, s.kv_len, p.selection.run);
  }
  return true;
}

// For sequences that have been checked.
inline bool check_selected_keys(Status& status, const Problem& p) {
  const Tensor& entries = p.selection.entries;
  if (is_empty(entries) || is_empty(p.out)) return true;  // none is read, however many they are
  for (Index index = 0; index < p.sequences; ++index) {
    const Sequence s = sequence_of(p, index);
    for (Index head = 0; head < entries.extent.head; ++head) {
      for (Index token = 0; token < min(s.q_len, entries.extent.token); ++token) {
        if (!check_entries(status, p, s, head, s.q_begin + token)) return false;
      }
    }
  }
  return true;
}

}  // namespace fovea::detail::FOVEA_ABI
