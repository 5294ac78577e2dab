// Where the tokens of a tensor lie, for reading them in place and for the prefetcher.
#pragma once

#include "fovea/cache/slot_map.hpp"
#include "fovea/product/prefetch.hpp"

namespace fovea::detail::FOVEA_ABI {

// Where a tensor lies, in bytes. Its lines are tokens, or if it is feature-major features.
struct TensorLines {
  FOVEA_NOINLINE explicit TensorLines(const Tensor& t)
      : data(t.data),
        stride{bytes_of(t.dtype, t.stride.batch), bytes_of(t.dtype, t.stride.head),
               bytes_of(t.dtype, t.stride.token), bytes_of(t.dtype, t.stride.feature)},
        row_bytes(t.stride.feature == 1 ? bytes_of(t.dtype, t.extent.feature) : -1),
        by_feature(is_feature_major(t)) {}

  FOVEA_INLINE const char* at(const Run& run, Index head) const {
    return data + run.page * stride.batch + run.slot * stride.token + head * stride.head;
  }

  // Queues a run of tokens in the order of their addresses. Only lines may lack some `features`.
  FOVEA_INLINE void queue(PrefetchStream& ahead, const Run& run, const Range& heads,
                          const Range& features = {}) const {
    const char* const first = at(run, heads.begin);
    if (stride.head == row_bytes)
      return ahead.add(first, heads.size() * row_bytes, stride.token, run.count);
    if (stride.token == row_bytes)
      return ahead.add(first, run.count * row_bytes, stride.head, heads.size());
    for (Index head = heads.begin; head < heads.end; ++head) {
      if (by_feature)
        ahead.add(at(run, head) + features.begin * stride.feature, run.count * stride.token,
                  stride.feature, features.size());
      if (row_bytes > 0) ahead.add(at(run, head), row_bytes, stride.token, run.count);
    }
  }

  const char* data;
  Axes stride;
  Index row_bytes;  // negative unless a token's features are neighbours
  bool by_feature;
};

}  // namespace fovea::detail::FOVEA_ABI
