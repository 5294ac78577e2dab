// Lines of stored elements to floats and back, and copies of them.
#pragma once

#include "fovea/format/formats.hpp"

namespace fovea::detail::FOVEA_ABI {

// `count` lines of `length` values each.
template <class Byte>
struct LinesOf {
  Byte* data;
  Index count, pitch_bytes;
  Index length, stride;  // in values
};

using Lines = LinesOf<const char>;
using ReadLines = void (*)(const Lines& from, float* to, Index pitch);

// Where `count` stored values can be read as ReadAs<F>: in place, or in `wide`.
template <class Isa, class F>
FOVEA_INLINE const char* readable(const char* at, Index count, typename ReadAs<F>::Element* wide) {
  if constexpr (is_widened<F>) {
    F::template widen<Isa>(reinterpret_cast<const typename F::Element*>(at), count, wide);
    return reinterpret_cast<const char*>(wide);
  }
  return at;
}

// `Count` values, which are whole Elements and vectors.
template <class Isa, class F, Index Count>
FOVEA_INLINE void read_values(const char* at, float* to) {
  [[maybe_unused]] const auto* const stored = reinterpret_cast<const typename F::Element*>(at);
  typename ReadAs<F>::Element wide[Count / F::block];
  at = readable<Isa, F>(at, Count, wide);
  FOVEA_UNROLLED (v, Count / Isa::lanes) {
    VecOf<Isa> x = decode<Isa, ReadAs<F>>(at, v);
    if constexpr (F::unit != 1) x = x * Isa::splat(F::unit);
    // Each step but the last is exact.
    if constexpr (F::has_offsets)
      x = Isa::opaque(Isa::fma(splat_half<Isa>(stored->d), Isa::splat(F::zero_code), x)) +
          splat_half<Isa>(stored->m);
    Isa::store(to + v * Isa::lanes, x);
  }
}

// Reads and writes exactly the lines' values.
template <class Isa, class F>
FOVEA_NOINLINE void read_lines(const Lines& from, float* to, Index pitch) {
  constexpr Index step = is_widened<F> ? quant_block : max(F::block, Isa::lanes);
  const Lines lines = from;  // a copy that the stores cannot alias
  const Index whole = lines.stride == 1 ? lines.length - lines.length % step : 0;
  for (Index line = 0; line < lines.count; ++line, to += pitch) {
    const char* const first = lines.data + line * lines.pitch_bytes;
    const char* at = first;
    FOVEA_UNROLL_BY(4)
    for (Index i = 0; i < whole; i += step, at += bytes_in<F>(step))
      read_values<Isa, F, step>(at, to + i);
    if constexpr (F::block == 1) {
      if (whole > 0 && whole < lines.length) {
        read_values<Isa, F, step>(first + bytes_in<F>(lines.length - step),
                                  to + lines.length - step);
        continue;
      }
      const auto* elements = reinterpret_cast<const typename F::Element*>(first);
      for (Index i = whole; i < lines.length; ++i)
        to[i] = static_cast<float>(elements[i * lines.stride]);
    }
  }
}

template <class Isa, unsigned Roles, class Static = void>
ReadLines reader_for(DType type) {
  ReadLines read = nullptr;
  with_format<Roles, Static>(type, [&](auto format) { read = read_lines<Isa, decltype(format)>; });
  return read;
}

// For any type that is not a block.
template <class Isa>
void read_scalars(DType type, const char* from, Index stride, Index count, float* to) {
  reader_for<Isa, as_query | as_mask>(type)({from, 1, 0, count, stride}, to, 0);
}

// A grid of elements with a stride, in elements, on each axis.
template <class Byte>
struct Grid {
  Byte* data;
  Index outer, inner;
};

template <Index Size>
void copy_elements(const Grid<const char> from, const Grid<char> to, Index outer, Index inner) {
  for (Index i = 0; i < outer; ++i) {
    const char* source = from.data + i * from.outer * Size;
    char* target = to.data + i * to.outer * Size;
    for (Index j = 0; j < inner; ++j)
      copy_bytes(target + j * to.inner * Size, source + j * from.inner * Size, Size);
  }
}

// Copies elements of `size` bytes without converting them. Only scalars may be strided.
FOVEA_NOINLINE inline void copy_grid(Index size, const Grid<const char>& from, const Grid<char>& to,
                                     Index outer, Index inner) {
  if (const Index bytes = size * inner; from.inner == 1 && to.inner == 1 && bytes >= 16) {
    const char* source = from.data;
    char* target = to.data;
    for (const Index from_pitch = from.outer * size, to_pitch = to.outer * size; outer-- > 0;
         source += from_pitch, target += to_pitch) {
      if (bytes > 64) copy_bytes(target, source, bytes);
      // Calling memcpy for less would take longer than the copy.
      for (Index i = 0; bytes <= 64 && i < bytes; i += 16)
        copy_bytes(target + min(i, bytes - 16), source + min(i, bytes - 16), 16);
    }
  } else {
    (size == 4   ? copy_elements<4>
     : size == 2 ? copy_elements<2>
                 : copy_elements<1>)(from, to, outer, inner);
  }
}

// Of at most max_head_dim values each, in an output's type.
template <class Isa>
FOVEA_NOINLINE void write_lines(const float* from, Index pitch, DType type, LinesOf<char> to) {
  alignas(float) char packed[4 * max_head_dim];
  with_format<as_output>(type, [&](auto format) FOVEA_LAMBDA {
    using Element = typename decltype(format)::Element;
    for (Index i = 0; i < to.count; ++i, from += pitch, to.data += to.pitch_bytes) {
      format.template encode<Isa>(
          from, to.length, reinterpret_cast<Element*>(to.stride == 1 ? to.data : packed), {});
      if (to.stride != 1)
        copy_grid(sizeof(Element), {packed, 0, 1}, {to.data, 0, to.stride}, 1, to.length);
    }
  });
}

}  // namespace fovea::detail::FOVEA_ABI
