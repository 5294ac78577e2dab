// One piece of a call's work: some rows of a sequence, against some of its keys.
#pragma once

#include "fovea/problem/problem.hpp"

namespace fovea::detail::FOVEA_ABI {

// Split s has keys [first + s * keys, first + (s + 1) * keys); the outer two reach to the ends.
// Tiles start at `first`, plus or minus a multiple of their length, and a split is whole tiles.
// These change the bits of the result, so they depend on nothing but the sequence and the cache.
struct Splits {
  Index count, first, keys, tile_keys;
};

struct Row {
  Index head, token;
};

// Rows that lie equally far apart in every tensor that is shaped like q.
struct RowRun {
  FOVEA_INLINE Row operator[](Index i) const {
    return of_tokens ? Row{first.head, first.token + i} : Row{first.head + i, first.token};
  }
  // In bytes.
  FOVEA_INLINE Index pitch_in(const Tensor& t) const {
    return bytes_of(t.dtype, of_tokens ? t.stride.token : t.stride.head);
  }

  Row first;
  Index count = 1;
  bool of_tokens = false;  // of one head, or else they are heads of one token
};

// What a kernel reads of V, with zeros for the rest. softmax/non_finite.hpp says why.
enum class Values { all, seen, finite };

// A row is a token and one head of a group, with the head varying fastest.
struct Task {
  Sequence sequence;
  Index group;  // query heads in a group. They read one KV head
  Range groups, rows;
  Splits splits;
  Range own_splits;

  Range keys{};  // of the split in hand
  Values values = Values::all;

  FOVEA_INLINE Range tokens(const Range& r) const {
    return {r.begin / group, (r.end - 1) / group + 1};
  }
  FOVEA_INLINE Range heads() const { return {groups.begin * group, groups.end * group}; }
  FOVEA_INLINE Index row_count() const { return groups.size() * rows.size(); }

  // Counted from the task's first, group after group.
  FOVEA_INLINE Row row(Index i) const {
    const Index index = rows.begin + i % rows.size();
    return {(groups.begin + i / rows.size()) * group + index % group, index / group};
  }

  // Calls visit(run, the place of its first row in `some`). Short calls spend more time on finding
  // and moving rows than on their products, so that is done a run at a time.
  template <class Visit>
  FOVEA_INLINE void for_each_run(const Range& some, const Visit& visit) const {
    const bool one_token = rows.size() == group && rows.begin % group == 0;
    for (Index i = some.begin; i < some.end;) {
      RowRun run{row(i), some.end - i, group == 1 && !one_token};
      if (!one_token) run.count = min(run.count, rows.size() - i % rows.size());
      if (!one_token && group > 1) run.count = min(run.count, group - run.first.head % group);
      visit(run, i - some.begin);
      i += run.count;
    }
  }

  FOVEA_INLINE Range keys_of(Index split) const {
    const Index begin = splits.first + split * splits.keys;
    return {split == 0 ? 0 : begin,
            split + 1 == splits.count ? sequence.key_count : begin + splits.keys};
  }
};

}  // namespace fovea::detail::FOVEA_ABI
