// The keys that one query has selected and may see, numbered in the order of their positions.
//
// Marking them in a bitmap sorts them, drops repeats and joins the local window. The bitmap covers
// a span of positions and the list a stretch of keys, so the scratch depends on neither's number.
#pragma once

#include "fovea/core/arena.hpp"
#include "fovea/core/range.hpp"
#include "fovea/tensor/index_row.hpp"

namespace fovea::detail::FOVEA_ABI {

// The positions that `entries` name or that are `local`, within either of two ranges.
struct Choice {
  IndexRow entries;
  Index run;
  Range local;
  Range visible[2];  // in order, and apart
};

class SelectedKeys {
 public:
  explicit SelectedKeys(Arena& arena)
      : bitmap_(arena.take<Word>(span_positions / 64)), list_(arena.take<Index>(list_keys)) {}

  FOVEA_NOINLINE void choose(const Choice& choice) {
    choice_ = choice;
    span_ = {0, 0};
    count_ = 0;
    for (Index from = 0; mark_from(from); from = span_.end) {
      for (Index i = 0; i < words(); ++i) count_ += __builtin_popcountll(bitmap_[i]);
    }
    rewind();
  }

  Index count() const { return count_; }

  // Of a key below count(). It is quickest for keys that come in order.
  FOVEA_INLINE Index position(Index key) {
    if (key < listed_.begin || key >= listed_.end) list_from(key);
    return list_[key & (list_keys - 1)];
  }

 private:
  using Word = std::uint64_t;
  // The list holds Decode's tile and the next, and the selections of most models whole.
  static constexpr Index span_positions = Index{1} << 18, list_keys = 4096, step = 1024;

  Index words() const { return ceil_div(span_.size(), 64); }

  void rewind() {
    listed_ = {0, 0};
    next_ = choice_.visible[choice_.visible[0].empty() ? 1 : 0].begin;
  }

  // Marks the span that starts at the first visible position from `from` on, if there is one.
  bool mark_from(Index from) {
    const Range& visible = choice_.visible[from < choice_.visible[0].end ? 0 : 1];
    const Index begin = max(from, visible.begin);
    const Range span{begin, min(begin + span_positions, visible.end)};
    if (span.empty()) return false;
    span_ = span;
    fill_zero(bitmap_, words());
    const Choice c = choice_;  // a copy that the stores cannot alias
    mark(span, c.local);
    for (Index i = 0; i < c.entries.size; ++i)
      mark(span, {c.entries[i] * c.run, (c.entries[i] + 1) * c.run});
    return true;
  }

  FOVEA_INLINE void mark(const Range& span, const Range& positions) const {
    const Index end = min(positions.end, span.end) - span.begin;
    for (Index bit = max(positions.begin - span.begin, 0); bit < end; bit = (bit | 63) + 1)
      bitmap_[bit >> 6] |= ~Word{0} >> max(64 - (end - bit), 0) << (bit & 63);
  }

  FOVEA_NOINLINE void list_from(Index key) {
    if (key < listed_.begin) rewind();
    const Index end = min(key + step, count_);
    Index count = listed_.end;
    while (count < end) {
      if (next_ < span_.begin || next_ >= span_.end) {
        if (!mark_from(next_)) break;
        next_ = span_.begin;
      }
      Word bits = bitmap_[(next_ - span_.begin) >> 6];
      for (const Index first = next_; bits != 0; bits &= bits - 1)
        list_[count++ & (list_keys - 1)] = first + __builtin_ctzll(bits);
      next_ = min(next_ + 64, span_.end);
    }
    listed_ = {max(count - list_keys, 0), count};
  }

  Word* bitmap_;
  Index* list_;
  Choice choice_{};
  Index count_ = 0;
  Range span_{};    // of positions, in the bitmap
  Range listed_{};  // of keys
  Index next_ = 0;  // the first position that has not been listed
};

}  // namespace fovea::detail::FOVEA_ABI
