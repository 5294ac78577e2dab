// Moves a block of one head between a tensor of any strides and scratch[token][feature].
#pragma once

#include "fovea/format/convert.hpp"
#include "fovea/isa/transpose.hpp"
#include "fovea/product/tensor_lines.hpp"

namespace fovea::detail::FOVEA_ABI {

struct Block {
  Index batch, head;
  Range tokens, features;

  FOVEA_INLINE char* in(const Tensor& t, Index token = 0, Index feature = 0) const {
    return address(t, batch, head, tokens.begin + token, features.begin + feature);
  }
};

// A feature-major block is transposed through a strip of so many tokens.
inline constexpr Index strip_tokens = 128;

FOVEA_INLINE bool transposes(const Tensor& t, const Block& b) {
  return is_feature_major(t) && b.tokens.size() >= max_lanes;
}

// Each line is followed by zeros up to its padded length.
template <class Isa>
FOVEA_NOINLINE void read_block(const Tensor& t, const Block& b, float* to, Index pitch) {
  const ReadLines read = reader_for<Isa, as_output>(t.dtype);
  const Index tokens = b.tokens.size(), features = b.features.size();
  if (!transposes(t, b)) {
    read({b.in(t), tokens, bytes_of(t.dtype, t.stride.token), features, t.stride.feature}, to,
         pitch);
    for (Index i = 0; features % max_lanes != 0 && i < tokens; ++i)
      fill_zero(to + i * pitch + features, padded(features) - features);
    return;
  }
  alignas(cache_line) float strip[max_lanes * strip_tokens];
  for (Index feature = 0; feature < features; feature += max_lanes) {
    for (Index token = 0; token < tokens; token += strip_tokens) {
      const Index lines = min(features - feature, max_lanes),
                  length = min(tokens - token, strip_tokens);
      if (lines < max_lanes) fill_zero(strip, max_lanes * strip_tokens);
      read({b.in(t, token, feature), lines, bytes_of(t.dtype, t.stride.feature), length, 1}, strip,
           strip_tokens);
      transpose_lines<Isa>(strip, strip_tokens, max_lanes, length, to + token * pitch + feature,
                           pitch);
    }
  }
}

// Of at most max_head_dim features. `from` has room for its tokens to be padded.
template <class Isa>
FOVEA_NOINLINE void write_block(const float* from, Index pitch, const Tensor& t, const Block& b) {
  const Index tokens = b.tokens.size(), features = b.features.size();
  if (!transposes(t, b)) {
    write_lines<Isa>(
        from, pitch, t.dtype,
        {b.in(t), tokens, bytes_of(t.dtype, t.stride.token), features, t.stride.feature});
    return;
  }
  alignas(cache_line) float strip[max_lanes * strip_tokens];
  for (Index feature = 0; feature < features; feature += max_lanes) {
    for (Index token = 0; token < tokens; token += strip_tokens) {
      const Index lines = min(features - feature, max_lanes),
                  length = min(tokens - token, strip_tokens);
      transpose_lines<Isa>(from + token * pitch + feature, pitch, length, lines, strip,
                           strip_tokens);
      write_lines<Isa>(
          strip, strip_tokens, t.dtype,
          {b.in(t, token, feature), lines, bytes_of(t.dtype, t.stride.feature), length, 1});
    }
  }
}

inline void queue_block(PrefetchStream& ahead, const Tensor& t, const Block& b) {
  if (!t.given || b.tokens.empty()) return;
  const auto bytes = [&](Index values) { return bytes_of(t.dtype, values); };
  if (t.stride.feature == 1) {
    ahead.add(b.in(t), bytes(b.features.size()), bytes(t.stride.token), b.tokens.size());
  } else if (t.stride.token == 1) {
    ahead.add(b.in(t), bytes(b.tokens.size()), bytes(t.stride.feature), b.features.size());
  }
}

}  // namespace fovea::detail::FOVEA_ABI
