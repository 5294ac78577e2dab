// The work of `merge`: combines finished results over disjoint keys.
#pragma once

#include "fovea/product/load.hpp"
#include "fovea/run/job.hpp"
#include "fovea/softmax/output.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
void merge_rows(const PartialTensors& a, const PartialTensors& b, const PartialTensors& result) {
  const Axes& extent = result.out.extent;
  for (Index row = 0, rows = is_empty(result.out) ? 0 : extent.batch * extent.token * extent.head;
       row < rows; ++row) {
    const Index head = row % extent.head;
    const Index token = row / extent.head % extent.token;
    const Index batch = row / extent.head / extent.token;
    float out[2][max_head_dim];
    float lse[2];
    float ones[] = {1, 1}, factors[] = {1, 1};
    // A finished row is the state (max = lse, denominator = 1, accumulator = out).
    const auto state_of = [&](const PartialTensors& part, int i) {
      lse[i] = element<float>(part.lse, batch, head, token);
      load_token<Isa>({part.out, {}, {}}, reader_for<Isa, as_output>(part.out.dtype), batch, head,
                      token, out[i]);
      // A row that saw no key counts for nothing, whatever its output holds.
      if (lse[i] == -infinity) fill_zero(out[i], extent.feature);
      if (!all_finite<Isa>(out[i], extent.feature, 4)) {  // the sum of the two could overflow
        factors[i] = shrink_factor;
        scale_row<Isa>(out[i], extent.feature, shrink_factor);
      }
      return SoftmaxState{1, padded(extent.feature), lse + i, ones + i, factors + i, out[i]};
    };
    const SoftmaxState total = state_of(a, 0);
    merge_states<Isa>(total, state_of(b, 1));
    const auto logs = finish_rows<Isa>(total, nullptr, extent.feature);
    write_rows<Isa>(total, logs.at, result.out, result.lse, batch, {{head, token}});
  }
}

}  // namespace fovea::detail::FOVEA_ABI
