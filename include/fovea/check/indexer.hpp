// The checks of a call of the indexer, which complete its problem.
#pragma once

#include "fovea/check/call.hpp"

namespace fovea::detail::FOVEA_ABI {

inline IndexerProblem lower_indexer(const Operand& q, const AnyView& weights, const Operand& keys,
                                    const AnyView& selection, const IndexerOptions& o) {
  IndexerProblem p{{}, lower(weights), lower(selection), lower(o.scores)};
  lower_lengths(p, o);
  p.q = q, p.k = keys;
  p.addressing = contents_of(o.addressing);
  p.mask = contents_of(Mask::causal());
  p.scale = 1;
  return p;
}

inline bool check_overlaps(Status& status, const IndexerProblem& p, const Footprint& workspace) {
  const Footprint own[] = {workspace, footprint("selection", p.chosen),
                           footprint("scores", p.scores), footprint("weights", p.head_weights)};
  bool apart = check_outputs_apart(status, own, 3);
  for (int i = 0; i < 3; ++i)
    apart = apart && check_overlaps(status, static_cast<const Problem&>(p), own[i]);
  return apart;
}

inline bool check_indexer_outputs(Status& status, const IndexerProblem& p) {
  const auto check_rows = [&](const char* what, const Tensor& t, TypeSet types) {
    const Axes& q = p.q.values.extent;
    return check_output(status, what, t, types,
                        {q.batch, p.shape.kv_heads, q.token, t.extent.feature}, "q and keys");
  };
  if (p.scores.given &&
      !(check_rows("scores", p.scores, only_f32) && check_columns(status, "scores", p.scores, p)))
    return false;
  return (p.scores.given && !p.chosen.given) ||
         (check_rows("selection", p.chosen, index_types) &&
          (p.chosen.dtype == DType::i64 || p.shape.max_kv_len <= INT32_MAX ||
           refuse(status, StatusCode::bad_type, "selection is i32; expected i64 for %lld keys",
                  p.shape.max_kv_len)));
}

inline bool complete_problem(Status& status, IndexerProblem& p) {
  if (p.addressing.mode != AddressingMode::linear && !is_paged(p.addressing))
    return refuse(status, StatusCode::unsupported,
                  "the index keys are a ring or in no order; expected a linear or paged cache");
  return check_operand(status, {"keys", "keys.scales", "keys.zero_points"}, p.k, cache_types) &&
         check_addressing(status, p.addressing, p.k.values.extent) &&
         check_queries(status, p, "keys") &&
         check_input(status, "weights", p.head_weights, float_types) &&
         check_extents(status, "weights", p.head_weights, with_features(p.q.values.extent, 1),
                       "q") &&
         check_scores(status, p) && check_lengths(status, p) && check_sequences(status, p) &&
         check_visible_pages(status, p, false) && check_indexer_outputs(status, p) &&
         check_overlaps(status, p, {});
}

}  // namespace fovea::detail::FOVEA_ABI
