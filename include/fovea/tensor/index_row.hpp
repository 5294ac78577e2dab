// One query's entries in a tensor of i32 or i64.
#pragma once

#include "fovea/tensor/tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

struct IndexRow {
  static IndexRow of(const Tensor& t, Index batch, Index head, Index token) {
    return {address(t, batch, head, token), t.extent.feature, bytes_of(t.dtype, t.stride.feature),
            t.dtype == DType::i64};
  }

  FOVEA_INLINE Index operator[](Index i) const {
    return is_wide ? read<std::int64_t>(i) : read<std::int32_t>(i);
  }

  FOVEA_INLINE void set(Index i, Index value) const {
    const auto narrow = static_cast<std::int32_t>(value);
    if (is_wide) return copy_bytes(data + i * pitch, &value, sizeof value);
    copy_bytes(data + i * pitch, &narrow, sizeof narrow);
  }

  char* data;
  Index size, pitch;
  bool is_wide;

 private:
  template <class T>
  FOVEA_INLINE Index read(Index i) const {
    T value;
    copy_bytes(&value, data + i * pitch, sizeof value);
    return value;
  }
};

}  // namespace fovea::detail::FOVEA_ABI
