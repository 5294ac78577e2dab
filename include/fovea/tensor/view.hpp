// Non-owning views of four-axis tensors.
#pragma once

#include <array>

#include "fovea/format/formats.hpp"

namespace fovea {

/// Four extents or strides, in the order that the layout spells. Both count scalars, never bytes or
/// blocks.
class Dims {
 public:
  /// Four zeros.
  FOVEA_INLINE constexpr Dims() = default;

  /// From integers of any types, outermost first.
  template <class A, class B, class C, class D,
            std::enable_if_t<std::is_integral_v<std::common_type_t<A, B, C, D>>, int> = 0>
  FOVEA_INLINE constexpr Dims(A a, B b, C c, D d)
      : values_{static_cast<std::int64_t>(a), static_cast<std::int64_t>(b),
                static_cast<std::int64_t>(c), static_cast<std::int64_t>(d)} {}

  /// From an array, outermost first.
  template <class T>
  FOVEA_INLINE constexpr Dims(const std::array<T, 4>& a) : Dims(a[0], a[1], a[2], a[3]) {}

  /// The value for `axis`, from 0, the outermost, to 3.
  FOVEA_INLINE constexpr std::int64_t operator[](int axis) const { return values_[axis]; }

 private:
  std::int64_t values_[4] = {};
};

/// A view of a four-axis tensor whose type and layout are run-time values. It owns nothing. As a
/// cache, it compiles the kernels of every format. view() makes one.
class AnyView {
 public:
  using element_type = void;  ///< Not known at compile time.

  /// Means "not given".
  FOVEA_INLINE AnyView() = default;
  /// A read-only view.
  FOVEA_INLINE AnyView(const void* data, DType dtype, Layout layout, Dims extents, Dims strides)
      : data_(data),
        extents_(extents),
        strides_(strides),
        dtype_(dtype),
        layout_(layout),
        given_(true) {}
  /// A writable view.
  FOVEA_INLINE AnyView(void* data, DType dtype, Layout layout, Dims extents, Dims strides)
      : AnyView(static_cast<const void*>(data), dtype, layout, extents, strides) {
    writable_ = true;
  }

  /// The first element.
  FOVEA_INLINE const void* data() const { return data_; }
  /// The element type.
  FOVEA_INLINE DType dtype() const { return dtype_; }
  /// The order of the axes.
  FOVEA_INLINE Layout layout() const { return layout_; }
  /// The size of each axis, in the layout's order.
  FOVEA_INLINE const Dims& extents() const { return extents_; }
  /// The step along each axis, in scalars.
  FOVEA_INLINE const Dims& strides() const { return strides_; }
  /// False only if it was default-constructed.
  FOVEA_INLINE bool given() const { return given_; }
  /// Whether it was made from a pointer to non-const data, as an output must be.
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

/// A view of a four-axis tensor whose type and layout are known at compile time. It owns nothing.
/// As a cache, it compiles only its own format. view() makes one.
///
/// `L` is BSHD, BHSD or BHDS. `T` is `float`, f16, bf16, fp8_e4m3, a block such as q8_0, `int8_t`,
/// `bool`, `int32_t` or `int64_t`, and is const in a read-only view.
template <class L, class T>
class View {
 public:
  using layout_type = L;   ///< The layout's tag.
  using element_type = T;  ///< The element, or the block of a block format.

  /// An empty view.
  FOVEA_INLINE View() = default;
  /// The extents and strides are in the order that `L` spells.
  FOVEA_INLINE View(T* data, Dims extents, Dims strides)
      : data_(data), extents_(extents), strides_(strides) {}

  /// A read-only view of what `other` views.
  template <class U, std::enable_if_t<std::is_same_v<const U, T>, int> = 0>
  FOVEA_INLINE View(const View<L, U>& other)
      : View(other.data(), other.extents(), other.strides()) {}

  /// The same view, which is writable unless `T` is const.
  FOVEA_INLINE operator AnyView() const { return {data_, dtype(), layout(), extents_, strides_}; }

  /// The first element.
  FOVEA_INLINE T* data() const { return data_; }
  /// `T` as a run-time value.
  FOVEA_INLINE static constexpr DType dtype() { return detail::dtype_of<T>(); }
  /// `L` as a run-time value.
  FOVEA_INLINE static constexpr Layout layout() { return L::value; }
  /// The size of each axis, in the layout's order.
  FOVEA_INLINE const Dims& extents() const { return extents_; }
  /// The step along each axis, in scalars.
  FOVEA_INLINE const Dims& strides() const { return strides_; }

 private:
  T* data_ = nullptr;
  Dims extents_;
  Dims strides_;
};

/// int8 or fp8 codes with their scales: `value = (code - zero point) * scale`.
///
/// `Codes` is a View or an AnyView. With an AnyView of any other type, leave out both side views.
/// Each side view has a layout of its own.
template <class Codes>
struct ScaledView {
  using element_type = typename Codes::element_type;  ///< That of the codes.

  /// Has no tensors yet.
  FOVEA_INLINE ScaledView() = default;
  /// Pass `{}` for a side view that is not given.
  FOVEA_INLINE ScaledView(const Codes& codes_view, const AnyView& scales_view,
                          const AnyView& zero_points_view = {})
      : codes(codes_view), scales(scales_view), zero_points(zero_points_view) {}

  /// The stored numbers, `[B, heads, tokens, features]`.
  Codes codes;
  /// f32 `[B, heads, tokens, 1]`: required for int8, and optional for fp8. The first three extents
  /// may each be 1, as for one scale for the whole tensor.
  AnyView scales;
  /// Optional, and only for int8 codes: int8 `[B, heads, tokens, 1]`.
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

/// Views the engine's memory, as in `view<BHSD>(data, extents, strides)`.
///
/// Extents and strides are in the order that `L` spells, and count scalars. A stride of 0
/// broadcasts an input, and calls refuse a negative one. `data` needs only its element's alignment.
template <class L, class T>
View<L, T> view(T* data, Dims extents, Dims strides) {
  return {data, extents, strides};
}

/// Views packed memory, in which the last axis is contiguous.
template <class L, class T>
View<L, T> view(T* data, Dims extents) {
  return {data, extents, detail::packed_strides(extents)};
}

/// Views memory whose type and layout are run-time values. The result is writable unless `data`
/// points to const.
template <class T>
AnyView view(T* data, DType dtype, Layout layout, Dims extents, Dims strides) {
  return {data, dtype, layout, extents, strides};
}

/// Views packed memory whose type and layout are run-time values.
template <class T>
AnyView view(T* data, DType dtype, Layout layout, Dims extents) {
  return {data, dtype, layout, extents, detail::packed_strides(extents)};
}

/// A view with no data, which calls accept only if an extent is 0.
template <class L>
View<L, float> view(std::nullptr_t, Dims extents, Dims strides = {}) {
  return {nullptr, extents, strides};
}

/// A view with no data, of a run-time type and layout, which calls accept only if an extent is 0.
inline AnyView view(std::nullptr_t, DType dtype, Layout layout, Dims extents, Dims strides = {}) {
  return {static_cast<void*>(nullptr), dtype, layout, extents, strides};
}

}  // namespace FOVEA_ABI
}  // namespace fovea
