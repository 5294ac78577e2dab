// Stored elements to floats and back.
#pragma once

#include <cstdint>
#include <type_traits>

#include "fovea/core/elements.hpp"
#include "fovea/simd/shuffles.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Reads a format in steps: one vector of a plain type, or one block. int8 gives the bare codes.
template <class Isa, class T>
struct Reader {
  static constexpr int step = Isa::lanes;
  static constexpr Index step_bytes = step * Index{sizeof(T)};

  FOVEA_INLINE static VecOf<Isa> load(const char* at, Index /*within*/) {
    return Isa::load(reinterpret_cast<const T*>(at));
  }
};

template <class Isa>
struct Reader<Isa, q8_0> {
  static constexpr int step = quant_block;
  static constexpr Index step_bytes = sizeof(q8_0);

  FOVEA_INLINE static VecOf<Isa> load(const char* at, Index within) {
    const auto* block = reinterpret_cast<const q8_0*>(at);
    return Isa::load(block->qs + within) * Isa::splat_half(&block->d);
  }
};

template <class Isa>
struct Reader<Isa, q4_0> {
  static constexpr int step = quant_block;
  static constexpr Index step_bytes = sizeof(q4_0);

  FOVEA_INLINE static VecOf<Isa> load(const char* at, Index within) {
    const auto* block = reinterpret_cast<const q4_0*>(at);
    return Isa::load_nibbles(block->qs + (within & 15), within >= 16) * Isa::splat_half(&block->d);
  }
};

// `count` lines of `length` elements each.
struct Lines {
  const char* data;
  Index count, pitch_bytes;
  Index length, stride;  // in scalars
};

using ReadLines = void (*)(const Lines& from, float* to, Index pitch);

// Reads and writes exactly the lines' elements.
template <class Isa, class T>
FOVEA_NOINLINE void read_lines(const Lines& from, float* to, Index pitch) {
  using Format = Reader<Isa, T>;
  const Lines lines = from;  // a copy that the stores cannot alias
  const Index whole = lines.stride == 1 ? lines.length - lines.length % Format::step : 0;
  for (Index line = 0; line < lines.count; ++line, to += pitch) {
    const char* const first = lines.data + line * lines.pitch_bytes;
    const char* at = first;
#pragma GCC unroll 4
    for (Index i = 0; i < whole; i += Format::step, at += Format::step_bytes) {
      FOVEA_UNROLL
      for (int j = 0; j < Format::step; j += Isa::lanes)
        Isa::store(to + i + j, Format::load(at, j));
    }
    if constexpr (!is_block(dtype_of<T>())) {
      const auto* elements = reinterpret_cast<const T*>(first);
      for (Index i = whole; i < lines.length; ++i)
        to[i] = static_cast<float>(elements[i * lines.stride]);
    }
  }
}

// For any type that is not a block. Booleans are read as int8.
template <class Isa>
void read_scalars(DType type, const char* from, Index stride, Index count, float* to) {
  const Lines line{from, 1, 0, count, stride};
  switch (type) {
    case DType::f32: return read_lines<Isa, float>(line, to, 0);
    case DType::f16: return read_lines<Isa, f16>(line, to, 0);
    case DType::bf16: return read_lines<Isa, bf16>(line, to, 0);
    default: return read_lines<Isa, std::int8_t>(line, to, 0);
  }
}

template <class Isa, class T>
void write_line(const float* from, Index count, T* to, Index stride) {
  const Index whole = stride == 1 ? count - count % Isa::lanes : 0;
  for (Index i = 0; i < whole; i += Isa::lanes) {
    if constexpr (std::is_same_v<T, bf16>) {
      // Integer arithmetic over a fixed count, which compilers vectorize.
      bf16 rounded[16];
      for (int j = 0; j < Isa::lanes; ++j) rounded[j] = bf16(from[i + j]);
      copy_bytes(to + i, rounded, 2 * Isa::lanes);
    } else {
      Isa::store(to + i, Isa::load(from + i));
    }
  }
  for (Index i = whole; i < count; ++i) to[i * stride] = T(from[i]);
}

// For f32, f16 and bf16.
template <class Isa>
FOVEA_NOINLINE void write_scalars(const float* from, Index count, DType type, char* to,
                                  Index stride) {
  switch (type) {
    case DType::f32: return write_line<Isa>(from, count, reinterpret_cast<float*>(to), stride);
    case DType::f16: return write_line<Isa>(from, count, reinterpret_cast<f16*>(to), stride);
    default: return write_line<Isa>(from, count, reinterpret_cast<bf16*>(to), stride);
  }
}

// A grid of elements with a stride, in elements, on each axis.
template <class Byte>
struct Grid {
  Byte* data;
  Index outer, inner;
};

template <Index Size>
FOVEA_INLINE void copy_grid(const Grid<const char> from, const Grid<char> to, Index outer,
                            Index inner) {
  for (Index i = 0; i < outer; ++i) {
    const char* source = from.data + i * from.outer * Size;
    char* target = to.data + i * to.outer * Size;
    for (Index j = 0; j < inner; ++j) {
      copy_bytes(target + j * to.inner * Size, source + j * from.inner * Size, Size);
    }
  }
}

// Copies elements of 1, 2 or 4 bytes without converting them.
FOVEA_NOINLINE inline void copy_grid(Index size, const Grid<const char>& from, const Grid<char>& to,
                                     Index outer, Index inner) {
  if (size == 4) return copy_grid<4>(from, to, outer, inner);
  if (size == 2) return copy_grid<2>(from, to, outer, inner);
  copy_grid<1>(from, to, outer, inner);
}

// Returns visit(static_cast<T*>(nullptr)), where T is `Static`, or if that is void, what `type`
// names. So a typed view compiles one format, and an AnyView all of them.
template <class Static, class Visit>
FOVEA_INLINE auto with_format(DType type, const Visit& visit) {
  if constexpr (std::is_void_v<Static>) {
    switch (type) {
      case DType::f32: return visit(static_cast<float*>(nullptr));
      case DType::f16: return visit(static_cast<f16*>(nullptr));
      case DType::bf16: return visit(static_cast<bf16*>(nullptr));
      case DType::q8_0: return visit(static_cast<q8_0*>(nullptr));
      case DType::q4_0: return visit(static_cast<q4_0*>(nullptr));
      default: return visit(static_cast<std::int8_t*>(nullptr));
    }
  } else {
    static_assert(!std::is_same_v<Static, bool>, "A cache cannot hold bool.");
    return visit(static_cast<Static*>(nullptr));
  }
}

template <class Isa, class Static>
ReadLines reader_for(DType type) {
  return with_format<Static>(type, [](auto* tag) -> ReadLines {
    return read_lines<Isa, std::remove_pointer_t<decltype(tag)>>;
  });
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
