// Non-owning views of four-axis tensors.
#pragma once

#include <array>

#include "fovea/format/formats.hpp"

namespace fovea {

// Four extents or strides, in the order that the layout tag spells. Strides count scalars.
class Dims {
 public:
  FOVEA_INLINE constexpr Dims() = default;

  template <class A, class B, class C, class D,
            std::enable_if_t<std::is_integral_v<std::common_type_t<A, B, C, D>>, int> = 0>
  FOVEA_INLINE constexpr Dims(A a, B b, C c, D d)
      : values_{static_cast<std::int64_t>(a), static_cast<std::int64_t>(b),
                static_cast<std::int64_t>(c), static_cast<std::int64_t>(d)} {}

  template <class T>
  FOVEA_INLINE constexpr Dims(const std::array<T, 4>& a) : Dims(a[0], a[1], a[2], a[3]) {}

  FOVEA_INLINE constexpr std::int64_t operator[](int axis) const { return values_[axis]; }

 private:
  std::int64_t values_[4] = {};
};

// A view whose type and layout are run-time values. A default-constructed one means "not given".
class AnyView {
 public:
  using element_type = void;

  FOVEA_INLINE AnyView() = default;
  FOVEA_INLINE AnyView(const void* data, DType dtype, Layout layout, Dims extents, Dims strides)
      : data_(data),
        extents_(extents),
        strides_(strides),
        dtype_(dtype),
        layout_(layout),
        given_(true) {}
  FOVEA_INLINE AnyView(void* data, DType dtype, Layout layout, Dims extents, Dims strides)
      : AnyView(static_cast<const void*>(data), dtype, layout, extents, strides) {
    writable_ = true;
  }

  FOVEA_INLINE const void* data() const { return data_; }
  FOVEA_INLINE DType dtype() const { return dtype_; }
  FOVEA_INLINE Layout layout() const { return layout_; }
  FOVEA_INLINE const Dims& extents() const { return extents_; }
  FOVEA_INLINE const Dims& strides() const { return strides_; }
  FOVEA_INLINE bool given() const { return given_; }
  FOVEA_INLINE bool writable() const { return writable_; }

 private:
  const void* data_ = nullptr;
  Dims extents_;
  Dims strides_;
  DType dtype_ = DType::f32;
  Layout layout_ = Layout::BSHD;
  bool given_ = false;
  bool writable_ = false;
};

// A view whose type and layout are known at compile time: only its own format is compiled.
template <class L, class T>
class View {
 public:
  using layout_type = L;
  using element_type = T;

  FOVEA_INLINE View() = default;
  FOVEA_INLINE View(T* data, Dims extents, Dims strides)
      : data_(data), extents_(extents), strides_(strides) {}

  template <class U, std::enable_if_t<std::is_same_v<const U, T>, int> = 0>
  FOVEA_INLINE View(const View<L, U>& other)
      : View(other.data(), other.extents(), other.strides()) {}

  FOVEA_INLINE operator AnyView() const { return {data_, dtype(), layout(), extents_, strides_}; }

  FOVEA_INLINE T* data() const { return data_; }
  FOVEA_INLINE static constexpr DType dtype() { return detail::dtype_of<T>(); }
  FOVEA_INLINE static constexpr Layout layout() { return L::value; }
  FOVEA_INLINE const Dims& extents() const { return extents_; }
  FOVEA_INLINE const Dims& strides() const { return strides_; }

 private:
  T* data_ = nullptr;
  Dims extents_;
  Dims strides_;
};

// int8 or fp8 codes with an f32 scale per token and head, and for int8 optionally a zero point:
// value = (code - zero point) * scale. Both side views have a head dim of 1. The scales' other
// extents may be 1 too, as for one scale for the whole tensor.
// With an AnyView of any other type, leave both out.
template <class Codes>
struct ScaledView {
  using element_type = typename Codes::element_type;

  FOVEA_INLINE ScaledView() = default;
  FOVEA_INLINE ScaledView(const Codes& codes_view, const AnyView& scales_view,
                          const AnyView& zero_points_view = {})
      : codes(codes_view), scales(scales_view), zero_points(zero_points_view) {}

  Codes codes;
  AnyView scales;
  AnyView zero_points;
};

namespace detail::FOVEA_ABI {

// Unsigned, so that absurd extents wrap instead of overflowing. The checks refuse them later.
FOVEA_INLINE Dims packed_strides(const Dims& extents) {
  const auto third = static_cast<std::uint64_t>(extents[3]);
  const auto second = third * static_cast<std::uint64_t>(extents[2]);
  return {second * static_cast<std::uint64_t>(extents[1]), second, third, 1};
}

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

template <class L, class T>
View<L, T> view(T* data, Dims extents, Dims strides) {
  return {data, extents, strides};
}

template <class L, class T>
View<L, T> view(T* data, Dims extents) {
  return {data, extents, detail::packed_strides(extents)};
}

// The result is writable unless `data` points to const.
template <class T>
AnyView view(T* data, DType dtype, Layout layout, Dims extents, Dims strides) {
  return {data, dtype, layout, extents, strides};
}

template <class T>
AnyView view(T* data, DType dtype, Layout layout, Dims extents) {
  return {data, dtype, layout, extents, detail::packed_strides(extents)};
}

// An empty view may have no data.
template <class L>
View<L, float> view(std::nullptr_t, Dims extents, Dims strides = {}) {
  return {nullptr, extents, strides};
}

inline AnyView view(std::nullptr_t, DType dtype, Layout layout, Dims extents, Dims strides = {}) {
  return {static_cast<void*>(nullptr), dtype, layout, extents, strides};
}

}  // namespace FOVEA_ABI
}  // namespace fovea
