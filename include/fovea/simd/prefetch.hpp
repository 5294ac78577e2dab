// A cursor that runs ahead of a kernel through the memory that it is about to read.
//
// The hardware's own prefetcher stops at each page, and at each row of a strided cache. A burst
// of prefetches would stall on the miss buffers and then leave them idle, so micro-kernels spread
// them over their own steps.
#pragma once

#include <cstdint>

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

class Prefetcher {
 public:
  // `rows` rows of `bytes` each.
  struct Segment {
    std::uintptr_t first;
    Index bytes, pitch, rows;
  };

  static constexpr Index capacity = 1088;
  static constexpr Index line = 64;

  explicit Prefetcher(Segment* storage) : segments_(storage) {}

  void clear() { *this = Prefetcher(segments_); }

  // Past the capacity, the rest is left to the hardware.
  void add(const char* data, Index bytes, Index pitch, Index rows) {
    if (count_ == capacity) return;
    total_ += bytes * rows;
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    segments_[count_++] =
        pitch == bytes ? Segment{first, bytes * rows, 0, 1} : Segment{first, bytes, pitch, rows};
  }

  Index total_bytes() const { return total_; }

  FOVEA_INLINE static void fetch(std::uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0,
                       2);  // NOLINT(performance-no-int-to-ptr)
  }

  // Prefetches the next `bytes` now.
  FOVEA_INLINE void advance(Index bytes) {
    if (bytes >= left_) return cross_rows(bytes);
    fetch_in_row(bytes);
  }

  // The address of the next `bytes`, for the caller to prefetch inside its own loop. If they do
  // not lie together, prefetches them now and returns `idle`, which the caller reads anyway.
  FOVEA_INLINE std::uintptr_t take(Index bytes, const void* idle) {
    if (left_ == 0) open_row();
    if (bytes > left_) {
      cross_rows(bytes);
      return reinterpret_cast<std::uintptr_t>(idle);
    }
    const std::uintptr_t first = next_;
    pass(bytes);
    return first;
  }

 private:
  FOVEA_INLINE void pass(Index bytes) {
    next_ += static_cast<std::uintptr_t>(bytes);
    left_ -= bytes;
  }

  FOVEA_INLINE void fetch_in_row(Index bytes) {
    const std::uintptr_t first = next_;
    for (Index i = 0; i < bytes; i += line) fetch(first + static_cast<std::uintptr_t>(i));
    pass(bytes);
  }

  FOVEA_INLINE void open_row() {
    if (next_ % line != 0) fetch(next_);  // the end of an unaligned row
    if (current_.rows == 0) {
      if (opened_ == count_) return;
      current_ = segments_[opened_++];
    }
    next_ = current_.first;
    left_ = current_.bytes;
    current_.first += static_cast<std::uintptr_t>(current_.pitch);
    --current_.rows;
  }

  FOVEA_NOINLINE void cross_rows(Index bytes) {
    while (bytes > 0) {
      if (left_ == 0) open_row();
      if (left_ == 0) return;
      const Index part = min(bytes, left_);
      fetch_in_row(part);
      bytes -= part;
    }
  }

  Segment* segments_;
  Segment current_{};
  Index count_ = 0, opened_ = 0, total_ = 0;
  std::uintptr_t next_ = 0;
  Index left_ = 0;  // in the row in hand
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
