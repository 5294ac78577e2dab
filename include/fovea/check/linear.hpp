// The checks of linear attention and of its convolution, which complete their problems.
#pragma once

#include "fovea/core/owned_bytes.hpp"
#include "fovea/problem/linear_problem.hpp"
#include "fovea/tensor/check_overlap.hpp"
#include "fovea/tensor/check_tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

inline LinearProblem lower_linear(const AnyView& q, const AnyView& k, const AnyView& v,
                                  const AnyView& state, const AnyView& out,
                                  const LinearOptions& o) {
  LinearProblem p{};
  p.q = lower(q), p.k = lower(k), p.v = lower(v), p.state = lower(state), p.out = lower(out);
  p.log_decay = lower(o.log_decay), p.beta = lower(o.beta);
  p.initial_state = lower(o.initial_state), p.snapshots = lower(o.snapshots);
  p.q_offsets = o.q_offsets, p.state_indices = o.state_indices;
  p.scale = scale_for(p.k, o.scale), p.normalize_qk = o.normalize_qk, p.head_order = o.head_order;
  return p;
}

inline ConvProblem lower_conv(const AnyView& x, const AnyView& weights, const AnyView& state,
                              const AnyView& out, const ConvOptions& o) {
  const Recurrence shared{lower(state), {}, lower(out), o.q_offsets, o.state_indices, 0};
  return {shared, lower(x), lower(weights), lower(o.bias), o.silu, o.dilation};
}

inline bool check_state_indices(Status& status, const Indices& indices, Index pool) {
  std::uint64_t few[64] = {};
  const Index words = ceil_div(pool, 64);
  const OwnedBytes many(words > 64 && indices.size() > 1 ? to_size(8 * words) : 0);
  if (!many.check(status, "a map of the states")) return false;
  auto* const taken = many.size > 0 ? static_cast<std::uint64_t*>(many.data) : few;
  for (Index i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= pool)
      return refuse(status, StatusCode::bad_index,
                    "state_indices[%lld] is %lld; expected 0 to %lld", i, indices[i], pool - 1);
    if (many.size > 0) taken[indices[i] >> 6] = 0;
  }
  for (Index i = 0; i < indices.size() && indices.size() > 1; ++i) {
    const std::uint64_t bit = std::uint64_t{1} << (indices[i] & 63);
    if ((taken[indices[i] >> 6] & bit) != 0)
      return refuse(status, StatusCode::bad_index,
                    "state_indices[%lld] is %lld again; expected a state for each sequence", i,
                    indices[i]);
    taken[indices[i] >> 6] |= bit;
  }
  return true;
}

// Of a call whose output has been checked. A state has these extents, but for its batch.
inline bool check_states(Status& status, Recurrence& p, TypeSet types, Axes extent,
                         const char* source) {
  const bool ragged = p.q_offsets.given();
  p.sequences = ragged ? max(p.q_offsets.size(), 1) - 1 : p.out.extent.batch;
  extent.batch = p.state_indices.given() ? p.state.extent.batch : p.sequences;
  if (ragged && p.out.extent.batch != 1)
    return refuse(status, StatusCode::bad_shape,
                  "the batch is %lld; expected 1, to match q_offsets", p.out.extent.batch);
  return check_offsets(status, "q_offsets", p.q_offsets, p.sequences, p.out.extent.token, false) &&
         check_array(status, "state_indices", p.state_indices, p.sequences, "one per sequence") &&
         check_output(status, "state", p.state, types, extent, source) &&
         check_state_indices(status, p.state_indices, extent.batch);
}

// `workspace` is empty until a plan is run.
inline bool check_overlaps(Status& status, const LinearProblem& p, const Footprint& workspace) {
  const Footprint all[] = {workspace,
                           footprint("out", p.out),
                           footprint("state", p.state),
                           footprint("snapshots", p.snapshots),
                           footprint("initial_state", p.initial_state),
                           footprint("q", p.q),
                           footprint("k", p.k),
                           footprint("v", p.v),
                           footprint("log_decay", p.log_decay),
                           footprint("beta", p.beta),
                           footprint("q_offsets", p.q_offsets),
                           footprint("state_indices", p.state_indices)};
  return check_outputs_apart(status, all, 4);
}

