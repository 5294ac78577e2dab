// The names of layouts, element types and kernels.
#pragma once

#include "fovea/core/config.hpp"

namespace fovea {

// format/formats.hpp lists what each one is.
enum class DType : int {
  f32,
  f16,
  bf16,
  q8_0,
  q4_0,
  i8,       // codes or zero points of a ScaledView
  boolean,  // dense masks: one byte, nonzero is true
  i32,      // selections
  i64,
  q4_1,
  q5_0,
  q5_1,
  iq4_nl,
  fp8_e4m3,
};

// A layout spells its axes, outermost first: Batch, Heads, Sequence, head Dim.
enum class Layout : int { BSHD, BHSD, BHDS };

struct BSHD {  // token-major
  static constexpr Layout value = Layout::BSHD;
};

struct BHSD {  // head-major
  static constexpr Layout value = Layout::BHSD;
};

struct BHDS {  // feature-major, or "transposed"
  static constexpr Layout value = Layout::BHDS;
};

// For forcing a kernel, as in attention<kernel::Decode>(...).
namespace kernel {
struct Auto {};    // Decode or Flash, chosen for each sequence
struct Flash {};   // tiled, with an online softmax: for prefill and chunks
struct Decode {};  // unfused, streaming the cache in place: for one or a few tokens
struct Gemm {};    // the textbook form; returns the attention weights. Needs <fovea/eigen.hpp>
struct Gqa {};     // the fast GEMM form. Needs <fovea/eigen.hpp>
}  // namespace kernel

inline namespace FOVEA_ABI {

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
