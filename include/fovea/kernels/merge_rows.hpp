// The work of `merge`: combines finished results over disjoint keys.
#pragma once

#include "fovea/kernels/state.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// A finished row is the state (max = lse, sum = 1, values = out).
template <class Isa>
void merge_row(const PartialTensors& a, const PartialTensors& b, const PartialTensors& result,
               Index batch, Index head, Index token) {
  const Index dim = result.out.extent.feature;
  const auto read = [&](const PartialTensors& part, float* row) {
    const float lse = element<float>(part.lse, batch, head, token);
    fill_zero(row, padded(dim));
    // A row that saw no key counts for nothing, whatever its output holds.
    if (lse != -infinity) {
      read_scalars<Isa>(part.out.dtype, address(part.out, batch, head, token),
                        part.out.stride.feature, dim, row);
    }
    return lse;
  };
  float first[max_head_dim];
  float second[max_head_dim];
  const float first_lse = read(a, first);
  const Rescaling r = rescaling_of<Isa>(first_lse, read(b, second));
  const float sum = r.first + r.second;
  if (sum != 0) blend_row<Isa>(first, r.first / sum, second, r.second / sum, dim);
  write_scalars<Isa>(first, dim, result.out.dtype, address(result.out, batch, head, token),
                     result.out.stride.feature);
  if (result.lse.given) {
    element<float>(result.lse, batch, head, token) =
        sum == 0 ? -infinity : r.max + __builtin_logf(sum);
  }
}

template <class Isa>
void merge_rows(const PartialTensors& a, const PartialTensors& b, const PartialTensors& result) {
  if (is_empty(result.out)) return;
  const Axes& extent = result.out.extent;
  for (Index batch = 0; batch < extent.batch; ++batch) {
    for (Index token = 0; token < extent.token; ++token) {
      for (Index head = 0; head < extent.head; ++head)
        merge_row<Isa>(a, b, result, batch, head, token);
    }
  }
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
