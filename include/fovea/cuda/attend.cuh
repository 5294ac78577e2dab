// The attention kernel. A block takes some rows (token, head of the group) of one KV head, and one
// split of their keys. Flash and Decode are two tilings of it.
//
// K and V have one buffer each, and each is being copied while the other is multiplied.
#pragma once

#include "fovea/cuda/warp.cuh"

namespace fovea::detail::gpu {

template <class T, class Tiling>
class Attend {
  static constexpr int rows = Tiling::rows;
  static constexpr int keys = Tiling::keys;
  static constexpr int dim = Tiling::dim;
  static constexpr int tiles_at_once = 128;  // that are classified
  using Lanes = Warp<T, Tiling>;

  struct Row {
    VisibleRange visible;
    Index in_mask;
  };

  struct RowState {
    float max, sum;
  };

  // What the threads would otherwise hold in registers through the loop.
  struct Notes {
    Index batch, kv_head, first_row;
    Range parts[2];  // the keys to visit
    int tiles;
    Index first_key;                   // of the tiles in hand
    Index columns[keys];               // of the tile's keys in the dense mask, in elements
    Word seen[block_threads / 32][4];  // by warp and lane % 4: bit i is whether any row sees key i
    std::uint8_t contents[tiles_at_once];
    union {
      Row of_row[rows];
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
    start(call);
    Lanes warp;
    while (classify_next(opaque(&call))) attend_tiles(call, warp);
    finish(call, warp);
  }

 private:
  FOVEA_DEVICE static Notes& notes() { return *shared_at<Notes>(notes_start); }
  FOVEA_DEVICE static Tile<rows, dim> q_tile() { return {0}; }
  FOVEA_DEVICE static CacheTile<keys, dim> k_tile() { return {k_start}; }
  FOVEA_DEVICE static CacheTile<keys, dim> v_tile() { return {v_start}; }
  FOVEA_DEVICE static int split(const Call& call) {
    return static_cast<int>(block_index() % call.splits);
  }

  // Spare rows repeat the last one.
  FOVEA_DEVICE static RowPlace place_of(const Problem& p, int row) {
    const Notes& n = notes();
    const Index index = min(n.first_row + row, p.q.values.extent.token * p.group - 1);
    return {n.batch, n.kv_head * p.group + index % p.group, index / p.group};
  }

  FOVEA_DEVICE static Queries queries(const Problem& p) {
    const Index head = notes().kv_head * p.group;
    return {notes().batch,
            {head, head + p.group},
            {place_of(p, 0).token, place_of(p, rows - 1).token + 1}};
  }

  FOVEA_DEVICE static void start(const Call& call) {
    const Problem& p = call.p;
    Notes& n = notes();
    if (thread_index() == 0) {
      const Index heads = block_index() / call.splits;
      const Index blocks = heads / p.shape.kv_heads;
      n.batch = blocks / call.row_blocks;
      n.kv_head = heads % p.shape.kv_heads;
      // Later rows go first: under a causal mask they cost the most.
      n.first_row = (call.row_blocks - 1 - blocks % call.row_blocks) * rows;
      const Lengths lengths(call, n.batch);
      const Range tokens = queries(p).tokens;
      VisibleRange any = lengths.visible(tokens.end - 1);
      any.window.begin = lengths.visible(tokens.begin).window.begin;
      if (p.visit_hidden) any = lengths.stored();
      const Range own = split_of(call, lengths, split(call));
      const Index pinned = round_up(any.pinned, keys);
      const Index begin = any.window.empty() ? any.window.end : round_down(any.window.begin, keys);
      n.parts[0] = intersect({0, any.pinned}, own);
      n.parts[1] = intersect({max(begin, pinned), any.window.end}, own);
    }
    barrier();
    if (thread_index() < rows) {
      const RowPlace row = place_of(p, thread_index());
      n.of_row[thread_index()] = {Lengths(call, row.batch).visible(row.token),
                                  offset_of(p.dense.values, row.batch, row.head, row.token)};
    }
    const Tensor& q = p.q.values;
    q_tile().gather(call.q.whole_chunks, q.data, [&](int row, int feature) -> const Half* {
      if (feature >= q.extent.feature) return nullptr;
      const RowPlace at = place_of(p, row);
      return reinterpret_cast<const Half*>(q.data) + offset_of(q, at.batch, at.head, at.token) +
             feature * q.stride.feature;
    });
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
    classify_tiles<keys>(call, queries(call.p), left.begin, count, n.contents);
    barrier();
    return true;
  }

