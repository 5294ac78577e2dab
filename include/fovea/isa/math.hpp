// Inline exp, log and tanh, specialised for softmax. All keep a NaN.
#pragma once

#include "fovea/isa/vectors.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
struct InlineMath {
  using Vec = VecOf<Isa>;
  static constexpr const char* name = "inline";

  // For x up to 80, with a relative error under 3e-7 + 8e-8 |x|. exp(0) is exactly 1.
  // Below about 2^-100 it is exactly 0, so that no later product is subnormal, and so slow.
  // The N go step by step together: a CPU overlaps only two or three such long chains by itself.
  template <int N>
  FOVEA_INLINE static Vectors<Isa, N> exp(Vectors<Isa, N> x) {
    // Adding 1.5 * 2^23 rounds to an integer n. A bias of 100 instead of 127 makes the power of two
    // exactly 0 where n is -100. The polynomial makes up for the other 2^27.
    const Vec rounder = Isa::splat(0x1.8p23F + 100);
    const auto each = [](const auto& step) FOVEA_LAMBDA {
      return Vectors<Isa, N>::of([&](int i) FOVEA_LAMBDA { return Isa::opaque(step(i)); });
    };
    x = each([&](int i) { return x[i] * Isa::splat(1.44269504F); });
    // Bounding the power, not x, keeps a hidden key's weight 0 in every rounding mode.
    x = each([&](int i) { return Isa::max(Isa::splat(-100), x[i]); });
    const auto rounded = each([&](int i) { return x[i] + rounder; });
    x = each([&](int i) { return x[i] - Isa::opaque(rounded[i] - rounder); });
    // Minimax fit of 2^f on [-1/2, 1/2].
    constexpr float terms[] = {9.67151753e-3F, 5.55073377e-2F, 0.24022242F, 0.693146978F, 1};
    auto y = Vectors<Isa, N>::filled(1.32647352e-3F * 0x1p27F);
    FOVEA_UNROLL
    for (const float term : terms)
      y = each([&](int i) { return Isa::fma(y[i], x[i], Isa::splat(term * 0x1p27F)); });
    const auto to_exponent = [](auto bits) FOVEA_LAMBDA { return bits << 23; };
    return each([&](int i) { return y[i] * Isa::on_bits(to_exponent, rounded[i]); });
  }

  FOVEA_INLINE static Vec exp(Vec x) { return exp<1>({{x}})[0]; }

  // Of 0 or a normal number, with a relative error under 4e-7. log(1) is exactly 0.
  FOVEA_INLINE static Vec log(Vec x) {
    // x = m * 2^n, with m from sqrt(1/2) to sqrt(2). n + 127 goes into the lowest bits of 2^23.
    const auto biased = [](auto bits) FOVEA_LAMBDA { return (bits + 0x004afb0dU) >> 23; };
    const Vec n = Isa::opaque(
        Isa::on_bits([&](auto bits) FOVEA_LAMBDA { return biased(bits) | 0x4b000000U; }, x) -
        Isa::splat(0x1p23F + 127));
    const Vec m = Isa::on_bits(
        [&](auto bits) FOVEA_LAMBDA { return bits - ((biased(bits) - 127) << 23); }, x);
    const Vec one = Isa::splat(1), s = (m - one) / (m + one);  // log(m) = 2 atanh(s)
    Vec y = Isa::splat(2.0F / 9);
    constexpr float terms[] = {2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
    for (const float term : terms) y = Isa::fma(y, s * s, Isa::splat(term));
    y = Isa::fma(n, Isa::splat(0.693147181F), Isa::opaque(y * s));
    const Vec special = Isa::if_less(x, one, Isa::splat(-infinity), x);
    return Isa::if_less(Isa::splat(0), x, Isa::if_less(x, Isa::splat(infinity), y, x), special);
  }

  FOVEA_INLINE static Vec tanh(Vec x) {
    const Vec zero = Isa::splat(0);
    const Vec one = Isa::splat(1);
    const Vec size = Isa::max(zero - x, x);
    const Vec e = exp(size * Isa::splat(-2));
    const Vec large = (one - e) / (one + e);
    // Near 0, 1 - e cancels, and a large softcap would magnify that: use a minimax fit there.
    const Vec square = x * x;
    Vec y = Isa::fma(Isa::splat(-5.70493396e-3F), square, Isa::splat(2.06390419e-2F));
    y = Isa::fma(y, square, Isa::splat(-5.37397019e-2F));
    y = Isa::fma(y, square, Isa::splat(0.13331442F));
    y = Isa::fma(y, square, Isa::splat(-0.333332819F));
    return Isa::if_less(size, Isa::splat(0.625F), Isa::fma(y * square, x, x),
                        Isa::if_less(x, zero, zero - large, large));
  }
};

}  // namespace fovea::detail::FOVEA_ABI
