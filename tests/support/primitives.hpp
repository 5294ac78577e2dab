// Applies each primitive of an ISA to one vector of inputs. Only plain data goes in and out, so a
// file with wider flags than the tests' own can run it.
#pragma once

#include <cstdint>

#include "fovea/core/half.hpp"
#include "fovea/isa/math.hpp"
#include "fovea_units.hpp"

namespace support {

struct PrimitiveInputs {
  float a[16], b[16], c[16];  // a may hold NaN and infinities
  float square[16][16];
  std::uint8_t bytes[32];
  float words[3][16];  // any bits
  float weights[16];   // bytes from 0 to 127
  char rows[8 * 43];
};

enum Primitive {
  from_f16,
  from_bf16,
  from_int8,
  low_nibbles,
  high_nibbles,
  through_f16,
  maximum,
  if_less,
  any_less,
  to_exponent,
  lane_sums,
  f16_products,
  exact_primitives,
  // These may differ in the last place between a fused and an unfused multiply-add.
  multiply_add = exact_primitives,
  exponential,
  hyperbolic_tangent,
  logarithm,
  primitive_count,
};

struct PrimitiveOutputs {
  float of[primitive_count][16];
  float transposed[16][16];
  // As bits. Those of a kind of dot that the ISA lacks stay zero.
  float i16_dots[16], shorts[16];
  float i8_dots[16], word_dots[16], pair_dots[16], signed_dots[16];
  float quads[16], interleaved[16], halves[2][16];
  float bf16_dots[16], joined_bf16[16];
};

// A plain dot from a matrix one. Lane i meets its own words alone, and in word i % 2 of the pair.
template <class Isa, class Matrix, class Vec>
Vec as_dot(const Matrix& matrix, Vec a, Vec b, Vec sums) {
  for (int i = 0; i < 4; ++i) {
    float left[4] = {}, right[4] = {};
    left[i] = fovea::detail::lanes_of<Isa>(a).at[i];
    right[i % 2 * 3] = fovea::detail::lanes_of<Isa>(b).at[i];
    sums = matrix(Isa::load(left), Isa::load(right), sums);
  }
  return sums;
}

template <class Isa>
void run_dots(const PrimitiveInputs& in, PrimitiveOutputs& out) {
  const auto word = [&](int i) { return Isa::load(in.words[i]); };
  const std::int64_t rows[] = {86, 0, 301, 43, 0, 172, 215, 258};
  const char* const data = in.rows + 3;
  if constexpr (Isa::has_i16_dots) {
    Isa::store(out.i16_dots, Isa::from_integers(Isa::dot_i16(word(0), word(1), word(2))));
    Isa::store(out.shorts, Isa::load_shorts(reinterpret_cast<const std::int8_t*>(in.bytes)));
  }
  if constexpr (Isa::has_i8_dots) {
    const auto weights = Isa::load(in.weights);
    Isa::store(out.i8_dots, Isa::dot_i8(weights, word(0), word(1)));
    Isa::store(out.word_dots, Isa::dot_i8(weights, Isa::word(in.words[2][1]), word(1)));
    Isa::store(out.pair_dots, Isa::dot_i8(weights, word(0), word(1)));
    if constexpr (Isa::has_pair_sums)
      Isa::store(out.pair_dots,
                 Isa::widen_pairs(Isa::add_pairs(weights, word(0), Isa::splat(0)), word(1)));
    // A shortcut must equal what it stands for.
    Isa::store(out.signed_dots, Isa::dot_i8(weights, word(0), word(1)));
    if constexpr (Isa::has_i8_matrices)
      Isa::store(out.signed_dots, as_dot<Isa>(Isa::matrix_i8, weights, word(0), word(1)));
    if constexpr (Isa::moves_signs)
      Isa::store(out.signed_dots, Isa::dot_signed_i8(word(0), weights, word(1)));
    Isa::store(out.quads, Isa::load_quads(rows, 2, data));
    Isa::store(out.interleaved, Isa::load_interleaved(rows, 2, data, 0));
    for (int part = 0; part < 16 / Isa::lanes; ++part) {
      typename Isa::Vec x[] = {Isa::load_interleaved(rows, 2, data, part),
                               Isa::load_interleaved(rows, 2, data + 16, part)};
      if constexpr (Isa::interleaves_halves) {
        typename Isa::Vec crossed[2];
        Isa::interleave_halves(rows, 2, data, part, crossed);
        x[0] = Isa::template deal<2, 0>(crossed[0], crossed[1]);
        x[1] = Isa::template deal<2, 1>(crossed[0], crossed[1]);
      }
      for (int half = 0; half < 2; ++half)
        Isa::store(out.halves[half] + Isa::lanes * part, x[half]);
    }
  }
  if constexpr (Isa::has_bf16_dots) {
    Isa::store(out.joined_bf16, Isa::join_bf16(Isa::load(in.b), Isa::load(in.c)));
    // Whole numbers, so that the sums are exact.
    const auto whole = [&](int i) { return Isa::load(in.square[i]); };
    const auto a = Isa::join_bf16(whole(0), whole(1));
    const auto b = Isa::join_bf16(whole(2), whole(3));
    if constexpr (Isa::has_bf16_matrices) {
      Isa::store(out.bf16_dots, as_dot<Isa>(Isa::matrix_bf16, a, b, whole(4)));
    } else {
      Isa::store(out.bf16_dots, Isa::dot_bf16(a, b, whole(4)));
    }
  }
  auto products = Isa::load(in.square[4]);
  fovea::f16 halves[2][16];
  for (int i = 0; i < 2; ++i) Isa::store(halves[i], Isa::load(in.square[i]));
  if constexpr (Isa::has_f16_fmas) {
    const auto a = Isa::load_unconverted(halves[0]);
    const auto factor = fovea::detail::bit_cast<float>(std::uint32_t{halves[1][2].bits} << 16);
    products = Isa::fma_f16(a, Isa::factor(factor),
                            Isa::fma_f16(a, Isa::load_unconverted(halves[1]), products));
  } else {
    products =
        products + Isa::load(halves[0]) * (Isa::load(halves[1]) + Isa::splat(in.square[1][2]));
  }
  Isa::store(out.of[f16_products], products);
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
  Isa::store(out.of[through_f16], Isa::load(narrowed));
  Isa::store(out.of[maximum], Isa::max(b, a));
  Isa::store(out.of[if_less], Isa::if_less(a, b, c, Isa::splat(7)));
  for (int i = 0; i < Isa::lanes; ++i) {
    float one_lane[16] = {};
    one_lane[i] = in.a[i];
    out.of[any_less][i] = Isa::any_less(Isa::splat(0), Isa::load(one_lane)) ? 1 : 0;
  }
  Isa::store(out.of[to_exponent],
             Isa::on_bits([](auto bits) { return bits << 23; }, Isa::opaque(b)));
  Isa::store(out.of[multiply_add], Isa::fma(b, b, c * c));
  Isa::store(out.of[exponential], Math::exp(Isa::splat(0) - Isa::max(Isa::splat(0) - a, a)));
  Isa::store(out.of[hyperbolic_tangent], Math::tanh(a));
  Isa::store(out.of[logarithm], Math::log(Isa::max(Isa::splat(0) - a, a)));
  fovea::detail::Vectors<Isa, Isa::lanes> square;
  for (int i = 0; i < Isa::lanes; ++i) square[i] = Isa::load(in.square[i]);
  Isa::store(out.of[lane_sums], fovea::detail::reduce_each<fovea::detail::Add>(square)[0]);
  fovea::detail::transpose(square);
  for (int i = 0; i < Isa::lanes; ++i) Isa::store(out.transposed[i], square[i]);
  run_dots<Isa>(in, out);
}

template <class Isa>
constexpr IsaProbe probe_of() {
  return {Isa::name,        Isa::lanes,         Isa::has_i16_dots,
          Isa::has_i8_dots, Isa::has_bf16_dots, run_primitives<Isa>};
}

// One for each dispatch unit, built with that unit's flags.
#define FOVEA_DECLARE_PROBE(unit) extern const IsaProbe probe_##unit;
FOVEA_UNITS(FOVEA_DECLARE_PROBE)

}  // namespace support
