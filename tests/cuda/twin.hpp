// The primitives of fovea/cuda/device.cuh on the CPU, from the PTX manual's fragment layouts, so
// that the kernels' own source runs without a GPU. Include it before <fovea/cuda.cuh>.
//
// Each thread is a fiber. A warp runs alone from one barrier to the next, shared memory starts as
// NaN, and an asynchronous copy leaves NaN until it is waited for. So a missing barrier or wait
// gives a wrong answer. Divergence at a collective operation, and misalignment, fail the launch.
#pragma once

#define FOVEA_CUDA_TWIN
#define FOVEA_DEVICE inline
#define FOVEA_DEVICE_UNROLL
#define FOVEA_DEVICE_UNROLLED(i, count) \
  for (int i = 0; i < (count); ++i)  // NOLINT(bugprone-macro-parentheses): `i` is a name.
#define FOVEA_DEVICE_NO_UNROLL

#include <array>
#include <cmath>
#include <functional>

#include "fovea/core/half.hpp"

namespace fovea::detail::gpu {

using Stream = void*;
using Word = std::uint32_t;

inline constexpr int block_threads = 128;

struct TwinState {
  bool last_warp_first = false;
  int multiprocessors = 132;
  int shared_bytes = 228 * 1024;       // of a multiprocessor
  Index most_shared_bytes = 0;         // that a launch has asked for
  const char* launch_error = nullptr;  // that every launch reports
  Index bank_conflicts = 0;            // matrix loads that had one
  Index multiplications = 0;           // by whole warps
};

extern TwinState twin;

int thread_index();
Index block_index();
char* shared_memory();
void barrier();
void copy_async(int to, const void* from, bool present);
void wait_for_copies();

Word exchange_word(Word value, int bits);
void load_matrices(Word (&x)[4], int row, bool transposed);
// The elements of a and b, in the manual's order. It rounds as an A100 does.
void multiply_elements(float (&c)[4], const float (&a)[8], const float (&b)[4]);
const char* run_grid(Index blocks, int shared_bytes, const std::function<void()>& kernel);

template <class T>
T exchange(T value, int bits) {
  return bit_cast<T>(exchange_word(bit_cast<Word>(value), bits));
}

template <bool Transposed>
void load_matrices(Word (&x)[4], int row) {
  load_matrices(x, row, Transposed);
}

template <class T>
Word narrow(float low, float high) {
  return T(low).bits | Word{T(high).bits} << 16;
}

template <class T>
float widen(std::uint16_t bits) {
  return static_cast<float>(bit_cast<T>(bits));
}

template <class T>
__attribute__((noinline)) void multiply_add(float (&c)[4], const Word (&a)[4], Word b0, Word b1) {
  const auto half = [](Word x, int i) { return widen<T>(static_cast<std::uint16_t>(x >> 16 * i)); };
  float left[8];
  for (int i = 0; i < 8; ++i) left[i] = half(a[i / 2], i % 2);
  multiply_elements(c, left, {half(b0, 0), half(b0, 1), half(b1, 0), half(b1, 1)});
}

inline void raise_to(int* word, int value) { *word = value > *word ? value : *word; }
inline float power_of_two(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float reciprocal(float x) { return 1 / x; }
inline int shared_bytes_per_multiprocessor() { return twin.shared_bytes; }
inline int multiprocessors() { return twin.multiprocessors; }
inline int opaque(int x) { return x; }

template <class T>
const T& opaque(const T* x) {
  return *x;
}

template <class Kernel, class Arguments>
const char* launch(Index blocks, int shared_bytes, Stream /*stream*/, Arguments arguments) {
  twin.most_shared_bytes = max(twin.most_shared_bytes, shared_bytes);
  return run_grid(blocks, shared_bytes, [&] { Kernel::run(arguments); });
}

}  // namespace fovea::detail::gpu
