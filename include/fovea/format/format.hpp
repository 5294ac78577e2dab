// What a format's traits hold. Each format specialises Format in a file of its own:
//
//   Element         the stored type: one value, or one block
//   name, roles     what messages call it, and which arguments may have it
//   block           values in an Element
//   load<Isa>       one vector of an Element's values, or of consecutive Elements', as f32 and
//                   without any scale. A block has its f16 scale in a member `d`
//   encode<Isa>     a row of f32, padded with zeros to whole vectors, as Elements
//   limit           the size of the values that it can hold
//
// A quantized format also describes its integer codes, in blocks of 32 values that each stand for
// scale * (code - zero_code):
//
//   least_code, most_code, zero_code
//   code_offset(h)  where in a block the 16 bytes lie that hold half h of its codes
//   codes(x, h)     those codes, one a byte, from a word of such bytes in any order
//   token_scales    whether the scales lie beside the cache, one for each token and head
//   has_offsets     whether m + zero_code * d, from a block's members, is added to its values. The
//                   limit is then that of m, and a block's other values may reach further
//
// Instead of `load` and its codes, a format may be read as another, whose products then serve it:
//
//   read_as         that format
//   widen<Isa>      a multiple of 16 values, as its Elements
//   unit            what a widened value of 1 stands for
#pragma once

#include <utility>

#include "fovea/core/half.hpp"
#include "fovea/core/tags.hpp"
#include "fovea/isa/rows.hpp"

namespace fovea::detail {

// Bits of a format's roles. Only a cache may be of blocks.
inline constexpr unsigned as_query = 1, as_cache = 2, as_output = 4, as_mask = 8, as_indices = 16;

inline constexpr Index quant_block = 32;

// value = (code - zero_point) * scale, for one token and head of a format with token scales.
struct Scaling {
  float scale, zero_point;
};

// Which of those a row is encoded with.
struct Sides {
  bool scale, zero_point;
};

struct Limit {
  float largest;
  float rounds_down = largest;  // sizes up to this round to `largest`
  float span = 0;               // of a block with an offset
};

inline constexpr Limit half_limit{65504, 65519.996F};
// With a scale in f32. It leaves room for a value to be rounded up.
inline constexpr Limit scaled_limit{3e38F};

namespace FOVEA_ABI {

template <DType Type>
struct Format;

// The defaults.
template <DType Type, class T, int Block = 1>
struct FormatBase {
  using Element = T;
  static constexpr DType dtype = Type;
  static constexpr int block = Block;
  static constexpr int least_code = 0, most_code = 0, zero_code = 0;
  static constexpr bool has_codes = false;
  static constexpr bool token_scales = false;
  static constexpr DType read_as = Type;
  static constexpr float unit = 1;
  static constexpr bool has_offsets = false;
  static constexpr Limit limit{-least_finite};

  template <class Isa>
  FOVEA_INLINE static VecOf<Isa> load(const T* at, Index /*first*/) {
    return Isa::load(at);
  }
};

template <class F>
using ReadAs = Format<F::read_as>;

template <class F>
inline constexpr bool is_widened = F::read_as != F::dtype;

// The bytes of `values` values, which are whole Elements.
template <class F>
FOVEA_INLINE constexpr Index bytes_in(Index values) {
  return static_cast<Index>(static_cast<std::size_t>(values) / F::block *
                            sizeof(typename F::Element));
}

// half_at(0), half_at(1) and so on.
template <class Isa, class HalfAt, int... I>
FOVEA_INLINE VecOf<Isa> load_halves(const HalfAt& half_at, std::integer_sequence<int, I...>) {
  // Built in a register: a vector load would wait for small stores to reach the cache.
  using Halves FOVEA_VECTOR(2 * sizeof...(I)) = std::uint16_t;
  const Halves bits{half_at(I).bits...};
  f16 halves[Isa::lanes];
  copy_bytes(halves, &bits, sizeof bits);
  return Isa::load(halves);
}

template <class Isa, class HalfAt>
FOVEA_INLINE VecOf<Isa> load_halves(const HalfAt& half_at) {
  return load_halves<Isa>(half_at, std::make_integer_sequence<int, Isa::lanes>{});
}

template <class Isa>
FOVEA_INLINE VecOf<Isa> splat_half(f16 x) {
  return load_halves<Isa>([x](int) FOVEA_LAMBDA { return x; });
}

template <class F>
FOVEA_INLINE f16 scale_of(const char* block) {
  return reinterpret_cast<const typename F::Element*>(block)->d;
}

// In each lane, the scale of block_of(lane).
template <class Isa, class F, class BlockOf>
FOVEA_INLINE VecOf<Isa> load_scales(const BlockOf& block_of) {
  return load_halves<Isa>([&](int i) FOVEA_LAMBDA { return scale_of<F>(block_of(i)); });
}

// Vector `vector` of the values from `at` on, with their block's scale if `Scaled`.
template <class Isa, class F, bool Scaled = true>
FOVEA_INLINE VecOf<Isa> decode(const char* at, Index vector = 0) {
  const auto first = static_cast<std::size_t>(vector * Isa::lanes);
  at += bytes_in<F>(vector * Isa::lanes);
  const auto* element = reinterpret_cast<const typename F::Element*>(at);
  const VecOf<Isa> x = F::template load<Isa>(element, static_cast<Index>(first % F::block));
  if constexpr (Scaled && F::block > 1) return x * splat_half<Isa>(element->d);
  return x;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
