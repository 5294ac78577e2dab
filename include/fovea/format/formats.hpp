// The formats, and all that follows from the list of them: names, sizes and the run-time switch.
#pragma once

// The list. Together these specialise Format for each DType.
#include "fovea/format/floats.hpp"
#include "fovea/format/fp8_e4m3.hpp"
#include "fovea/format/int8.hpp"
#include "fovea/format/integers.hpp"
#include "fovea/format/iq4_nl.hpp"
#include "fovea/format/q4_0.hpp"
#include "fovea/format/q4_1.hpp"
#include "fovea/format/q5_0.hpp"
#include "fovea/format/q5_1.hpp"
#include "fovea/format/q8_0.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

template <int I>
using FormatAt = Format<static_cast<DType>(I)>;

template <int I, class = void>
inline constexpr int count_formats = I;
template <int I>
inline constexpr int count_formats<I, std::void_t<typename FormatAt<I>::Element>> =
    count_formats<I + 1>;

inline constexpr int dtype_count = count_formats<0>;

// Calls visit(traits) for each format that has one of `Roles`.
template <unsigned Roles = ~0U, int I = 0, class Visit>
FOVEA_INLINE constexpr void for_each_format(const Visit& visit) {
  if constexpr (I < dtype_count) {
    if constexpr ((FormatAt<I>::roles & Roles) != 0) visit(FormatAt<I>{});
    for_each_format<Roles, I + 1>(visit);
  }
}

// The first format whose Element is T.
template <class T, int I = 0>
FOVEA_INLINE constexpr DType dtype_of() {
  if constexpr (std::is_same_v<const T, const bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4) {
    return sizeof(T) == 4 ? DType::i32 : DType::i64;  // `long` and `long long` are distinct types
  } else if constexpr (I == dtype_count) {
    static_assert(
        I < dtype_count,
        "A view holds float, fovea::f16, bf16, fp8_e4m3, a block type, int8_t, bool or indices. "
        "Cast a pointer to another half type to fovea::f16* or fovea::bf16*.");
    return {};
  } else if constexpr (std::is_same_v<const T, const typename FormatAt<I>::Element>) {
    return FormatAt<I>::dtype;
  } else {
    return dtype_of<T, I + 1>();
  }
}

// Calls visit(traits) for `type`, which has one of `Roles`. `Static` is its element type, so that a
// typed view compiles one format, or else void.
template <unsigned Roles, class Static = void, class Visit>
FOVEA_INLINE void with_format(DType type, const Visit& visit) {
  if constexpr (std::is_void_v<Static>) {
    for_each_format<Roles>([&](auto format) FOVEA_LAMBDA {
      if (format.dtype == type) visit(format);
    });
  } else {
    static_assert((Format<dtype_of<Static>()>::roles & Roles) != 0,
                  "A cache cannot hold bool or indices.");
    visit(Format<dtype_of<Static>()>{});
  }
}

// What code that is not compiled for one format knows of it.
struct FormatRow {
  const char* name;
  unsigned roles;
  int block_shift;
  Index element_bytes;
  bool has_codes, has_offsets, token_scales;
  DType read_as;
  float unit;
  Limit limit;
};

template <class Indices>
struct FormatTable;

template <int... I>
struct FormatTable<std::integer_sequence<int, I...>> {
  static constexpr FormatRow rows[sizeof...(I)] = {
      {FormatAt<I>::name, FormatAt<I>::roles, __builtin_ctz(FormatAt<I>::block),
       sizeof(typename FormatAt<I>::Element), FormatAt<I>::has_codes, FormatAt<I>::has_offsets,
       FormatAt<I>::token_scales, FormatAt<I>::read_as, FormatAt<I>::unit, FormatAt<I>::limit}...};
};

FOVEA_INLINE constexpr bool is_known(DType type) {
  return static_cast<unsigned>(type) < dtype_count;
}

FOVEA_INLINE constexpr const FormatRow& info_of(DType type) {
  return FormatTable<std::make_integer_sequence<int, dtype_count>>::rows[static_cast<int>(type)];
}

FOVEA_INLINE constexpr bool is_block(DType type) {
  return is_known(type) && info_of(type).block_shift > 0;
}

// The bytes that `values` values take. They are whole blocks.
FOVEA_INLINE constexpr Index bytes_of(DType type, Index values) {
  return (values >> info_of(type).block_shift) * info_of(type).element_bytes;
}

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

/// The type's name, such as "q8_0", or "unknown".
constexpr const char* name(DType type) {
  return detail::is_known(type) ? detail::info_of(type).name : "unknown";
}

}  // namespace FOVEA_ABI
}  // namespace fovea
