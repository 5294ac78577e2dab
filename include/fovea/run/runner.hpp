// Checks a job of any operation, and runs it in the caller's workspace or in its own.
#pragma once

#include "fovea/check/indexer.hpp"
#include "fovea/check/linear.hpp"
#include "fovea/run/job.hpp"

namespace fovea {

/// Scratch memory that the caller owns. It may be dirty and unaligned.
struct Workspace {
  void* data;        ///< The first byte.
  std::size_t size;  ///< In bytes: see max_workspace_size() and Plan::workspace_size().
};

/// The default in the place of a Workspace: the call allocates its own.
inline constexpr Workspace own_workspace{nullptr, SIZE_MAX};

namespace detail::FOVEA_ABI {

inline constexpr int max_workers = 1 << 16;

FOVEA_INLINE std::size_t workspace_bytes(Index worker_bytes, int workers) {
  return to_size(worker_bytes * workers + cache_line - 1);
}

FOVEA_INLINE char* aligned(void* memory) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  return static_cast<char*>(memory) + (0 - address) % to_size(cache_line);
}

inline bool check_workers(Status& status, int workers) {
  return (workers >= 1 && workers <= max_workers) ||
         refuse(status, StatusCode::bad_option, "workers is %lld; expected 1 to %lld", workers,
                max_workers);
}

template <class Job, class... Given>
void check_job(Job& job, int workers, const Given&... given) {
  if (!check_workers(job.status, workers) || !complete_problem(job.status, job.problem, given...))
    return;
  job.workers = workers;
  job.worker_bytes = job.backend.worker_bytes(job.problem);
}

template <class Work>
bool check_workspace(Status& status, const Work& problem, const Workspace& workspace,
                     std::size_t needed) {
  if (workspace.size < needed)
    return refuse(status, StatusCode::workspace_too_small,
                  "the workspace has %lld bytes; expected %lld", workspace.size, needed);
  if (workspace.data == nullptr)
    return refuse(status, StatusCode::null_pointer, "the workspace is null; expected %lld bytes",
                  needed);
  return check_overlaps(status, problem,
                        footprint("the workspace", workspace.data, static_cast<Index>(needed)));
}

// Before one worker runs its part of a job, or an executor with so many `workers` all of it.
inline bool check_crew(Status& status, int planned, int worker, int workers) {
  constexpr StatusCode code = StatusCode::bad_option;
  if (planned == 0)
    return refuse(status, code, "the plan is empty; expected the result of make_plan");
  if (worker < 0 || worker >= planned)
    return refuse(status, code, "worker is %lld; expected 0 to %lld", worker, planned - 1);
  return workers == planned ||
         refuse(status, code, "the executor has %lld workers; the plan expects %lld", workers,
                planned);
}

// `phase` is a function of the job's backend.
template <class Job, class Phase>
Status run_part(const Job& job, Phase phase, int worker, const Workspace& workspace) {
  Status status = job.status;
  if (status.ok() && check_crew(status, job.workers, worker, job.workers) &&
      check_workspace(status, job.problem, workspace,
                      workspace_bytes(job.worker_bytes, job.workers)))
    phase(job.problem, {job.workers, aligned(workspace.data), job.worker_bytes, worker});
  return status;
}

template <class Job, class Executor>
Status execute(const Job& job, Executor& executor, const Workspace& given) {
  Status status = job.status;
  if (!status.ok() || !check_crew(status, job.workers, 0, static_cast<int>(executor.workers())))
    return status;
  const std::size_t needed = workspace_bytes(job.worker_bytes, job.workers);
  const bool allocates = given.data == own_workspace.data && given.size == own_workspace.size;
  const OwnedBytes own(allocates ? needed : 0);
  if (allocates ? !own.check(status, "a workspace")
                : !check_workspace(status, job.problem, given, needed))
    return status;
  const auto run = [](void* self, Crew::Work work, const void* data) {
    (*static_cast<Executor**>(self))->run([&](auto i) { work(data, static_cast<int>(i)); });
  };
  Executor* self = &executor;  // it may be const
  char* const memory = aligned(allocates ? own.data : given.data);
  job.backend.run(job.problem,
                  {job.workers, memory, job.worker_bytes, 0, run, static_cast<void*>(&self)});
  return status;
}

}  // namespace detail::FOVEA_ABI
}  // namespace fovea
