// The checks of the options that change or return scores: the scale, biases, masks and weights.
#pragma once

#include "fovea/problem/problem.hpp"
#include "fovea/tensor/check_tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

inline bool check_scores(Status& status, const Problem& p) {
  if (!is_finite(p.scale))
    return refuse(status, StatusCode::bad_option, "scale is %g; expected a finite value", p.scale);
  if (p.softcap != 0 && !(p.softcap > 0 && __builtin_isnormal(p.softcap)))
    return refuse(status, StatusCode::bad_option, "softcap is %g; expected 0, or a positive value",
                  p.softcap);
  if (p.precision != Precision::exact && p.precision != Precision::fast)
    return refuse(status, StatusCode::bad_option, "precision is %lld; expected exact or fast",
                  static_cast<Index>(p.precision));
  if (p.mask_multipliers.given() && !p.dense.values.given)
    return refuse(status, StatusCode::bad_option,
                  "mask_multipliers is given; expected a dense_mask too");
  const Axes table{1, p.shape.q_heads, 1, p.relative_bias.extent.feature | 1};
  const char* each = "one per query head";
  return check_optional(status, "relative_bias", p.relative_bias, float_types, table,
                        "q, with an odd number of distances") &&
         check_array(status, "alibi_slopes", p.alibi_slopes, p.shape.q_heads, each) &&
         check_array(status, "mask_multipliers", p.mask_multipliers, p.shape.q_heads, each) &&
         check_array(status, "sinks", p.sinks, p.shape.q_heads, each);
}

inline bool check_mask(Status& status, const MaskRule& mask) {
  const auto at_least = [&](Index least, Index value, const char* what) {
    return value >= least ||
           refuse(status, StatusCode::bad_window, "the mask's %s is %lld; expected %lld or more",
                  what, value, least);
  };
  return at_least(1, mask.window, "window (its left distance plus 1)") &&
         at_least(0, mask.ahead, "right distance") && at_least(1, mask.chunk, "chunk size") &&
         at_least(0, mask.prefix, "prefix") && at_least(0, mask.pinned, "pinned count");
}

// A ring keeps only its window and its pinned tokens, so they bound every mask.
inline bool narrow_to_ring(Status& status, MaskRule& mask, const AddressingRule& ring) {
  if (ring.mode != AddressingMode::ring) return true;
  const Index asked = min(mask.window, mask.chunk);
  if ((asked != Mask::unbounded && asked > ring.window) || mask.pinned > ring.pinned)
    return refuse(
        status, StatusCode::bad_window,
        "the mask needs a window of %lld and %lld pinned tokens; the ring keeps %lld and %lld",
        asked == Mask::unbounded ? ring.window : asked, mask.pinned, ring.window, ring.pinned);
  mask.window = min(mask.window, ring.window);
  if (mask.pinned == 0) mask.pinned = ring.pinned;
  return true;
}

inline bool check_columns(Status& status, const char* what, const Tensor& t, const Problem& p) {
  return t.extent.feature >= p.columns ||
         refuse(status, StatusCode::bad_shape,
                "%s has %lld columns; expected at least %lld, one per key in use", what,
                t.extent.feature, p.columns);
}

inline bool check_dense(Status& status, Problem& p) {
  Tensor& mask = p.dense.values;
  if (!mask.given) return true;
  const Axes& have = mask.extent;
  const Axes& q = p.q.values.extent;
  const Axes expected{have.batch == 1 ? 1 : q.batch, have.head == 1 ? 1 : q.head,
                      have.token == 1 ? 1 : q.token, have.feature};
  if (!check_optional(status, "dense_mask", mask, mask_types, expected, "q, or 1") ||
      !check_columns(status, "dense_mask", mask, p))
    return false;
  mask = collapse_broadcast(mask);
  return true;
}

inline bool attach_block_map(Status& status, DenseMask& dense, const BlockMap* map) {
  if (map == nullptr) return true;
  const Tensor& built = contents_of(*map).mask;
  if (!built.given || !dense.values.given || !same_view(built, dense.values))
    return refuse(
        status, StatusCode::bad_option,
        "block_map was not built from dense_mask; expected BlockMap::build on the same view");
  dense.block_map = contents_of(*map).blocks;
  return true;
}

inline bool check_weights(Status& status, const Problem& p, Writes writes) {
  if (!p.weights.given) return true;
  if (writes == Writes::neither)
    return refuse(status, StatusCode::unsupported,
                  "weights is given, which kernel::Gqa does not write; expected another kernel");
  if (p.weights_stage < WeightsStage::scaled || p.weights_stage > WeightsStage::softmax)
    return refuse(status, StatusCode::bad_option, "weights_stage is %lld; expected a WeightsStage",
                  static_cast<Index>(p.weights_stage));
  return check_output(status, "weights", p.weights, float_types,
                      with_features(p.q.values.extent, p.weights.extent.feature), "q") &&
         check_columns(status, "weights", p.weights, p);
}

inline bool check_key_mass(Status& status, const Problem& p, Writes writes) {
  const Tensor& mass = p.key_mass;
  if (!mass.given) return true;
  if (writes != Writes::weights_and_mass)
    return refuse(
        status, StatusCode::unsupported,
        "key_mass is given, which this kernel does not write; expected Auto, Flash or Decode");
  return check_output(status, "key_mass", mass, only_f32,
                      {p.sequences, p.shape.kv_heads, 1, mass.extent.feature}, "the cache") &&
         check_columns(status, "key_mass", mass, p);
}

}  // namespace fovea::detail::FOVEA_ABI
