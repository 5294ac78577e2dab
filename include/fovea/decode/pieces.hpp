// Where the live keys of Decode's tile lie in K or in V, and the order in which they are read.
//
// They are read in place. What a product cannot take whole (a strided or very short row, or a
// feature-major block that is short or crosses a page) is first copied to scratch, unconverted.
#pragma once

#include "fovea/decode/live_keys.hpp"
#include "fovea/decode/operands.hpp"
#include "fovea/problem/task.hpp"
#include "fovea/product/tensor_lines.hpp"

namespace fovea::detail::FOVEA_ABI {

// What is read before anything else, while it stays in the CPU's caches.
struct Piece {
  Range heads, keys, features;
};

template <class Isa>
class Pieces {
 public:
  struct Buffers {
    Arena& arena;
    Index dim;
    Index* keys = arena.take<Index>(max_tile_keys + piece_keys);
    Index* staged_keys = arena.take<Index>(max_tile_keys);
    char* sieve = arena.take<char>(4 * max_tile_keys);
    char* staged =
        arena.take<char>(4 * max(piece_keys * padded(dim), piece_features* max_tile_keys));
  };

  // A piece of whole rows has the `most` blocks that fit, but at least `least`.
  Pieces(const Tensor& t, const Task& task, Index least, Index most, const Buffers& buffers)
      : lines(t), piece_blocks(most), t_(t), heads_(task.groups), at_(buffers) {
    const Index block = bytes_of(t.dtype, key_block * heads_.size() * t.extent.feature);
    while (piece_blocks > least && piece_blocks * block > Isa::Tuning::decode_piece_bytes)
      piece_blocks /= 2;
    piece_bytes = lines.by_feature ? piece_features * task.splits.tile_keys * lines.stride.token
                                   : piece_blocks * block;
  }

  // Visits a pass in the order of its addresses.
  template <class Visit>
  FOVEA_INLINE void for_each_piece(const LiveKeys& live, const Parts& pass,
                                   const Visit& visit) const {
    const Index dim = t_.extent.feature;
    if (!lines.by_feature) {
      for (Parts part(pass.blocks, pass.keys.begin, piece_blocks); part.advance();)
        visit(Piece{heads_, part.keys, {0, dim}});
      return;
    }
    // A short block goes by itself, so that only it is copied.
    const Index whole = min(pass.keys.end, live.used() & -key_block);
    const Range parts[] = {{pass.keys.begin, whole}, {whole, pass.keys.end}};
    for (Index head = heads_.begin; head < heads_.end; ++head) {
      for (Index first = 0; first < dim; first += piece_features) {
        for (const Range& keys : parts) {
          if (!keys.empty())
            visit(Piece{{head, head + 1}, keys, {first, min(first + piece_features, dim)}});
        }
      }
    }
  }

  // The piece, `shift` heads further on.
  FOVEA_NOINLINE void queue(PrefetchStream& ahead, const LiveKeys& live, const Piece& piece,
                            Index shift) const {
    if (lines.by_feature && live.runs() * 8 > live.used()) return;  // the hardware follows a line
    // Copies that the stores cannot alias.
    PrefetchStream stream = ahead;
    const TensorLines from = lines;
    const Range heads{piece.heads.begin + shift, piece.heads.end + shift};
    live.for_each_run(piece.keys, [&, features = piece.features](const Run& run)
                                      FOVEA_LAMBDA { from.queue(stream, run, heads, features); });
    ahead = stream;
  }

  FOVEA_INLINE void point_at(const LiveKeys& live, bool any_size, const Filter& filter) {
    first_ = lines.at(live.first(), 0);
    filter_ = filter;
    const Index single_run = live.first().count == live.used() ? live.used() : 0;
    Index ragged = 0;
    // Tile after tile, one run of the same length has the same offsets.
    if (single_run == 0 || single_run != single_run_) {
      Index* key = at_.keys;
      live.for_each_run({0, live.used()}, [&](const Run& run) FOVEA_LAMBDA {
        const Index first = lines.at(run, 0) - first_;
        for (Index i = 0, count = run.count, pitch = lines.stride.token; i < count; ++i)
          *key++ = first + i * pitch;
        ragged |= run.key % key_block;
      });
      for (Index i = 0, last = key[-1]; i < piece_keys; ++i) key[i] = last;
    }
    single_run_ = single_run;
    const Index dim = t_.extent.feature;
    const bool whole_rows =
        t_.stride.feature == 1 && (any_size ? dim >= max_lanes : dim % max_lanes == 0);
    in_place_ = filter.read == nullptr &&
                (lines.by_feature ? ragged == 0 && filter.unseen == nullptr : whole_rows);
    if (in_place_ && filter.unseen != nullptr) avoid_unseen(live.used());
    if (lines.by_feature && filter.unseen != nullptr) make_sieve(live.used());
  }

  // Sets the cache's part of the operands.
  FOVEA_INLINE void point(PieceOperands& x, const LiveKeys& live, const Piece& piece,
                          Index head) const {
    x.data = first_ + head * lines.stride.head + piece.features.begin * lines.stride.feature;
    x.keys = at_.keys + piece.keys.begin;
    x.feature_pitch = lines.stride.feature;
    x.count = piece.keys.size();
    x.dim = piece.features.size();
    x.continues = piece.features.begin > 0;
    if (!in_place_ || (lines.by_feature && piece.keys.end > live.used()))
      stage(live, piece.keys, x);
  }

  TensorLines lines;
  Index piece_blocks, piece_bytes;

