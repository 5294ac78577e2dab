// A chunk of a few tokens of one head, with all that does not depend on the state.
//
// Let P(j, i) be the product of the decays of tokens j + 1 to i, for each feature. It is built by
// multiplying, so that no factor can overflow, as exp(-sum of logs) would.
#pragma once

#include "fovea/isa/math.hpp"
#include "fovea/linear/blocks.hpp"
#include "fovea/problem/linear_problem.hpp"

namespace fovea::detail::FOVEA_ABI {

inline constexpr int chunk_tokens = 8;

// Smaller sizes become 0: arithmetic on subnormal numbers is slow.
template <class Isa>
FOVEA_INLINE VecOf<Isa> flushed(VecOf<Isa> x, VecOf<Isa> least = Isa::splat(0x1p-100F)) {
  const VecOf<Isa> zero = Isa::splat(0);
  return Isa::if_less(Isa::max(zero - x, x), least, zero, x);
}

template <class Isa>
class Chunk {
 public:
  using Vec = VecOf<Isa>;

  Chunk(Arena& arena, Index key_dim, Index value_dim)
      : pitch(skewed(key_dim)),
        value_pitch(skewed(value_dim)),
        keys(arena.take<float>(chunk_tokens * pitch)),
        queries(arena.take<float>(chunk_tokens * pitch)),
        last_keys(arena.take<float>(chunk_tokens * pitch)),
        values(arena.take<float>(chunk_tokens * value_pitch)),
        kept(arena.take<float>(pitch)),
        change(arena.take<float>(pitch)),
        logs_(arena.take<float>(chunk_tokens * pitch)),
        decays_(arena.take<float>(3 * pitch)),
        dim_(padded(key_dim)) {}

  // For the queries of output head `reader`.
  FOVEA_NOINLINE void load(const LinearProblem& p, const StateTask& task, const Range& tokens,
                           Index reader) {
    const Index stale = max(count - tokens.size(), 0);
    count = tokens.size();
    const Range features{0, p.k.extent.feature};
    const auto read = [&](const Tensor& t, Index head, const Range& part, float* to,
                          Index to_pitch) {
      read_block<Isa>(t, {task.batch, head, tokens, part}, to, to_pitch);
    };
    read(p.k, head_of(p, p.k, task.head), features, keys, pitch);
    read(p.q, head_of(p, p.q, reader), features, queries, pitch);
    read(p.v, task.head, task.columns, values, value_pitch);
    const auto read_each = [&](const Tensor& t, float* to) {
      if (t.given)
        read_scalars<Isa>(t.dtype, address(t, task.batch, task.head, tokens.begin), t.stride.token,
                          count, to);
    };
    float head_logs[max_lanes] = {};
    const bool by_feature = p.log_decay.extent.feature > 1;
    by_feature ? read(p.log_decay, task.head, features, logs_, pitch)
               : read_each(p.log_decay, head_logs);
    read_each(p.beta, betas);
    fill_zero(keys + count * pitch, stale * pitch);
    fill_zero(queries + count * pitch, stale * pitch);
    scale_rows(p);
    by_feature ? decay_features() : decay_head(head_logs);
  }

  // Of `t`, for a head of the output or of the state.
  static Index head_of(const LinearProblem& p, const Tensor& t, Index head) {
    const Index heads = p.v.extent.head, own = t.extent.head;
    return own >= heads                       ? head
           : p.head_order == HeadOrder::tiled ? head % own
                                              : head / (heads / own);
  }

  Index count = chunk_tokens, pitch, value_pitch;
  float *keys, *queries;  // token i's times P(-1, i), with the scale; zeros after the last
  float* last_keys;       // token j's times P(j, last)
  float* values;
  // P(-1, last) = kept + change, where kept is 1 or 0. Rounded as one number, a decay near 1 would
  // be wrong by the same part in every chunk.
  float *kept, *change;
  float betas[max_lanes] = {};
  // The dots of token i's key and query with key j times P(j, i), for j up to i.
  float key_dots[chunk_tokens][chunk_tokens] = {}, query_dots[chunk_tokens][chunk_tokens] = {};

 private:
  static constexpr float least_decay = 0x1p-80F;

  FOVEA_INLINE static Vec decay_of(Vec log) {
    const Vec most = Isa::splat(80);
    return flushed<Isa>(Isa::if_less(most, log, Isa::splat(infinity), InlineMath<Isa>::exp(log)),
                        Isa::splat(least_decay));
  }

  FOVEA_INLINE void scale_rows(const LinearProblem& p) const {
    float factors[chunk_tokens][2];
    for (Index i = 0; i < count; ++i) {
      factors[i][0] = 1, factors[i][1] = p.scale;
      if (!p.normalize_qk) continue;
      auto sums = Vectors<Isa, 2>::filled(0);
      for (Index d = i * pitch; d < i * pitch + dim_; d += Isa::lanes) {
        sums[0] = Isa::fma(Isa::load(keys + d), Isa::load(keys + d), sums[0]);
        sums[1] = Isa::fma(Isa::load(queries + d), Isa::load(queries + d), sums[1]);
      }
      const Lanes squares(reduce_each<Add>(sums));
      FOVEA_UNROLLED (j, 2) factors[i][j] /= __builtin_sqrtf(squares.at[j] + 1e-6F);
    }
    for (Index i = 0; i < count; ++i) {
      if (p.normalize_qk) scale_row<Isa>(keys + i * pitch, dim_, factors[i][0]);
      scale_row<Isa>(queries + i * pitch, dim_, factors[i][1]);
    }
  }

