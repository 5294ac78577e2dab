// Runs a kernel over one worker's tasks, and merges the row blocks that workers share.
//
// A share starts and ends inside at most one split block each. The worker keeps the states of those
// two, and in the merge phase all who have part of a block each finish some of its rows.
#pragma once

#include "fovea/run/job.hpp"
#include "fovea/run/schedule.hpp"
#include "fovea/run/split_tree.hpp"
#include "fovea/softmax/non_finite.hpp"
#include "fovea/softmax/output.hpp"
#include "fovea/softmax/weights.hpp"

namespace fovea::detail::FOVEA_ABI {

// Each kernel specialises this. K and V, in its members, are element types, or void for any.
template <class Isa, class Tag>
struct Kernel;

template <class Isa>
class Worker {
 public:
  // K and V are element types, or void for any.
  template <class Kernel, class K, class V>
  static constexpr Backend backend(Writes writes = Writes::weights_and_mass) {
    return {{worker_bytes<Kernel>, run<Kernel, K, V>}, merge, describe<Kernel, K, V>, writes};
  }

  // For the kernel's buffers.
  Arena scratch() const { return scratch_; }

  // Calls attend(split, state) for each of the task's splits, and merges what it leaves.
  template <class Attend>
  FOVEA_INLINE void for_each_split(Task task, ReadLines read_v, const Attend& attend) {
    for (Index split = task.own_splits.begin; split < task.own_splits.end; ++split) {
      task.keys = task.keys_of(split);
      attend_guarded<Isa>(p_, task, read_v, state_at(task, next_place(task)), values_, attend);
      push(tree(), {{split, split + 1}, next_place(task)}, task, {0, task.row_count()});
    }
    if (task.own_splits.size() == task.splits.count)
      write_output<Isa>(p_, task, 0, state_at(task, first_place_));
  }

  // After that, the kernel's second pass, which has no V.
  template <class Products, class Qk>
  FOVEA_NOINLINE void weigh_keys(Task task, const Qk& qk) const {
    Problem p = p_;
    p.v = {}, p.shape.value_dim = 0;
    task.keys = {0, task.sequence.key_count};
    prepare_to_weigh<Isa>(p, task, state_at(task, first_place_));
    Products products(p, task, qk, {}, scratch_);
    weigh(p, task, products, state_at(task, first_place_));
  }

 private:
  using RunTask = void (*)(const Problem&, const Task&, Worker&);

  struct SharedBlock {
    Task task;
    SplitTree tree;
  };

  // At the start of each worker's part of the workspace.
  struct Header {
    SharedBlock blocks[2];
    int shared;  // how many of those wait for the merge phase
    bool idle, merged;
  };

  Worker(const Problem& p, const Crew& crew, int index) : p_(p), crew_(crew), index_(index) {}

  static Index state_bytes(const Problem& p, Index rows) {
    const Index largest = SoftmaxState::bytes(rows, p.shape.value_dim);
    const Index split = min(split_budget(p.shape.value_dim), (max_split_depth + 1) * largest);
    return max(split, largest) + (p.two_phases ? split : 0);
  }

  template <class Kernel>
  static Index worker_bytes(const Problem& p) {
    return round_up(sizeof(Header), cache_line) + Selector::bytes() +
           state_bytes(p, Kernel::most_rows(p.shape)) + Kernel::scratch_bytes(p.shape);
  }

  // The workers of a whole crew take work as they become free, and merge if they must.
  template <class Kernel, class K, class V>
  static void run(const Problem& p, const Crew& crew) {
    int next_share = 0;
    bool needs_merge = false;
    crew.each([&](int index) {
      if (Worker(p, crew, index)
              .run_tasks(Kernel::blocking, Kernel::template run<K, V>, Kernel::most_rows(p.shape),
                         crew.is_whole() ? &next_share : nullptr))
        __atomic_store_n(&needs_merge, true, __ATOMIC_RELAXED);
    });
    if (needs_merge && crew.is_whole()) merge(p, crew);
  }