inline bool check_overlaps(Status& status, const ConvProblem& p, const Footprint& workspace) {
  const Footprint all[] = {workspace,
                           footprint("out", p.out),
                           footprint("state", p.state),
                           footprint("x", p.x),
                           footprint("weights", p.weights),
                           footprint("bias", p.bias),
                           footprint("q_offsets", p.q_offsets),
                           footprint("state_indices", p.state_indices)};
  return check_outputs_apart(status, all, 3);
}

inline bool check_linear_inputs(Status& status, const LinearProblem& p) {
  const Axes &q = p.q.extent, &k = p.k.extent, &v = p.v.extent;
  const auto check = [&](const char* what, const Tensor& t) {
    return check_operand(status, {what, "", ""}, {t, {}, {}}, float_types);
  };
  if (!check("q", p.q) || !check("k", p.k) || !check("v", p.v)) return false;
  if (min(q.head, min(k.head, v.head)) < 1 || v.head % k.head != 0 ||
      max(q.head, v.head) % min(q.head, v.head) != 0)
    return refuse(status, StatusCode::bad_shape,
                  "q, k and v have %lld, %lld and %lld heads; expected v's to be a multiple of "
                  "k's, and a multiple or a divisor of q's",
                  q.head, k.head, v.head);
  const Index decays = p.log_decay.extent.feature == 1 ? 1 : k.feature;
  return check_extents(status, "k", p.k, {v.batch, k.head, v.token, k.feature}, "v") &&
         check_extents(status, "q", p.q, {v.batch, q.head, v.token, k.feature}, "k") &&
         check_optional(status, "log_decay", p.log_decay, float_types, with_features(v, decays),
                        "v, with 1 feature or k's") &&
         check_optional(status, "beta", p.beta, float_types, with_features(v, 1), "v");
}

inline bool complete_problem(Status& status, LinearProblem& p) {
  const Axes& v = p.v.extent;
  const auto states = [&](Index n) { return Axes{n, v.head, p.k.extent.feature, v.feature}; };
  if (!is_finite(p.scale))
    return refuse(status, StatusCode::bad_option, "scale is %g; expected a finite value", p.scale);
  if (p.head_order != HeadOrder::grouped && p.head_order != HeadOrder::tiled)
    return refuse(status, StatusCode::bad_option, "head_order is %lld; expected grouped or tiled",
                  static_cast<Index>(p.head_order));
  if (!check_linear_inputs(status, p) ||
      !check_output(status, "out", p.out, float_types,
                    {v.batch, max(v.head, p.q.extent.head), v.token, v.feature}, "v") ||
      !check_states(status, p, only_f32, states(0), "k and v") ||
      !check_optional(status, "initial_state", p.initial_state, only_f32, states(p.sequences),
                      "state"))
    return false;
  const Index snapshots = p.snapshots.extent.batch / max(p.sequences, 1) * p.sequences;
  return (!p.snapshots.given || check_output(status, "snapshots", p.snapshots, only_f32,
                                             states(snapshots), "a multiple of the states")) &&
         check_overlaps(status, p, {});
}

inline bool complete_problem(Status& status, ConvProblem& p) {
  if (!check_input(status, "x", p.x, float_types) ||
      !check_input(status, "weights", p.weights, float_types) ||
      !check_input(status, "state", p.state, float_types))
    return false;
  const Axes& x = p.x.extent;
  const Index taps = p.weights.extent.token, history = p.state.extent.token;
  if (p.dilation < 1 || p.dilation > max_conv_history)
    return refuse(status, StatusCode::bad_option, "dilation is %lld; expected 1 to %lld",
                  p.dilation, max_conv_history);
  if (taps < 1 || history > max_conv_history || taps - 1 > history / p.dilation)
    return refuse(status, StatusCode::bad_shape,
                  "weights has %lld taps and state %lld tokens; expected a tap or more, and (taps "
                  "- 1) * dilation to %lld tokens",
                  taps, history, max_conv_history);
  return check_extents(status, "x", p.x, {x.batch, 1, x.token, x.feature}, "a single head") &&
         check_extents(status, "weights", p.weights, {1, 1, taps, x.feature}, "x") &&
         check_optional(status, "bias", p.bias, float_types, {1, 1, 1, x.feature}, "x") &&
         check_output(status, "out", p.out, float_types, x, "x") &&
         check_states(status, p, float_types, {0, 1, history, x.feature}, "x") &&
         check_overlaps(status, p, {});
}

}  // namespace fovea::detail::FOVEA_ABI
