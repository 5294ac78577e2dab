// Decode's f32 products on a cache whose features are neighbours, in any format.
//
// A row that ends inside a vector is read again up to its end, so nothing is copied or overrun.
#pragma once

#include "fovea/decode/micro/fma_steps.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa, class F>
struct F32RowsQk : Product<4, abreast_for<Isa>(4)> {
  static constexpr const char* name = "f32_rows";
  static constexpr bool any_size = true;

  template <int Rows>
  static void multiply(const PieceOperands& operands, Prefetcher& ahead) {
    using Kernels = FmaSteps<Isa, F, Rows>;
    constexpr int keys = Kernels::abreast;
    constexpr int step = 32;           // features
    const PieceOperands x = operands;  // a copy that the stores cannot alias
    const Index whole = x.dim & -max_lanes;
    const bool has_tail = F::block == 1 && whole != x.dim;
    const auto unread = [&](VecOf<Isa> values, int v) FOVEA_LAMBDA {
      const auto first = static_cast<float>(padded(x.dim) - x.dim - v * Isa::lanes);
      return Isa::if_less(lane_numbers<Isa>(), Isa::splat(first), Isa::splat(0), values);
    };
    auto next = look_ahead<Isa, F, keys * step>(ahead);
    for (Index key = 0; key < x.count; key += keys) {
      auto sums = Vectors<Isa, Rows * keys>::filled(0);
      const char* data = x.data;
      const auto line = [&](int i) FOVEA_LAMBDA { return data + x.keys[key + i]; };
      const float* query = x.features;
      if (F::block == 1 && whole % step != 0) {
        next.fetch();
        Kernels::template add_dots<max_lanes>(sums, line, query, query_pitch);
        query += max_lanes;
        data += bytes_in<F>(max_lanes);
      }
      for (const float* const end = x.features + whole; query < end;
           query += step, data += bytes_in<F>(step)) {
        next.fetch();
        Kernels::template add_dots<step>(sums, line, query, query_pitch);
      }
      if (has_tail) {
        if (whole % step == 0) next.fetch();
        data = x.data + bytes_in<F>(x.dim - max_lanes);
        query = x.features + x.dim - max_lanes;
        FOVEA_UNROLLED (v, max_lanes / Isa::lanes) {
          Kernels::template add<keys>(
              sums, [&](int i) FOVEA_LAMBDA { return unread(decode<Isa, F>(line(i), v), v); },
              [&](int r) FOVEA_LAMBDA {
                return unread(Isa::load(query + r * query_pitch + v * Isa::lanes), v);
              });
        }
      }
      Kernels::store_dots(sums, x.scores + key, score_pitch);
    }
  }
};

// They lie within one block.
template <class Isa, class F>
constexpr int vectors_abreast(int rows) {
  return static_cast<int>(min(abreast_for<Isa>(rows), F::block == 1 ? 4 : F::block / Isa::lanes));
}

template <class Isa, class F>
struct F32RowsPv : Product<4, vectors_abreast<Isa, F>(4) * Isa::lanes> {
  static constexpr const char* name = "f32_rows";
  static constexpr bool any_size = true;

  template <int Rows>
  static void multiply(const PieceOperands& x, Prefetcher& ahead) {
    add_features<Rows, vectors_abreast<Isa, F>(Rows)>(x, 0, ahead);
  }

 private:
  // Takes `Width` vectors of features at a time, then halves it for what is left.
  template <int Rows, int Width>
  FOVEA_INLINE static void add_features(const PieceOperands& operands, Index first,
                                        Prefetcher& ahead) {
    using Kernels = FmaSteps<Isa, F, Rows>;
    constexpr Index width = Width * Isa::lanes;
    constexpr int step = width <= 16 ? 4 : 2;  // keys
    const PieceOperands x = operands;
    float scaled[4 * piece_keys];
    float* const done = reinterpret_cast<float*>(x.scratch);
    const float* const weights = F::block > 1 ? scaled : x.scores;
    constexpr Index pitch = F::block > 1 ? piece_keys : score_pitch;
    for (auto next = look_ahead<Isa, F, step * width>(ahead);
         first + width <= padded(x.dim) && width <= x.dim; first += width) {
      const Index from = F::block == 1 ? min(first, x.dim - width) : first;
      // A step back takes in features that are done, and they must stay as they are.
      constexpr int each = max_lanes / Isa::lanes;
      const auto before = [&](int i) FOVEA_LAMBDA {
        return x.features + i / each * x.pitch + first - max_lanes + i % each * Isa::lanes;
      };
      for (int i = 0; from != first && i < Rows * each; ++i)
        Isa::store(done + i * Isa::lanes, Isa::load(before(i)));
      // Or GCC adds it to each key's offset, outside the load.
      const char* const data = opaque(x.data + bytes_in<F>(from));
      const Index within = width < F::block ? (first & (F::block - 1)) / Isa::lanes : 0;
      if constexpr (F::block > 1) {
        static_assert(width <= F::block);
        // A block's scale costs less in a vector of weights than in each vector of codes.
        for (Index key = 0; within == 0 && key < x.count; key += Isa::lanes) {
          const auto scales = load_scales<Isa, F>([&](int i) { return data + x.keys[key + i]; });
          FOVEA_UNROLLED (r, Rows)
            Isa::store(scaled + r * pitch + key,
                       Isa::load(x.scores + r * score_pitch + key) * scales);
        }
      }
      // The sums go on from the accumulators, so that the size of a piece changes no bit.
      const auto total = [&](int i) FOVEA_LAMBDA {
        return x.features + i / Width * x.pitch + from + i % Width * Isa::lanes;
      };
      auto sums = Vectors<Isa, Rows * Width>::of([&](int i) FOVEA_LAMBDA {
        // Or GCC for Arm moves the sums between registers in the loop.
        return Isa::has_memory_operands ? Isa::load(total(i)) : Isa::opaque(Isa::load(total(i)));
      });
      for (Index key = 0; key < x.count; key += step) {
        next.fetch();
        FOVEA_UNROLLED (j, step) {
          const char* const line = data + x.keys[key + j];
          Kernels::template add<Width>(
              sums, [&](int i) FOVEA_LAMBDA { return decode<Isa, F, false>(line, within + i); },
              [&](int r) FOVEA_LAMBDA { return Isa::factor(weights[r * pitch + key + j]); });
        }
      }
      FOVEA_UNROLLED (i, Rows * Width) Isa::store(total(i), sums[i]);
      for (int i = 0; from != first && i < Rows * each; ++i)
        Isa::store(before(i), Isa::load(done + i * Isa::lanes));
    }
    if constexpr (Width > 1 && width > max(F::block, max_lanes))
      add_features<Rows, Width / 2>(operands, first, ahead);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
