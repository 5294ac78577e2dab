// A cursor that runs ahead of a kernel through the memory that it is about to read.
//
// The hardware's own prefetcher stops at each page, and at each row of a strided cache. A burst
// of prefetches would stall on the miss buffers, so micro-kernels issue a few between their steps.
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

  explicit Prefetcher(Segment* storage) : segments_(storage) {}

  void clear() { *this = Prefetcher(segments_); }

  // Past the capacity, the rest is left to the hardware.
  void add(const char* data, Index bytes, Index pitch, Index rows) {
    if (count_ == capacity) return;
    total_ += bytes * rows;
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    segments_[count_++] = pitch == bytes ? Segment{first, bytes * rows, 0, 1} : Segment{first, bytes, pitch, rows};
  }

  Index total_bytes() const { return total_; }

  FOVEA_INLINE void advance(Index bytes) {
    Index credit = credit_ + bytes;
    std::uintptr_t next = next_;
    for (; credit > 0; credit -= line, next += line) {
      if (next >= end_) {
        if (!open_row(next, credit)) {
          credit = 0;
          break;
        }
      }
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    }
    credit_ = credit;
    next_ = next;
  }

 private:
  static constexpr Index line = 64;

  FOVEA_INLINE bool open_row(std::uintptr_t& next, Index& credit) {
    if (current_.rows == 0) {
      if (opened_ == count_) return false;
      current_ = segments_[opened_++];
    }
    next = current_.first / line * line;
    end_ = current_.first + static_cast<std::uintptr_t>(current_.bytes);
    // Only the row's own bytes count, so the cursor keeps its lead on unaligned rows.
    credit += static_cast<Index>((end_ - next + line - 1) / line * line) - current_.bytes;
    current_.first += static_cast<std::uintptr_t>(current_.pitch);
    --current_.rows;
    return true;
  }

  Segment* segments_;
  Segment current_{};
  Index count_ = 0, opened_ = 0, total_ = 0, credit_ = 0;
  std::uintptr_t next_ = 0, end_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
