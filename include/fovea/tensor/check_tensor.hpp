// Checks of one view or array. Each returns false after it has recorded an error.
#pragma once

#include "fovea/core/arrays.hpp"
#include "fovea/core/status.hpp"
#include "fovea/tensor/collisions.hpp"

namespace fovea::detail::FOVEA_ABI {

// The element types that an argument accepts. Bit i is DType i.
using TypeSet = unsigned;

constexpr TypeSet only(DType type) { return 1U << static_cast<int>(type); }

template <unsigned Role>
constexpr TypeSet types_for() {
  TypeSet types = 0;
  for_each_format<Role>([&](auto format) { types |= only(format.dtype); });
  return types;
}

inline constexpr TypeSet only_f32 = only(DType::f32);
inline constexpr TypeSet only_i8 = only(DType::i8);
inline constexpr TypeSet float_types = types_for<as_output>();
inline constexpr TypeSet query_types = types_for<as_query>();
inline constexpr TypeSet cache_types = types_for<as_cache>();
inline constexpr TypeSet mask_types = types_for<as_mask>();
inline constexpr TypeSet index_types = types_for<as_indices>();

inline constexpr const char* axis_names[4] = {"batch", "head", "sequence", "feature"};

inline bool refuse_type(Status& status, const char* what, DType type, TypeSet types) {
  char list[128];
  for (int used = 0; types != 0;) {
    const auto next = static_cast<DType>(__builtin_ctz(types));
    types &= types - 1;
    const char* const before = types == 0 ? " or " : ", ";
    used += std::snprintf(list + used, sizeof list - static_cast<std::size_t>(used), "%s%s",
                          used == 0 ? "" : before, name(next));
  }
  return refuse(status, StatusCode::bad_type, "%s has type %s; expected %s", what, name(type),
                +list);
}

inline bool check_type(Status& status, const char* what, const Tensor& t, TypeSet types) {
  if (!t.given) return refuse(status, StatusCode::null_pointer, "%s is not given", what);
  if (!is_known(t.dtype) || (types & only(t.dtype)) == 0)
    return refuse_type(status, what, t.dtype, types);
  if (t.layout < Layout::BSHD || t.layout > Layout::BHDS)
    return refuse(status, StatusCode::bad_type, "%s has layout %lld; expected BSHD, BHSD or BHDS",
                  what, static_cast<Index>(t.layout));
  return true;
}

inline bool check_blocks(Status& status, const char* what, const Tensor& t) {
  const char* type = name(t.dtype);
  if (t.layout == Layout::BHDS)
    return refuse(status, StatusCode::unsupported, "%s is %s in layout BHDS; expected BSHD or BHSD",
                  what, type);
  if (t.extent.feature % quant_block != 0)
    return refuse(status, StatusCode::bad_shape, "%s has head dim %lld; %s needs a multiple of 32",
                  what, t.extent.feature, type);
  if (is_empty(t)) return true;
  for (int axis = 0; axis < 4; ++axis) {
    const Index stride = t.stride[axis];
    if (axis == 3 ? stride == 1 : stride % quant_block == 0 || t.extent[axis] == 1) continue;
    return refuse(status, StatusCode::bad_stride, "%s has %s stride %lld; %s needs %s", what,
                  axis_names[axis], stride, type, axis == 3 ? "1" : "a multiple of 32");
  }
  return true;
}

inline bool check_input(Status& status, const char* what, const Tensor& t, TypeSet types) {
  if (!check_type(status, what, t, types)) return false;
  Index count = 1;
  for (int axis = 0; axis < 4; ++axis) {
    const Index extent = t.extent[axis];
    if (extent < 0 || __builtin_mul_overflow(count, max(extent, 1), &count) || count > max_position)
      return refuse(status, StatusCode::bad_shape,
                    "%s has %s extent %lld; expected 0 or more, and at most 2^60 elements in all",
                    what, axis_names[axis], extent);
  }
  for (int axis = 0; axis < 4; ++axis) {
    const Index stride = t.stride[axis];
    Index reach = 0;
    if (stride < 0 || __builtin_mul_overflow(stride, max(t.extent[axis], 1), &reach) ||
        reach > max_position / 8)
      return refuse(status, StatusCode::bad_stride,
                    "%s has %s stride %lld; expected 0 or more, within the address space", what,
                    axis_names[axis], stride);
  }
  if (t.data == nullptr && !is_empty(t))
    return refuse(status, StatusCode::null_pointer, "%s has null data but is not empty", what);
  return !is_block(t.dtype) || check_blocks(status, what, t);
}

// For a view that has passed check_input.
inline bool check_writable(Status& status, const char* what, const Tensor& t) {
  if (!t.writable)
    return refuse(status, StatusCode::read_only, "%s views const data; expected a writable view",
                  what);
  if (is_empty(t)) return true;
  for (int axis = 0; axis < 4; ++axis) {
    if (t.extent[axis] > 1 && t.stride[axis] == 0)
      return refuse(status, StatusCode::bad_stride,
                    "%s has %s stride 0 on an axis of %lld; an output cannot be broadcast", what,
                    axis_names[axis], t.extent[axis]);
  }
  return !may_collide(t) ||
         refuse(status, StatusCode::bad_stride,
                "%s has batch, head, sequence and feature strides %lld, %lld, %lld and %lld; "
                "expected distinct elements",
                what, t.stride.batch, t.stride.head, t.stride.token, t.stride.feature);
}

inline bool check_extents(Status& status, const char* what, const Tensor& t, const Axes& expected,
                          const char* source) {
  for (int axis = 0; axis < 4; ++axis) {
    if (t.extent[axis] == expected[axis]) continue;
    return refuse(status, StatusCode::bad_shape,
                  "%s has %s extent %lld; expected %lld, to match %s", what, axis_names[axis],
                  t.extent[axis], expected[axis], source);
  }
  return true;
}

FOVEA_INLINE Axes with_features(const Axes& extent, Index features) {
  return {extent.batch, extent.head, extent.token, features};
}

// An input whose extents follow from another's. One that is not given passes.
inline bool check_optional(Status& status, const char* what, const Tensor& t, TypeSet types,
                           const Axes& expected, const char* source) {
  return !t.given ||
         (check_input(status, what, t, types) && check_extents(status, what, t, expected, source));
}

inline bool check_output(Status& status, const char* what, const Tensor& t, TypeSet types,
                         const Axes& expected, const char* source) {
  return check_input(status, what, t, types) && check_extents(status, what, t, expected, source) &&
         check_writable(status, what, t);
}

struct OperandNames {
  const char *values, *scales, *zero_points;
};

// Codes that are copied as they are need no scales.
inline bool copies_bare_codes(const Operand& from, const Operand& to) {
  const auto bare = [](const Operand& x) {
    return x.values.dtype == DType::i8 && !x.scales.given && !x.zero_points.given;
  };
  return bare(from) && bare(to);
}

inline bool check_operand(Status& status, const OperandNames& names, const Operand& x,
                          TypeSet types, bool bare_codes = false) {
  if (!check_input(status, names.values, x.values, types)) return false;
  const Index dim = x.values.extent.feature;
  if (dim < 1 || dim > max_head_dim)
    return refuse(status, StatusCode::bad_shape, "%s has head dim %lld; expected 1 to 1024",
                  names.values, dim);
  const FormatRow& format = info_of(x.values.dtype);
  const bool integers = format.token_scales && format.has_codes;
  if ((x.scales.given && !format.token_scales) || (x.zero_points.given && !integers))
    return refuse(status, StatusCode::bad_type, "%s has type %s with %s; only %s them",
                  names.values, format.name, x.zero_points.given ? "zero points" : "scales",
                  x.zero_points.given ? "i8 takes" : "i8 and fp8_e4m3 take");
  if (integers && !x.scales.given && !bare_codes)
    return refuse(status, StatusCode::bad_type, "%s is %s without scales; expected a ScaledView",
                  names.values, format.name);
  const Axes per_token = with_features(x.values.extent, 1);
  return check_optional(status, names.scales, x.scales, only_f32, per_token, names.values) &&
         check_optional(status, names.zero_points, x.zero_points, only_i8, per_token, names.values);
}

// For Indices and Floats. An array that is not given passes.
template <class Array>
bool check_array(Status& status, const char* what, const Array& array, Index size,
                 const char* meaning) {
  if (!array.given()) return true;
  if (array.size() != size || size < 0 || size > max_position / 8)
    return refuse(status, StatusCode::bad_shape, "%s has %lld entries; expected %lld, %s", what,
                  array.size(), size, meaning);
  return array.data() != nullptr || size == 0 ||
         refuse(status, StatusCode::null_pointer, "%s has null data but is not empty", what);
}

// CSR offsets: `count + 1` values that never decrease, from 0 or more up to at most `limit`.
inline bool check_offsets(Status& status, const char* what, const Indices& offsets, Index count,
                          Index limit, bool on_device) {
  if (!check_array(status, what, offsets, max(count, 0) + 1, "one more than the sequences"))
    return false;
  for (Index i = 0, low = 0; !on_device && i < offsets.size(); low = offsets[i++]) {
    if (offsets[i] >= low && offsets[i] <= limit) continue;
    return refuse(status, StatusCode::bad_index, "%s[%lld] is %lld; expected %lld to %lld", what, i,
                  offsets[i], low, limit);
  }
  return true;
}

}  // namespace fovea::detail::FOVEA_ABI