  FOVEA_DEVICE static Index first_key(int tile) { return notes().first_key + tile * keys; }

  // Starts to copy K of the first tile from `tile` on that shows a key, and returns which that is.
  FOVEA_DEVICE static int begin_tile(const Call& call, int tile) {
    const Problem& p = call.p;
    Notes& n = notes();
    while (tile < n.tiles && (n.contents[tile] & shows) == 0) ++tile;
    if (tile == n.tiles) return tile;
    k_tile().load(p, p.k.values, call.k, n.batch, n.kv_head, first_key(tile));
    if (p.dense.values.given && (n.contents[tile] & alters) != 0 && thread_index() < keys) {
      n.columns[thread_index()] =
          slot_of(p, first_key(tile) + thread_index()) * p.dense.values.stride.feature;
    }
    return tile;
  }

  FOVEA_DEVICE static void attend_tiles(const Call& call, Lanes& warp) {
    const Problem& p = call.p;
    for (int tile = begin_tile(call, 0); tile < notes().tiles;) {
      wait_for_copies();
      barrier();
      v_tile().load(p, p.v.values, call.v, notes().batch, notes().kv_head, first_key(tile));
      if (call.k.feature_major) {
        warp.template multiply_keys<true>(q_tile(), k_tile().by_feature());
      } else {
        warp.template multiply_keys<false>(q_tile(), k_tile().by_key());
      }
      if (call.transforms_scores) scale_and_cap(call, warp);
      const bool partial = (notes().contents[tile] & alters) != 0;
      if (partial) apply_masks(p, warp, first_key(tile));
      warp.soften(call.unit * log2_e);

      wait_for_copies();
      barrier();
      tile = begin_tile(call, tile + 1);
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
    warp.for_each_score([&](int r, int i) { warp.score(r, i) *= p.scale; });
    if (p.softcap == 0) return;
    warp.for_each_score([&](int r, int i) {
      warp.score(r, i) = p.softcap * tanhf(warp.score(r, i) * call.inverse_softcap);
    });
  }

  // Hides by selection: a hidden key's score may be NaN.
  FOVEA_DEVICE static void apply_masks(const Problem& p, Lanes& warp, Index first) {
    Notes& n = notes();
    const auto in_tile = [&](Index key) { return static_cast<int>(clamp(key - first, 0, keys)); };
    Word seen = 0;
    FOVEA_DEVICE_UNROLL
    for (int r = 0; r < Lanes::own_rows; ++r) {
      const Row& row = n.of_row[opaque(Lanes::row_of(r))];
      const int own = opaque(Lanes::key_of(0));
      const int pinned = in_tile(row.visible.pinned) - own;
      const int begin = in_tile(row.visible.window.begin) - own;
      const int end = in_tile(row.visible.window.end) - own;
      Word visible = 0;
      FOVEA_DEVICE_UNROLL
      for (int i = 0; i < Lanes::own_keys; ++i) {
        const int key = i / 2 * 8 + i % 2;
        if (key < pinned || (key >= begin && key < end)) visible |= 1U << i;
      }
      if (p.dense.values.given) {
        FOVEA_DEVICE_UNROLL
        for (int i = 0; i < Lanes::own_keys; ++i) {
          if ((visible >> i & 1) == 0) continue;
          const float bias =
              read_bias(p.dense.values, row.in_mask + n.columns[own + i / 2 * 8 + i % 2]);
          warp.score(r, i) += bias;
          if (bias == -infinity) visible ^= 1U << i;
        }
      }
      FOVEA_DEVICE_UNROLL
      for (int i = 0; i < Lanes::own_keys; ++i) {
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
    FOVEA_DEVICE_UNROLL
    for (int warp = 0; warp < Tiling::row_warps; ++warp)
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
    const Index count = min(rows, p.q.values.extent.token * p.group - n.first_row);
    for (int row = thread_index() / pieces; row < count && feature < p.shape.value_dim;
         row += block_threads / pieces) {
      const StatePiece total = merge_parts(call, Tiling::key_warps, [&](int part) {
        StatePiece x{n.states[part * rows + row].max, n.states[part * rows + row].sum, {}};
        FOVEA_DEVICE_UNROLL
        for (int j = 0; j < StatePiece::size; ++j) x.values[j] = sum_at(part, row, feature)[j];
        return x;
      });
      if (call.splits == 1) {
        write_piece(p, call.unit, place_of(p, row), feature, total);
      } else {
        partial_of(call, place_of(p, row), split(call), feature) = total;
      }
    }
  }
};

}  // namespace fovea::detail::gpu
