// The run-time names of the element types. format/formats.hpp lists what each one is.
#pragma once

namespace fovea {

enum class DType : int {
  f32,
  f16,
  bf16,
  q8_0,
  q4_0,
  i8,       // codes or zero points of a ScaledView
  boolean,  // dense masks: one byte, nonzero is true
};

}  // namespace fovea