 private:
  // Their weights are 0, so any key that is seen may stand in for them.
  FOVEA_NOINLINE void avoid_unseen(Index used) {
    Index seen = 0;
    while (seen + 1 < used && filter_.unseen[seen]) ++seen;
    const Index other = at_.keys[seen];
    for (Index i = 0; i < used + piece_keys; ++i)
      at_.keys[i] = i >= used || filter_.unseen[i] ? other : at_.keys[i];
    single_run_ = 0;
  }

  // to[feature][key], for keys that lie apart.
  template <Index Size>
  static void gather(const PieceOperands x, char* to) {
    for (Index d = 0; d < x.dim; d += 4) {
      const char* from[4];
      FOVEA_UNROLLED (i, 4) from[i] = x.data + min(d + i, x.dim - 1) * x.feature_pitch;
      for (Index key = 0; key < x.count; ++key) {
        const Index offset = x.keys[key];
        FOVEA_UNROLLED (i, 4)
          copy_bytes(to + ((d + i) * x.count + key) * Size, from[i] + offset, Size);
      }
    }
  }

  void copy_columns(const LiveKeys& live, const Range& keys, const PieceOperands& x,
                    Index size) const {
    if (live.runs() * 8 > live.used())
      return (size == 4 ? gather<4> : size == 2 ? gather<2> : gather<1>)(x, at_.staged);
    if (keys.end > live.used()) fill_zero(at_.staged, size * x.count * x.dim);
    live.for_each_run(keys, [&](const Run& run) {
      copy_grid(size, {x.data + at_.keys[run.key], t_.stride.feature, 1},
                {at_.staged + (run.key - keys.begin) * size, x.count, 1}, x.dim, run.count);
    });
  }

  // The bytes of a line of the tile: all ones for a key that is seen.
  void make_sieve(Index used) const {
    const Index size = info_of(t_.dtype).element_bytes;
    for (Index key = 0; key < padded(used); ++key) {
      const std::uint32_t word = key >= used || filter_.unseen[key] ? 0 : ~0U;
      copy_bytes(at_.sieve + key * size, &word, 4);
    }
  }

  // Copies lines of `bytes` through the sieve, perhaps in place.
  static void sift(const char* from, Index pitch, const char* sieve, Index bytes, Index lines,
                   char* to) {
    constexpr Index step = 4 * Isa::lanes;
    for (Index line = 0; line < lines; ++line, from += pitch, to += bytes) {
      Index i = 0;
      for (; i + step <= bytes; i += step) {
        // Through an array, GCC for Intel would store two halves and wait to load them as one.
        typename Packed<std::uint32_t, Isa::lanes>::Type x, kept;
        copy_bytes(&x, from + i, step), copy_bytes(&kept, sieve + i, step);
        x &= kept;
        copy_bytes(to + i, &x, step);
      }
      for (; i < bytes; ++i) to[i] = static_cast<char>(from[i] & sieve[i]);
    }
  }

  void copy_rows(const LiveKeys& live, const Range& keys, const PieceOperands& x, Index size,
                 Index pitch) const {
    fill_zero(at_.staged, x.count * pitch);
    live.for_each_run(keys, [&](const Run& run) {
      copy_grid(size, {x.data + at_.keys[run.key], lines.stride.token / size, t_.stride.feature},
                {at_.staged + (run.key - keys.begin) * pitch, pitch / size, 1}, run.count,
                bytes_of(t_.dtype, x.dim) / size);
    });
    for (Index i = 0; filter_.unseen != nullptr && i < x.count; ++i) {
      if (filter_.unseen[keys.begin + i]) fill_zero(at_.staged + i * pitch, pitch);
    }
  }

  // Copies some keys, padded, and points `x` at the copy. Zero bytes are zeros in every format.
  FOVEA_NOINLINE void stage(const LiveKeys& live, const Range& keys, PieceOperands& x) const {
    const Index size = info_of(t_.dtype).element_bytes;
    const Index pitch = lines.by_feature ? size : bytes_of(t_.dtype, padded(x.dim));
    if (lines.by_feature) {
      const bool direct = filter_.unseen != nullptr && live.runs() == 1 && keys.end <= live.used();
      if (!direct) copy_columns(live, keys, x, size);
      if (filter_.unseen != nullptr)
        sift(direct ? x.data + *x.keys : at_.staged, direct ? x.feature_pitch : x.count * size,
             at_.sieve + keys.begin * size, x.count * size, x.dim, at_.staged);
    } else {
      copy_rows(live, keys, x, size, pitch);
      x.dim = padded(x.dim);
    }
    // A block's values are all finite or none is.
    const Index values = x.count * x.dim;
    for (Index first = 0; filter_.read != nullptr && first < values; first += max_head_dim) {
      char* const stored = at_.staged + bytes_of(t_.dtype, first);
      const Index length = min(max_head_dim, values - first);
      float line[max_head_dim];
      filter_.read({stored, 1, 0, length, 1}, line, 0);
      for (Index i = all_finite<Isa>(line, length) ? length : 0; i < length; ++i) {
        if (!is_finite(line[i])) fill_zero(stored + bytes_of(t_.dtype, i), size);
      }
    }
    for (Index key = 0; key < max(x.count, piece_keys); ++key)
      at_.staged_keys[key] = min(key, x.count - 1) * pitch;
    x.data = at_.staged;
    x.keys = at_.staged_keys;
    x.feature_pitch = x.count * size;
  }

  const Tensor& t_;
  Range heads_;
  const Buffers& at_;
  const char* first_ = nullptr;
  Filter filter_{};
  Index single_run_ = 0;
  bool in_place_ = false;
};

}  // namespace fovea::detail::FOVEA_ABI
