// Scalar helpers. They stand in for <algorithm> and <cmath>: see core/config.hpp for why.
#pragma once

#include <cstring>

#include "fovea/core/config.hpp"

namespace fovea::detail {

using Index = std::int64_t;

// Bounds every position, so that a position plus or minus a window cannot overflow.
inline constexpr Index max_position = Index{1} << 60;
inline constexpr Index max_head_dim = 1024;
inline constexpr Index cache_line = 64;
inline constexpr float least_finite = -__FLT_MAX__;
inline constexpr float infinity = __builtin_inff(), not_a_number = __builtin_nanf("");

namespace FOVEA_ABI {

FOVEA_SHARED constexpr Index min(Index a, Index b) { return b < a ? b : a; }
FOVEA_SHARED constexpr Index max(Index a, Index b) { return a < b ? b : a; }
FOVEA_SHARED constexpr Index clamp(Index x, Index low, Index high) {
  return min(max(x, low), high);
}
FOVEA_SHARED constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
FOVEA_SHARED constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Rounds toward minus infinity, for negative `a` too.
FOVEA_SHARED constexpr Index round_down(Index a, Index b) {
  const Index rest = a % b;
  return a - (rest < 0 ? rest + b : rest);
}

// Of memory to ask for. With 32-bit pointers, too much must not wrap round to too little.
FOVEA_INLINE constexpr std::size_t to_size(Index bytes) {
  return min(bytes, PTRDIFF_MAX) < bytes ? SIZE_MAX : static_cast<std::size_t>(bytes);
}

// x / 2^shift, rounded to nearest even.
FOVEA_INLINE std::uint32_t shift_to_even(std::uint32_t x, std::uint32_t shift) {
  return (x + (1U << (shift - 1)) - 1 + ((x >> shift) & 1U)) >> shift;
}

template <class To, class From>
FOVEA_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

FOVEA_INLINE bool is_finite(float x) { return __builtin_isfinite(x) != 0; }
FOVEA_INLINE bool is_nan(float x) { return __builtin_isnan(x) != 0; }

// What to subtract from the scores. In a row that has seen nothing, -inf - -inf would be NaN.
FOVEA_SHARED float shift_for(float maximum) { return maximum == -infinity ? 0 : maximum; }

FOVEA_INLINE void copy_bytes(void* to, const void* from, Index bytes) {
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
}

template <class T>
FOVEA_INLINE void fill_zero(T* to, Index count) {
  std::memset(static_cast<void*>(to), 0, static_cast<std::size_t>(count) * sizeof(T));
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
