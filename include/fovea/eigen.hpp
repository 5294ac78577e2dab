/// @file
/// Everything in fovea.hpp, and the code of fovea::kernel::Gemm and fovea::kernel::Gqa, which need
/// Eigen.
#pragma once

#include "fovea/core/enter.inc"

#include "fovea/fovea.hpp"
#include "fovea/gemm/kernel.hpp"
#include "fovea/isa/sleef_math.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

template <class K, class V, template <class, class> class Softmax, Writes Written>
struct EigenBackend {
  using Kernel = GemmKernel<NativeIsa, Softmax<NativeIsa, GemmMath>>;
  static Backend get() { return Worker<NativeIsa>::backend<Kernel, K, V>(Written); }
};

template <class K, class V>
struct BackendOf<kernel::Gemm, K, V> : EigenBackend<K, V, GemmSoftmax, Writes::weights> {};

template <class K, class V>
struct BackendOf<kernel::Gqa, K, V> : EigenBackend<K, V, GqaSoftmax, Writes::neither> {};

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

/// Whose `exp` and `tanh` kernel::Gemm and kernel::Gqa use: "sleef" or "inline". Needs
/// `<fovea/eigen.hpp>`.
inline const char* gemm_math_name() { return detail::GemmMath::name; }

}  // namespace FOVEA_ABI
}  // namespace fovea

#include "fovea/core/leave.inc"
