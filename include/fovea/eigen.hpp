// Everything in <fovea/fovea.hpp>, and kernel::Gemm and kernel::Gqa, which need Eigen.
#pragma once

#include "fovea/core/hide_macros.inc"

#include "fovea/fovea.hpp"
#include "fovea/kernels/gemm.hpp"
#include "fovea/kernels/gqa.hpp"
#include "fovea/kernels/worker.hpp"
#include "fovea/simd/sleef_math.hpp"

namespace fovea {
namespace detail {
inline namespace FOVEA_ABI {

template <template <class, class> class Kernel>
struct EigenBackend {
  template <class K, class V>
  static Backend get() {
    return Worker<NativeIsa, Kernel<NativeIsa, GemmMath>>::template backend<K, V>();
  }
};

template <>
struct BackendOf<kernel::Gemm> : EigenBackend<GemmKernel> {};

template <>
struct BackendOf<kernel::Gqa> : EigenBackend<GqaKernel> {};

}  // namespace FOVEA_ABI
}  // namespace detail

inline namespace FOVEA_ABI {

// Whose exp and tanh Gemm and Gqa use: "sleef" or "inline".
inline const char* gemm_math_name() { return detail::GemmMath::name; }

}  // namespace FOVEA_ABI
}  // namespace fovea

#include "fovea/core/restore_macros.inc"
