// Where the live keys of Decode's tile lie in K or in V, and the order in which they are read.
//
// They are read in place. What a product cannot take whole (a strided or odd-length row, or a
// feature-major block that is short or crosses a page) is first copied to scratch, unconverted.
#pragma once

#include "fovea/problem/task.hpp"
#include "fovea/products/loading.hpp"
#include "fovea/products/streamed.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// The slots of a tile's live blocks. Here and in a piece, those blocks' keys are counted from 0.
class LiveKeys {
 public:
  explicit LiveKeys(Arena& arena) : runs_(arena.take<Run>(max_tile_keys)), end_(runs_) {}

  FOVEA_INLINE void locate(const TileMask& mask, const Sequence& s) {
    end_ = runs_;
    used_ = 0;
    longest_ = 1;
    mask.for_each_stretch(mask.live, {0, s.key_count}, [&](const Range& keys) FOVEA_INLINE_LAMBDA {
      s.slots.for_each_run(keys, [&](const Run& run) FOVEA_INLINE_LAMBDA {
        *end_++ = {used_, run.count, run.page, run.slot};
        used_ += run.count;
        longest_ = max(longest_, run.count);
      });
    });
  }

  // Only the sequence's last block can be short, and the mask hides its spare keys.
  Index used() const { return used_; }

  template <class Visit>
  FOVEA_INLINE void for_each_run(const Range& keys, const Visit& visit) const {
    for (const Run* run = runs_ + min(keys.begin / longest_, end_ - runs_);
         run != end_ && run->key < keys.end; ++run) {
      const Range part = intersect(keys, {run->key, run->key + run->count});
      if (!part.empty())
        visit(Run{part.begin, part.size(), run->page, run->slot + part.begin - run->key});
    }
  }

 private:
  Run *runs_, *end_;
  Index used_ = 0, longest_ = 1;  // of the runs, to start a search near its end
};

// The keys that one pass takes. Bit 0 of `blocks` is its first block, which may be hidden.
struct Pass {
  Range keys;
  Blocks blocks;
};

struct Piece {
  Range heads, keys, features;
  bool is_first;  // to add to the accumulators
};

template <class Isa>
class StreamedTile {
 public:
  struct Buffers {
    Buffers(Arena& arena, Index dim)
        : keys(arena.take<const char*>(max_tile_keys + piece_keys)),
          staged_keys(arena.take<const char*>(max_tile_keys)),
          staged(
              arena.take<char>(4 * max(piece_keys * padded(dim), max_tile_keys * piece_features))) {
    }

    const char **keys, **staged_keys;
    char* staged;
  };

  StreamedTile(const Tensor& t, const Task& task, bool together, ReadLines read,
               const Buffers& buffers)
      : t_(t),
        lines_(t),
        heads_(task.groups),
        together_(together),
        piece_blocks_(together_ && !info_of(t.dtype).has_codes && task.rows.size() <= 4 ? 1 : 4),
        read_(read),
        at_(buffers) {}

  // Visits a pass in the order of its addresses, in pieces that stay in the CPU's caches. Their
  // bounds go by position, so that skipping a block changes no sum.
  template <class Visit>
  FOVEA_INLINE void for_each_piece(const LiveKeys& live, const Pass& pass,
                                   const Visit& visit) const {
    const Index dim = t_.extent.feature;
    const Index team = together_ ? heads_.size() : 1;
    // A short block of a feature-major tensor goes by itself, so that only it is copied.
    const Index whole = min(pass.keys.end, live.used() & -key_block);
    for (Index head = heads_.begin; head < heads_.end; head += team) {
      const Range heads{head, head + team};
      for (Index first = 0; lines_.by_feature() && first < dim; first += piece_features) {
        const Range features{first, min(first + piece_features, dim)};
        visit(Piece{heads, {pass.keys.begin, whole}, features, true});
        if (whole < pass.keys.end) visit(Piece{heads, {whole, pass.keys.end}, features, false});
      }
      Range keys{0, pass.keys.begin};
      for (Blocks rest = pass.blocks; !lines_.by_feature() && rest != 0; rest >>= piece_blocks_) {
        keys = {keys.end, keys.end + keys_in(rest & block_bits(0, piece_blocks_))};
        const bool is_first = rest == pass.blocks;
        if (is_first || !keys.empty()) visit(Piece{heads, keys, {0, dim}, is_first});
      }
    }
  }

  // Whether a pass of any length is read in one sweep of its addresses.
  bool is_one_sweep() const {
    return !lines_.by_feature() && (is_token_major(t_) || heads_.size() == 1);
  }

