// The kernel that fovea.torch puts in the place of PyTorch's fused CPU one, and its switch.
#pragma once

#include <nanobind/nanobind.h>

namespace fovea::python {

void bind_aten(nanobind::module_& m);

}  // namespace fovea::python
