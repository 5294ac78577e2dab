// Checks a call once and completes its Problem. The kernels trust everything that passes here.
#pragma once

#include "fovea/check/pages.hpp"
#include "fovea/check/scores.hpp"
#include "fovea/check/selection.hpp"
#include "fovea/check/sequences.hpp"
#include "fovea/check/tensors.hpp"
#include "fovea/tensor/check_overlap.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Q, class K, class V>
void lower_tensors(Problem& p, const Q& q, const KVCacheView<K, V>& cache, const AnyView& out) {
  p.q = lower_operand(q), p.k = lower_operand(cache.k), p.v = lower_operand(cache.v);
  p.addressing = contents_of(cache.addressing);
  p.out = lower(out);
}

// What Options and IndexerOptions share.
template <class Given>
void lower_lengths(Problem& p, const Given& o) {
  p.has_kv_len = o.kv_len.has_value();
  p.has_q_pos = o.q_pos.has_value();
  p.kv_len = p.has_kv_len ? *o.kv_len : 0;
  p.q_pos = p.has_q_pos ? *o.q_pos : 0;
  p.kv_lens = o.kv_lens;
  p.q_positions = o.q_positions;
  p.q_offsets = o.q_offsets;
  p.precision = o.precision;
}

inline void lower_options(Problem& p, const Options& o) {
  lower_lengths(p, o);
  p.token_positions = o.token_positions;
  p.scale = scale_for(p.k.values, o.scale);
  p.softcap = o.softcap;
  p.mask = contents_of(o.mask);
  p.dense = {lower(o.dense_mask), nullptr};
  p.selection = {lower(o.selection), o.selection_run, o.selection_window};
  p.alibi_slopes = o.alibi_slopes;
  p.relative_bias = lower(o.relative_bias);
  p.mask_multipliers = o.mask_multipliers;
  p.sinks = o.sinks;
  p.lse = lower(o.lse);
  p.weights = lower(o.weights);
  p.key_mass = lower(o.key_mass);
  p.weights_stage = o.weights_stage;
  // The scores of hidden keys are part of the answer in the stages before the mask.
  p.visit_hidden = p.weights.given && o.weights_stage < WeightsStage::masked;
}

// No output shares a byte with another argument. `workspace` is empty until a plan is run.
inline bool check_overlaps(Status& status, const Problem& p, const Footprint& workspace) {
  const Footprint all[] = {workspace,
                           footprint("out", p.out),
                           footprint("lse", p.lse),
                           footprint("weights", p.weights),
                           footprint("key_mass", p.key_mass),
                           footprint("q", p.q.values),
                           footprint("q.scales", p.q.scales),
                           footprint("q.zero_points", p.q.zero_points),
                           footprint(key_names.values, p.k.values),
                           footprint(key_names.scales, p.k.scales),
                           footprint(key_names.zero_points, p.k.zero_points),
                           footprint(value_names.values, p.v.values),
                           footprint(value_names.scales, p.v.scales),
                           footprint(value_names.zero_points, p.v.zero_points),
                           footprint("the addressing's indices", p.addressing.entries),
                           footprint("the page offsets", p.addressing.offsets),
                           footprint("dense_mask", p.dense.values),
                           footprint("selection", p.selection.entries),
                           footprint("kv_lens", p.kv_lens),
                           footprint("q_positions", p.q_positions),
                           footprint("token_positions", p.token_positions),
                           footprint("q_offsets", p.q_offsets),
                           footprint("relative_bias", p.relative_bias),
                           footprint("alibi_slopes", p.alibi_slopes),
                           footprint("mask_multipliers", p.mask_multipliers),
                           footprint("sinks", p.sinks)};
  return check_outputs_apart(status, all, 5);
}

// `p` holds the lowered q, cache and output, and zeros elsewhere.
inline bool complete_problem(Status& status, Problem& p, const Options& options, Writes writes) {
  lower_options(p, options);
  return check_tensors(status, p) && check_scores(status, p) && check_mask(status, p.mask) &&
         narrow_to_ring(status, p.mask, p.addressing) && check_lengths(status, p) &&
         check_selection(status, p) && check_sequences(status, p) &&
         check_selected_keys(status, p) &&
         check_visible_pages(status, p, p.selection.entries.given) && check_dense(status, p) &&
         attach_block_map(status, p.dense, options.block_map) && check_weights(status, p, writes) &&
         check_key_mass(status, p, writes) && check_overlaps(status, p, {});
}

}  // namespace fovea::detail::FOVEA_ABI
