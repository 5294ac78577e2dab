// Turns a finished softmax state into the output and the log-sum-exp.
#pragma once

#include "fovea/format/convert.hpp"
#include "fovea/problem/task.hpp"
#include "fovea/softmax/state.hpp"

namespace fovea::detail::FOVEA_ABI {

// Takes the shrink factor out of a mean. One of finite values is finite, however it was rounded.
FOVEA_NOINLINE inline void unshrink(float* x, Index count) {
  constexpr float most = -least_finite * shrink_factor;
  for (Index i = 0; i < count; ++i) {
    const bool rounded_over = is_finite(x[i]) && __builtin_fabsf(x[i]) > most;
    x[i] = rounded_over ? __builtin_copysignf(least_finite, x[i]) : x[i] / shrink_factor;
  }
}

// Turns the accumulators of up to a vector of rows into their outputs, and returns their
// log-sum-exps. `sinks` is null, or has one for each row.
template <class Isa>
FOVEA_INLINE Lanes<Isa, 1> finish_rows(const SoftmaxState state, const float* sinks, Index dim) {
  float maxima[max_lanes] = {}, sums[max_lanes] = {};
  for (Index i = 0; i < state.rows; ++i) {
    const Rescaling r = sinks != nullptr ? rescaling_of<Isa>(state.max[i], sinks[i])
                                         : Rescaling{state.max[i], 1, 0};
    const float sum = state.denominator[i] * r.first + r.second;
    scale_row<Isa>(state.accumulator(i), dim, sum == 0 ? 0 : r.first / sum);
    if (state.factor[i] != 1) unshrink(state.accumulator(i), dim);
    maxima[i] = r.max, sums[i] = sum;
  }
  return lanes_of<Isa>(Isa::load(maxima) + InlineMath<Isa>::log(Isa::load(sums)));
}

// `lse` may not be given.
template <class Isa>
FOVEA_INLINE void write_rows(const SoftmaxState& finished, const float* logs, const Tensor& out,
                             const Tensor& lse, Index batch, const RowRun& rows) {
  const auto [head, token] = rows.first;
  write_lines<Isa>(finished.accumulators, finished.pitch, out.dtype,
                   {address(out, batch, head, token), rows.count, rows.pitch_in(out),
                    out.extent.feature, out.stride.feature});
  if (!lse.given) return;
  char* const to = address(lse, batch, head, token);
  for (Index i = 0, pitch = rows.pitch_in(lse); i < rows.count; ++i)
    copy_bytes(to + i * pitch, logs + i, 4);
}

// `state` has the task's rows from `first` on.
template <class Isa>
FOVEA_NOINLINE void write_output(const Problem& p, const Task& task, Index first,
                                 const SoftmaxState& state) {
  for (Index begin = 0; begin < state.rows; begin += Isa::lanes) {
    const SoftmaxState some = state.slice({begin, min(begin + Isa::lanes, state.rows)});
    float sinks[max_lanes];
    for (Index i = 0; p.sinks.given() && i < some.rows; ++i)
      sinks[i] = p.sinks[task.row(first + begin + i).head];
    const auto logs = finish_rows<Isa>(some, p.sinks.given() ? sinks : nullptr, p.shape.value_dim);
    task.for_each_run({first + begin, first + begin + some.rows},
                      [&](RowRun rows, Index at) FOVEA_LAMBDA {
                        rows.first.token += task.sequence.q_begin;
                        write_rows<Isa>(some.slice({at, some.rows}), logs.at + at, p.out, p.lse,
                                        task.sequence.q_batch, rows);
                      });
  }
}

}  // namespace fovea::detail::FOVEA_ABI
