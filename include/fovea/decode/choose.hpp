// Decode's products. The first rule that holds wins. R is the format that F is read as.
#pragma once

#include "fovea/decode/micro/bf16_mmla.hpp"
#include "fovea/decode/micro/f16_fmlal.hpp"
#include "fovea/decode/micro/f32_columns.hpp"
#include "fovea/decode/micro/f32_rows.hpp"
#include "fovea/decode/micro/i16_dot.hpp"
#include "fovea/decode/micro/i8_dot_pv.hpp"
#include "fovea/decode/micro/i8_dot_qk.hpp"
#include "fovea/product/rules.hpp"

namespace fovea::detail::FOVEA_ABI {

// Whether byte dots can multiply these codes by int8 queries, with no sum saturating.
template <class Isa, class R>
inline constexpr bool fits_byte_dots = Isa::has_i8_dots&& R::has_codes &&
                                       (Isa::moves_signs || R::most_code - R::least_code <=
                                                                Isa::most_byte - Isa::least_byte);

inline constexpr unsigned fast_floats = need::fast | need::many_keys;
inline constexpr unsigned fast_codes = fast_floats | need::rows | need::whole_blocks;
inline constexpr unsigned fast_bytes = fast_codes | need::no_zero_points;
inline constexpr unsigned bf16_rows = need::rounding_to_bf16 | need::many_keys | need::rows;

// Queries are int8 against blocks, whose own rounding is of that size. Where a whole token shares
// one scale, int16 comes first.
// clang-format off
template <class Isa, class F, class R = ReadAs<F>>
using DecodeQk = Rules<
    Rule<I8DotQk<Isa, R>, fits_byte_dots<Isa, R> && R::block == 32, fast_bytes>,
    Rule<I16DotQk<Isa, R>, Isa::has_i16_dots && R::most_code == INT8_MAX, fast_codes>,
    Rule<I8DotQk<Isa, R>, fits_byte_dots<Isa, R>, fast_bytes>,
    Rule<Bf16MmlaQk<Isa>, Isa::has_bf16_matrices && Isa::has_i8_dots && F::dtype == DType::bf16,
         bf16_rows>,
    Rule<F16FmlalQk<Isa, F32ColumnsQk<Isa, Unconverted>, true>,
         Isa::has_f16_fmas && R::dtype == DType::f16, fast_floats | need::columns>,
    Rule<F16FmlalQk<Isa, F32RowsQk<Isa, Unconverted>, false>,
         Isa::has_f16_fmas && R::dtype == DType::f16, fast_floats>,
    Rule<F32ColumnsQk<Isa, R>, R::block == 1, need::columns>,
    Rule<F32RowsQk<Isa, R>>>;

// Weights fit f16 only if they carry no token's scale, so fp8 stays in f32.
template <class Isa, class F, class R = ReadAs<F>>
using DecodePv = Rules<
    Rule<I8DotPv<Isa, R>, Isa::has_i8_dots && R::has_codes, fast_bytes>,
    Rule<Bf16MmlaPv<Isa>, Isa::has_bf16_matrices && Isa::has_i8_dots && F::dtype == DType::bf16,
         bf16_rows>,
    Rule<F16FmlalPv<Isa, F32ColumnsPv<Isa, Unconverted>, false>,
         Isa::has_f16_fmas && F::dtype == DType::f16, fast_floats | need::columns>,
    Rule<F16FmlalPv<Isa, F32RowsPv<Isa, Unconverted>, true>,
         Isa::has_f16_fmas && F::dtype == DType::f16, fast_floats>,
    Rule<F32ColumnsPv<Isa, R>, R::block == 1, need::columns>,
    Rule<F32RowsPv<Isa, R>>>;
// clang-format on

}  // namespace fovea::detail::FOVEA_ABI
