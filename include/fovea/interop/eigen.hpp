/// @file
/// Views of Eigen's objects, in namespace fovea::eigen.
#pragma once

#include "fovea/core/enter.inc"

#include <Eigen/Core>

#include "fovea/core/arithmetic.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

// The data of an Eigen object as Fovea's element type, const if it was.
template <class Object>
auto* elements_of(Object& object) {
  using Given = std::remove_pointer_t<decltype(object.data())>;
  using Scalar = std::remove_const_t<Given>;
  using Element =
      std::conditional_t<std::is_same_v<Scalar, Eigen::half>, f16,
                         std::conditional_t<std::is_same_v<Scalar, Eigen::bfloat16>, bf16, Scalar>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<Given>, const Element, Element>*>(
      object.data());
}

}  // namespace detail::FOVEA_ABI

/// Views of Eigen's matrices, blocks, maps and tensors, in place. Include
/// `<fovea/interop/eigen.hpp>`. `Eigen::half` is viewed as f16, and `Eigen::bfloat16` as bf16.
namespace eigen {
inline namespace FOVEA_ABI {

/// Views a matrix as one sequence, in the layout BSHD.
///
/// It has a row for each token, with the features of `heads` heads side by side. Any storage order
/// and strides serve, and `transpose()` gives a column for each token. A column-major matrix is
/// read as a transposed cache is. If `heads` does not divide the columns, calls refuse the view.
template <class Matrix>
auto view_of(Matrix&& matrix, Eigen::Index heads = 1) {
  using Plain = std::decay_t<Matrix>;
  static_assert((Plain::Flags & Eigen::DirectAccessBit) != 0,
                "This Eigen expression has no memory to view: evaluate it into a matrix first.");
  static_assert(std::is_lvalue_reference_v<Matrix> ||
                    !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "A view of a temporary matrix would dangle: keep the matrix in a variable.");
  const Eigen::Index dim = heads > 0 && matrix.cols() % heads == 0 ? matrix.cols() / heads : -1;
  return view<BSHD>(detail::elements_of(matrix), {1, matrix.rows(), heads, dim},
                    {0, matrix.rowStride(), dim * matrix.colStride(), matrix.colStride()});
}

/// Views a `Tensor`, `TensorMap` or `TensorFixedSize` of rank 4. The layout tag `L` names its
/// indices in the order that they are written, whether it is row- or column-major.
template <class L, class Tensor>
auto view_of(Tensor& tensor) {
  static_assert(Tensor::NumIndices == 4, "Fovea views tensors of rank 4.");
  const Dims n{tensor.dimension(0), tensor.dimension(1), tensor.dimension(2), tensor.dimension(3)};
  const bool row_major = int{Tensor::Layout} == int{Eigen::RowMajor};
  return view<L>(
      detail::elements_of(tensor), n,
      row_major ? detail::packed_strides(n) : Dims{1, n[0], n[0] * n[1], n[0] * n[1] * n[2]});
}

}  // namespace FOVEA_ABI
}  // namespace eigen
}  // namespace fovea

#include "fovea/core/leave.inc"
