// Linear attention, and the convolution that comes before it.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/run/executors.hpp"
#include "fovea/run/plan.hpp"

namespace fovea {
inline namespace FOVEA_ABI {

/// Checks a call of linear_attention(), for `workers` threads of the caller's own to run.
template <class Later = void>
LinearPlan make_linear_plan(const AnyView& q, const AnyView& k, const AnyView& v,
                            const AnyView& state, const AnyView& out, const LinearOptions& options,
                            int workers = 1) {
  return detail::make_plan(detail::kernels<Later>().linear,
                           detail::lower_linear(q, k, v, state, out, options), workers);
}

/// Takes each token into a state of fixed size, and reads that with its query:
///
///     S = diag(exp(log_decay)) S
///     u = beta * (v - S^T k), or v with no beta
///     S = S + k u^T
///     out = scale * S^T q
///
/// | Argument | Batch, heads, tokens, features | Types |
/// |---|---|---|
/// | `q` | `[B, Hq, S, Dk]` | f32, f16, bf16 |
/// | `k` | `[B, Hk, S, Dk]` | the same |
/// | `v` | `[B, Hv, S, Dv]` | the same |
/// | `state` | `[B, Hv, Dk, Dv]`, updated in place | f32 |
/// | `out` | `[B, Hv, S, Dv]`, or with `Hq` heads if those are more | f32, f16, bf16 |
///
/// `Hv` is a multiple of `Hk`, and a multiple or a divisor of `Hq`. `Dk` and `Dv` are 1 to 1024.
/// Any layout will do: a state that is stored transposed is BHDS. On an error, nothing is written.
/// A `workspace` needs max_linear_workspace_size() bytes.
template <class Executor = Serial>
Status linear_attention(const AnyView& q, const AnyView& k, const AnyView& v, const AnyView& state,
                        const AnyView& out, const LinearOptions& options,
                        Executor&& executor = Serial{},
                        const Workspace& workspace = own_workspace) {
  return make_linear_plan<Executor>(q, k, v, state, out, options,
                                    static_cast<int>(executor.workers()))
      .execute(executor, workspace);
}

/// Checks a call of causal_conv(), for `workers` threads of the caller's own to run.
template <class Later = void>
ConvPlan make_conv_plan(const AnyView& x, const AnyView& weights, const AnyView& state,
                        const AnyView& out, const ConvOptions& options, int workers = 1) {
  return detail::make_plan(detail::kernels<Later>().conv,
                           detail::lower_conv(x, weights, state, out, options), workers);
}

/// Mixes each channel with its own last few values. The last tap weighs the token itself.
///
/// | Argument | Batch, heads, tokens, features |
/// |---|---|
/// | `x`, `out` | `[B, 1, S, C]` |
/// | `weights` | `[1, 1, taps, C]` |
/// | `state` | `[B, 1, n, C]`: the last `n` tokens of `x`, oldest first, updated in place |
///
/// `n` is from `(taps - 1) * dilation` to 64. All are f32, f16 or bf16, in any layout: with each
/// channel's values together, BHDS. On an error, nothing is written.
/// A `workspace` needs max_linear_workspace_size() bytes.
template <class Executor = Serial>
Status causal_conv(const AnyView& x, const AnyView& weights, const AnyView& state,
                   const AnyView& out, const ConvOptions& options, Executor&& executor = Serial{},
                   const Workspace& workspace = own_workspace) {
  return make_conv_plan<Executor>(x, weights, state, out, options,
                                  static_cast<int>(executor.workers()))
      .execute(executor, workspace);
}

/// The bytes of Workspace that are enough for linear_attention() with these head dims, and for any
/// causal_conv(). 0 if the arguments are invalid.
template <class Later = void>
std::size_t max_linear_workspace_size(std::int64_t key_dim, std::int64_t value_dim,
                                      int workers = 1) {
  if (detail::min(key_dim, value_dim) < 1 || detail::max(key_dim, value_dim) > detail::max_head_dim)
    return 0;
  detail::LinearProblem problem{};
  problem.k.extent.feature = key_dim;
  problem.v.extent.feature = value_dim;
  Status status;
  if (!detail::check_workers(status, workers)) return 0;
  return detail::workspace_bytes(detail::max(detail::kernels<Later>().linear.worker_bytes(problem),
                                             detail::kernels<Later>().conv.worker_bytes({})),
                                 workers);
}

}  // namespace FOVEA_ABI
}  // namespace fovea
