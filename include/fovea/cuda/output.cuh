// Softmax states to output: merging the parts of a row, adding its sink, and writing it.
#pragma once

#include "fovea/cuda/sequence.cuh"

namespace fovea::detail::gpu {

inline constexpr float log2_e = 1.44269504F;
// Sums of bf16 values are kept this many times too small.
inline constexpr float bf16_headroom = 0x1p32F;

struct RowPlace {
  Index batch, head, token;
};

// Eight features of one row's state, with the maximum in the call's units.
struct StatePiece {
  static constexpr int size = 8;

  float max, sum, values[size];
};

// Folds `count` states in order. part(i) gives each.
template <class Part>
FOVEA_DEVICE StatePiece merge_parts(const Call& call, int count, const Part& part) {
  StatePiece total = part(0);
  for (int i = 1; i < count; ++i) {
    const StatePiece next = part(i);
    const float top = fmaxf(total.max, next.max);
    const float a = power_of_two((total.max - shift_for(top)) * (call.unit * log2_e));
    const float b = power_of_two((next.max - shift_for(top)) * (call.unit * log2_e));
    total.max = top;
    total.sum = fmaf(total.sum, a, next.sum * b);
    FOVEA_DEVICE_UNROLLED (j, StatePiece::size)
      total.values[j] = fmaf(total.values[j], a, next.values[j] * b);
  }
  return total;
}

FOVEA_DEVICE void write_piece(const Problem& p, float unit, const RowPlace& row, int feature,
                              StatePiece x) {
  float top = x.max * unit;
  float kept = 1;
  float sum = x.sum;
  if (p.sinks.given()) {
    const float sink = p.sinks[row.head];
    const float shift = shift_for(fmaxf(top, sink));
    kept = expf(top - shift);
    sum = fmaf(sum, kept, expf(sink - shift));
    top = shift;
  }
  if (p.lse.given && feature == 0)
    write_float(p.lse, offset_of(p.lse, row.batch, row.head, row.token),
                sum == 0 ? -infinity : top + logf(sum));
  // By selection: an empty row may have picked up a NaN from a value that another row sees.
  const float factor = kept / sum * (p.v.values.dtype == DType::bf16 ? bf16_headroom : 1);
  FOVEA_DEVICE_UNROLL
  for (float& value : x.values) value = x.sum == 0 ? 0 : value * factor;

  const Tensor& out = p.out;
  const Index first = offset_of(out, row.batch, row.head, row.token) + feature * out.stride.feature;
  const Index left = out.extent.feature - feature;
  char* const to = out.data + 2 * first;
  if (out.dtype != DType::f32 && out.stride.feature == 1 && left >= StatePiece::size &&
      reinterpret_cast<std::uintptr_t>(to) % 16 == 0) {
    Chunk chunk;
    FOVEA_DEVICE_UNROLLED (j, 4)
      chunk.words[j] = narrow_to(out.dtype, x.values[2 * j], x.values[2 * j + 1]);
    *reinterpret_cast<Chunk*>(to) = chunk;
    return;
  }
  FOVEA_DEVICE_UNROLLED (j, StatePiece::size) {
    if (j < left) write_float(out, first + j * out.stride.feature, x.values[j]);
  }
}

FOVEA_SHARED Index pieces_per_row(const Problem& p) {
  return ceil_div(p.shape.value_dim, StatePiece::size);
}

// A piece in the workspace. `partial` counts a sequence's tokens, and within each its splits.
FOVEA_DEVICE StatePiece& partial_of(const Call& call, Index sequence, Index head, Index partial,
                                    int feature) {
  const Index index = (sequence * call.p.shape.q_heads + head) * call.partials_each + partial;
  return static_cast<StatePiece*>(
      call.partials)[index * pieces_per_row(call.p) + feature / StatePiece::size];
}

// Each thread merges one piece of one head of a sequence. One with a single split has no partials.
struct MergeSplits {
  static constexpr int resident_blocks = 4;

  FOVEA_DEVICE static void run(const Call& call) {
    const Problem& p = call.p;
    const Index index = block_index() * block_threads + thread_index();
    const int feature = static_cast<int>(index % pieces_per_row(p)) * StatePiece::size;
    const Index head = index / pieces_per_row(p) % p.shape.q_heads;
    const Index sequence = index / pieces_per_row(p) / p.shape.q_heads;
    if (sequence >= p.sequences) return;
    const Sequence s = Sequence::at(call, sequence);
    const int splits = Splits(call, s).count;
    if (splits == 1 || s.rows(p) > call.decode_rows) return;
    for (Index i = 0; i < s.tokens.size(); ++i) {
      const auto part = [&](int split) {
        return partial_of(call, sequence, head, i * splits + split, feature);
      };
      write_piece(p, call.unit, {s.q_batch, head, s.tokens.begin + i}, feature,
                  merge_parts(call, splits, part));
    }
  }
};

}  // namespace fovea::detail::gpu
