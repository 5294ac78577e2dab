// What a plan will run.
#pragma once

#include "fovea/run/plan.hpp"

namespace fovea {
inline namespace FOVEA_ABI {

/// What `plan` does with one sequence of its batch, or with a selection for that one's last query.
/// The kernel is "none" if the plan has an error, or no such sequence, or no queries in it.
inline Description describe(const Plan& plan, std::int64_t sequence = 0) {
  const auto& job = detail::contents_of(plan);
  const detail::Problem& p = job.problem;
  if (!job.status.ok() || sequence < 0 || sequence >= p.sequences || detail::is_empty(p.out) ||
      detail::sequence_of(p, sequence).q_len == 0)
    return {"none", {"none", 0, 0}, {"none", 0, 0}, 0, "nothing"};
  Description said = job.backend.describe(p, sequence);
  auto& [kernel, qk, pv, splits, text] = said;
  (void)std::snprintf(text, sizeof text, "%s: qk %s %dx%d, pv %s %dx%d, %lld split%s", kernel,
                      qk.name, qk.rows, qk.columns, pv.name, pv.rows, pv.columns,
                      static_cast<long long>(splits), splits == 1 ? "" : "s");
  return said;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
