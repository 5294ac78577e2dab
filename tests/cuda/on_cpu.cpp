// Attention as cuda/calls.hpp has it, on the CPU's kernels.
#include "cuda/calls.hpp"
#include "fovea/fovea.hpp"

namespace device {

std::size_t workspace_size(const Arguments& a) {
  return fovea::make_plan(a.q, a.cache, a.out, a.options).workspace_size();
}

fovea::Status attention(const Arguments& a, const fovea::Workspace& workspace, void* /*stream*/) {
  return fovea::attention(a.q, a.cache, a.out, a.options, fovea::Serial{}, workspace);
}

}  // namespace device
