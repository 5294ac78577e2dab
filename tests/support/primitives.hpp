// Applies each primitive of an ISA to one vector of inputs. Only plain data goes in and out, so a
// file with wider flags than the tests' own can run it.
#pragma once

#include <cstdint>

#include "fovea/simd/math.hpp"

namespace support {

struct PrimitiveInputs {
  float a[16], b[16], c[16];  // a may hold NaN and infinities
  float square[16][16];
  std::uint8_t bytes[32];
};

enum Primitive {
  from_f16,
  from_bf16,
  from_int8,
  low_nibbles,
  high_nibbles,
  splat_half,
  through_f16,
  maximum,
  if_less,
  if_equal,
  to_exponent,
  lane_sums,
  exact_primitives,
  // These may differ in the last place between a fused and an unfused multiply-add.
  multiply_add = exact_primitives,
  exponential,
  hyperbolic_tangent,
  primitive_count,
};

struct PrimitiveOutputs {
  float of[primitive_count][16];
  float transposed[16][16];
};

struct IsaProbe {
  const char* name;
  int lanes;
  void (*run)(const PrimitiveInputs&, PrimitiveOutputs&);
};

template <class Isa>
void run_primitives(const PrimitiveInputs& in, PrimitiveOutputs& out) {
  using Math = fovea::detail::InlineMath<Isa>;
  const auto a = Isa::load(in.a);
  const auto b = Isa::load(in.b);
  const auto c = Isa::load(in.c);
  const auto* halves = reinterpret_cast<const fovea::f16*>(in.bytes);
  fovea::f16 narrowed[16];
  Isa::store(narrowed, a);
  Isa::store(out.of[from_f16], Isa::load(halves));
  Isa::store(out.of[from_bf16], Isa::load(reinterpret_cast<const fovea::bf16*>(in.bytes)));
  Isa::store(out.of[from_int8], Isa::load(reinterpret_cast<const std::int8_t*>(in.bytes)));
  Isa::store(out.of[low_nibbles], Isa::load_nibbles(in.bytes, false));
  Isa::store(out.of[high_nibbles], Isa::load_nibbles(in.bytes, true));
  Isa::store(out.of[splat_half], Isa::splat_half(halves));
  Isa::store(out.of[through_f16], Isa::load(narrowed));
  Isa::store(out.of[maximum], Isa::max(b, a));
  Isa::store(out.of[if_less], Isa::if_less(a, b, c, Isa::splat(7)));
  Isa::store(out.of[if_equal], Isa::if_equal(a, b, c, Isa::splat(7)));
  Isa::store(out.of[to_exponent], Isa::shift_to_exponent(Isa::opaque(b)));
  Isa::store(out.of[multiply_add], Isa::fma(b, b, c * c));
  Isa::store(out.of[exponential], Math::exp(Isa::splat(0) - Isa::max(Isa::splat(0) - a, a)));
  Isa::store(out.of[hyperbolic_tangent], Math::tanh(a));
  fovea::detail::Vectors<Isa, Isa::lanes> square;
  for (int i = 0; i < Isa::lanes; ++i) square[i] = Isa::load(in.square[i]);
  fovea::detail::store_sums<Isa>(out.of[lane_sums], square);
  fovea::detail::transpose<Isa>(square);
  for (int i = 0; i < Isa::lanes; ++i) Isa::store(out.transposed[i], square[i]);
}

template <class Isa>
constexpr IsaProbe probe_of() {
  return {Isa::name, Isa::lanes, run_primitives<Isa>};
}

// One for each dispatch unit, built with that unit's flags.
extern const IsaProbe probe_baseline, probe_avx2, probe_avx512, probe_avx512_bf16_vnni,
    probe_neon_dot_fp16_bf16;

}  // namespace support
