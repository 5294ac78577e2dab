// Auto: Decode or Flash, chosen for each sequence by its own shape.
#pragma once

#include "fovea/kernels/decode.hpp"
#include "fovea/kernels/flash.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

template <class Isa>
class AutoKernel {
 public:
  static constexpr bool writes_weights = false;

  template <class K, class V>
  static Formats formats(const Problem& p) {
    return with_decode_passes<Isa, K, V>(p, flash_formats<Isa, K, V>(p));
  }

  static Index state_rows(const Shape& shape) {
    return max(Flash::state_rows(shape), Decode::state_rows(shape));
  }

  static Index scratch_bytes(const Shape& shape) {
    return max(Flash::scratch_bytes(shape), Decode::scratch_bytes(shape));
  }

  static Blocking blocking(const Job& job, const Sequence& s) {
    return decodes(job.problem, s) ? Decode::blocking(job, s) : Flash::blocking(job, s);
  }

  static void attend(const Problem& p, const Formats& formats, const Task& task, const State& state,
                     Arena arena) {
    (decodes(p, task.sequence) ? Decode::attend : Flash::attend)(p, formats, task, state, arena);
  }

 private:
  using Flash = FlashKernel<Isa>;
  using Decode = DecodeKernel<Isa>;

  // Flash pays about 7 rows' work to convert each tile, and wastes the lanes that it has no rows
  // for. Decode takes a third longer for a row, and more unless a head's keys lie together.
  static bool decodes(const Problem& p, const Sequence& s) {
    const Index rows = s.q_len * p.group;
    const auto packed = [](const Tensor& t) { return t.stride.token == t.extent.feature; };
    if (!packed(p.k.values) || !packed(p.v.values)) return rows < 16;
    return rows <= 32 && 4 * rows < 3 * (round_up(rows, Isa::lanes) + 7);
  }
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
