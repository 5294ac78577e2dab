// Attention over a KV cache, in one call or through a plan.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/run/executors.hpp"
#include "fovea/run/plan.hpp"

namespace fovea {
inline namespace FOVEA_ABI {

// Checks a call, for `workers` threads of the caller's own to run. Arguments as in attention().
template <class Kernel = kernel::Auto, class Q, class K, class V>
Plan make_plan(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
               const Options& options, int workers = 1, Phases phases = Phases::two) {
  const detail::Backend backend =
      detail::BackendOf<Kernel>::template get<detail::ElementOf<K>, detail::ElementOf<V>>();
  return detail::make_plan(backend, q, cache, out, options, workers, phases);
}

// out = softmax(scale * q k^T + bias) v. On an error, nothing is written.
//
//   q         batch B, Hq heads, Sq tokens, Dk features; BSHD or BHSD
//   cache.k   batch B, Hkv heads, capacity, Dk features; any layout. Hq is a multiple of Hkv
//   cache.v   batch B, Hkv heads, capacity, Dv features; any layout
//   out       batch B, Hq heads, Sq tokens, Dv features; BSHD or BHSD
template <class Kernel = kernel::Auto, class Q, class K, class V, class Executor = Serial>
Status attention(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
                 const Options& options, Executor&& executor = Serial{}) {
  Plan plan = make_plan<Kernel>(q, cache, out, options, static_cast<int>(executor.workers()));
  return detail::execute(detail::contents_of(plan), executor);
}

// The same in the caller's workspace, so that nothing is allocated.
template <class Kernel = kernel::Auto, class Q, class K, class V, class Executor>
Status attention(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
                 const Options& options, Executor&& executor, const Workspace& workspace) {
  return make_plan<Kernel>(q, cache, out, options, static_cast<int>(executor.workers()))
      .execute(executor, workspace);
}

// A workspace size that serves every call with these heads and head dims, at most these lengths
// and at most this many workers, for any batch, layout, type and option. 0 if the shape is invalid.
template <class Kernel = kernel::Auto>
std::size_t max_workspace_size(const Shape& shape, int workers) {
  return detail::max_workspace_size(detail::BackendOf<Kernel>::template get<float, float>(), shape,
                                    workers);
}

}  // namespace FOVEA_ABI
}  // namespace fovea
