// What each block of threads does. The host sizes the grid without knowing any length, so a block
// may find that it has nothing to do.
#pragma once

#include "fovea/cuda/sequence.cuh"

namespace fovea::detail::gpu {

// Some rows of one KV head, and one split of their keys.
struct Work {
  Sequence sequence;
  Index index;  // of the sequence
  Index kv_head, first_row;
  int split, splits;
};

// A ragged sequence's row blocks start here. The spare block that each has takes its odd rows.
FOVEA_SHARED Index first_row_block(Index sequence, Index first_token, Index group, Index rows) {
  return first_token * group / rows + sequence;
}

// Both return the keys to visit. If there is no work, it has no splits.
template <int Rows>
FOVEA_DEVICE Range find_flash_work(const Call& call, Work& work) {
  const Problem& p = call.p;
  Index block = block_index() / p.shape.kv_heads;
  work.kv_head = block_index() % p.shape.kv_heads;
  if (p.q_offsets.given()) {
    const auto start = [&](Index i) {
      return first_row_block(i, clamp(p.q_offsets[i], 0, p.q.values.extent.token), p.group, Rows);
    };
    work.index = last_from(p.sequences, block, start);
    block -= start(work.index);
  } else {
    work.index = block / call.row_blocks;
    block %= call.row_blocks;
  }
  work.sequence = Sequence::at(call, work.index);
  const Index rows = work.sequence.rows(p);
  // Later rows go first: under a causal mask they cost the most.
  work.first_row = (ceil_div(rows, Rows) - 1 - block) * Rows;
  work.split = 0;
  work.splits = block >= 0 && work.first_row >= 0 && rows > call.decode_rows ? 1 : 0;
  return {0, work.sequence.kv_len};
}

// The blocks of a sequence and KV head take its row blocks and splits in turn, one in each round.
template <int Rows>
FOVEA_DEVICE Range find_decode_work(const Call& call, Index round, Work& work) {
  const Problem& p = call.p;
  const Index heads = block_index() / call.slots;
  work.index = heads / p.shape.kv_heads;
  work.kv_head = heads % p.shape.kv_heads;
  work.sequence = Sequence::at(call, work.index);
  const Splits splits(call, work.sequence);
  const Index item = block_index() % call.slots + round * call.slots;
  const Index rows = work.sequence.rows(p);
  work.first_row = item / splits.count * Rows;
  work.split = static_cast<int>(item % splits.count);
  work.splits = work.first_row < rows && rows <= call.decode_rows ? splits.count : 0;
  return splits.keys_of(work.split);
}

}  // namespace fovea::detail::gpu
