// Fetches what the products will read next, while they work.
//
// The hardware's own prefetcher stops at each page and at each line of a strided cache: without
// this one, Decode takes up to twice as long. A burst of prefetches would fill the miss buffers and
// then leave them idle, so micro-kernels spread them over their own steps.
#pragma once

#include "fovea/core/arena.hpp"

namespace fovea::detail::FOVEA_ABI {

// On Zen 4, L1 is a tenth faster for byte dots, and up to a third slower for the wider formats.
inline constexpr int into_l1 = 3, into_l2 = 2;

// A queue of spans of memory. Addresses are integers here, since a prefetch may point anywhere.
class PrefetchStream {
 public:
  // The last `-offset` bytes before `end`. Counting up to 0 saves each step a comparison.
  struct Span {
    Index end, offset;
  };

  explicit PrefetchStream(Arena& arena) : first_(arena.take<Span>(capacity)) {}

  FOVEA_INLINE void clear() {
    next_ = last_ = first_;
    bytes = 0;
    rest = {idle().end, -1};
  }

  // Queues `rows` rows of `size` bytes. Past the capacity, they are left to the hardware.
  FOVEA_INLINE void add(const char* data, Index size, Index pitch, Index rows) {
    bytes += size * rows;
    if (pitch == size) size *= rows, rows = 1;
    for (Index row = 0; row < rows && last_ != first_ + capacity; ++row)
      *last_++ = {reinterpret_cast<Index>(data) + row * pitch + size, -size};
  }

  // A miss in the TLB holds up a loop, so there scattered spans miss one at a time. Here they
  // overlap.
  FOVEA_INLINE void look_up_pages() const {
    for (const Span* span = first_; span != last_; ++span) prefetch<1>(span->end + span->offset);
  }

  // Returns the address that it comes to.
  FOVEA_INLINE Index skip(Index count) {
    for (rest.offset += count; rest.offset >= 0;) rest = following(rest);
    return rest.end + rest.offset;
  }

  // Fetches some lines of `span`, a copy of `rest`, and moves on by up to a line for each.
  template <Index Lines, int Level>
  FOVEA_INLINE void fetch(Span& span, Index lines, Index stride) {
    if (Lines > 1 && __builtin_expect(span.offset < -Lines * cache_line, 1)) {
      FOVEA_UNROLLED (i, Lines) prefetch<Level>(span.end + span.offset + i * cache_line);
      span.offset += Lines * stride;
      return;
    }
    for (Index i = 0; i < lines; ++i) {
      prefetch<Level>(span.end + span.offset);
      span.offset += stride;
      if (__builtin_expect(span.offset < 0, 1)) continue;
      const Span done = span;
      span = following(done);
      // The strides may miss the lines at the edges.
      prefetch<Level>(done.end - 1);
      prefetch<Level>(span.end + span.offset - done.offset);
    }
  }

  // Intel's own prefetcher follows many pages at once, with more misses in flight than this one can
  // have. A slow walk over the first lines of the next two sets it going there.
  FOVEA_INLINE static void scout(const Span& span) {
    if (span.offset >= -page) return;
    const Index at = span.end + span.offset, walked = (at & -page) + (at & (page - 1)) / 16;
    prefetch<into_l2>(walked + page), prefetch<into_l2>(walked + 2 * page);
  }

  Index bytes = 0;  // that were queued
  Span rest{};      // of the span in hand

 private:
  static constexpr Index capacity = 2560, page = 4096;

  template <int Level>
  FOVEA_INLINE static void prefetch(Index address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Level);  // NOLINT(*-int-to-ptr)
  }

  // An empty queue goes round its own memory.
  FOVEA_INLINE Span idle() const { return {reinterpret_cast<Index>(first_) + 512, -512}; }

  FOVEA_INLINE Span following(const Span& done) {
    const Span next = next_ != last_ ? *next_++ : idle();
    return {next.end, next.offset + done.offset};
  }

  Span *first_, *next_ = nullptr, *last_ = nullptr;
};

// Two streams at once read a tenth faster than one. On Zen 3, four gain another tenth where memory
// alone binds, but lose about as much on grouped heads in f16.
struct Prefetcher {
  explicit Prefetcher(Arena& arena) : streams{PrefetchStream(arena), PrefetchStream(arena)} {}

  FOVEA_INLINE void clear() { streams[0].clear(), streams[1].clear(); }
  FOVEA_INLINE void look_up_pages() const {
    streams[0].look_up_pages(), streams[1].look_up_pages();
  }
  // Half a page apart: streams that cross pages at once are up to a tenth slower.
  FOVEA_INLINE void lead_by(Index bytes) {
    streams[1].skip((streams[0].skip(bytes) - streams[1].skip(bytes) + 2048) & 4095);
  }
  // Each stream is to fetch `bytes` during this much work, in any unit.
  FOVEA_INLINE void pace(Index bytes, Index work) { rate = (bytes << 16) / work; }

  PrefetchStream streams[2];
  Index rate = 0;  // in 65,536ths of a byte
};

// The streams' places, in registers, for a loop whose steps each do some `work`. A step fetches
// `Lines` of each stream, or if that is 0 as many as it needs.
template <Index Lines = 0, int Level = into_l2, bool Scouts = false>
class Lookahead {
 public:
  FOVEA_INLINE Lookahead(Prefetcher& ahead, Index work)
      : streams_(ahead.streams),
        rest_{streams_[0].rest, streams_[1].rest},
        lines_(Lines != 0 ? Lines : 1 + (work * ahead.rate >> 16) / cache_line),
        stride_(ceil_div((work * ahead.rate + 0xffff) >> 16, lines_)) {}
  FOVEA_INLINE ~Lookahead() { streams_[0].rest = rest_[0], streams_[1].rest = rest_[1]; }

  FOVEA_INLINE void fetch() {
    FOVEA_UNROLLED (s, 2) {
      if (Scouts) PrefetchStream::scout(rest_[s]);
      streams_[s].fetch<Lines, Level>(rest_[s], lines_, stride_);
    }
  }

 private:
  PrefetchStream* streams_;
  PrefetchStream::Span rest_[2];
  Index lines_, stride_;
};

}  // namespace fovea::detail::FOVEA_ABI
