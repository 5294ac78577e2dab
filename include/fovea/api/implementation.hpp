// Which code the public functions run: this file's own, or with fovea::dispatch the CPU's best.
#pragma once

#if defined(FOVEA_DISPATCH)
#include "fovea/dispatch/dispatched.hpp"
#else
#include "fovea/isa/native.hpp"
#include "fovea/kernels/compiled.hpp"
#endif

namespace fovea {
namespace detail::FOVEA_ABI {

// Only the members that are read get compiled, and only for these element types.
template <class K = void, class V = void>
decltype(auto) kernels() {
#if defined(FOVEA_DISPATCH)
  return chosen_kernels();
#else
  return Compiled<NativeIsa, K, V>{};
#endif
}

// <fovea/eigen.hpp> specialises this for its kernels.
template <class Kernel, class K = void, class V = void>
struct BackendOf {
  static Backend get() {
    if constexpr (std::is_same_v<Kernel, kernel::Flash>) {
      return kernels<K, V>().flash;
    } else if constexpr (std::is_same_v<Kernel, kernel::Decode>) {
      return kernels<K, V>().decode;
    } else {
      static_assert(std::is_same_v<Kernel, kernel::Auto>,
                    "kernel::Gemm and kernel::Gqa need #include <fovea/eigen.hpp>.");
      return kernels<K, V>().automatic;
    }
  }
};

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

/// The instruction set that the kernels use. It is "avx512", "avx2", "sse2", "neon", "wasm",
/// "wasm-relaxed" or "portable". With `fovea::dispatch`, it is the name of the unit, such as
/// "avx512-vnni" or "neon-dot".
inline const char* isa_name() { return detail::kernels().name; }

}  // namespace FOVEA_ABI
}  // namespace fovea
