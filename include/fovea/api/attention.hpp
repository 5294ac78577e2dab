// Attention over a KV cache, in one call or through a plan.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/run/executors.hpp"
#include "fovea/run/plan.hpp"

namespace fovea {
inline namespace FOVEA_ABI {

/// Checks a call, for `workers` threads of the caller's own to run. The other arguments are those
/// of attention(). `workers` is 1 to 65,536. An error is in Plan::status().
template <class Kernel = kernel::Auto, class Q, class K, class V>
Plan make_plan(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
               const Options& options, int workers = 1, Phases phases = Phases::two) {
  using Backend = detail::BackendOf<Kernel, detail::ElementOf<K>, detail::ElementOf<V>>;
  return detail::make_plan(Backend::get(), q, cache, out, options, workers, phases);
}

/// Gives each query a weighted average of the values: `out = softmax(scale * q k^T + bias) v`.
///
/// | Argument | Batch, heads, tokens, features | Layouts | Types |
/// |---|---|---|---|
/// | `q` | `[B, Hq, Sq, Dk]` | BSHD, BHSD | f32, f16, bf16, int8 |
/// | `cache.k` | `[B, Hkv, capacity, Dk]` | any | those, fp8 and ggml's blocks |
/// | `cache.v` | `[B, Hkv, capacity, Dv]` | any | those, fp8 and ggml's blocks |
/// | `out` | `[B, Hq, Sq, Dv]` | BSHD, BHSD | f32, f16, bf16 |
///
/// `Hq` is a multiple of `Hkv`, and `Dk` and `Dv` are 1 to 1024. `q` is a View, an AnyView or a
/// ScaledView. `options` needs at least a length. `Kernel` is a tag of fovea::kernel, and
/// `executor` supplies the threads: Serial, OpenMP, or the engine's own.
///
/// A query that sees no key gets zeros. On an error, nothing is written. Given a `workspace` of
/// max_workspace_size() bytes, the call allocates nothing.
template <class Kernel = kernel::Auto, class Q, class K, class V, class Executor = Serial>
Status attention(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
                 const Options& options, Executor&& executor = Serial{},
                 const Workspace& workspace = own_workspace) {
  return make_plan<Kernel>(q, cache, out, options, static_cast<int>(executor.workers()))
      .execute(executor, workspace);
}

/// The bytes of a Workspace for attention(). They serve every call with these heads and head dims,
/// at most these lengths and at most this many workers, for any batch, layout, type and option. 0
/// if the shape or the number of workers is invalid.
template <class Kernel = kernel::Auto>
std::size_t max_workspace_size(const Shape& shape, int workers) {
  return detail::max_workspace_size(detail::BackendOf<Kernel, float, float>::get(), shape, workers);
}

}  // namespace FOVEA_ABI
}  // namespace fovea