  // The piece, `shift` heads further on.
  FOVEA_NOINLINE void queue(PrefetchStream& ahead, const LiveKeys& live, const Piece& piece,
                            Index shift) const {
    live.for_each_run(piece.keys, [&](const Run& run) FOVEA_INLINE_LAMBDA {
      lines_.queue(ahead, run, {piece.heads.begin + shift, piece.heads.end + shift},
                   piece.features);
    });
  }

  FOVEA_INLINE void point_at(const LiveKeys& live, bool finite_only) {
    const char** const keys = at_.keys;
    const Index pitch = lines_.stride().token;
    Index ragged = 0;
    live.for_each_run({0, live.used()}, [&](const Run& run) FOVEA_INLINE_LAMBDA {
      // Whole vectors of addresses. The next run overwrites any excess.
      using Addresses __attribute__((vector_size(4 * sizeof(char*)))) = std::uintptr_t;
      const auto step = static_cast<std::uintptr_t>(pitch);
      Addresses four = reinterpret_cast<std::uintptr_t>(lines_.at(run, 0)) +
                       Addresses{0, step, 2 * step, 3 * step};
      for (Index i = 0; i < run.count; i += 4, four += 4 * step) {
        const Addresses copy = four;
        copy_bytes(keys + run.key + i, &copy, sizeof copy);
      }
      ragged |= run.key % key_block;
    });
    // A product may read a whole piece's keys.
    const char* const last = keys[live.used() - 1];
    for (Index i = 0; i < piece_keys; ++i) keys[live.used() + i] = last;
    finite_only_ = finite_only;
    in_place_ = !finite_only && (lines_.by_feature() ? ragged == 0
                                                     : t_.stride.feature == 1 &&
                                                           t_.extent.feature % max_lanes == 0);
  }

  // Sets the cache's part of the operands.
  FOVEA_INLINE void point(StreamOperands& x, const LiveKeys& live, const Piece& piece,
                          Index head) const {
    x.keys = at_.keys + piece.keys.begin;
    x.feature_pitch = lines_.stride().feature;
    x.offset = head * lines_.stride().head + piece.features.begin * x.feature_pitch;
    x.count = piece.keys.size();
    x.dim = piece.features.size();
    const bool in_place = in_place_ && (!lines_.by_feature() || piece.keys.end <= live.used());
    if (!in_place && x.count > 0) stage(live, piece.keys, x);
  }

 private:
  // Copies some keys, padded with zeros, and points `x` at the copy.
  FOVEA_NOINLINE void stage(const LiveKeys& live, const Range& keys, StreamOperands& x) const {
    const bool by_feature = lines_.by_feature();
    const Index size = info_of(t_.dtype).element_bytes;
    const Index pitch = by_feature ? size : bytes_of(t_.dtype, padded(x.dim));
    const Index values = x.count * (by_feature ? x.dim : padded(x.dim));
    fill_zero(at_.staged, bytes_of(t_.dtype, values));
    live.for_each_run(keys, [&](const Run& run) {
      const char* const from = at_.keys[run.key] + x.offset;
      char* const to = at_.staged + (run.key - keys.begin) * pitch;
      if (by_feature) {
        copy_grid(size, {from, t_.stride.feature, 1}, {to, x.count, 1}, x.dim, run.count);
      } else {
        copy_grid(size, {from, lines_.stride().token / size, t_.stride.feature},
                  {to, pitch / size, 1}, run.count, bytes_of(t_.dtype, x.dim) / size);
      }
    });
    if (finite_only_) zero_non_finite_elements(values);
    for (Index key = 0; key < max(x.count, piece_keys); ++key)
      at_.staged_keys[key] = at_.staged + min(key, x.count - 1) * pitch;
    x.keys = at_.staged_keys;
    x.offset = 0;
    x.feature_pitch = x.count * size;
  }

  // Zero bytes are zeros in every format, and a block's values are all finite or none is.
  void zero_non_finite_elements(Index count) const {
    const DType type = t_.dtype;
    float values[max_head_dim];
    for (Index first = 0; first < count; first += max_head_dim) {
      char* const stored = at_.staged + bytes_of(type, first);
      const Index length = min(max_head_dim, count - first);
      read_({stored, 1, 0, length, 1}, values, 0);
      if (all_finite<Isa>(values, length)) continue;
      for (Index i = 0; i < length; ++i) {
        if (!is_finite(values[i]))
          fill_zero(stored + bytes_of(type, i), info_of(type).element_bytes);
      }
    }
  }

  const Tensor& t_;
  TensorLines lines_;
  Range heads_;
  bool together_;  // a piece has all the heads
  Index piece_blocks_;
  ReadLines read_;
  Buffers at_;
  bool in_place_ = false, finite_only_ = false;
};

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
