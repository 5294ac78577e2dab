// Cuts a job into tasks and shares them out.
//
// Tasks have one fixed order, and a share is a stretch of it by estimated cost. So no task list is
// stored, and a share starts and ends inside at most one split block of rows each.
#pragma once

#include "fovea/problem/selection.hpp"

namespace fovea::detail::FOVEA_ABI {

// A kernel's choice for one sequence. Only the splits change the bits of the result.
struct Blocking {
  Index group;   // query heads in a group
  Index groups;  // groups per task
  Index rows;    // rows per task, in each group
  Splits splits;
};

// How many tasks of this size would make up a worker's part of the whole job.
inline double tasks_per_worker(const Problem& p, Index rows, Index keys) {
  return p.pairs / (p.workers * static_cast<double>(rows * keys));
}

// The fewest of a row's keys that a worker takes.
inline Index least_share(const Problem& p, const Splits& splits) {
  return weighs(p) ? splits.count * splits.keys : splits.keys;
}

// Whether equal tasks of this size keep the workers busy for most of the time.
inline bool shares_evenly(const Problem& p, Index rows, Index keys) {
  const double each = tasks_per_worker(p, rows, keys);
  return 3 * __builtin_ceil(each) <= 4 * each;
}

// The tasks of one sequence.
class SequenceTasks {
 public:
  explicit SequenceTasks(const Problem& problem) : problem_(problem) {}

  // This also holds for other sequences with the same lengths and positions.
  FOVEA_NOINLINE void cut(const Blocking& blocking) {
    blocking_ = blocking;
    groups_ = problem_.shape.q_heads / blocking.group;
    rows_ = sequence.q_len * blocking.group;
    group_cost_ = 0;
    for (Index row = 0; row < rows_; row += blocking.rows) group_cost_ += cost_of(row_block(row));
  }

  Index cost() const { return groups_ * group_cost_; }
  // An upper bound on the cost of a row block that is split, or 0.
  Index split_block_cost() const {
    return blocking_.splits.count > 1 ? blocking_.groups * group_cost_ : 0;
  }

  // Visits the splits whose middle lies in `share`, a row block at a time. With `keep_together`, a
  // row block's splits all go where its own middle lies. Later rows come first: under a causal mask
  // they cost the most.
  template <class Visit>
  void for_each(const Range& share, bool keep_together, const Visit& visit) const {
    const Index splits = blocking_.splits.count;
    for (Index g = round_down(max(share.begin, 0) / group_cost_, blocking_.groups);
         g < groups_ && g * group_cost_ < share.end; g += blocking_.groups) {
      const Range groups{g, min(g + blocking_.groups, groups_)};
      Index spent = g * group_cost_;
      for (Index row = round_down(rows_ - 1, blocking_.rows); row >= 0; row -= blocking_.rows) {
        const Index cost = rows_ <= blocking_.rows ? group_cost_ : cost_of(row_block(row));
        const Index each = groups.size() * cost / splits;
        const auto splits_before = [&](Index edge) {
          if (keep_together) return spent + each * splits / 2 < edge ? splits : 0;
          return clamp(ceil_div(edge - spent - each / 2, each), 0, splits);
        };
        const Range own{splits_before(share.begin), splits_before(share.end)};
        const Task task{sequence, blocking_.group, groups, row_block(row), blocking_.splits, own};
        if (!own.empty()) visit(task);
        spent += each * splits;
      }
    }
  }

  Sequence sequence{};

 private:
  Range row_block(Index first) const { return {first, min(first + blocking_.rows, rows_)}; }

  // Of one group. Loading a key costs about as much as 8 rows, and a row's set-up as 32 keys.
  FOVEA_NOINLINE Index cost_of(const Range& rows) const {
    const Range tokens{rows.begin / blocking_.group, (rows.end - 1) / blocking_.group + 1};
    const VisibleRange keys = visited_keys(problem_, sequence, tokens);
    return round_up((rows.size() + 8) * (keys.count() + 32), blocking_.splits.count);
  }

  const Problem& problem_;
  Blocking blocking_{};
  Index groups_ = 0, rows_ = 0, group_cost_ = 0;
};

// The tasks of a job. `blocking_of` is the kernel's choice for one sequence.
class Schedule {
 public:
  using BlockingOf = Blocking (*)(const Problem&, const Sequence&);

  Schedule(const Problem& p, BlockingOf blocking_of) : p_(p), blocking_of_(blocking_of) {
    for_each_sequence([&](const SequenceTasks& tasks) {
      cost_ += tasks.cost();
      largest_split_ = max(largest_split_, tasks.split_block_cost());
      return true;
    });
  }

