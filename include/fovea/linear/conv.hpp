// The causal convolution:
//
//   out[t] = bias + the sum over taps i of weights[i] * x[t - (last - i) * dilation]
//
// Channels lie in the lanes. A tile of tokens is read into scratch, below the earlier ones.
#pragma once

#include "fovea/isa/math.hpp"
#include "fovea/linear/blocks.hpp"
#include "fovea/run/job.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
class ConvKernel {
 public:
  static Index worker_bytes(const ConvProblem& p) { return ConvKernel(p, nullptr).arena_.used(); }

  static void run(const ConvProblem& p, const Crew& crew) {
    crew.each([&](int worker) {
      ConvKernel kernel(p, crew.scratch(worker));
      StateTasks tasks(p, 1, worker, crew.workers);
      for (StateTask task{}; tasks.next(task);) {
        for (Index first = task.columns.begin; first < task.columns.end; first += kernel.width_)
          kernel.convolve(task, {first, min(first + kernel.width_, task.columns.end)});
      }
    });
  }

 private:
  using Vec = VecOf<Isa>;
  static constexpr Index tile_values = 4096, most_width = 512;

  ConvKernel(const ConvProblem& p, char* scratch) : p_(p), arena_(scratch) {}

  void convolve(const StateTask& task, const Range& channels) {
    Index pitch = 4 * max_lanes;
    while (pitch < channels.size()) pitch *= 2;
    const Index history = p_.state.extent.token, length = tile_values / pitch;
    if (padded(channels.size()) < pitch) {  // spare lanes might hold slow, subnormal numbers
      fill_zero(window_, (history + min(length, task.tokens.size())) * pitch);
      fill_zero(weights_, p_.weights.extent.token * pitch);
    }
    const Block state{task.slot, 0, {0, history}, channels};
    read_block<Isa>(p_.weights, {0, 0, {0, p_.weights.extent.token}, channels}, weights_, pitch);
    fill_row<Isa>(bias_, pitch, 0);
    if (p_.bias.given) read_block<Isa>(p_.bias, {0, 0, {0, 1}, channels}, bias_, pitch);
    read_block<Isa>(p_.state, state, window_, pitch);
    for (Index first = task.tokens.begin; first < task.tokens.end; first += length) {
      const auto tile = [&](Index begin) {
        return Block{task.batch, 0, {begin, min(begin + length, task.tokens.end)}, channels};
      };
      const Index count = tile(first).tokens.size();
      read_block<Isa>(p_.x, tile(first), window_ + history * pitch, pitch);
      ahead_.clear();
      queue_block(ahead_.streams[0], p_.x, tile(first + length));
      queue_block(ahead_.streams[1], p_.out, tile(first + length));
      ahead_.pace(max(ahead_.streams[0].bytes, ahead_.streams[1].bytes), count * pitch);
      sum_taps(count * pitch, pitch);
      write_block<Isa>(out_, pitch, p_.out, tile(first));
      for (Index i = 0; i < history * pitch; i += Isa::lanes)
        Isa::store(window_ + i, Isa::load(window_ + count * pitch + i));
    }
    write_block<Isa>(window_, pitch, p_.state, state);
  }

  FOVEA_NOINLINE void sum_taps(Index values, Index pitch) {
    using Four = Vectors<Isa, 4>;
    const Index taps = p_.weights.extent.token, apart = p_.dilation * pitch;
    const float *const oldest = window_ + p_.state.extent.token * pitch - (taps - 1) * apart,
                       *const weights = weights_, *const bias = bias_;
    float* const out = out_;  // copies that the stores cannot alias
    const bool silu = p_.silu;
    Lookahead next(ahead_, 4 * Isa::lanes);
    for (Index i = 0; i < values; i += 4 * Isa::lanes) {
      next.fetch();
      const Index channel = i & (pitch - 1);
      Four y =
          Four::of([&](int v) FOVEA_LAMBDA { return Isa::load(bias + channel + v * Isa::lanes); });
      for (Index tap = 0; tap < taps; ++tap) {
        FOVEA_UNROLLED (v, 4)
          y[v] = Isa::fma(Isa::load(oldest + tap * apart + i + v * Isa::lanes),
                          Isa::load(weights + tap * pitch + channel + v * Isa::lanes), y[v]);
      }
      if (silu) {
        const Vec zero = Isa::splat(0), least = Isa::splat(-80);
        const Four e = InlineMath<Isa>::exp(
            Four::of([&](int v) FOVEA_LAMBDA { return zero - Isa::max(least, y[v]); }));
        FOVEA_UNROLLED (v, 4) y[v] = Isa::if_less(y[v], least, zero, y[v]) / (Isa::splat(1) + e[v]);
      }
      FOVEA_UNROLLED (v, 4) Isa::store(out + i + v * Isa::lanes, y[v]);
    }
  }

  const ConvProblem& p_;
  Arena arena_;
  Index width_ =
      is_feature_major(p_.x) && p_.x.extent.token >= max_lanes ? 4 * max_lanes : most_width;
  float* window_ = arena_.take<float>(tile_values + (max_conv_history + max_lanes) * most_width);
  float* weights_ = arena_.take<float>((max_conv_history + 1) * most_width);
  float* bias_ = arena_.take<float>(most_width);
  float* out_ = arena_.take<float>(tile_values);
  Prefetcher ahead_{arena_};
};

}  // namespace fovea::detail::FOVEA_ABI
