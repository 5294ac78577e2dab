// NumPy arrays and DLPack tensors as Fovea's views. Nothing is ever converted.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <string>
#include <vector>

#include "fovea/core/arrays.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea::python {

namespace nb = nanobind;

// PyTorch's negative bit says that a tensor's memory has the opposite sign, and DLPack drops it. A
// copy can stand in only for what is read during one call.
enum class Negated : std::uint8_t { refuse, copy };

// Keeps the memory of the views that it makes alive. None gives a view that is "not given".
class Borrowed {
 public:
  Borrowed() = default;
  explicit Borrowed(Negated negated) : negated_(negated) {}

  // From a fovea.View, or from a bare array, which is taken as BHSD. A batch of 1 is broadcast.
  ScaledView<AnyView> tensor(const char* what, nb::handle object, std::int64_t batch = 1) {
    return scaled_view(what, object, {batch, 4});
  }
  AnyView view(const char* what, nb::handle object, std::int64_t batch = 1) {
    return plain_view(what, object, {batch, 4});
  }
  // Its leading axes may be left out.
  AnyView mask(nb::handle object) { return plain_view("dense_mask", object, {1, 1}); }
  // Its last axis may be left out.
  AnyView lse(const char* what, nb::handle object) {
    return plain_view(what, object, {1, 3, false, true});
  }
  AnyView selection(nb::handle object, std::int64_t batch = 1) {
    return plain_view("selection", object, {batch, 4, true});
  }

  Indices indices(const char* what, nb::handle object);
  Floats floats(const char* what, nb::handle object);

 private:
  struct Form {
    std::int64_t batch;
    std::size_t fewest_axes;
    bool of_indices = false, of_rows = false;
  };

  struct Array : nb::dlpack::dltensor {
    bool writable = true;

    std::int64_t size() const;
  };

  ScaledView<AnyView> scaled_view(const char* what, nb::handle object, Form form);
  AnyView plain_view(const char* what, nb::handle object, Form form);
  Array import(const char* what, nb::handle object);
  Array import_flat(const char* what, nb::handle object);
  AnyView array_view(const char* what, nb::handle object, Layout layout, const std::string& dtype,
                     Form form);

  Negated negated_ = Negated::refuse;
  std::vector<nb::object> tensors_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
};

}  // namespace fovea::python