  // Visits one worker's tasks: a fixed share, or with `next_share` those that it claims.
  template <class Visit>
  void for_each_task(int worker, int* next_share, const Visit& visit) const {
    if (!is_empty(p_.key_mass)) return for_each_head(worker, next_share, visit);
    // A worker has room for the partial results of only one share. So shares are claimed only if
    // there are enough row blocks to balance the work without parting their splits.
    const bool claims = next_share != nullptr && p_.workers > 1 &&
                        largest_split_ <= cost_ / (4 * Index{p_.workers});
    const Index rounds = claims ? 6 : 1, none = rounds * p_.workers;
    const auto claim = [&] { return __atomic_fetch_add(next_share, 1, __ATOMIC_RELAXED); };
    // Later shares lie further on, so the sequences are walked once.
    Index index = claims ? claim() : worker, spent = 0;
    for_each_sequence([&](const SequenceTasks& tasks) {
      for (; index < none; index = claims ? claim() : none) {
        const Range share = share_of(index, rounds);
        tasks.for_each({share.begin - spent, share.end - spent},
                       claims || !p_.two_phases || weighs(p_), visit);
        if (share.end > spent + tasks.cost()) break;
      }
      spent += tasks.cost();
      return index < none;
    });
  }

 private:
  // Each round but the last hands out half of what is left, so a slow core holds up only a little.
  Range share_of(Index index, Index rounds) const {
    const Index round = index / p_.workers;
    const Index begin = cost_ - (cost_ >> round);
    const Index size = (round + 1 == rounds ? cost_ : cost_ - (cost_ >> (round + 1))) - begin;
    const auto edge = [&](Index i) {
      return begin + size / p_.workers * i + size % p_.workers * i / p_.workers;
    };
    return {edge(index % p_.workers), edge(index % p_.workers + 1)};
  }

  // A key's mass is a sum over all the rows of its head. So one worker takes them all, last first.
  template <class Visit>
  FOVEA_NOINLINE void for_each_head(int worker, int* next_share, const Visit& visit) const {
    const auto claim = [&](Index fixed) {
      return next_share != nullptr ? __atomic_fetch_add(next_share, 1, __ATOMIC_RELAXED) : fixed;
    };
    for (Index index = 0, unit = 0, own = claim(worker); index < p_.sequences; ++index) {
      const Sequence s = sequence_of(p_, index);
      const Index all = p_.shape.kv_heads;
      const Index team = parts_of(s) > 0 ? blocking_of_(p_, part_of(s, 0)).groups : all;
      for (Index head = 0; head < all; head += team) {
        if (unit++ != own) continue;
        const Range heads{head, min(head + team, all)};
        clear_mass(index, heads);
        for (Index i = 0; i < parts_of(s); ++i) {
          const Sequence part = part_of(s, i);
          const Blocking b = blocking_of_(p_, part);
          for (Index end = part.q_len * b.group, row = 0; end > 0; end = row) {
            row = round_down(end - 1, b.rows);
            visit(Task{part, b.group, heads, {row, end}, b.splits, {0, b.splits.count}});
          }
        }
        own = claim(own + p_.workers);
      }
    }
  }

  void clear_mass(Index sequence, const Range& heads) const {
    const Tensor& mass = p_.key_mass;
    for (Index head = heads.begin; head < heads.end; ++head) {
      float* const row = &element<float>(mass, sequence, head, 0);
      for (Index i = 0, count = mass.extent.feature, step = mass.stride.feature; i < count; ++i)
        row[i * step] = 0;
    }
  }

  // With a selection, each query is a sequence of its own.
  Index parts_of(const Sequence& s) const {
    return is_empty(p_.out) ? 0 : p_.selection.entries.given ? s.q_len : min(s.q_len, 1);
  }
  FOVEA_NOINLINE Sequence part_of(const Sequence& s, Index i) const {
    return p_.selection.entries.given ? query_of(p_, s, i) : s;
  }

  // Stops when `visit` returns false.
  template <class Visit>
  void for_each_sequence(const Visit& visit) const {
    const bool alike = !sequences_differ(p_) && !p_.selection.entries.given;
    SequenceTasks tasks(p_);
    for (Index index = 0; index < p_.sequences && !is_empty(p_.out); ++index) {
      const Sequence s = sequence_of(p_, index);
      for (Index i = 0; i < parts_of(s); ++i) {
        tasks.sequence = part_of(s, i);
        if (index == 0 || !alike) tasks.cut(blocking_of_(p_, tasks.sequence));
        if (!visit(tasks)) return;
      }
    }
  }

  const Problem& p_;
  BlockingOf blocking_of_;
  Index cost_ = 0, largest_split_ = 0;
};

}  // namespace fovea::detail::FOVEA_ABI
