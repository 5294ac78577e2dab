// The indexer of sparse attention, which chooses the keys that each query will see.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/run/executors.hpp"
#include "fovea/run/plan.hpp"

namespace fovea {
inline namespace FOVEA_ABI {

/// The indexer of sparse attention: chooses the keys for Options::selection.
///
/// Writes each query's top `k` keys, among those up to its own position, by the score
///
///     sum over heads h of weights[h] * max(0, dot(q[h], key))
///
/// | Argument | Batch, heads, tokens, features | Form |
/// |---|---|---|
/// | `q` | `[B, H, Sq, D]` | as in attention() |
/// | `weights` | `[B, H, Sq, 1]` | f32, f16 or bf16 |
/// | `keys` | `[B, Hk, capacity, D]` | any layout and format of a cache |
/// | `selection` | `[B, Hk, Sq, k]` | the output: i32 or i64 |
///
/// With IndexerOptions::scores, `selection` may be left out.
/// `Hk` is usually 1. Otherwise each has a selection of its own, from its `H / Hk` heads of `q`.
/// Ties go to the lower position. Entries are in the order of their positions, and then -1 if there
/// are fewer than `k` keys. On an error, nothing is written. Given a `workspace` of
/// max_indexer_workspace_size() bytes, the call allocates nothing.
template <class Q, class K, class Executor = Serial>
Status select_keys(const Q& q, const AnyView& weights, const K& keys, const AnyView& selection,
                   const IndexerOptions& options, Executor&& executor = Serial{},
                   const Workspace& workspace = own_workspace) {
  using namespace detail;
  const auto problem =
      lower_indexer(lower_operand(q), weights, lower_operand(keys), selection, options);
  return detail::make_plan(kernels<ElementOf<K>>().indexer, problem,
                           static_cast<int>(executor.workers()))
      .execute(executor, workspace);
}

/// The bytes of a Workspace for select_keys(). It is as max_workspace_size(), but Shape::value_dim
/// is not read.
template <class Key = float>
std::size_t max_indexer_workspace_size(Shape shape, int workers) {
  shape.value_dim = 0;
  return detail::max_workspace_size(detail::kernels<Key>().indexer, shape, workers);
}

}  // namespace FOVEA_ABI
}  // namespace fovea
