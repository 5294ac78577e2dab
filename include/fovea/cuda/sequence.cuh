// One sequence as the device finds it: its queries, its length, its pages and its splits.
// The host cannot check index arrays, so each value is clamped to where it can do no harm.
#pragma once

#include "fovea/cuda/elements.cuh"

namespace fovea::detail::gpu {

// Item i of a list with these offsets, within `limit`.
FOVEA_DEVICE Range item_of(const Indices& offsets, Index i, Index limit) {
  const Index begin = clamp(offsets[i], 0, limit);
  return {begin, clamp(offsets[i + 1], begin, limit)};
}

// The last i below `count` whose start(i) is at most x, or else 0.
template <class Start>
FOVEA_DEVICE Index last_from(Index count, Index x, const Start& start) {
  Index low = 0;
  for (Index high = count; high - low > 1;) {
    const Index middle = (low + high) / 2;
    if (start(middle) <= x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Its part of the page ids.
FOVEA_DEVICE Range pages_of(const AddressingRule& rule, Index sequence) {
  if (rule.mode == AddressingMode::page_lists)
    return item_of(rule.offsets, sequence, rule.entries.size());
  return {sequence * rule.table_width, (sequence + 1) * rule.table_width};
}

// The column of a dense mask, and without pages also the slot.
FOVEA_DEVICE Index column_of(const Problem& p, Index key) {
  return is_paged(p.addressing) ? key
                                : ring_slot(key, p.k.values.extent.token, p.addressing.pinned);
}

struct Sequence {
  FOVEA_DEVICE static Sequence at(const Call& call, Index index) {
    const Problem& p = call.p;
    const bool ragged = p.q_offsets.given();
    const Index all = p.q.values.extent.token;
    const Range tokens = ragged ? item_of(p.q_offsets, index, all) : Range{0, all};
    const Range pages = pages_of(p.addressing, index);
    Index kv_len = clamp(p.kv_lens.given() ? p.kv_lens[index] : p.kv_len, 0, call.length_limit);
    if (is_paged(p.addressing)) kv_len = min(kv_len, pages.size() * p.k.values.extent.token);
    Index q_pos = p.has_q_pos ? p.q_pos : kv_len - tokens.size();
    if (p.q_positions.given()) q_pos = clamp(p.q_positions[index], -max_position, max_position);
    return {ragged ? 0 : index, tokens, q_pos - tokens.begin, kv_len,
            is_paged(p.addressing) ? pages.begin : index};
  }

  FOVEA_DEVICE Index rows(const Problem& p) const { return tokens.size() * p.group; }

  // A ring shows only the keys that it still holds.
  FOVEA_DEVICE VisibleRange visible(const Problem& p, Index token) const {
    VisibleRange seen = visible_range(p.mask, origin + token, kv_len);
    const Index pinned = p.addressing.pinned;
    const Index oldest = stored(p).window.begin;
    if (seen.window.end > pinned && oldest > max(seen.window.begin, pinned))
      seen.window.begin = oldest;
    return seen;
  }

  FOVEA_DEVICE VisibleRange stored(const Problem& p) const {
    return stored_range(kv_len, is_paged(p.addressing) ? kv_len : p.k.values.extent.token,
                        p.addressing.pinned);
  }

  // Where a key's first feature lies in `t`, in elements. -1 if it has no slot, or its page's id is
  // not in the pool. The ids past the length are never read.
  FOVEA_DEVICE Index locate(const Problem& p, const Tensor& t, Index head, Index key) const {
    const Index size = t.extent.token;
    if (!is_paged(p.addressing)) {
      const bool ring = p.addressing.mode == AddressingMode::ring;
      return ring || key < size ? offset_of(t, home, head, column_of(p, key)) : -1;
    }
    if (key >= kv_len) return -1;
    const Index number = static_cast<Word>(key) / static_cast<Word>(min(size, INT32_MAX));
    const Index page = p.addressing.entries[home + number];
    return page >= 0 && page < t.extent.batch ? offset_of(t, page, head, key - number * size) : -1;
  }

  Index q_batch;
  Range tokens;  // of q, and of every tensor shaped like it
  Index origin;  // the position that token 0 of q would have
  Index kv_len;
  Index home;  // its batch in the cache, or the index of its first page id
};

// How Decode cuts a sequence's keys. It depends on that sequence alone, and no split is empty.
// Cuts are at multiples of every tile size, and the outer two splits reach to the ends.
struct Splits {
  FOVEA_DEVICE Splits(const Call& call, const Sequence& s) : kv_len_(s.kv_len) {
    const Index most =
        min(most_key_splits, most_partials / clamp(s.tokens.size(), 1, most_partials));
    first_ = round_down(s.visible(call.p, s.tokens.begin).window.begin, 64);
    const Index length = s.visible(call.p, s.tokens.end - 1).window.end - first_;
    keys_ = max(round_up(ceil_div(length, most), 64), least_split_keys);
    count = static_cast<int>(clamp(ceil_div(length, keys_), 1, call.splits));
  }

  FOVEA_DEVICE Range keys_of(int split) const {
    return {split == 0 ? 0 : first_ + split * keys_,
            split + 1 == count ? kv_len_ : first_ + (split + 1) * keys_};
  }

  int count;

 private:
  Index kv_len_, first_, keys_;
};

}  // namespace fovea::detail::gpu
