// The attention kernel. A block takes some rows (token, head of the group) of one KV head, and one
// split of their keys. Flash and Decode are two tilings of it.
//
// K and V have one buffer each, and each is being copied while the other is multiplied.
#pragma once

#include "fovea/cuda/softcap.cuh"
#include "fovea/cuda/visibility.cuh"
#include "fovea/cuda/warp.cuh"

namespace fovea::detail::gpu {

template <class T, class Tiling>
class Attend {
  static constexpr int rows = Tiling::rows;
  static constexpr int keys = Tiling::keys;
  static constexpr int dim = Tiling::dim;
  static constexpr int tiles_at_once = 128;  // that are classified
  using Lanes = Warp<T, Tiling>;

  static constexpr bool decodes = Tiling::key_warps > 1;

  // Keys and positions count from the first key of the tiles in hand.
  struct Rows {
    Index in_mask[rows];
    float position[rows], slope[rows];
    std::int16_t pinned[rows], begin[rows], end[rows];
  };

  struct RowState {
    float max, sum;
  };

  // What the threads would otherwise hold in registers through the loop.
  struct Notes {
    Work work;
    int round;
    int tiles;
    Range parts[2];                          // the keys to visit
    Index first_key;                         // of the tiles in hand
    Index k_offsets[keys], v_offsets[keys];  // of a tile that is not in one piece
    int columns[keys];                       // of the tile's keys in the dense mask
    Word seen[block_threads / 32][4];  // by warp and lane % 4: bit i is whether any row sees key i
    std::uint8_t contents[tiles_at_once];
    union {
      Rows of_rows;
      RowState states[Tiling::key_warps * rows];  // once the tiles are done
    };
  };

  static constexpr int k_start = 2 * rows * dim;
  static constexpr int v_start = k_start + 2 * keys * dim;
  static constexpr int notes_start = v_start + 2 * keys * dim;
  static_assert(4 * Tiling::key_warps * rows * dim <= notes_start,
                "The tiles hold the sums at the end.");

 public:
  static constexpr int shared_bytes = notes_start + int{sizeof(Notes)};
  static_assert(shared_bytes <= 99 * 1024, "The most that sm_86 and sm_89 give a block.");

  // Decode hides its loads behind other blocks, as far as its sums leave registers for them.
  static constexpr int resident_blocks = Lanes::rows * Lanes::features <= 1024 ? 4
                                         : rows == 16 && dim == 128            ? 3
                                                                               : 2;

  FOVEA_DEVICE static void run(const Call& call) {
    if (thread_index() == 0) notes().round = 0;
    while (start(opaque(&call))) {
      Lanes warp;
      while (classify_next(opaque(&call))) attend_tiles(call, warp);
      finish(call, warp);
      if (!decodes) return;
      barrier();  // the sums and the notes have been read
    }
  }

 private:
  FOVEA_DEVICE static Notes& notes() { return *shared_at<Notes>(notes_start); }
  FOVEA_DEVICE static Tile<rows, dim> q_tile() { return {0}; }
  FOVEA_DEVICE static CacheTile<keys, dim> k_tile() { return {k_start}; }
  FOVEA_DEVICE static CacheTile<keys, dim> v_tile() { return {v_start}; }

  // Spare rows repeat the last one.
  FOVEA_DEVICE static RowPlace place_of(const Problem& p, int row) {
    const Work& work = notes().work;
    const Sequence& s = work.sequence;
    const Index index = min(work.first_row + row, s.rows(p) - 1);
    return {s.q_batch, work.kv_head * p.group + index % p.group, s.tokens.begin + index / p.group};
  }

  FOVEA_DEVICE static Queries queries(const Problem& p) {
    const Index head = notes().work.kv_head * p.group;
    return {notes().work.sequence.q_batch,
            {head, head + p.group},
            {place_of(p, 0).token, place_of(p, rows - 1).token + 1}};
  }

  FOVEA_DEVICE static void find_work(const Call& call) {
    const Problem& p = call.p;
    Notes& n = notes();
    const Range own = decodes ? find_decode_work<rows>(call, n.round++, n.work)
                              : find_flash_work<rows>(call, n.work);
    if (n.work.splits == 0) return;
    const Sequence& s = n.work.sequence;
    const Range tokens = queries(p).tokens;
    VisibleRange any = s.visible(p, tokens.end - 1);
    any.window.begin = s.visible(p, tokens.begin).window.begin;
    if (p.visit_hidden) any = s.stored(p);
    const Index pinned = round_up(any.pinned, keys);
    const Index begin = any.window.empty() ? any.window.end : round_down(any.window.begin, keys);
    n.parts[0] = intersect({0, any.pinned}, own);
    n.parts[1] = intersect({max(begin, pinned), any.window.end}, own);
  }

