// A checked call, ready to run on the engine's own threads and memory.
#pragma once

#include "fovea/run/runner.hpp"

namespace fovea {

/// Whether the workers of a Plan meet at a barrier. The result has the same bits either way.
enum class Phases : int {
  one,  ///< For callers with no barrier: no merge is needed, but a row's keys go to one worker.
  two,  ///< Every worker calls Plan::run(), and after a barrier Plan::merge().
};

/// A checked call, ready to run on the engine's own threads and memory: a Plan, a LinearPlan or a
/// ConvPlan.
///
/// It copies the views and options, but not what they point to: tensors may change between runs,
/// while index arrays, which were checked, must stay as they were. Running a plan never changes it,
/// and given a Workspace never allocates.
template <class Job>
class BasicPlan {
 public:
  /// An empty plan, which refuses to run.
  FOVEA_INLINE BasicPlan() = default;

  /// The result of the checks. If it is an error, running the plan returns it and does nothing.
  FOVEA_INLINE const Status& status() const { return contents_.status; }

  /// The number of workers that it was made for.
  FOVEA_INLINE int workers() const { return contents_.workers; }

  /// The bytes of Workspace that it needs, for all workers together.
  FOVEA_INLINE std::size_t workspace_size() const {
    return detail::workspace_bytes(contents_.worker_bytes, workers());
  }

  /// Does one worker's part. `worker` is 0 to `workers() - 1`, and all are given the same
  /// workspace.
  FOVEA_INLINE Status run(int worker, const Workspace& workspace) const {
    return detail::run_part(contents_, contents_.backend.run, worker, workspace);
  }

  /// Runs the whole call, on an executor with as many workers as the plan.
  template <class Executor>
  FOVEA_INLINE Status execute(Executor&& executor,
                              const Workspace& workspace = own_workspace) const {
    return detail::execute(contents_, executor, workspace);
  }

 private:
  friend struct detail::Access;
  Job contents_{};
};

/// A checked call of attention(), from make_plan().
class Plan : public BasicPlan<detail::Job<detail::Problem, detail::Backend>> {
 public:
  /// An empty plan, which refuses to run.
  FOVEA_INLINE Plan() = default;

  /// Combines the workers' partial results. Each worker calls this once every run() has returned. A
  /// plan of Phases::one does not need it.
  FOVEA_INLINE Status merge(int worker, const Workspace& workspace) const {
    const auto& job = detail::contents_of(*this);
    return detail::run_part(job, job.backend.merge, worker, workspace);
  }
};

/// From make_linear_plan(). Its workers need no barrier. Each run takes the tokens in again.
using LinearPlan = BasicPlan<detail::Job<detail::LinearProblem>>;
using ConvPlan = BasicPlan<detail::Job<detail::ConvProblem>>;  ///< The same, from make_conv_plan().

namespace detail::FOVEA_ABI {

template <class Work>
BasicPlan<Job<Work>> make_plan(const Operation<Work>& backend, const Work& problem, int workers) {
  BasicPlan<Job<Work>> plan;
  check_job(contents_of(plan) = {backend, problem}, workers);
  return plan;
}

template <class Q, class K, class V>
Plan make_plan(const Backend& backend, const Q& q, const KVCacheView<K, V>& cache,
               const AnyView& out, const Options& options, int workers, Phases phases) {
  Plan plan;
  auto& job = contents_of(plan);
  job.backend = backend;
  lower_tensors(job.problem, q, cache, out);
  job.problem.workers = workers;
  job.problem.two_phases = phases == Phases::two && workers > 1;
  check_job(job, workers, options, backend.writes);
  return plan;
}

// For any call of at most this shape, or 0 if it is invalid. The indexer's has no values.
template <class Work>
std::size_t max_workspace_size(const Operation<Work>& backend, const Shape& shape, int workers) {
  constexpr Index most = max_visited_keys, least_values = std::is_same_v<Work, Problem> ? 1 : 0;
  const auto within = [](Index x, Index low, Index high) { return x >= low && x <= high; };
  Work problem{};
  problem.shape = shape;
  problem.two_phases = workers > 1;
  Status status;
  const bool is_valid = check_workers(status, workers) &&
                        check_heads(status, shape.q_heads, shape.kv_heads) &&
                        within(shape.q_heads, 0, 1 << 24) && within(shape.kv_heads, 1, 1 << 24) &&
                        within(shape.key_dim, 1, max_head_dim) &&
                        within(shape.value_dim, least_values, max_head_dim) &&
                        within(shape.max_q_len, 0, most) && within(shape.max_kv_len, 0, most);
  return is_valid ? workspace_bytes(backend.worker_bytes(problem), workers) : 0;
}

}  // namespace detail::FOVEA_ABI
}  // namespace fovea
