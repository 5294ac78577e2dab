// What every view is lowered to: one plain struct with named axes, whatever the layout was.
#pragma once

#include "fovea/tensor/view.hpp"

namespace fovea::detail {

struct Axes {
  Index batch, head, token, feature;

  FOVEA_INLINE Index operator[](int i) const {
    return i == 0 ? batch : i == 1 ? head : i == 2 ? token : feature;
  }
};

struct Tensor {
  char* data;
  Axes extent;
  Axes stride;  // in scalars
  DType dtype;
  Layout layout;
  bool given;
  bool writable;
};

// Q, K or V. The side tensors are given only for a format with token scales.
struct Operand {
  Tensor values, scales, zero_points;
};

namespace FOVEA_ABI {

// The element type that a view fixes at compile time, or void.
template <class ViewType>
using ElementOf = std::remove_const_t<typename ViewType::element_type>;

inline Axes name_axes(Layout layout, const Dims& dims) {
  if (layout == Layout::BSHD) return {dims[0], dims[2], dims[1], dims[3]};
  if (layout == Layout::BHSD) return {dims[0], dims[1], dims[2], dims[3]};
  return {dims[0], dims[1], dims[3], dims[2]};
}

FOVEA_NOINLINE inline Tensor lower(const AnyView& view) {
  char* const data = const_cast<char*>(static_cast<const char*>(view.data()));
  const Axes extent = name_axes(view.layout(), view.extents());
  const Axes stride = name_axes(view.layout(), view.strides());
  return {data, extent, stride, view.dtype(), view.layout(), view.given(), view.writable()};
}

inline Operand lower_operand(const AnyView& view) { return {lower(view), {}, {}}; }

// Scales are shared along each axis whose extent is 1.
inline Tensor lower_scales(const AnyView& scales, const Axes& codes) {
  Tensor t = lower(scales);
  const auto spread = [](Index& extent, Index& stride, Index full) {
    if (extent == 1) extent = full, stride = 0;
  };
  spread(t.extent.batch, t.stride.batch, codes.batch);
  spread(t.extent.head, t.stride.head, codes.head);
  spread(t.extent.token, t.stride.token, codes.token);
  return t;
}

template <class Codes>
Operand lower_operand(const ScaledView<Codes>& view) {
  const Tensor codes = lower(view.codes);
  return {codes, lower_scales(view.scales, codes.extent), lower(view.zero_points)};
}

// From an optional one.
template <class Given>
float scale_for(const Tensor& k, const Given& scale) {
  const auto dim = static_cast<double>(max(k.extent.feature, 1));
  return scale.has_value() ? *scale : static_cast<float>(1 / __builtin_sqrt(dim));
}

FOVEA_INLINE bool is_empty(const Tensor& t) {
  return t.extent.batch == 0 || t.extent.head == 0 || t.extent.token == 0 || t.extent.feature == 0;
}

inline bool same_view(const Tensor& a, const Tensor& b) {
  bool same = a.given == b.given && a.data == b.data && a.dtype == b.dtype;
  for (int axis = 0; same && axis < 4; ++axis)
    same = a.extent[axis] == b.extent[axis] &&
           (a.stride[axis] == b.stride[axis] || a.extent[axis] <= 1);
  return same;
}

// Whether `part` is the first features of `whole`: the same bytes, and the same values from them.
inline bool starts_with(const Operand& whole, const Operand& part) {
  Tensor cut = whole.values;
  cut.extent.feature = min(cut.extent.feature, part.values.extent.feature);
  return same_view(cut, part.values) && same_view(whole.scales, part.scales) &&
         same_view(whole.zero_points, part.zero_points);
}

// The sum is of integers, since an empty tensor may be null.
FOVEA_INLINE char* address(const Tensor& t, Index batch, Index head, Index token,
                           Index feature = 0) {
  const Index offset = bytes_of(t.dtype, batch * t.stride.batch + head * t.stride.head +
                                             token * t.stride.token + feature * t.stride.feature);
  return reinterpret_cast<char*>(reinterpret_cast<Index>(t.data) + offset);  // NOLINT(*-int-to-ptr)
}

template <class T>
FOVEA_INLINE T& element(const Tensor& t, Index batch, Index head, Index token) {
  return *reinterpret_cast<T*>(address(t, batch, head, token));
}

// Whether consecutive tokens, rather than consecutive features, are neighbours in memory.
// The strides decide this, not the tag.
FOVEA_INLINE bool is_feature_major(const Tensor& t) {
  return t.stride.token == 1 && t.stride.feature != 1 && !is_block(t.dtype);
}

// Whether the heads of a token lie side by side.
FOVEA_INLINE bool is_token_major(const Tensor& t) {
  return t.stride.feature == 1 && t.stride.head == t.extent.feature &&
         t.stride.head < t.stride.token;
}

FOVEA_INLINE Scaling scaling_of(const Operand& x, Index batch, Index head, Index token) {
  const int zero_point =
      x.zero_points.given ? int{element<std::int8_t>(x.zero_points, batch, head, token)} : 0;
  return {element<float>(x.scales, batch, head, token), static_cast<float>(zero_point)};
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
