// The element types that a view can hold, and their run-time names.
#pragma once

#include <cstdint>
#include <type_traits>

#include "fovea/core/half.hpp"

namespace fovea {

// ggml's block of 32 values: d * qs[i].
struct __attribute__((may_alias)) q8_0 {
  f16 d;
  std::int8_t qs[32];
};

// ggml's block of 32 values: d * (nibble - 8). Byte i holds value i low and value i + 16 high.
struct __attribute__((may_alias)) q4_0 {
  f16 d;
  std::uint8_t qs[16];
};

static_assert(sizeof(q8_0) == 34 && sizeof(q4_0) == 18);

enum class DType : int {
  f32,
  f16,
  bf16,
  q8_0,
  q4_0,
  i8,       // codes or zero points of a ScaledView
  boolean,  // dense masks: one byte, nonzero is true
};

namespace detail {

inline constexpr Index quant_block = 32;
inline constexpr int dtype_count = 7;

// Of one scalar, or of one block.
inline constexpr Index unit_bytes[dtype_count] = {4, 2, 2, sizeof(q8_0), sizeof(q4_0), 1, 1};

inline namespace FOVEA_ABI {

template <class T>
FOVEA_INLINE constexpr DType dtype_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<Plain, f16>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<Plain, bf16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<Plain, q8_0>) {
    return DType::q8_0;
  } else if constexpr (std::is_same_v<Plain, q4_0>) {
    return DType::q4_0;
  } else if constexpr (std::is_same_v<Plain, std::int8_t>) {
    return DType::i8;
  } else {
    static_assert(std::is_same_v<Plain, bool>,
                  "A view holds float, fovea::f16, bf16, q8_0, q4_0, int8_t or bool. Cast a "
                  "pointer to another half type to fovea::f16* or fovea::bf16*.");
    return DType::boolean;
  }
}

FOVEA_INLINE constexpr bool is_block(DType type) {
  return type == DType::q8_0 || type == DType::q4_0;
}

// The bytes that `scalars` values take. For a block type, `scalars` is a multiple of 32.
FOVEA_INLINE constexpr Index bytes_of(DType type, Index scalars) {
  return (scalars >> (is_block(type) ? 5 : 0)) * unit_bytes[static_cast<int>(type)];
}

}  // namespace FOVEA_ABI
}  // namespace detail

inline namespace FOVEA_ABI {

constexpr const char* name(DType type) {
  switch (type) {
    case DType::f32: return "f32";
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::q8_0: return "q8_0";
    case DType::q4_0: return "q4_0";
    case DType::i8: return "i8";
    case DType::boolean: return "boolean";
  }
  return "unknown";
}

}  // namespace FOVEA_ABI
}  // namespace fovea
