// Which keys a block of queries sees: from the structured mask, and a dense mask or its block map.
#pragma once

#include "fovea/cuda/sequence.cuh"

namespace fovea::detail::gpu {

// The queries of one block of threads.
struct Queries {
  Index batch;
  Range heads, tokens;
};

FOVEA_DEVICE unsigned content_of_entry(const Tensor& mask, Index offset) {
  const float bias = read_bias(mask, offset);
  return (bias != -infinity ? shows : 0) | (bias != 0 ? alters : 0);
}

FOVEA_DEVICE unsigned any_in_warp(unsigned bits) {
  FOVEA_DEVICE_UNROLL
  for (int distance = 1; distance < 32; distance *= 2) bits |= exchange(bits, distance);
  return bits;
}

// Keeps to the one row that a broadcast axis has.
FOVEA_DEVICE Queries in_mask(const Axes& extent, const Queries& q) {
  return {extent.batch == 1 ? 0 : q.batch, extent.head == 1 ? Range{0, 1} : q.heads,
          extent.token == 1 ? Range{0, 1} : q.tokens};
}

FOVEA_DEVICE unsigned scan_column(const Tensor& mask, const Queries& queries, Index column) {
  const Queries q = in_mask(mask.extent, queries);
  unsigned content = 0;
  for (Index head = q.heads.begin; head < q.heads.end; ++head) {
    for (Index token = q.tokens.begin; token < q.tokens.end; ++token)
      content |= content_of_entry(
          mask, offset_of(mask, q.batch, head, token) + column * mask.stride.feature);
  }
  return content;
}

// The pre-pass: each warp fills one byte of the block map.
struct MapMask {
  static constexpr int resident_blocks = 4;

  static constexpr int per_block = block_threads / 32;

  FOVEA_DEVICE static void run(const Call& call) {
    const Tensor& mask = call.p.dense.values;
    const Axes& n = call.map_extent;
    const Index index = block_index() * per_block + thread_index() / 32;
    const Index column = index % n.feature * map_columns + thread_index() % 32;
    const Index token = index / n.feature % n.token * map_tokens;
    const Index plane = index / n.feature / n.token;
    const Queries q{plane / n.head,
                    {plane % n.head, plane % n.head + 1},
                    {token, min(token + map_tokens, mask.extent.token)}};
    const bool inside = q.batch < n.batch && column < mask.extent.feature;
    const unsigned content = any_in_warp(inside ? scan_column(mask, q, column) : 0);
    if (inside && thread_index() % 32 == 0) call.map[index] = static_cast<std::uint8_t>(content);
  }
};

FOVEA_DEVICE unsigned look_up(const Call& call, const Queries& queries, const Range& keys) {
  const Axes& n = call.map_extent;
  const Queries q = in_mask(call.p.dense.values.extent, queries);
  unsigned content = 0;
  for (Index key = keys.begin; key < keys.end;) {
    const Index column = column_of(call.p, key);
    for (Index head = q.heads.begin; head < q.heads.end; ++head) {
      for (Index row = q.tokens.begin / map_tokens; row * map_tokens < q.tokens.end; ++row)
        content |= call.map[((q.batch * n.head + head) * n.token + row) * n.feature +
                            column / map_columns];
    }
    const Index to_wrap =
        is_paged(call.p.addressing) ? map_columns : call.p.k.values.extent.token - column;
    key += min(map_columns - column % map_columns, to_wrap);
  }
  return content;
}

// Writes the content bits of `count` tiles of keys from `first`, each of which the structured mask
// may show. Without a map, this is the block's own pre-pass over its rows of the dense mask.
template <int Keys>
FOVEA_DEVICE void classify_tiles(const Call& call, const Sequence& s, const Queries& q, Index first,
                                 int count, std::uint8_t* contents) {
  const Problem& p = call.p;
  const VisibleRange earliest = s.visible(p, q.tokens.begin);
  const Index shared_begin = s.visible(p, q.tokens.end - 1).window.begin;
  const bool scans = p.dense.values.given && call.map == nullptr;
  const int team = scans ? 32 : 1;
  const int member = thread_index() % team;
  for (int tile = thread_index() / team; tile < count; tile += block_threads / team) {
    const Index begin = first + Index{tile} * Keys;
    const Range keys{begin, min(begin + Keys, s.kv_len)};
    unsigned content = p.dense.values.given ? 0 : shows;
    if (call.map != nullptr) content = look_up(call, q, keys);
    if (scans) {
      for (Index key = begin + member; key < keys.end; key += team)
        content |= scan_column(p.dense.values, q, column_of(p, key));
      content = any_in_warp(content);
    }
    const bool seen_by_all = begin + Keys <= earliest.pinned ||
                             (begin >= shared_begin && begin + Keys <= earliest.window.end);
    if (!seen_by_all) content |= alters;
    if (p.visit_hidden) content |= shows;
    if (member == 0) contents[tile] = static_cast<std::uint8_t>(content);
  }
}

}  // namespace fovea::detail::gpu
