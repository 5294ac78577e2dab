// tanh for softcap, to about 2e-7 of its value.
//
// The hardware's tanh has 11 bits, and 1 - 2 / (e^2x + 1) cancels near 0: a cap of 50 would magnify
// either error past the bound. Most scores are well under the cap, where a polynomial is enough.
#pragma once

#include "fovea/cuda/output.cuh"

namespace fovea::detail::gpu {

inline constexpr float small_tanh_limit = 0.625F;

// The minimax fit of isa/math.hpp.
FOVEA_DEVICE float small_tanh(float x) {
  const float square = x * x;
  float y = fmaf(-5.70493396e-3F, square, 2.06390419e-2F);
  y = fmaf(y, square, -5.37397019e-2F);
  y = fmaf(y, square, 0.13331442F);
  y = fmaf(y, square, -0.333332819F);
  return x * fmaf(y, square, 1);
}

// The same bits as small_tanh where that serves.
FOVEA_DEVICE float any_tanh(float x) {
  const float large = fmaf(-2, reciprocal(power_of_two(fabsf(x) * (2 * log2_e)) + 1), 1);
  return fabsf(x) >= small_tanh_limit ? copysignf(large, x) : small_tanh(x);
}

}  // namespace fovea::detail::gpu
