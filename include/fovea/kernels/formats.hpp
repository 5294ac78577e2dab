// The only code that depends on the formats of K and V, and on the precision: a call picks it once.
#pragma once

#include "fovea/plan/problem.hpp"
#include "fovea/simd/convert.hpp"
#include "fovea/simd/decode_dots.hpp"
#include "fovea/simd/decode_heads.hpp"
#include "fovea/simd/decode_passes.hpp"
#include "fovea/simd/flash_dots.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// A kernel fills in what it uses. Below, `Static` is an element type, or void for any.
struct Formats {
  ReadLines read_k, read_v;
  ScoreDots score_dots;  // Flash's products are f32 where these are null
  MixDots mix_dots;
  DecodePass score, mix;
  DecodePass score_heads, mix_heads;  // null for block types
};

template <class Isa, class K, class V>
Formats tile_readers(const Problem& p) {
  Formats formats{};
  formats.read_k = reader_for<Isa, K>(p.k.values.dtype);
  formats.read_v = reader_for<Isa, V>(p.v.values.dtype);
  return formats;
}

// The narrowest dots that the precision allows on a tensor of `type`. f32 is never rounded.
// Scores are too sensitive for int8 with one scale to a key: real keys have outlying features.
template <class Isa, class Static, class Table, template <class, class> class Product>
Table choose_dots(const Problem& p, DType type) {
  if constexpr (!std::is_same_v<Static, float>) {
    const bool fast = p.precision == Precision::fast && type != DType::f32;
    if constexpr (Isa::has_bf16_dots && (std::is_void_v<Static> || std::is_same_v<Static, bf16>)) {
      const bool all_bf16 = p.q.values.dtype == DType::bf16 && p.k.values.dtype == DType::bf16 &&
                            p.v.values.dtype == DType::bf16;
      if (all_bf16 || (fast && type == DType::bf16)) return Product<Isa, Bf16Dot<Isa>>::table();
    }
    if (!fast) return {};
    if constexpr (Isa::has_i8_dots && std::is_same_v<Table, MixDots> &&
                  !std::is_same_v<Static, f16> && !std::is_same_v<Static, bf16>) {
      if (is_block(type) || type == DType::i8) return Product<Isa, Int8Dot<Isa>>::table();
    }
    if constexpr (Isa::has_i16_dots)
      return Product<Isa, Int16Dot<Isa>>::table();
    else if constexpr (Isa::has_bf16_dots)
      return Product<Isa, Bf16Dot<Isa>>::table();
  }
  return {};
}

template <class Isa, class K, class V>
Formats flash_formats(const Problem& p) {
  Formats formats = tile_readers<Isa, K, V>(p);
  formats.score_dots = choose_dots<Isa, K, ScoreDots, DotScores>(p, p.k.values.dtype);
  formats.mix_dots = choose_dots<Isa, V, MixDots, DotMixer>(p, p.v.values.dtype);
  return formats;
}

template <class Isa, class K, class V>
Formats with_decode_passes(const Problem& p, Formats formats) {
  const bool fast = p.precision == Precision::fast;
  formats.score = with_format<K>(p.k.values.dtype, [&](auto* tag) -> DecodePass {
    using T = std::remove_pointer_t<decltype(tag)>;
    if constexpr (!is_block(dtype_of<T>())) formats.score_heads = HeadStreams<Isa, T>::score;
    if constexpr (Isa::has_i16_dots && is_block(dtype_of<T>())) {
      if (fast) return BlockScores<Isa, T>::score;
    }
    return DecodePasses<Isa, T>::score;
  });
  formats.mix = with_format<V>(p.v.values.dtype, [&](auto* tag) -> DecodePass {
    using T = std::remove_pointer_t<decltype(tag)>;
    if constexpr (!is_block(dtype_of<T>())) formats.mix_heads = HeadStreams<Isa, T>::mix;
    if constexpr (Isa::has_i8_dots && is_block(dtype_of<T>())) {
      if (fast) return BlockMixer<Isa, T>::mix;
    }
    return DecodePasses<Isa, T>::mix;
  });
  return formats;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
