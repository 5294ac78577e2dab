// Run-time dispatch, as the headers see it. The CMake target fovea::dispatch builds the rest.
#pragma once

#include "fovea/core/status.hpp"
#include "fovea/dispatch/features.hpp"
#include "fovea/run/job.hpp"

namespace fovea {

/// Makes later calls use at most the named instruction set, or the best again if `name` is null.
///
/// Only with `fovea::dispatch`. The names are those of isa_name(), and one that the build lacks is
/// StatusCode::bad_option. It applies to the whole process. Plans that already exist keep their
/// kernels.
Status cap_isa(const char* name);

namespace detail {

Features features_of_this_cpu();

struct DispatchUnit {
  FOVEA_INLINE bool cpu_runs_it() const { return has_all(features_of_this_cpu(), needs); }

  const KernelTable* kernels;
  Features needs;
};

// In rising order of merit, though a CPU may run one and not the last before it. Ends with a null
// table.
extern const DispatchUnit dispatch_units[];

const KernelTable& chosen_kernels();

}  // namespace detail
}  // namespace fovea
