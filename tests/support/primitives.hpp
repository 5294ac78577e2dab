// Applies each primitive of an ISA to one vector of inputs. Only plain data goes in and out, so a
// file with wider flags than the tests' own can run it.
#pragma once

#include <cstdint>

#include "fovea/simd/dots.hpp"

namespace support {

struct PrimitiveInputs {
  float a[16], b[16], c[16];  // a may hold NaN and infinities
  float square[16][16];
  std::uint8_t bytes[32];
  float words[3][16];  // any bits
  float weights[16];   // bytes from 0 to 127
  fovea::q8_0 q8[4];
  fovea::q4_0 q4[4];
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
  // As bits. Those of a kind of dot that the ISA lacks stay zero.
  float i16_dots[16], joined_halves[16], widened[2][16];
  float i8_dots[16], joined_bytes[16], interleaved[2][32], low_bytes[4];
  float bf16_dots[16], joined_bf16[16];
};

template <class Isa>
void run_dots(const PrimitiveInputs& in, PrimitiveOutputs& out) {
  const auto word = [&](int i) { return Isa::load(in.words[i]); };
  if constexpr (Isa::has_i16_dots) {
    Isa::store(out.i16_dots,
               Isa::from_integers(Isa::dot_i16(word(0), word(1), Isa::dot_i16(word(1), word(2)))));
    Isa::store(out.joined_halves, Isa::template join<16>(word(0), word(1)));
    for (int part = 0; part < 16 / Isa::lanes; ++part) {
      Isa::store(out.widened[0] + part * Isa::lanes, Isa::widen_codes(in.q8[0], part));
      Isa::store(out.widened[1] + part * Isa::lanes, Isa::widen_codes(in.q4[0], part));
    }
  }
  if constexpr (Isa::has_i8_dots) {
    Isa::store(out.i8_dots, Isa::dot_i8(Isa::load(in.weights), word(0), word(1)));
    Isa::store(out.joined_bytes, Isa::template join<8>(word(0), word(1)));
    const fovea::q8_0* const wide[] = {in.q8, in.q8 + 1, in.q8 + 2, in.q8 + 3};
    const fovea::q4_0* const narrow[] = {in.q4, in.q4 + 1, in.q4 + 2, in.q4 + 3};
    Isa::interleave_codes(wide, out.interleaved[0]);
    Isa::interleave_codes(narrow, out.interleaved[1]);
    fovea::detail::Vectors<Isa, 16 / Isa::lanes> all;
    for (int i = 0; i < 16 / Isa::lanes; ++i) all[i] = Isa::load(in.words[0] + i * Isa::lanes);
    Isa::store_low_bytes(out.low_bytes, all.at);
  }
  if constexpr (Isa::has_bf16_dots) {
    Isa::store(out.joined_bf16, Isa::join_bf16(Isa::load(in.b), Isa::load(in.c)));
    // Whole numbers, so that the sums are exact.
    const auto whole = [&](int i) { return Isa::load(in.square[i]); };
    Isa::store(out.bf16_dots, Isa::dot_bf16(Isa::join_bf16(whole(0), whole(1)),
                                            Isa::join_bf16(whole(2), whole(3)), whole(4)));
  }
}

struct IsaProbe {
  const char* name;
  int lanes;
  bool i16_dots, i8_dots, bf16_dots;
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
  run_dots<Isa>(in, out);
}

template <class Isa>
constexpr IsaProbe probe_of() {
  return {Isa::name,        Isa::lanes,         Isa::has_i16_dots,
          Isa::has_i8_dots, Isa::has_bf16_dots, run_primitives<Isa>};
}

// One for each dispatch unit, built with that unit's flags.
extern const IsaProbe probe_baseline, probe_avx2, probe_avx512, probe_avx512_bf16_vnni,
    probe_neon_dot_fp16_bf16;

}  // namespace support
