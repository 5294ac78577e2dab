// What a part of a dense mask holds: from its block map if it has one, or else by reading it.
#pragma once

#include "fovea/cache/slot_map.hpp"
#include "fovea/tensor/tensor.hpp"

namespace fovea::detail {

// Axes: batch, head, token = query, feature = column.
struct DenseMask {
  Tensor values;
  const std::uint8_t* block_map;  // or null
};

// Keys are skipped in blocks of this many. The block map has the same width.
inline constexpr Index key_block = 16;
inline constexpr Index map_rows = 8;

// Contents, as bits: a full block only `shows`, and an empty one only `alters`.
inline constexpr unsigned shows = 1;   // some entry leaves its key visible
inline constexpr unsigned alters = 2;  // some entry hides its key or adds to its score

namespace FOVEA_ABI {

// Compares bit patterns, so that one integer loop, which compilers vectorize, serves every type.
template <class Bits>
FOVEA_INLINE unsigned scan_entries(const char* data, Index stride, Index count, Bits hidden) {
  constexpr bool boolean = sizeof(Bits) == 1;
  Bits shown = 0;
  Bits altered = 0;
  for (Index i = 0; i < count; ++i) {
    Bits entry;
    copy_bytes(&entry, data + i * stride * Index{sizeof entry}, sizeof entry);
    shown |= static_cast<Bits>(entry ^ hidden);
    altered |= static_cast<Bits>(boolean ? entry == 0 : entry << 1);  // -0 adds nothing
  }
  return (shown != 0 ? shows : 0) | (altered != 0 ? alters : 0);
}

template <class Bits>
unsigned scan_rows(const Tensor& mask, const char* first, Index rows, Index columns, Bits hidden) {
  const Index stride = mask.stride.feature;
  unsigned content = 0;
  for (Index row = 0; row < rows && content != (shows | alters); ++row) {
    const char* data = first + row * mask.stride.token * Index{sizeof hidden};
    content |= stride == 1 && columns == key_block ? scan_entries(data, 1, key_block, hidden)
                                                   : scan_entries(data, stride, columns, hidden);
  }
  return content;
}

FOVEA_NOINLINE inline unsigned scan_mask(const Tensor& mask, Index batch, Index head,
                                         const Range& rows, const Range& columns) {
  const char* first = address(mask, batch, head, rows.begin, columns.begin);
  if (mask.dtype == DType::boolean)
    return scan_rows<std::uint8_t>(mask, first, rows.size(), columns.size(), 0);
  if (mask.dtype == DType::f32)
    return scan_rows<std::uint32_t>(mask, first, rows.size(), columns.size(), 0xff800000U);
  const std::uint16_t hidden = mask.dtype == DType::f16 ? 0xfc00 : 0xff80;
  return scan_rows(mask, first, rows.size(), columns.size(), hidden);
}

// Gives every broadcast axis both an extent of 1 and a stride of 0.
inline Tensor collapse_broadcast(Tensor mask) {
  const auto collapse = [](Index& extent, Index& stride) {
    if (extent == 1) stride = 0;
    if (stride == 0) extent = min(extent, 1);
  };
  collapse(mask.extent.batch, mask.stride.batch);
  collapse(mask.extent.head, mask.stride.head);
  collapse(mask.extent.token, mask.stride.token);
  return mask;
}

// The block map is a packed array of this shape, with one byte of content bits per block.
FOVEA_INLINE Axes map_extent(const Tensor& mask) {
  return {mask.extent.batch, mask.extent.head, ceil_div(mask.extent.token, map_rows),
          ceil_div(mask.extent.feature, key_block)};
}

inline unsigned look_up(const DenseMask& mask, Index batch, Index head, const Range& rows,
                        const Range& columns) {
  const Axes blocks = map_extent(mask.values);
  const Index plane = (batch * blocks.head + head) * blocks.token;
  unsigned content = 0;
  for (Index row = rows.begin / map_rows; row * map_rows < rows.end; ++row) {
    for (Index column = columns.begin / key_block; column * key_block < columns.end; ++column)
      content |= mask.block_map[(plane + row) * blocks.feature + column];
  }
  return content;
}

// `mask.values` has been through collapse_broadcast.
inline unsigned content_of(const DenseMask& mask, Index batch, Range heads, Range rows,
                           const Range& columns) {
  const Axes& extent = mask.values.extent;
  if (extent.batch == 1) batch = 0;
  if (extent.head == 1) heads = {0, 1};
  if (extent.token == 1) rows = {0, 1};
  unsigned content = 0;
  for (Index head = heads.begin; head < heads.end; ++head)
    content |= mask.block_map != nullptr ? look_up(mask, batch, head, rows, columns)
                                         : scan_mask(mask.values, batch, head, rows, columns);
  return content;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
