// Fetches what the products will read next, while they work.
//
// The hardware's own prefetcher stops at each page and at each line of a strided cache: without
// this one, Decode takes up to twice as long. A long burst of prefetches would fill the miss
// buffers and then leave them idle, so micro-kernels spread them over their own steps.
#pragma once

#include <cstdint>

#include "fovea/core/arena.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// A queue of rows of memory, and a cursor in it.
class PrefetchStream {
 public:
  explicit PrefetchStream(Arena& arena) : first_(arena.take<Segment>(capacity)) {}

  FOVEA_INLINE void clear() {
    segment_ = last_ = first_;
    next_ = end_ = 0;
    readable_ = none;
    lines_ = 0;
  }

  // Queues `rows` rows of `bytes` each, all inside a view. Past the capacity, the rest is left to
  // the hardware.
  FOVEA_INLINE void add(const char* data, Index bytes, Index pitch, Index rows) {
    if (last_ == first_ + capacity) return;
    if (pitch == bytes) {
      bytes *= rows;
      rows = 1;
    }
    const auto address = reinterpret_cast<Address>(data);
    *last_++ = {address, static_cast<Address>(bytes), static_cast<Address>(pitch), rows};
    lines_ +=
        rows * static_cast<Index>((address % line + static_cast<Address>(bytes) + line - 1) / line);
  }

 private:
  friend class Prefetcher;
  using Address = std::uintptr_t;

  struct Segment {
    Address address, bytes, pitch;
    Index rows;
  };

  static constexpr Address line = cache_line, trail = 16 * line, none = ~Address{0};
  static constexpr unsigned burst = 2;  // lines that share the bookkeeping
  static constexpr Index capacity = 256;

  // NOLINTBEGIN(performance-no-int-to-ptr)
  // Into L2: into L1 is up to a third slower on Zen 4.
  FOVEA_INLINE static void prefetch(Address at) {
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
  }

  FOVEA_INLINE void fetch() {
    if (__builtin_expect(next_ + (burst - 1) * line < end_, 1)) {
      FOVEA_UNROLL
      for (unsigned i = 0; i < burst; ++i) prefetch(next_ + i * line);
      next_ += burst * line;
      return;
    }
#pragma GCC unroll 1
    for (unsigned i = 0; i < burst; ++i, next_ += line) {
      if (next_ >= end_) {
        if (segment_ == last_) return;
        next_ = segment_->address / line * line;
        end_ = segment_->address + segment_->bytes;
        readable_ = segment_->address + trail;
        segment_->address += segment_->pitch;
        if (--segment_->rows == 0) ++segment_;
      }
      prefetch(next_);
    }
  }

  FOVEA_INLINE void wait() const {
    const Address byte = next_ >= readable_ ? next_ - trail : reinterpret_cast<Address>(this);
    static_cast<void>(*reinterpret_cast<const volatile char*>(byte));
  }
  // NOLINTEND(performance-no-int-to-ptr)

  Segment *first_, *segment_ = nullptr, *last_ = nullptr;
  Address next_ = 0, end_ = 0, readable_ = none;
  Index lines_ = 0;
};

class Prefetcher {
 public:
  explicit Prefetcher(Arena& arena) : streams{PrefetchStream(arena), PrefetchStream(arena)} {}

  FOVEA_INLINE void clear() {
    for (PrefetchStream& stream : streams) stream.clear();
  }

  // Spreads the queues over this much work, in any unit.
  FOVEA_INLINE void pace(Index work) {
    rate_ = max(streams[0].lines_, streams[1].lines_) * one_line / work;
    owed_ = 0;
  }
  // Of each stream, with 16 bits of fraction.
  FOVEA_INLINE Index lines_for(Index work) const { return work * rate_; }

  // Inlined whole: a call would make the micro-kernel save its sums.
  FOVEA_INLINE void fetch(Index lines) {
    for (owed_ += lines; owed_ > 0; owed_ -= PrefetchStream::burst * one_line) {
      streams[0].fetch();
      streams[1].fetch();
    }
  }

  // A CPU drops prefetches that outrun memory, which costs a kernel with little arithmetic a fifth
  // of its speed. So this first waits for lines that were asked for a little earlier.
  FOVEA_INLINE void fetch_in_step(Index lines) {
    streams[0].wait();
    streams[1].wait();
    fetch(lines);
  }

  // Two at once read a tenth faster than one after the other.
  PrefetchStream streams[2];

 private:
  static constexpr Index one_line = 1 << 16;
  Index rate_ = 0, owed_ = 0;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