  template <class Kernel, class K, class V>
  static Description describe(const Problem& p, Index index) {
    Sequence s = sequence_of(p, index);
    if (p.selection.entries.given) s = query_of(p, s, s.q_len - 1);
    Description said = Kernel::template describe<K, V>(p, s);
    said.splits = Kernel::blocking(p, s).splits.count;
    return said;
  }

  static void merge(const Problem& p, const Crew& crew) {
    if (!p.two_phases) return;
    crew.each([&](int index) {
      const Worker worker(p, crew, index);
      Header& own = worker.header(index);
      for (int i = 0; i < own.shared && !own.merged; ++i) worker.merge_block(own.blocks[i].task);
      own.merged = true;  // so that merging again does nothing
    });
  }

  Header& header(int index) const { return *reinterpret_cast<Header*>(crew_.scratch(index)); }
  SplitTree& tree() const { return header(index_).blocks[header(index_).shared].tree; }

  FOVEA_NOINLINE SoftmaxState state_at(const Task& task, Index place) const {
    Arena arena(crew_.workspace + place);
    return SoftmaxState::in(arena, task.row_count(), p_.shape.value_dim);
  }

  Index next_place(const Task& task) const {
    return first_place_ + tree().size() * SoftmaxState::bytes(task.row_count(), p_.shape.value_dim);
  }

  // Merges only some `rows` of the states.
  FOVEA_NOINLINE void push(SplitTree& to, const SplitTree::Node& node, const Task& task,
                           const Range& rows) const {
    to.push(node, task.splits.count, [&](Index left, Index right) {
      merge_states<Isa>(state_at(task, left).slice(rows), state_at(task, right).slice(rows));
    });
  }

  // Returns whether it left anything for the merge phase.
  FOVEA_NOINLINE bool run_tasks(Schedule::BlockingOf blocking, RunTask run_task, Index most_rows,
                                int* next_share) {
    Header& own = header(index_);
    own.shared = 0;
    own.idle = true;
    own.merged = false;
    first_place_ = index_ * crew_.worker_bytes + round_up(sizeof(Header), cache_line);
    scratch_ = Arena(crew_.workspace + first_place_ + state_bytes(p_, most_rows));
    Selector selector(scratch_);
    Schedule(p_, blocking).for_each_task(index_, next_share, [&](Task task) {
      selector.select(p_, task);
      own.idle = false;
      tree().clear();
      run_task(p_, task, *this);
      if (task.own_splits.size() == task.splits.count) return;
      first_place_ = next_place(task);
      own.blocks[own.shared++].task = task;
    });
    return own.shared > 0;
  }

  // A block's workers are consecutive, but for idle ones. It is the last that the first of them
  // keeps, and the first that each of the others keeps.
  void merge_block(const Task& task) const {
    int first = index_;
    const SharedBlock* block =
        &header(first).blocks[task.own_splits.begin == 0 ? header(first).shared - 1 : 0];
    while (block->task.own_splits.begin != 0) {
      for (--first; header(first).idle;) --first;
      block = &header(first).blocks[header(first).shared - 1];
    }
    // This worker finishes the rows in the proportion that it had of the splits.
    const auto row_at = [&](Index split) { return task.row_count() * split / task.splits.count; };
    const Range rows{row_at(task.own_splits.begin), row_at(task.own_splits.end)};
    if (rows.empty()) return;
    SplitTree whole;
    for (int index = first;; block = header(index).blocks) {
      for (const SplitTree::Node& node : block->tree) push(whole, node, task, rows);
      if (block->task.own_splits.end == task.splits.count) break;
      for (++index; header(index).idle;) ++index;
    }
    write_output<Isa>(p_, task, rows.begin, state_at(task, whole.begin()->place).slice(rows));
  }

  const Problem& p_;
  const Crew& crew_;
  int index_;
  Index first_place_ = 0;  // of the states of the task in hand
  Arena scratch_;
  Values values_ = Values::all;
};

}  // namespace fovea::detail::FOVEA_ABI