  // Starts to copy the queries, if there is work left.
  FOVEA_DEVICE static bool start(const Call& call) {
    const Problem& p = call.p;
    if (thread_index() == 0) find_work(call);
    barrier();
    if (notes().work.splits == 0) return false;
    const Tensor& q = p.q.values;
    q_tile().gather(call.q.whole_chunks, q.data, [&](int row, int feature) -> const Half* {
      if (feature >= q.extent.feature) return nullptr;
      const RowPlace at = place_of(p, row);
      return reinterpret_cast<const Half*>(q.data) + offset_of(q, at.batch, at.head, at.token) +
             feature * q.stride.feature;
    });
    return true;
  }

  FOVEA_DEVICE static void describe_row(const Problem& p, int row, Index first) {
    const Sequence& s = notes().work.sequence;
    const RowPlace at = place_of(p, row);
    const VisibleRange visible = s.visible(p, at.token);
    const auto in_hand = [&](Index key) {
      return static_cast<std::int16_t>(clamp(key - first, 0, tiles_at_once * keys));
    };
    Rows& to = notes().of_rows;
    to.in_mask[row] = offset_of(p.dense.values, at.batch, at.head, at.token);
    to.position[row] = static_cast<float>(s.origin + at.token - first);
    to.slope[row] = p.alibi_slopes.given() ? p.alibi_slopes[at.head] : 0;
    to.pinned[row] = in_hand(visible.pinned);
    to.begin[row] = in_hand(visible.window.begin);
    to.end[row] = in_hand(visible.window.end);
  }

  // Takes the next tiles, if any are left.
  FOVEA_DEVICE static bool classify_next(const Call& call) {
    Notes& n = notes();
    const int part = n.parts[0].empty() ? 1 : 0;
    const Range left = n.parts[part];
    if (left.empty()) return false;
    const int count = static_cast<int>(min(ceil_div(left.size(), keys), tiles_at_once));
    barrier();  // the last tiles' notes have been read
    if (thread_index() == 0) {
      n.tiles = count;
      n.first_key = left.begin;
      n.parts[part].begin += tiles_at_once * keys;
    }
    if (thread_index() < rows) describe_row(call.p, thread_index(), left.begin);
    classify_tiles<keys>(call, n.work.sequence, queries(call.p), left.begin, count, n.contents);
    barrier();
    return true;
  }

  FOVEA_DEVICE static Index first_key(int tile) { return notes().first_key + tile * keys; }

  // The first tile from `tile` on that shows a key. A barrier must come before begin_tile.
  FOVEA_DEVICE static int find_tile(const Call& call, int tile) {
    Notes& n = notes();
    while (tile < n.tiles && (n.contents[tile] & shows) == 0) ++tile;
    if (tile < n.tiles)
      k_tile().locate(call.p, call.p.k.values, call.k, n.work, first_key(tile), n.k_offsets);
    return tile;
  }

  // Starts to copy its K.
  FOVEA_DEVICE static void begin_tile(const Call& call, int tile) {
    const Problem& p = call.p;
    Notes& n = notes();
    if (tile == n.tiles) return;
    k_tile().load(p, p.k.values, call.k, n.work, first_key(tile), n.k_offsets);
    v_tile().locate(p, p.v.values, call.v, n.work, first_key(tile), n.v_offsets);
    if (p.dense.values.given && (n.contents[tile] & alters) != 0 && thread_index() < keys)
      n.columns[thread_index()] = static_cast<int>(column_of(p, first_key(tile) + thread_index()));
  }

  FOVEA_DEVICE static void attend_tiles(const Call& call, Lanes& warp) {
    const Problem& p = call.p;
    int tile = find_tile(call, 0);
    barrier();
    for (begin_tile(call, tile); tile < notes().tiles;) {
      wait_for_copies();
      barrier();
      v_tile().load(p, p.v.values, call.v, notes().work, first_key(tile), notes().v_offsets);
      if (call.k.feature_major) {
        warp.template multiply_keys<true>(q_tile(), k_tile().by_feature());
      } else {
        warp.template multiply_keys<false>(q_tile(), k_tile().by_key());
      }
      if (call.transforms_scores) scale_and_cap(call, warp);
      if (p.alibi_slopes.given()) add_alibi(warp, tile * keys);
      const bool partial = (notes().contents[tile] & alters) != 0;
      if (partial) apply_masks(p, warp, tile * keys);
      warp.soften(call.unit * log2_e);
      tile = find_tile(call, tile + 1);

      wait_for_copies();
      barrier();
      begin_tile(call, tile);
      // Unused slots may hold anything, and 0 * NaN would carry it into every row.
      if (partial) v_tile().clear(call.v, [](int key) { return !is_seen(key); });
      if (call.v.feature_major) {
        warp.template multiply_values<false>(v_tile().by_feature());
      } else {
        warp.template multiply_values<true>(v_tile().by_key());
      }
    }
  }

  FOVEA_DEVICE static void scale_and_cap(const Call& call, Lanes& warp) {
    const Problem& p = call.p;
    const float factor = p.softcap == 0 ? p.scale : call.scale_over_softcap;
    warp.for_each_score([&](int r, int i) { warp.score(r, i) *= factor; });
    if (p.softcap == 0) return;
    float largest = 0;
    warp.for_each_score([&](int r, int i) { largest = fmaxf(largest, fabsf(warp.score(r, i))); });
    if (largest < small_tanh_limit) {
      warp.for_each_score(
          [&](int r, int i) { warp.score(r, i) = p.softcap * small_tanh(warp.score(r, i)); });
    } else {
      warp.for_each_score(
          [&](int r, int i) { warp.score(r, i) = p.softcap * any_tanh(warp.score(r, i)); });
    }
  }

