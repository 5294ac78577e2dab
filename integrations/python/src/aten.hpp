// What fovea.torch puts in the place of PyTorch's fused CPU kernel, for fovea._core.
#pragma once

#include <nanobind/nanobind.h>

namespace fovea::python {

void bind_aten(nanobind::module_& m);

}  // namespace fovea::python
