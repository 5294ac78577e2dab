// The names of layouts, element types and kernels. format/formats.hpp lists what each type is.
#pragma once

#include "fovea/core/config.hpp"

/// The C++ API. Include `<fovea/fovea.hpp>`, and start at attention().
namespace fovea {

/// The element type of a view, as a run-time value. The block formats are only for caches. They are
/// BSHD or BHSD with a feature stride of 1; their head dim and other strides are multiples of 32.
enum class DType : int {
  f32,       ///< `float`.
  f16,       ///< IEEE half precision: fovea::f16.
  bf16,      ///< bfloat16: fovea::bf16.
  q8_0,      ///< Blocks of 8-bit codes: fovea::q8_0.
  q4_0,      ///< Blocks of 4-bit codes: fovea::q4_0.
  i8,        ///< `int8_t`: the codes or zero points of a ScaledView.
  boolean,   ///< For dense masks: one byte, and nonzero is true.
  i32,       ///< `int32_t`, for selections.
  i64,       ///< `int64_t`, for selections.
  q4_1,      ///< Blocks of 4-bit codes with a minimum: fovea::q4_1.
  q5_0,      ///< Blocks of 5-bit codes: fovea::q5_0.
  q5_1,      ///< Blocks of 5-bit codes with a minimum: fovea::q5_1.
  iq4_nl,    ///< Blocks of 4-bit codes with uneven steps: fovea::iq4_nl.
  fp8_e4m3,  ///< 8-bit floats, for caches: fovea::fp8_e4m3.
};

/// The order of a view's axes, outermost first: Batch, Heads, Sequence, head Dim. It only names
/// the axes: the strides say where the elements are.
enum class Layout : int {
  BSHD,  ///< Token-major: batch, tokens, heads, features.
  BHSD,  ///< Head-major: batch, heads, tokens, features.
  BHDS   ///< Feature-major, or "transposed": batch, heads, features, tokens.
};

/// The tag of the token-major layout: batch, tokens, heads, features.
struct BSHD {
  static constexpr Layout value = Layout::BSHD;  ///< The same as a run-time value.
};

/// The tag of the head-major layout: batch, heads, tokens, features.
struct BHSD {
  static constexpr Layout value = Layout::BHSD;  ///< The same as a run-time value.
};

/// The tag of the feature-major, or "transposed", layout: batch, heads, features, tokens.
struct BHDS {
  static constexpr Layout value = Layout::BHDS;  ///< The same as a run-time value.
};

/// Tags that force a kernel, as in `attention<kernel::Decode>(...)`. Each takes every layout,
/// format, addressing and mask.
namespace kernel {

/// The default: Decode for a sequence with few query rows for each KV head, and else Flash.
struct Auto {};

/// For prefill and chunks: works in tiles, each of which serves many queries.
struct Flash {};

/// For one or a few tokens: streams the cache in place, and can share a row's keys among workers.
struct Decode {};

/// The textbook form, one head at a time. Needs `<fovea/eigen.hpp>`.
struct Gemm {};

/// One matrix product for all the query heads that share a KV head. Needs `<fovea/eigen.hpp>`.
struct Gqa {};
}  // namespace kernel

inline namespace FOVEA_ABI {

/// The layout's name, such as "BHSD", or "unknown".
constexpr const char* name(Layout layout) {
  switch (layout) {
    case Layout::BSHD: return "BSHD";
    case Layout::BHSD: return "BHSD";
    case Layout::BHDS: return "BHDS";
  }
  return "unknown";
}

}  // namespace FOVEA_ABI
}  // namespace fovea
