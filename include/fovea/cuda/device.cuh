// Everything that the kernels ask of the GPU. tests/cuda/twin.hpp has the same on the CPU.
#pragma once

#if !defined(__CUDACC__)
#if !defined(FOVEA_CUDA_TWIN)
#error "<fovea/cuda.cuh> needs a CUDA compiler: include it in a .cu file."
#endif
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "Fovea's CUDA kernels need sm_80 or later: add -arch=sm_80."
#else

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "fovea/core/half.hpp"

#define FOVEA_DEVICE __device__ __forceinline__
#define FOVEA_DEVICE_UNROLL _Pragma("unroll")
#define FOVEA_DEVICE_UNROLLED(i, count) FOVEA_DEVICE_UNROLL for (int i = 0; i < (count); ++i)
#define FOVEA_DEVICE_NO_UNROLL _Pragma("unroll 1")

namespace fovea::detail::gpu {

using Stream = cudaStream_t;
using Word = std::uint32_t;  // two halves, the first in the low bits

inline constexpr int block_threads = 128;

// Read afresh each time, for the same reason as opaque() below.
FOVEA_DEVICE int thread_index() {
  int x;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(x));
  __builtin_assume(x >= 0 && x < block_threads);
  return x;
}

FOVEA_DEVICE Index block_index() { return blockIdx.x; }
FOVEA_DEVICE void barrier() { __syncthreads(); }

// Shared memory is addressed by offsets in bytes.
FOVEA_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char fovea_shared[];
  return fovea_shared;
}

FOVEA_DEVICE Word shared_address(int offset) {
  return static_cast<Word>(__cvta_generic_to_shared(shared_memory())) + static_cast<Word>(offset);
}

// Atomically, in global memory.
FOVEA_DEVICE void raise_to(int* word, int value) { atomicMax(word, value); }

// The value of the lane whose number differs by `bits`.
template <class T>
FOVEA_DEVICE T exchange(T value, int bits) {
  return __shfl_xor_sync(0xffffffffU, value, bits);
}

// Starts to copy 16 aligned bytes, or if not `present`, zeros.
FOVEA_DEVICE void copy_async(int to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
               : "memory");
}

// For this thread's own copies.
FOVEA_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of halves. Lane i gives row i % 8 of matrix i / 8.
template <bool Transposed>
FOVEA_DEVICE void load_matrices(Word (&x)[4], int row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// c[16][8] += a[16][16] b[16][8], each spread over the warp.
template <class T>
FOVEA_DEVICE void multiply_add(float (&c)[4], const Word (&a)[4], Word b0, Word b1) {
#define FOVEA_MMA(type)                                                               \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, f16>) {
    FOVEA_MMA("f16");
  } else {
    FOVEA_MMA("bf16");
  }
#undef FOVEA_MMA
}

// Rounds to nearest even.
template <class T>
FOVEA_DEVICE Word narrow(float low, float high) {
  Word x;
  if constexpr (std::is_same_v<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(x) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(x) : "f"(high), "f"(low));
  }
  return x;
}

template <class T>
FOVEA_DEVICE float widen(std::uint16_t bits) {
  float x = __uint_as_float(Word{bits} << 16);
  if constexpr (std::is_same_v<T, f16>) asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// 2^x to about 22 bits. Exactly 1 at 0, and 0 at -inf.
FOVEA_DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// To about 23 bits, and 0 at infinity.
FOVEA_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The same value, hidden from the optimiser, so that what follows from it is worked out where it is
// used rather than kept in registers through a loop.
FOVEA_DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

template <class T>
FOVEA_DEVICE const T& opaque(const T* x) {
  asm volatile("" : "+l"(x));
  return *x;
}

// Kernel::resident_blocks is how many should fit an SM, which bounds the registers of each.
template <class Kernel, class Arguments>
__global__ __launch_bounds__(block_threads, Kernel::resident_blocks) void run_kernel(
    const __grid_constant__ Arguments a) {
  Kernel::run(a);
}

inline namespace FOVEA_ABI {

// Of the current device. If there is none, the launch that follows says so.
inline int attribute(cudaDeviceAttr which) {
  int device = 0, value = 0;
  if (cudaGetDevice(&device) == cudaSuccess) cudaDeviceGetAttribute(&value, which, device);
  return value;
}

inline int multiprocessors() { return attribute(cudaDevAttrMultiProcessorCount); }
inline int shared_bytes_per_multiprocessor() {
  return attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
}

// Runs Kernel::run(arguments) in each thread. Returns null, or why it could not.
template <class Kernel, class Arguments>
const char* launch(Index blocks, int shared_bytes, Stream stream, Arguments arguments) {
  const auto* const kernel = reinterpret_cast<const void*>(run_kernel<Kernel, Arguments>);
  void* pointers[] = {&arguments};
  cudaError_t error = cudaSuccess;
  if (shared_bytes > 48 * 1024)
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (error == cudaSuccess) {
    error = cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), block_threads, pointers,
                             static_cast<std::size_t>(shared_bytes), stream);
  }
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu

#endif
