// Key number -> slot, for one sequence.
//
// Kernels number a sequence's keys by position, so that every addressing mode tiles alike and
// gives the same bits. Only a cache with a position per slot numbers them by slot.
#pragma once

#include "fovea/cache/cache_view.hpp"
#include "fovea/tensor/tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

struct Range {
  Index begin, end;

  FOVEA_SHARED Index size() const { return end - begin; }
  FOVEA_SHARED bool empty() const { return end <= begin; }
};

FOVEA_SHARED Range intersect(const Range& a, const Range& b) {
  return {max(a.begin, b.begin), min(a.end, b.end)};
}

// The smallest range that holds both.
FOVEA_INLINE Range hull(const Range& a, const Range& b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  return {min(a.begin, b.begin), max(a.end, b.end)};
}

// Consecutive keys in consecutive slots.
struct Run {
  Index key, count;
  Index page;  // on the batch axis of the cache's views
  Index slot;  // on their sequence axis
};

FOVEA_INLINE bool is_paged(const AddressingRule& rule) {
  return rule.mode == AddressingMode::page_table || rule.mode == AddressingMode::page_lists;
}

inline Index sequence_count(const AddressingRule& rule, const Axes& cache) {
  if (rule.mode == AddressingMode::page_table) return rule.entries.size() / rule.table_width;
  if (rule.mode == AddressingMode::page_lists) return rule.offsets.size() - 1;
  return cache.batch;
}

// The slot of a position in a ring, or in a linear cache that has room for it.
FOVEA_SHARED Index ring_slot(Index position, Index capacity, Index pinned) {
  return position < capacity ? position : pinned + (position - pinned) % (capacity - pinned);
}

struct SlotMap {
  const AddressingRule* rule;
  Index sequence;
  Index capacity;  // the page size, in a paged cache

  // The sequence's part of the page ids.
  FOVEA_INLINE Range pages() const {
    if (rule->mode == AddressingMode::page_lists)
      return {rule->offsets[sequence], rule->offsets[sequence + 1]};
    return {sequence * rule->table_width, (sequence + 1) * rule->table_width};
  }

  FOVEA_INLINE bool has_positions() const { return rule->mode == AddressingMode::slot_positions; }

  FOVEA_INLINE Index position(Index key) const {
    return has_positions() ? rule->entries[sequence * capacity + key] : key;
  }

  // The longest run that starts at `key` and stops before `end`.
  FOVEA_NOINLINE Run locate(Index key, Index end) const {
    const bool paged = is_paged(*rule);
    const Index page = paged ? rule->entries[pages().begin + key / capacity] : sequence;
    const Index slot = paged ? key % capacity : ring_slot(key, capacity, rule->pinned);
    return {key, min(end - key, capacity - slot), page, slot};
  }

  template <class Visit>
  FOVEA_INLINE void for_each_run(const Range& keys, const Visit& visit) const {
    for (Index key = keys.begin; key < keys.end;) {
      const Run run = locate(key, keys.end);
      visit(run);
      key += run.count;
    }
  }

  // Like for_each_run, over the columns of a dense mask: slots, but positions in a paged cache.
  template <class Visit>
  FOVEA_INLINE void for_each_column_run(const Range& keys, const Visit& visit) const {
    if (rule->mode == AddressingMode::ring) return for_each_run(keys, visit);
    if (!keys.empty()) visit(Run{keys.begin, keys.size(), 0, keys.begin});
  }
};

}  // namespace fovea::detail::FOVEA_ABI
