// A summary of a dense mask, built once and reused by every layer.
#pragma once

#include <cstdlib>

#include "fovea/core/access.hpp"
#include "fovea/mask/dense.hpp"
#include "fovea/tensor/check_tensor.hpp"

namespace fovea {
namespace detail {

struct BlockMapStorage {
  Tensor mask;  // what it was built from
  std::uint8_t* blocks;
  Index capacity;
};

namespace FOVEA_ABI {

inline Status build_block_map(BlockMapStorage& map, const AnyView& dense_mask) {
  Status status;
  if (!check_input(status, "dense_mask", lower(dense_mask), mask_types)) return status;
  const Tensor mask = collapse_broadcast(lower(dense_mask));
  const Axes blocks = map_extent(mask);
  const Index size = blocks.batch * blocks.head * blocks.token * blocks.feature;
  if (size > map.capacity) {
    void* grown = std::realloc(map.blocks, to_size(size));
    if (grown == nullptr) {
      refuse(status, StatusCode::out_of_memory, "could not allocate a block map of %lld bytes",
             size);
      return status;
    }
    map.blocks = static_cast<std::uint8_t*>(grown);
    map.capacity = size;
  }
  map.mask = mask;
  for (Index i = 0; i < size;) {
    const Index row = i / blocks.feature % blocks.token * map_rows;
    const Index plane = i / blocks.feature / blocks.token;
    for (Index column = 0; column < mask.extent.feature; column += key_block)
      map.blocks[i++] = static_cast<std::uint8_t>(
          scan_mask(mask, plane / blocks.head, plane % blocks.head,
                    {row, min(row + map_rows, mask.extent.token)},
                    {column, min(column + key_block, mask.extent.feature)}));
  }
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace detail

/// A summary of a dense mask, built once and given to every layer as Options::block_map.
///
/// It records which blocks are empty, full or mixed, in one byte per 8 x 16 entries. With it,
/// attention reads the mask only in mixed blocks. Build it again when the mask changes.
class BlockMap {
 public:
  /// An empty map, which attention refuses until it is built.
  FOVEA_INLINE BlockMap() = default;
  BlockMap(const BlockMap&) = delete;             ///< It cannot be copied.
  BlockMap& operator=(const BlockMap&) = delete;  ///< It cannot be copied.
  /// Leaves `other` empty.
  FOVEA_INLINE BlockMap(BlockMap&& other) noexcept : contents_(other.contents_) {
    other.contents_ = {};
  }
  /// Swaps the two maps.
  FOVEA_INLINE BlockMap& operator=(BlockMap&& other) noexcept {
    const detail::BlockMapStorage mine = contents_;
    contents_ = other.contents_;
    other.contents_ = mine;
    return *this;
  }
  /// Frees the map's memory.
  FOVEA_INLINE ~BlockMap() { std::free(contents_.blocks); }

  /// Scans the view that will be Options::dense_mask. Allocates only when the map must grow. On
  /// failure the map is unchanged.
  FOVEA_INLINE Status build(const AnyView& dense_mask) {
    return detail::build_block_map(contents_, dense_mask);
  }

 private:
  friend struct detail::Access;
  detail::BlockMapStorage contents_{};
};

}  // namespace fovea
