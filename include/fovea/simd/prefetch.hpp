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

// Only ever prefetched, so it may point anywhere.
using Address = std::uintptr_t;

inline constexpr Index prefetch_line = 64;

FOVEA_INLINE void prefetch(Address address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

FOVEA_INLINE Address shifted(Address address, Index bytes) {
  return address + static_cast<Address>(bytes);
}

// What will be read, in order.
class ReadQueue {
 public:
  // `rows` rows of `bytes` each.
  struct Segment {
    Address first;
    Index bytes, pitch, rows;
  };

  static constexpr Index capacity = 1088;

  explicit ReadQueue(Segment* storage) : segments_(storage) {}

  void clear() { count_ = bytes_ = 0; }

  // Past the capacity, the rest is left to the hardware.
  void add(const char* data, Index bytes, Index pitch, Index rows) {
    if (count_ == capacity) return;
    bytes_ += bytes * rows;
    const auto first = reinterpret_cast<Address>(data);
    Segment* const last = segments_ + max(count_ - 1, 0);
    if (pitch != bytes && rows > 1) {
      segments_[count_++] = {first, bytes, pitch, rows};
    } else if (count_ > 0 && last->rows == 1 && shifted(last->first, last->bytes) == first) {
      last->bytes += bytes * rows;
    } else {
      segments_[count_++] = {first, bytes * rows, 0, 1};
    }
  }

  Index bytes() const { return bytes_; }
  const Segment* begin() const { return segments_; }
  const Segment* end() const { return segments_ + count_; }

 private:
  Segment* segments_;
  Index count_ = 0, bytes_ = 0;
};

class Prefetcher {
 public:
  Prefetcher() = default;

  // Starts `lead` bytes in. Those were the end of the last queue, or else are left to the hardware.
  explicit Prefetcher(const ReadQueue& queue, Index lead = 0)
      : segment_(queue.begin()), end_(queue.end()), skip_(lead) {}

  // Prefetches the next `bytes` now.
  FOVEA_INLINE void advance(Index bytes) {
    if (bytes >= left_) return cross_rows(bytes);
    fetch_in_row(bytes);
  }

  // The address of the next `bytes`, for the caller to prefetch inside its own loop. If they do
  // not lie together, prefetches them now and returns `idle`, which the caller reads anyway.
  FOVEA_INLINE Address take(Index bytes, const void* idle) {
    if (bytes > left_ && !make_room(bytes)) return reinterpret_cast<Address>(idle);
    const Address first = next_;
    pass(bytes);
    return first;
  }

 private:
  FOVEA_INLINE void pass(Index bytes) {
    next_ = shifted(next_, bytes);
    left_ -= bytes;
  }

  FOVEA_INLINE void fetch_in_row(Index bytes) {
    const Address first = next_;
    for (Index i = 0; i < bytes; i += prefetch_line) prefetch(shifted(first, i));
    pass(bytes);
  }

  FOVEA_INLINE void open_row() {
    if (next_ % prefetch_line != 0) prefetch(next_);  // the end of an unaligned row
    for (; segment_ != end_; ++segment_, row_ = 0) {
      for (; row_ < segment_->rows && skip_ >= segment_->bytes; ++row_) skip_ -= segment_->bytes;
      if (row_ == segment_->rows) continue;
      next_ = shifted(segment_->first, row_++ * segment_->pitch + skip_);
      left_ = segment_->bytes - skip_;
      skip_ = 0;
      return;
    }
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

  FOVEA_NOINLINE bool make_room(Index bytes) {
    if (left_ == 0) open_row();
    if (bytes <= left_) return true;
    cross_rows(bytes);
    return false;
  }

  Address next_ = 0;
  Index left_ = 0;  // in the row in hand
  const ReadQueue::Segment* segment_ = nullptr;
  const ReadQueue::Segment* end_ = nullptr;
  Index row_ = 0;  // the next one of the segment
  Index skip_ = 0;
};

// A loop's handle on a prefetcher: begin() claims some bytes, and each step() prefetches a few.
class PrefetchStream {
 public:
  // With no prefetcher, it only touches what the loop is reading.
  explicit PrefetchStream(Prefetcher* ahead) : ahead_(ahead) {}

  FOVEA_INLINE void begin(Index bytes, const void* idle) {
    next_ = ahead_ != nullptr ? ahead_->take(bytes, idle) : reinterpret_cast<Address>(idle);
  }

  template <Index Bytes>
  FOVEA_INLINE void step() {
    FOVEA_UNROLL
    for (Index i = 0; i < Bytes; i += prefetch_line) prefetch(shifted(next_, i));
    next_ += Bytes;
  }

 private:
  Prefetcher* ahead_;
  Address next_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
