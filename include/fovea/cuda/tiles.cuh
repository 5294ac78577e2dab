// Tiles of halves in shared memory: how they get there, and from there to the tensor cores.
#pragma once

#include "fovea/cuda/work.cuh"

namespace fovea::detail::gpu {

// `Lines` lines of `Length` halves. The chunks of a line are permuted, so that one chunk from each
// of eight lines, which is what a matrix load reads, falls in eight different groups of banks.
template <int Lines, int Length>
struct Tile {
  static constexpr int chunks = Length / 8;
  static constexpr int lines_at_once = block_threads / chunks;
  static_assert(chunks >= 4 && Lines % lines_at_once == 0);

  int start;

  FOVEA_DEVICE int at(int line, int chunk) const {
    return start + 16 * (line * chunks + (chunk ^ (chunks >= 8 ? line & 7 : line >> 1 & 3)));
  }

  // The fast path: whole aligned chunks, and zeros beyond `lines` and `length`.
  FOVEA_DEVICE void copy(const Half* first, Index pitch, int lines, int length) const {
    const int thread = opaque(thread_index());
    const int chunk = thread & (chunks - 1);
    int line = static_cast<int>(static_cast<unsigned>(thread) / chunks);
    const Half* from = first + line * pitch + 8 * chunk;
    FOVEA_DEVICE_UNROLL
    for (int i = 0; i < Lines / lines_at_once;
         ++i, line += lines_at_once, from += lines_at_once * pitch) {
      const bool present = line < lines && 8 * chunk < length;
      copy_async(at(line, chunk), present ? from : first, present);
    }
  }

  // The same for lines at offsets[line], or zeros where that is negative.
  FOVEA_DEVICE void copy(const Half* data, const Index* offsets, int length) const {
    const int thread = opaque(thread_index());
    const int chunk = thread & (chunks - 1);
    int line = static_cast<int>(static_cast<unsigned>(thread) / chunks);
    FOVEA_DEVICE_NO_UNROLL
    for (; line < Lines; line += lines_at_once) {
      const bool present = offsets[line] >= 0 && 8 * chunk < length;
      copy_async(at(line, chunk), present ? data + offsets[line] + 8 * chunk : data, present);
    }
  }

  // Any strides. source(line, i) is an element's address, or null for a zero. With `whole_chunks`,
  // the elements of each chunk lie together, aligned.
  template <class Source>
  FOVEA_DEVICE void gather(bool whole_chunks, const void* any_address, const Source& source) const {
    FOVEA_DEVICE_NO_UNROLL
    for (int i = opaque(thread_index()); i < Lines * chunks; i += block_threads) {
      const int to = at(i / chunks, i % chunks);
      FOVEA_DEVICE_NO_UNROLL
      for (int j = 0; j < (whole_chunks ? 1 : 8); ++j) {
        const Half* const from = source(i / chunks, i % chunks * 8 + j);
        if (whole_chunks) {
          copy_async(to, from != nullptr ? from : any_address, from != nullptr);
        } else {
          shared_at<Half>(to)[j] = from != nullptr ? *from : Half{0};
        }
      }
    }
  }

  // As the left operand: 16 lines from `line`, by 16 halves from `first`.
  FOVEA_DEVICE void load_left(Word (&x)[4], int lane, int line, int first) const {
    load_matrices<false>(x, at(line + (lane & 15), first / 8 + (lane >> 4)));
  }

  // As two right operands: 16 columns from `column`, by 16 of the depth from `depth`.
  template <bool DepthInLines>
  FOVEA_DEVICE void load_right(Word (&x)[4], int lane, int depth, int column) const {
    if constexpr (DepthInLines) {
      load_matrices<true>(x, at(depth + (lane & 15), column / 8 + (lane >> 4)));
    } else {
      load_matrices<false>(x,
                           at(column + (lane & 7) + (lane >> 4) * 8, depth / 8 + (lane >> 3 & 1)));
    }
  }
};

// A tile of K or V keeps the orientation of its tensor, so that both are copied as they lie.
template <int Keys, int Dim>
struct CacheTile {
  int start;

  FOVEA_DEVICE Tile<Keys, Dim> by_key() const { return {start}; }
  FOVEA_DEVICE Tile<Dim, Keys> by_feature() const { return {start}; }

  // The slot of the keys from `first`, if they can be copied as one piece, and else -1.
  FOVEA_DEVICE static Index slot_if_whole(const Problem& p, const Tensor& t, Access access,
                                          Index first) {
    if (is_paged(p.addressing) || !access.whole_chunks) return -1;
    const Index slot = column_of(p, first);
    return slot + Keys <= t.extent.token && (!access.feature_major || (slot & 7) == 0) ? slot : -1;
  }

  // Fills in where each key lies, if `load` will need that. A barrier must come between them.
  FOVEA_DEVICE static void locate(const Problem& p, const Tensor& t, Access access,
                                  const Work& work, Index first, Index* offsets) {
    const int key = opaque(thread_index());
    if (key < Keys && slot_if_whole(p, t, access, first) < 0)
      offsets[key] = work.sequence.locate(p, t, work.kv_head, first + key);
  }

  // Starts to load the keys from `first`. Slots that hold none of them may come along.
  FOVEA_DEVICE void load(const Problem& p, const Tensor& t, Access access, const Work& work,
                         Index first, const Index* offsets) const {
    const Half* const data = reinterpret_cast<const Half*>(t.data);
    const int dim = static_cast<int>(t.extent.feature);
    if (const Index slot = slot_if_whole(p, t, access, first); slot >= 0) {
      const Half* const from = data + offset_of(t, work.sequence.home, work.kv_head, slot);
      return access.feature_major ? by_feature().copy(from, t.stride.feature, dim, Keys)
                                  : by_key().copy(from, t.stride.token, Keys, dim);
    }
    if (access.whole_chunks && !access.feature_major) return by_key().copy(data, offsets, dim);
    const auto element = [&](int key, int feature) -> const Half* {
      return offsets[key] >= 0 && feature < dim ? data + offsets[key] + feature * t.stride.feature
                                                : nullptr;
    };
    if (access.feature_major) {
      const bool whole = access.whole_chunks && is_paged(p.addressing) && t.extent.token % 8 == 0;
      by_feature().gather(whole, data, [&](int feature, int key) { return element(key, feature); });
    } else {
      by_key().gather(false, data, element);
    }
  }

  // Zeroes each key for which unseen(key) is true, and waits for the block.
  template <class Unseen>
  FOVEA_DEVICE void clear(Access access, const Unseen& unseen) const {
    const int thread = opaque(thread_index());
    const int key = thread % Keys;
    const int step = block_threads / Keys;
    if (unseen(key)) {
      FOVEA_DEVICE_NO_UNROLL
      for (int i = thread / Keys; i < (access.feature_major ? Dim : Dim / 8); i += step) {
        if (access.feature_major) {
          shared_at<Half>(by_feature().at(i, key / 8))[key % 8] = 0;
        } else {
          *shared_at<Chunk>(by_key().at(key, i)) = {};
        }
      }
    }
    barrier();
  }
};

}  // namespace fovea::detail::gpu
