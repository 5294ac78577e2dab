// One piece of a call's work: some rows of a sequence, against some of its keys.
#pragma once

#include "fovea/problem/problem.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Split s has keys [first + s * keys, first + (s + 1) * keys); the outer two reach to the ends.
// Tiles start at `first`, plus or minus a multiple of their length, and a split is whole tiles.
// These change the bits of the result, so they depend on nothing but the sequence and the cache.
struct Splits {
  Index count, first, keys, tile_keys;
};

// A row is a token and one head of a group, with the head varying fastest.
struct Task {
  Sequence sequence;
  Index group;  // query heads in a group. They read one KV head
  Range groups, rows;
  Splits splits;
  Range own_splits;

  // The split in hand.
  Range keys{};
  bool finite_values =
      false;  // read NaN and infinite values as zeros: see attention/non_finite.hpp

  FOVEA_INLINE Range tokens(const Range& r) const {
    return {r.begin / group, (r.end - 1) / group + 1};
  }
  FOVEA_INLINE Range heads() const { return {groups.begin * group, groups.end * group}; }
  FOVEA_INLINE Index row_count() const { return groups.size() * rows.size(); }

  FOVEA_INLINE Range keys_of(Index split) const {
    const Index begin = splits.first + split * splits.keys;
    return {split == 0 ? 0 : begin,
            split + 1 == splits.count ? sequence.key_count : begin + splits.keys};
  }
};

// Walks the rows of a task, group after group, without a division for each.
class RowCursor {
 public:
  FOVEA_INLINE RowCursor(const Task& task, Index index) : task_(task) {
    start(task.groups.begin + index / task.rows.size(), task.rows.begin + index % task.rows.size());
  }

  FOVEA_INLINE Index head() const { return group_ * task_.group + member_; }
  FOVEA_INLINE Index token() const { return token_; }

  FOVEA_INLINE void advance() {
    if (++row_ == task_.rows.end) return start(group_ + 1, task_.rows.begin);
    if (++member_ < task_.group) return;
    member_ = 0;
    ++token_;
  }

 private:
  FOVEA_INLINE void start(Index group, Index row) {
    group_ = group;
    row_ = row;
    token_ = row / task_.group;
    member_ = row % task_.group;
  }

  const Task& task_;
  Index group_ = 0, row_ = 0, token_ = 0, member_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
