// The positions of the highest scores, in a time that is linear whatever they are.
#pragma once

#include "fovea/isa/rows.hpp"
#include "fovea/tensor/index_row.hpp"

namespace fovea::detail::FOVEA_ABI {

// A rank is an unsigned integer that orders as its score does, with the two zeros equal and a NaN
// highest, so that it is not lost. Ranks travel in floats' bits, since those are the ISA's vectors.
// This turns scores into ranks, and fills their last vector up with 0.
template <class Isa>
void to_ranks(float* x, Index count) {
  const auto rank = [](auto bits) FOVEA_LAMBDA {
    const auto size = bits & 0x7fffffffU, negative = 0U - (bits >> 31);
    return (0x80000000U + ((size ^ negative) - negative)) | (0U - ((0x7f800000U - size) >> 31));
  };
  for (Index i = 0; i < count; i += Isa::lanes)
    Isa::store(x + i, Isa::on_bits(rank, Isa::load(x + i)));
  fill_row<Isa>(x + count, max_lanes, 0);
}

inline constexpr std::uint32_t lowest_rank = 0x00800000U, highest_finite_rank = 0xff7fffffU;

FOVEA_INLINE float score_of(std::uint32_t rank) {
  return bit_cast<float>(rank >= 0x80000000U ? rank - 0x80000000U : 0U - rank);
}

template <class Isa>
Index count_above(std::uint32_t rank, const float* ranks, Index count) {
  const auto add = [rank](auto n, auto x) FOVEA_LAMBDA { return x > rank ? n + 1 : n; };
  VecOf<Isa> counts = Isa::splat(0);
  FOVEA_UNROLL_BY(4)
  for (Index i = 0; i < count; i += Isa::lanes)
    counts = Isa::on_bits(add, counts, Isa::load(ranks + i));
  Index total = 0;
  for (const float lane : lanes_of<Isa>(counts).at) total += bit_cast<std::uint32_t>(lane);
  return total;
}

// The top k are all of a higher rank, and the first `ties` of this one.
struct Threshold {
  std::uint32_t rank;
  Index ties;
};

// By bisection. `k` is from 1 to `count`.
template <class Isa>
Threshold threshold_of(const float* ranks, Index count, Index k) {
  Threshold high{~0U, k};
  for (std::uint32_t step = 1U << 31; step != 0 && high.ties != 0; step >>= 1) {
    const Index above = count_above<Isa>(high.rank - step, ranks, count);
    if (above <= k) high = {high.rank - step, k - above};
  }
  return high;
}

// A bit for each of 64 scores that is not below `least`.
template <class Isa>
FOVEA_INLINE std::uint64_t bits_from(float least, const float* scores) {
  static constexpr float powers[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                     256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  const Lanes sums(reduce_each<Add>(Vectors<Isa, 64 / Isa::lanes>::of([&](int i) FOVEA_LAMBDA {
    return Isa::if_less(Isa::load(scores + i * Isa::lanes), Isa::splat(least), Isa::splat(0),
                        Isa::load(powers));
  })));
  std::uint64_t bits = 0;
  FOVEA_UNROLLED (i, 64 / Isa::lanes)
    bits |= std::uint64_t{static_cast<std::uint32_t>(sums.at[i])} << i * Isa::lanes;
  return bits;
}

// Lists the positions whose rank is at least `least`, and then up to eight of no use. A relu makes
// many ties, but once k are listed no later one can be chosen.
template <class Isa>
Index list_from(std::uint32_t least, const float* scores, Index count, Index k,
                std::uint32_t* positions) {
  Index listed = 0;
  for (Index first = 0; first < count; first += 64) {
    FOVEA_UNROLLED (i, 4) __builtin_prefetch(scores + min(first + 1024, count) + 16 * i);
    std::uint64_t bits = bits_from<Isa>(score_of(listed < k ? least : least + 1), scores + first);
    bits &= ~std::uint64_t{0} >> max(first + 64 - count, 0);
    std::uint32_t* to = positions + listed;
    listed += __builtin_popcountll(bits);
    do {  // eight at a time: a branch for each would be mispredicted
      FOVEA_UNROLLED (i, 8) {
        *to++ = static_cast<std::uint32_t>(first + __builtin_ctzll(bits | 1ULL << 63));
        bits &= bits - 1;
      }
    } while (bits != 0);
  }
  return listed;
}

// A rank that is probably a little under the top k, from a sample. So few have to be ranked.
template <class Isa>
std::uint32_t estimate_least(const float* scores, Index count, Index k, float* ranks) {
  constexpr Index samples = 512;
  const Index wanted = samples * k / count * 5 / 4 + 12;
  if (count < 4 * samples || wanted >= samples) return lowest_rank;
  for (Index i = 0; i < samples; ++i) ranks[i] = scores[i * count / samples];
  to_ranks<Isa>(ranks, samples);
  return static_cast<std::uint32_t>(
      min(threshold_of<Isa>(ranks, samples, wanted).rank, highest_finite_rank));
}

// In the order of their positions, and then -1 if there are too few. Ties go to the lower position.
// The scores are not read if every key is chosen. All three arrays have room for 64 more.
template <class Isa>
void write_top_k(const float* scores, Index count, const IndexRow to, std::uint32_t* positions,
                 float* ranks) {
  for (Index i = 0; count <= to.size && i < to.size; ++i) to.set(i, i < count ? i : -1);
  if (count <= to.size) return;
  Index listed = 0;
  for (auto least = estimate_least<Isa>(scores, count, to.size, ranks); listed < to.size;
       least = lowest_rank)
    listed = list_from<Isa>(least, scores, count, to.size, positions);
  for (Index i = 0; i < listed; ++i) ranks[i] = scores[positions[i]];
  to_ranks<Isa>(ranks, listed);
  Threshold least = threshold_of<Isa>(ranks, listed, to.size);
  for (Index written = 0; written < to.size; ++positions, ++ranks) {
    to.set(written, *positions);  // and overwritten unless it is kept, again to spare a branch
    const Index rank = bit_cast<std::uint32_t>(*ranks);
    written += rank + (least.ties > 0 ? 1 : 0) > least.rank ? 1 : 0;
    least.ties -= rank == least.rank ? 1 : 0;
  }
}

}  // namespace fovea::detail::FOVEA_ABI
