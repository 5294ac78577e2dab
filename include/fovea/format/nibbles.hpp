// What ggml's blocks of 4 and 5 bits share. Byte i of `qs` holds the low four bits of value i, and
// above them those of value i + 16. Bit i of `qh`, if there is one, is the fifth bit of value i.
#pragma once

#include "fovea/format/q8_0.hpp"

namespace fovea::detail::FOVEA_ABI {

// ggml's scale for a block that spans both signs comes from its first value of the largest size.
FOVEA_INLINE float first_extreme(const float* x, const Extremes& range) {
  Index first = 0;
  while (first + 1 < quant_block && __builtin_fabsf(x[first]) != range.size()) ++first;
  return range.size() == 0 ? 0 : x[first];
}

template <int Bits, class Block>
void pack_codes(const std::uint8_t* codes, Block& to) {
  for (int i = 0; i < 16; ++i)
    to.qs[i] = static_cast<std::uint8_t>((codes[i] & 15) | (codes[i + 16] & 15) << 4);
  if constexpr (Bits == 5) {
    std::uint32_t fifth = 0;
    for (int i = 0; i < quant_block; ++i) fifth |= std::uint32_t{codes[i]} >> 4 << i;
    copy_bytes(to.qh, &fifth, sizeof fifth);
  }
}

// As ggml: each step of (x - least) * (1 / d) + bias is rounded, and then the fraction is dropped.
template <class Isa, int Bits, class Block>
void truncate_to_codes(const float* x, float least, float d, float bias, Block& to) {
  const VecOf<Isa> factor = Isa::splat(d != 0 ? divide(1, d) : 0);
  const VecOf<Isa> top = Isa::splat((1 << Bits) - 1);
  float bounded[quant_block];
  for (Index i = 0; i < quant_block; i += Isa::lanes) {
    const VecOf<Isa> above = Isa::opaque(Isa::load(x + i) - Isa::splat(least));
    const VecOf<Isa> code = Isa::opaque(above * factor) + Isa::splat(bias);
    Isa::store(bounded + i, Isa::max(Isa::splat(0), Isa::if_less(code, top, code, top)));
  }
  std::uint8_t codes[quant_block];
  for (Index i = 0; i < quant_block; ++i) codes[i] = static_cast<std::uint8_t>(bounded[i]);
  pack_codes<Bits>(codes, to);
}

constexpr Limit limit_with_offset(int bits) {
  return {half_limit.largest, half_limit.rounds_down,
          half_limit.largest * static_cast<float>((1 << bits) - 1)};
}

template <DType Type, class Block, int Bits>
struct NibbleBlocks : FormatBase<Type, Block, quant_block> {
  static constexpr unsigned roles = as_cache;
  static constexpr bool has_codes = true;

  template <class Isa>
  static Scaling encode(const float* x, Index count, Block* to, Sides /*sides*/) {
    for (Index i = 0; i < count; i += quant_block)
      Format<Type>::template encode_block<Isa>(x + i, *to++);
    return {};
  }

  template <class Isa>
  static void encode_block(const float* x, Block& to) {
    if constexpr (Format<Type>::has_offsets) {  // d * code + m, and the codes span the values
      float least = *x, most = *x;
      for (Index i = 1; i < quant_block; ++i) {
        least = x[i] < least ? x[i] : least;
        most = x[i] > most ? x[i] : most;
      }
      const float d = divide(most - least, (1 << Bits) - 1);
      to.d = f16(all_finite<Isa>(x, quant_block) ? d : not_a_number);
      to.m = f16(least);
      truncate_to_codes<Isa, Bits>(x, least, d, 0.5F, to);
    } else {  // d * (code - zero), and the extreme has code 0
      constexpr float zero = 1 << (Bits - 1);
      const Extremes range = extremes_of<Isa>(x, quant_block);
      const float d = divide(first_extreme(x, range), -zero);
      to.d = f16(range.finite ? d : not_a_number);
      if (range.size() == 0 && range.finite) to.d.bits = 0x8000;  // ggml's 0 / -8
      truncate_to_codes<Isa, Bits>(x, 0, d, zero + 0.5F, to);
    }
  }
};

// A format whose nibbles are its codes.
template <DType Type, class Block>
struct NibbleCodes : NibbleBlocks<Type, Block, 4> {
  static constexpr int least_code = 0, most_code = 15, zero_code = 8;

  FOVEA_INLINE static constexpr Index code_offset(int /*half*/) { return offsetof(Block, qs); }

  template <class Word>
  FOVEA_INLINE static Word codes(Word stored, int half) {
    return stored >> 4 * half & 0x0f0f0f0fU;
  }

  template <class Isa>
  FOVEA_INLINE static VecOf<Isa> load(const Block* at, Index first) {
    return Isa::load_nibbles(at->qs + (first & 15), first >= 16);
  }
};

// What each nibble stands for, and then the same with the other sign.
struct NibbleTable {
  std::int8_t of[2][16];

  static constexpr NibbleTable of_steps(int first, int first_negated) {
    NibbleTable table{};
    for (int i = 0; i < 16; ++i) {
      table.of[0][i] = static_cast<std::int8_t>(first + i);
      table.of[1][i] = static_cast<std::int8_t>(first_negated - i);
    }
    return table;
  }
};

// A format whose blocks are read as q8_0. The scale's sign moves into the codes, because Decode's
// byte dots take a second pass for a negative one.
template <DType Type, class Block, int Bits>
struct NibbleFormat : NibbleBlocks<Type, Block, Bits> {
  static constexpr DType read_as = DType::q8_0;

  template <class Isa>
  FOVEA_INLINE static void widen(const Block* from, Index count, q8_0* to) {
    for (const Block* const end = from + count / quant_block; from != end; ++from, ++to) {
      const unsigned d = from->d.bits;
      const unsigned negative = Format<Type>::has_offsets ? 0 : d >> 15;
      std::uint32_t fifth = 0;
      if constexpr (Bits == 5) copy_bytes(&fifth, from->qh, sizeof fifth);
      Isa::template look_up_nibbles<Bits == 5>(from->qs, Format<Type>::table.of[negative],
                                               fifth ^ (0U - negative), to->qs);
      to->d.bits = static_cast<std::uint16_t>(d ^ negative << 15);
    }
  }
};

}  // namespace fovea::detail::FOVEA_ABI