  // Token i's dots with the four rows from `first` on, each read as other(its index, feature).
  template <class Other>
  FOVEA_INLINE void take_dots(Index i, Index first, const Other& other) {
    const float *const k = keys + i * pitch, *const q = queries + i * pitch;
    auto sums = Vectors<Isa, 8>::filled(0);
    for (Index d = 0, dim = dim_; d < dim; d += Isa::lanes) {
      const Vec key = Isa::load(k + d), query = Isa::load(q + d);
      FOVEA_UNROLLED (j, 4) {
        const Vec x = other(first + j, d);
        sums[j] = Isa::fma(x, key, sums[j]), sums[4 + j] = Isa::fma(x, query, sums[4 + j]);
      }
    }
    const Lanes dots(reduce_each<Add>(sums));
    copy_bytes(key_dots[i] + first, dots.at, 16);
    copy_bytes(query_dots[i] + first, dots.at + 4, 16);
  }

  // One decay for all the features comes out of the dots.
  FOVEA_INLINE void decay_head(const float* logs) {
    float decays[max_lanes], since[chunk_tokens], before[chunk_tokens], all = 1, log = 0;
    for (Index i = 0; i < count; i += Isa::lanes)
      Isa::store(decays + i, decay_of(Isa::load(logs + i)));
    for (Index i = 0; i < count; ++i) {
      for (Index first = 0; first <= i; first += 4)
        take_dots(i, first,
                  [&](Index j, Index d) FOVEA_LAMBDA { return Isa::load(keys + j * pitch + d); });
    }
    for (Index i = 0; i < count; ++i) {
      const auto decayed = [&](float x) { return x * decays[i] < least_decay ? 0 : x * decays[i]; };
      before[i] = all = decayed(all), since[i] = 1, log += logs[i];
      for (Index j = 0; j < i; ++j)
        since[j] = decayed(since[j]), key_dots[i][j] *= since[j], query_dots[i][j] *= since[j];
    }
    // Copies that the stores cannot alias.
    float *const k = keys, *const q = queries, *const last = last_keys;
    for (Index i = 0, step = pitch, dim = dim_, end = count; i < end; ++i) {
      const Vec early = Isa::splat(before[i]), late = Isa::splat(since[i]);
      for (Index d = i * step; d < i * step + dim; d += Isa::lanes) {
        const Vec key = Isa::load(k + d);
        Isa::store(last + d, key * late), Isa::store(k + d, key * early);
        Isa::store(q + d, Isa::load(q + d) * early);
      }
    }
    for (Index d = 0; d < dim_; d += Isa::lanes) split_decay(Isa::splat(log), Isa::splat(all), d);
  }

  // The first row of `logs_` becomes their sum, and that of `decays_` their product.
  FOVEA_INLINE void decay_features() {
    float *const last = last_keys, *const all = decays_, *const own = decays_ + pitch,
                 *const logs = logs_;
    const Index dim = dim_, step = pitch;  // copies that the stores cannot alias
    fill_zero(last, round_up(count, 4) * step);
    fill_row<Isa>(all, dim, 1);
    for (Index i = 0; i < count; ++i) {
      float *const k = keys + i * step, *const q = queries + i * step;
      for (Index d = 0; d < dim; d += Isa::lanes) {
        const Vec log = Isa::load(logs + i * step + d);
        const Vec decay = decay_of(log);
        Isa::store(own + d, decay);
        // Whatever is less would be subnormal, or nearly, after this decay.
        Isa::store(own + step + d,
                   Isa::splat(0x1p-110F) / Isa::max(Isa::splat(least_decay), decay));
        if (i > 0) Isa::store(logs + d, Isa::load(logs + d) + log);
      }
      for (Index first = 0; first < i; first += 4) {
        take_dots(i, first, [=](Index j, Index d) FOVEA_LAMBDA {
          const Vec kept_key =
              flushed<Isa>(Isa::load(last + j * step + d), Isa::load(own + step + d));
          const Vec other = Isa::opaque(kept_key * Isa::load(own + d));
          Isa::store(last + j * step + d, other);
          return other;
        });
      }
      Vec dot = Isa::splat(0);
      for (Index d = 0; d < dim; d += Isa::lanes) {
        const Vec earlier = flushed<Isa>(Isa::load(all + d), Isa::load(own + step + d));
        const Vec decay = flushed<Isa>(earlier * Isa::load(own + d), Isa::splat(least_decay));
        const Vec key = Isa::load(k + d), query = Isa::load(q + d);
        dot = Isa::fma(key, query, dot);
        Isa::store(all + d, decay), Isa::store(last + i * step + d, key);
        Isa::store(k + d, key * decay), Isa::store(q + d, query * decay);
      }
      query_dots[i][i] = reduce<Isa, Add>(dot);
    }
    for (Index d = 0; d < dim; d += Isa::lanes)
      split_decay(Isa::load(logs + d), Isa::load(all + d), d);
  }

  FOVEA_INLINE void split_decay(Vec log, Vec decay, Index d) const {
    Vec series = Isa::splat(1.0F / 5040);  // of exp(log) - 1
    constexpr float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1};
    FOVEA_UNROLL
    for (const float term : terms) series = Isa::fma(series, log, Isa::splat(term));
    const Vec size = Isa::max(Isa::splat(0) - log, log), near = Isa::splat(0.25F);
    Isa::store(kept + d, Isa::if_less(size, near, Isa::splat(1), Isa::splat(0)));
    Isa::store(change + d, Isa::if_less(size, near, series * log, decay));
  }

  float *logs_, *decays_;
  Index dim_;  // padded
};

}  // namespace fovea::detail::FOVEA_ABI
