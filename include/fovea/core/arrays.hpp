// Non-owning one-axis arrays, for values per sequence, per head or per token.
// Each is built from a pointer and a size, or from a container that outlives the call.
#pragma once

#include "fovea/core/config.hpp"

namespace fovea {

// int32 or int64 values. A default-constructed one means "not given".
class Indices {
 public:
  FOVEA_INLINE Indices() = default;

  template <class T, class Size>
  FOVEA_INLINE Indices(const T* data, Size size)
      : data_(data), size_(static_cast<std::int64_t>(size)), width_(sizeof(T)) {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) >= 4 && sizeof(T) <= 8,
                  "Index arrays hold int32 or int64 values.");
  }

  template <class Container, class = typename Container::value_type>
  FOVEA_INLINE Indices(const Container& values) : Indices(values.data(), values.size()) {}

  template <class Container, class = typename Container::value_type>
  Indices(const Container&& temporary) = delete;

  FOVEA_SHARED bool given() const { return width_ != 0; }
  FOVEA_INLINE const void* data() const { return data_; }
  FOVEA_SHARED std::int64_t size() const { return size_; }
  FOVEA_INLINE std::int64_t size_bytes() const { return size_ * width_; }

  FOVEA_SHARED std::int64_t operator[](std::int64_t i) const {
    // may_alias: `long` and `long long` are distinct types of one width.
    using Narrow __attribute__((may_alias)) = std::int32_t;
    using Wide __attribute__((may_alias)) = std::int64_t;
    return width_ == 4 ? static_cast<const Narrow*>(data_)[i] : static_cast<const Wide*>(data_)[i];
  }

 private:
  const void* data_ = nullptr;
  std::int64_t size_ = 0;
  std::int64_t width_ = 0;
};

// One float per query head. A default-constructed one means "not given".
class Floats {
 public:
  FOVEA_INLINE Floats() = default;

  template <class Size>
  FOVEA_INLINE Floats(const float* data, Size size)
      : data_(data), size_(static_cast<std::int64_t>(size)), given_(true) {}

  template <class Container, class = typename Container::value_type>
  FOVEA_INLINE Floats(const Container& values) : Floats(values.data(), values.size()) {}

  template <class Container, class = typename Container::value_type>
  Floats(const Container&& temporary) = delete;

  FOVEA_SHARED bool given() const { return given_; }
  FOVEA_INLINE const float* data() const { return data_; }
  FOVEA_INLINE std::int64_t size() const { return size_; }
  FOVEA_INLINE std::int64_t size_bytes() const { return size_ * 4; }
  FOVEA_SHARED float operator[](std::int64_t i) const { return data_[i]; }

 private:
  const float* data_ = nullptr;
  std::int64_t size_ = 0;
  bool given_ = false;
};

}  // namespace fovea
