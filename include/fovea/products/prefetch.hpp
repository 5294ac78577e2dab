// Fetches what the products will read next, while they work.
//
// The hardware's own prefetcher stops at each page and at each line of a strided cache: without
// this one, Decode takes up to twice as long. A burst of prefetches would fill the miss buffers and
// then leave them idle, so micro-kernels spread them over their own steps.
#pragma once

#include <cstdint>

#include "fovea/core/arena.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Addresses are integers here, since a prefetch may point anywhere.
FOVEA_INLINE void prefetch(Index address) {
  // Into L2: into L1 is up to a third slower on Zen 4.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// A queue of rows of memory, and a cursor in it.
class PrefetchStream {
 public:
  explicit PrefetchStream(Arena& arena) : first_(arena.take<Segment>(capacity)) {}

  FOVEA_INLINE void clear() {
    segment_ = last_ = first_;
    next_ = end_ = bytes_ = 0;
  }

  // Queues `rows` rows of `bytes` each. Past the capacity, the rest is left to
  // the hardware.
  FOVEA_INLINE void add(const char* data, Index bytes, Index pitch, Index rows) {
    if (last_ == first_ + capacity) return;
    const auto address = reinterpret_cast<Index>(data);
    *last_++ = pitch == bytes ? Segment{address, bytes * rows, 0, 1}
                              : Segment{address, bytes, pitch, rows};
    bytes_ += bytes * rows;
  }

  FOVEA_INLINE Index bytes() const { return bytes_; }

  // Where the caller is to prefetch the next `bytes`.
  FOVEA_INLINE Index take(Index bytes) {
    if (2 * (end_ - next_) < bytes && !find_row(bytes)) return reinterpret_cast<Index>(first_);
    return (next_ += bytes) - bytes;
  }

 private:
  struct Segment {
    Index address, bytes, pitch, rows;
  };

  static constexpr Index capacity = 2560;

  // Moves to a row that has half of `bytes` left, and fetches what it passes. Fails if that was
  // enough, or if there is none.
  FOVEA_NOINLINE bool find_row(Index bytes) {
    for (Index fetched = 0; 2 * (end_ - next_) < bytes;) {
      for (next_ &= -cache_line; next_ < end_; next_ += cache_line, fetched += cache_line)
        prefetch(next_);
      if (segment_ == last_ || fetched >= bytes + cache_line) return false;
      next_ = segment_->address & -cache_line;
      end_ = segment_->address + segment_->bytes;
      segment_->address += segment_->pitch;
      if (--segment_->rows == 0) ++segment_;
    }
    return true;
  }

  Segment *first_, *segment_ = nullptr, *last_ = nullptr;
  Index next_ = 0, end_ = 0, bytes_ = 0;
};

// Some steps' worth of both streams, in registers.
template <int Lines>
struct Lookahead {
  FOVEA_INLINE void fetch() {
    FOVEA_UNROLL
    for (int i = 0; i < Lines; ++i, first += stride) {
      prefetch(first);
      prefetch(first + distance);
    }
  }

  Index first, distance, stride;
};

class Prefetcher {
 public:
  explicit Prefetcher(Arena& arena) : streams{PrefetchStream(arena), PrefetchStream(arena)} {}

  FOVEA_INLINE void clear() {
    for (PrefetchStream& stream : streams) stream.clear();
  }

  // Each stream is to fetch `bytes` during this much work, in any unit.
  FOVEA_INLINE void pace(Index bytes, Index work) { rate_ = (bytes << 16) / work; }

  // Fetches the share of `work`, once a few lines are owed.
  FOVEA_INLINE void fetch(Index work) {
    if ((owed_ += bytes_for(work)) < 4 * cache_line) return;
    fetch_bytes(owed_);
    owed_ = 0;
  }

  // For a loop that fetches `Lines` of each stream in each of its `steps` of `work`.
  template <int Lines>
  FOVEA_INLINE Lookahead<Lines> look_ahead(Index work, Index steps) {
    const Index wanted = (bytes_for(work) + Lines - 1) / Lines;
    const Index stride = min(wanted, cache_line);
    if (__builtin_expect(wanted > stride, 0)) fetch_bytes((wanted - stride) * Lines * steps);
    const Index first = streams[0].take(stride * Lines * steps);
    return {first, streams[1].take(stride * Lines * steps) - first, stride};
  }

  // Two at once read a tenth faster than one after the other.
  PrefetchStream streams[2];

 private:
  FOVEA_INLINE Index bytes_for(Index work) const { return (work * rate_ + 0xffff) >> 16; }

  FOVEA_NOINLINE void fetch_bytes(Index bytes) {
    for (PrefetchStream& stream : streams) {
      const Index first = stream.take(bytes);
      for (Index i = 0; i < bytes; i += cache_line) prefetch(first + i);
    }
  }

  Index rate_ = 0, owed_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
