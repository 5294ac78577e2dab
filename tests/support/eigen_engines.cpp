#include "fovea/core/compiler.hpp"
#include "fovea/eigen.hpp"
#include "support/engines.hpp"

namespace support {

using fovea::detail::BackendOf;
using fovea::detail::NativeIsa;

Engine gemm_engine() { return {"Gemm", NativeIsa::name, BackendOf<fovea::kernel::Gemm>::get()}; }

Engine gqa_engine() { return {"Gqa", NativeIsa::name, BackendOf<fovea::kernel::Gqa>::get()}; }

}  // namespace support
