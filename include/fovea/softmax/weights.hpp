// The outputs that have a column for each key: the weights, and their sums over the rows.
#pragma once

#include "fovea/softmax/modify.hpp"
#include "fovea/softmax/state.hpp"

namespace fovea::detail::FOVEA_ABI {

// One row of Options::weights.
template <class Isa>
class WeightsRow {
 public:
  WeightsRow(const Problem& p, const Sequence& s, const Row& row)
      : to_(p.weights),
        s_(s),
        row_(row),
        no_key_(p.weights_stage == WeightsStage::softmax ? 0 : -infinity) {}

  // For the columns that will be skipped, or that hold no key.
  void clear() const {
    float line[max_tile_keys];
    fill_row<Isa>(line, min(max_tile_keys, to_.extent.feature), no_key_);
    for (Index column = 0; column < to_.extent.feature; column += max_tile_keys)
      put(line, column, min(max_tile_keys, to_.extent.feature - column));
  }

  // Of a tile or less. Keys must come in order, so that on a ring the newest of a slot is written
  // last.
  void write(const Range& keys, const float* values) const {
    s_.slots.for_each_column_run(
        keys, [&](const Run& run) { put(values + (run.key - keys.begin), run.slot, run.count); });
    for (Index key = keys.begin; s_.slots.has_positions() && key < keys.end; ++key) {
      const float unused[max_lanes] = {no_key_};
      if (const Index position = s_.slots.position(key); position < 0 || position >= s_.kv_len)
        put(unused, key, 1);
    }
  }

 private:
  FOVEA_NOINLINE void put(const float* values, Index column, Index count) const {
    char* const first = address(to_, s_.q_batch, row_.head, s_.q_begin + row_.token, column);
    write_lines<Isa>(values, 0, to_.dtype, {first, 1, 0, count, to_.stride.feature});
  }

  const Tensor& to_;
  const Sequence& s_;
  Row row_;
  float no_key_;
};

template <class Isa>
void add_key_mass(const Problem& p, const Sequence& s, Index kv_head, const Range& keys,
                  const float* sums) {
  float* const mass = &element<float>(p.key_mass, s.slots.sequence, kv_head, 0);
  const Index step = p.key_mass.stride.feature;
  s.slots.for_each_column_run(keys, [&](const Run& run) {
    float* const to = mass + run.slot * step;
    const float* const from = sums + (run.key - keys.begin);
    Index i = 0;
    for (; step == 1 && i + Isa::lanes <= run.count; i += Isa::lanes)
      Isa::store(to + i, Isa::load(to + i) + Isa::load(from + i));
    for (; i < run.count; ++i) to[i * step] += from[i];
  });
}

// Turns a finished state's maximum and denominator into the shift and the factor of its weights.
template <class Isa>
void prepare_to_weigh(const Problem& p, const Task& task, const SoftmaxState& state) {
  for (Index i = 0; i < state.rows; ++i) {
    const Row row = task.row(i);
    const Rescaling r =
        rescaling_of<Isa>(state.max[i], p.sinks.given() ? p.sinks[row.head] : -infinity);
    const float sum = state.denominator[i] * r.first + r.second;
    state.max[i] = shift_for(r.max);
    state.denominator[i] = sum == 0 ? 0 : 1 / sum;
    if (p.weights.given) WeightsRow<Isa>(p, task.sequence, row).clear();
  }
  // Spare lanes repeat the last row's scores.
  fill_row<Isa>(state.max + state.rows, max_lanes, state.max[state.rows - 1]);
  fill_row<Isa>(state.denominator + state.rows, max_lanes, 0);
}

// A hidden key gets 0 even in a row of NaN.
template <class Isa>
FOVEA_INLINE VecOf<Isa> weight_of(VecOf<Isa> score, VecOf<Isa> shift, VecOf<Isa> factor) {
  return Isa::if_less(score, Isa::splat(least_finite), Isa::splat(0),
                      InlineMath<Isa>::exp(score - shift) * factor);
}

// Takes scores through the formula. `steps` has cap(), add_bias(), to_weights() and write().
template <class Steps>
FOVEA_INLINE void weigh_scores(const Problem& p, const Steps& steps) {
  const auto report = [&](WeightsStage stage) {
    if (p.weights.given && p.weights_stage == stage) steps.write();
  };
  report(WeightsStage::scaled);
  if (p.softcap != 0) steps.cap();
  report(WeightsStage::capped);
  steps.add_bias();
  report(WeightsStage::masked);
  if (p.key_mass.given || p.weights_stage == WeightsStage::softmax) steps.to_weights();
  report(WeightsStage::softmax);
}

}  // namespace fovea::detail::FOVEA_ABI
