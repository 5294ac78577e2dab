// The work of `merge`: combines finished results over disjoint keys.
#pragma once

#include "fovea/attention/output.hpp"
#include "fovea/run/job.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// A finished row is the state (max = lse, denominator = 1, accumulator = out).
template <class Isa>
struct FinishedRow {
  FinishedRow(const PartialTensors& part, Index batch, Index head, Index token)
      : lse(element<float>(part.lse, batch, head, token)), pitch(padded(part.out.extent.feature)) {
    // A row that saw no key counts for nothing, whatever its output holds.
    fill_zero(out, pitch);
    if (lse == -infinity) return;
    load_token<Isa>({part.out, {}, {}}, reader_for<Isa, as_output>(part.out.dtype), batch, head,
                    token, out);
  }

  SoftmaxState state() { return {1, pitch, &lse, &denominator, out}; }

  float lse, denominator = 1;
  Index pitch;
  float out[max_head_dim];
};

template <class Isa>
void merge_rows(const PartialTensors& a, const PartialTensors& b, const PartialTensors& result) {
  if (is_empty(result.out)) return;
  const Axes& extent = result.out.extent;
  for (Index batch = 0; batch < extent.batch; ++batch) {
    for (Index token = 0; token < extent.token; ++token) {
      for (Index head = 0; head < extent.head; ++head) {
        FinishedRow<Isa> total(a, batch, head, token);
        merge_states<Isa>(total.state(), FinishedRow<Isa>(b, batch, head, token).state());
        write_row<Isa>(total.state(), nullptr, result.out, result.lse, batch, head, token);
      }
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