  FOVEA_DEVICE static void add_alibi(Lanes& warp, int first) {
    const Rows& of_rows = notes().of_rows;
    FOVEA_DEVICE_UNROLLED (r, Lanes::own_rows) {
      const int row = opaque(Lanes::row_of(r));
      const float distance =
          of_rows.position[row] - static_cast<float>(first + opaque(Lanes::key_of(0)));
      FOVEA_DEVICE_UNROLLED (i, Lanes::own_keys) {
        const int key = i / 2 * 8 + i % 2;
        warp.score(r, i) =
            fmaf(-of_rows.slope[row], fabsf(distance - static_cast<float>(key)), warp.score(r, i));
      }
    }
  }

  // Hides by selection: a hidden key's score may be NaN.
  FOVEA_DEVICE static void apply_masks(const Problem& p, Lanes& warp, int first) {
    Notes& n = notes();
    Word seen = 0;
    FOVEA_DEVICE_UNROLLED (r, Lanes::own_rows) {
      const int row = opaque(Lanes::row_of(r));
      const int own = opaque(Lanes::key_of(0));
      const int pinned = n.of_rows.pinned[row] - first - own;
      const int begin = n.of_rows.begin[row] - first - own;
      const int end = n.of_rows.end[row] - first - own;
      Word visible = 0;
      FOVEA_DEVICE_UNROLLED (i, Lanes::own_keys) {
        const int key = i / 2 * 8 + i % 2;
        if (key < pinned || (key >= begin && key < end)) visible |= 1U << i;
      }
      if (p.dense.values.given) {
        FOVEA_DEVICE_UNROLLED (i, Lanes::own_keys) {
          if ((visible >> i & 1) == 0) continue;
          const float bias = read_bias(p.dense.values,
                                       n.of_rows.in_mask[row] + n.columns[own + i / 2 * 8 + i % 2] *
                                                                    p.dense.values.stride.feature);
          warp.score(r, i) += bias;
          if (bias == -infinity) visible ^= 1U << i;
        }
      }
      FOVEA_DEVICE_UNROLLED (i, Lanes::own_keys) {
        if ((visible >> i & 1) == 0) warp.score(r, i) = -infinity;
      }
      seen |= visible;
    }
    FOVEA_DEVICE_UNROLL
    for (int distance = 4; distance < 32; distance *= 2) seen |= exchange(seen, distance);
    if (Lanes::lane() < 4) n.seen[thread_index() >> 5][Lanes::lane()] = seen;
  }

  FOVEA_DEVICE static bool is_seen(int key) {
    Word seen = 0;
    FOVEA_DEVICE_UNROLLED (warp, Tiling::row_warps)
      seen |= notes().seen[key / Lanes::keys * Tiling::row_warps + warp][key % 8 / 2];
    return (seen >> (key % Lanes::keys / 8 * 2 + key % 2) & 1) != 0;
  }

  // The sums pass through shared memory, to merge the warps' keys and to write whole lines.
  FOVEA_DEVICE static void finish(const Call& call, Lanes& warp) {
    const Problem& p = call.p;
    Notes& n = notes();
    const auto sum_at = [](int part, int row, int feature) {
      return shared_at<float>(0) + (part * rows + row) * dim +
             (feature ^ (row & 7) * StatePiece::size);
    };
    wait_for_copies();  // the queries, if there was no tile
    barrier();
    const int own = Lanes::key_part();
    warp.store(
        [&](int row, float top, float sum) {
          n.states[own * rows + row] = {top, sum};
        },
        [&](int row, int feature, float x) { *sum_at(own, row, feature) = x; });
    barrier();
    constexpr int pieces = dim / StatePiece::size;
    const int feature = thread_index() % pieces * StatePiece::size;
    const Index count = min(rows, n.work.sequence.rows(p) - n.work.first_row);
    for (int row = thread_index() / pieces; row < count && feature < p.shape.value_dim;
         row += block_threads / pieces) {
      const StatePiece total = merge_parts(call, Tiling::key_warps, [&](int part) {
        StatePiece x{n.states[part * rows + row].max, n.states[part * rows + row].sum, {}};
        FOVEA_DEVICE_UNROLLED (j, StatePiece::size) x.values[j] = sum_at(part, row, feature)[j];
        return x;
      });
      const RowPlace at = place_of(p, row);
      if (!decodes || n.work.splits == 1) {
        write_piece(p, call.unit, at, feature, total);
      } else {
        const Index partial =
            (at.token - n.work.sequence.tokens.begin) * n.work.splits + n.work.split;
        partial_of(call, n.work.index, at.head, partial, feature) = total;
      }
    }
  }
};

}  // namespace fovea::detail::gpu
