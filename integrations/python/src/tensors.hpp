// NumPy arrays and DLPack tensors as Fovea's views. Nothing is ever copied or converted.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <vector>

#include "fovea/core/arrays.hpp"
#include "fovea/core/view.hpp"

namespace fovea::python {

namespace nb = nanobind;

// Keeps the memory of the views that it makes alive. None gives a view that is "not given".
class Borrowed {
 public:
  // From a fovea.View, or from a bare array, which is taken as BHSD.
  ScaledView<AnyView> tensor(const char* what, nb::handle object);
  AnyView view(const char* what, nb::handle object) { return tensor(what, object).codes; }

  Indices indices(const char* what, nb::handle object);
  Floats floats(const char* what, nb::handle object);

 private:
  const nb::ndarray<nb::ro>& import(const char* what, nb::handle object, bool& writable);
  const nb::ndarray<nb::ro>& import_flat(const char* what, nb::handle object);
  AnyView array_view(const char* what, nb::handle object, Layout layout, const std::string& dtype);

  std::vector<nb::ndarray<nb::ro>> arrays_;
};

}  // namespace fovea::python
