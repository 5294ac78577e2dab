// Runs a kernel over one worker's tasks, and merges what workers share.
//
// The splits of a row block always merge by a left fold in key order, so the bits do not depend on
// who computed them. The worker that has the first split folds as it goes. A worker that starts in
// the middle of a block spills each split, for the first one to fold in the merge phase.
#pragma once

#include "fovea/kernels/loading.hpp"
#include "fovea/kernels/state.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa, class Kernel>
class Worker {
 public:
  // K and V are element types, or void for any.
  template <class K, class V>
  static constexpr Backend backend() {
    return {worker_bytes, run<K, V>, merge, Kernel::writes_weights};
  }

 private:
  struct Header {
    Task last;  // if `open`, the last split that is folded into the total
    bool open;  // the total waits for splits of later workers
    Index spills;
  };

  struct Memory {
    Memory(Arena& arena, const Shape& shape, bool two_phases)
        : state_bytes(State::bytes(Kernel::state_rows(shape), shape.value_dim)),
          header(arena.take<Header>(1)),
          total(arena.take<char>(state_bytes)),
          split(arena.take<char>(state_bytes)),
          spills(arena.take<char>(two_phases ? min(spill_budget, (max_splits - 1) * state_bytes)
                                             : 0)) {}

    Index state_bytes;
    Header* header;
    char *total, *split, *spills;
  };

  static Index worker_bytes(const Shape& shape, bool two_phases) {
    Arena arena;
    static_cast<void>(Memory(arena, shape, two_phases));
    return arena.used() + Kernel::scratch_bytes(shape);
  }

  static Memory memory_of(const Job& job, Arena& arena) {
    return {arena, job.problem.shape, job.two_phases};
  }

  // The state at `index` in an array of states for this task.
  static State state_at(char* memory, const Job& job, const Task& task, Index index = 0) {
    const Index dim = job.problem.shape.value_dim;
    Arena arena(memory + index * State::bytes(task.row_count(), dim));
    return {arena, task.row_count(), dim};
  }

  template <class K, class V>
  static bool run(const Job& job, int worker, char* workspace, int* next_share) {
    return run_tasks(job, Kernel::template formats<K, V>(job.problem), worker, workspace,
                     next_share);
  }

  FOVEA_NOINLINE static bool run_tasks(const Job& job, const Formats& formats, int worker,
                                       char* workspace, int* next_share) {
    const Problem& p = job.problem;
    Arena arena(workspace + worker * job.worker_bytes);
    const Memory memory = memory_of(job, arena);
    Header header{};
    Schedule(job, Kernel::blocking).for_each_task(worker, next_share, [&](const Task& task) {
      const State total = state_at(memory.total, job, task);
      const bool first = task.split == 0;
      const bool spill = !first && !header.open;
      const State state = first ? total
                                : state_at(spill ? memory.spills : memory.split, job, task,
                                           spill ? header.spills++ : 0);
      Kernel::attend(p, formats, task, state, arena);
      if (spill) return;
      if (!first) fold<Isa>(total, state);
      header.last = task;
      header.open = task.split + 1 < task.splits;
      if (!header.open) write_output<Isa>(p, task, total);
    });
    *memory.header = header;
    return header.open;
  }

  static void merge(const Job& job, int worker, char* workspace) {
    if (!job.two_phases) return;
    const auto memory_at = [&](int index) {
      Arena arena(workspace + index * job.worker_bytes);
      return memory_of(job, arena);
    };
    const Memory own = memory_at(worker);
    if (!own.header->open) return;
    own.header->open = false;  // so that merging again does nothing
    const Task& last = own.header->last;
    const State total = state_at(own.total, job, last);
    for (Index missing = last.splits - last.split - 1; missing > 0;) {
      const Memory other = memory_at(++worker);
      for (Index i = 0; i < other.header->spills; ++i, --missing)
        fold<Isa>(total, state_at(other.spills, job, last, i));
    }
    write_output<Isa>(job.problem, last, total);
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
