// Gemm and Gqa as a worker runs them. They differ only in `Softmax`.
#pragma once

#include "fovea/gemm/gemm.hpp"
#include "fovea/gemm/gqa.hpp"
#include "fovea/run/worker.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class Softmax>
struct GemmKernel {
  static Index most_rows(const Shape& shape) {
    return min(rows_per_head(shape), Isa::Tuning::gemm_rows);
  }
  static Index scratch_bytes(const Shape& shape) {
    return bytes_for<typename ScoreMatrix<Isa>::Buffers>(shape, most_rows(shape));
  }

  static Blocking blocking(const Problem& p, const Sequence& /*s*/) {
    return {Softmax::group(p), 1, Isa::Tuning::gemm_rows, {1, 0, 0, gemm_tile_keys}};
  }

  template <class K, class V>
  static Description describe(const Problem& /*p*/, const Sequence& /*s*/) {
    return {Softmax::name, {"f32_eigen", 0, 0}, {"f32_eigen", 0, 0}, 0, {}};
  }

  template <class K, class V>
  static void run(const Problem& p, const Task& task, Worker<Isa>& worker) {
    const ReadLines read_k = reader_for<Isa, as_cache, K>(p.k.values.dtype);
    const ReadLines read_v = reader_for<Isa, as_cache, V>(p.v.values.dtype);
    worker.for_each_split(task, read_v, [&](const Task& whole, const SoftmaxState& state) {
      ScoreMatrix<Isa> scores(p, whole, read_k, worker.scratch());
      state.clear<Isa>();
      for (Index i = 0; i < state.rows; ++i) Softmax::of_row(p, task.sequence, scores, i, state);
      scores.pv(read_v, state);
    });
  }
};

}  // namespace fovea::detail::FOVEA_ABI
