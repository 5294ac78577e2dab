// The positions of the highest scores, by a radix select: its time is linear whatever they are.
#pragma once

#include "fovea/tensor/index_row.hpp"

namespace fovea::detail::FOVEA_ABI {

// Orders as the scores do, with the two zeros equal. A NaN comes first, so that it is not lost.
FOVEA_INLINE std::uint32_t rank_of(float score) {
  const auto bits = bit_cast<std::uint32_t>(score);
  const std::uint32_t size = bits & 0x7fffffffU, negative = 0U - (bits >> 31);
  return size > 0x7f800000U ? ~0U : 0x80000000U + ((size ^ negative) - negative);
}

// The top k are all of a higher rank, and the first `ties` of this one.
struct Threshold {
  std::uint32_t rank;
  Index ties;
};

// `k` is from 1 to `count`. `candidates` has room for `count` ranks.
inline Threshold threshold_of(const float* scores, Index count, Index k,
                              std::uint32_t* candidates) {
  for (Index i = 0; i < count; ++i) candidates[i] = rank_of(scores[i]);
  constexpr std::uint32_t digits = 2048;
  constexpr int shifts[] = {21, 10, 0};
  for (const int shift : shifts) {
    const auto digit_of = [&](Index i)
                              FOVEA_LAMBDA { return candidates[i] >> shift & (digits - 1); };
    Index counts[digits] = {};
    for (Index i = 0; i < count; ++i) ++counts[digit_of(i)];
    std::uint32_t digit = digits - 1;
    for (; counts[digit] < k; --digit) k -= counts[digit];
    Index kept = 0;
    for (Index i = 0; i < count; ++i) {
      const bool keeps = digit_of(i) == digit;
      candidates[kept] = candidates[i];
      kept += keeps ? 1 : 0;
    }
    count = kept;
  }
  return {*candidates, k};
}

// In the order of their positions, and then -1 if there are too few. Ties go to the lower position.
inline void write_top_k(const float* scores, Index count, const IndexRow to, std::uint32_t* spare) {
  const Index k = min(to.size, count);
  Threshold least = k > 0 ? threshold_of(scores, count, k, spare) : Threshold{};
  for (Index i = 0, written = 0; written < k; ++i) {
    const std::uint32_t rank = rank_of(scores[i]);
    to.set(written, i);  // and overwritten unless it is kept: a branch would be mispredicted
    written += rank > least.rank ? 1 : 0;
    if (rank == least.rank && least.ties-- > 0) ++written;
  }
  for (Index i = k; i < to.size; ++i) to.set(i, -1);
}

}  // namespace fovea::detail::FOVEA_ABI
