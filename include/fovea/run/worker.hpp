// Runs a kernel over one worker's tasks, and merges the row blocks that workers share.
//
// A share starts and ends inside at most one split block each. The worker keeps the states of those
// two, and in the merge phase all who have part of a block each finish some of its rows.
#pragma once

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
    return {worker_bytes<Kernel>, run<Kernel, K, V>, merge, describe<Kernel, K, V>, writes};
  }

  // For the kernel's buffers.
  Arena scratch() const { return scratch_; }

  // Calls attend(split, state) for each of the task's splits, and merges what it leaves.
  template <class Attend>
  FOVEA_INLINE void for_each_split(Task task, ReadLines read_v, const Attend& attend) {
    for (Index split = task.own_splits.begin; split < task.own_splits.end; ++split) {
      task.keys = task.keys_of(split);
      attend_guarded<Isa>(job_.problem, task, read_v, state_at(task, next_place(task)), values_,
                          attend);
      push(tree(), {{split, split + 1}, next_place(task)}, task, {0, task.row_count()});
    }
    if (task.own_splits.size() == task.splits.count)
      write_output<Isa>(job_.problem, task, 0, state_at(task, first_place_));
  }

  // After that, the kernel's second pass, which has no V.
  template <class Products, class Qk>
  FOVEA_NOINLINE void weigh_keys(Task task, const Qk& qk) const {
    Problem p = job_.problem;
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

  Worker(const Job& job, int index, char* workspace)
      : job_(job), index_(index), workspace_(workspace) {}

  static Index state_bytes(Index rows, const Shape& shape, bool two_phases) {
    const Index largest = SoftmaxState::bytes(rows, shape.value_dim);
    const Index split = min(split_budget(shape.value_dim), (max_split_depth + 1) * largest);
    return max(split, largest) + (two_phases ? split : 0);
  }

  template <class Kernel>
  static Index worker_bytes(const Shape& shape, bool two_phases) {
    return round_up(sizeof(Header), cache_line) + Selector::bytes() +
           state_bytes(Kernel::most_rows(shape), shape, two_phases) + Kernel::scratch_bytes(shape);
  }

  template <class Kernel, class K, class V>
  static bool run(const Job& job, int index, char* workspace, int* next_share) {
    return Worker(job, index, workspace)
        .run_tasks(Kernel::blocking, Kernel::template run<K, V>,
                   Kernel::most_rows(job.problem.shape), next_share);
  }

  template <class Kernel, class K, class V>
  static Choices describe(const Job& job, Index index) {
    const Problem& p = job.problem;
    Sequence s = sequence_of(p, index);
    if (p.selection.entries.given) s = query_of(p, s, s.q_len - 1);
    Choices chosen = Kernel::template choices<K, V>(p, s);
    chosen.splits = Kernel::blocking(job, s).splits.count;
    return chosen;
  }

  static void merge(const Job& job, int index, char* workspace) {
    if (!job.two_phases) return;
    const Worker worker(job, index, workspace);
    Header& own = worker.header(index);
    for (int i = 0; i < own.shared && !own.merged; ++i) worker.merge_block(own.blocks[i].task);
    own.merged = true;  // so that merging again does nothing
  }

  Header& header(int index) const {
    return *reinterpret_cast<Header*>(workspace_ + index * job_.worker_bytes);
  }
  SplitTree& tree() const { return header(index_).blocks[header(index_).shared].tree; }

  SoftmaxState state_at(const Task& task, Index place) const {
    Arena arena(workspace_ + place);
    return SoftmaxState::in(arena, task.row_count(), job_.problem.shape.value_dim);
  }

  Index next_place(const Task& task) const {
    return first_place_ +
           tree().size() * SoftmaxState::bytes(task.row_count(), job_.problem.shape.value_dim);
  }

  // Merges only some `rows` of the states.
  FOVEA_NOINLINE void push(SplitTree& to, const SplitTree::Node& node, const Task& task,
                           const Range& rows) const {
    to.push(node, task.splits.count, [&](Index left, Index right) {
      merge_states<Isa>(state_at(task, left).slice(rows), state_at(task, right).slice(rows));
    });
  }

  FOVEA_NOINLINE bool run_tasks(Schedule::BlockingOf blocking, RunTask run_task, Index most_rows,
                                int* next_share) {
    Header& own = header(index_);
    own.shared = 0;
    own.idle = true;
    own.merged = false;
    first_place_ = index_ * job_.worker_bytes + round_up(sizeof(Header), cache_line);
    scratch_ = Arena(workspace_ + first_place_ +
                     state_bytes(most_rows, job_.problem.shape, job_.two_phases));
    Selector selector(scratch_);
    Schedule(job_, blocking).for_each_task(index_, next_share, [&](Task task) {
      selector.select(job_.problem, task);
      own.idle = false;
      tree().clear();
      run_task(job_.problem, task, *this);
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
    write_output<Isa>(job_.problem, task, rows.begin,
                      state_at(task, whole.begin()->place).slice(rows));
  }

  const Job& job_;
  int index_;
  char* workspace_;
  Index first_place_ = 0;  // of the states of the task in hand
  Arena scratch_;
  Values values_ = Values::all;
};

}  // namespace fovea::detail::FOVEA_ABI
