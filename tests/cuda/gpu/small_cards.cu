// The one kernel that only sm_86, sm_89 and sm_120 run, for a quick check that it compiles for
// them.
#include "fovea/cuda.cuh"

namespace fovea::detail::gpu {

using Small = Attend<bf16, SmallFlashTiling>;
static_assert(2 * (Small::shared_bytes + 1024) <= 100 * 1024);
template __global__ void run_kernel<Small, Call>(const __grid_constant__ Call);

}  // namespace fovea::detail::gpu
