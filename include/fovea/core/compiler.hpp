// All that depends on the compiler and its flags, as macros. Each public header undefines them at
// its end, so a file that goes on to use the internal headers includes this one first.
#ifndef FOVEA_INLINE

#if __cplusplus < 201703L
#error "Fovea needs C++17 or later: add -std=c++17."
#endif

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Fovea needs infinities and NaN: add -fno-finite-math-only after -ffast-math or -Ofast."
#endif

#define FOVEA_INLINE __attribute__((always_inline)) inline
#define FOVEA_LAMBDA __attribute__((always_inline))  // FOVEA_INLINE, for a lambda
#define FOVEA_NOINLINE __attribute__((noinline))
#define FOVEA_COLD __attribute__((cold, noinline))
#define FOVEA_MAY_ALIAS __attribute__((may_alias))
#define FOVEA_VECTOR(bytes) __attribute__((vector_size(bytes)))
#define FOVEA_PRAGMA(text) _Pragma(#text)
#define FOVEA_UNROLL_BY(count) FOVEA_PRAGMA(GCC unroll count)

// Inline, and for the CUDA kernels too.
#if defined(__CUDACC__)
#define FOVEA_SHARED __host__ __device__ FOVEA_INLINE
#else
#define FOVEA_SHARED FOVEA_INLINE
#endif

// Accumulator arrays stay in registers only if every loop over them is unrolled in full.
#if defined(__clang__)
#define FOVEA_UNROLL _Pragma("unroll")
#else
#define FOVEA_UNROLL _Pragma("GCC unroll 32")
#endif
#define FOVEA_UNROLLED(i, count) \
  FOVEA_UNROLL                   \
  for (int i = 0; i < (count); ++i)  // NOLINT(bugprone-macro-parentheses): `i` is a name.

// GCC for Windows aligns the stack to 16 bytes, yet may put wider vectors there with moves that
// need more (its bug 54412). The cure, in core/config.hpp, changes a whole file, so a file must ask
// for it.
#if defined(_WIN64) && defined(__AVX__) && !defined(__clang__) && !defined(FOVEA_UNALIGNED_MOVES)
#define FOVEA_NARROW_VECTORS
#define FOVEA_ABI_WIDTH _narrow
#else
#define FOVEA_ABI_WIDTH
#endif

#if defined(__wasm_relaxed_simd__)
#define FOVEA_ABI_VECTORS wasm_relaxed
#elif defined(__wasm_simd128__)
#define FOVEA_ABI_VECTORS wasm
#elif defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
#define FOVEA_ABI_VECTORS avx512
#elif defined(__AVX512F__)
#define FOVEA_ABI_VECTORS avx512f
#elif defined(__AVX2__)
#define FOVEA_ABI_VECTORS avx2
#elif defined(__AVX__)
#define FOVEA_ABI_VECTORS avx
#elif defined(__SSE4_1__)
#define FOVEA_ABI_VECTORS sse4
#elif defined(__SSE2__)
#define FOVEA_ABI_VECTORS sse2
#elif defined(__ARM_FEATURE_SVE)
#define FOVEA_ABI_VECTORS sve
#elif defined(__aarch64__)
#define FOVEA_ABI_VECTORS neon
#else
#define FOVEA_ABI_VECTORS portable
#endif

#if defined(__FMA__)
#define FOVEA_ABI_FMA _fma
#else
#define FOVEA_ABI_FMA
#endif

#if defined(__ARM_FEATURE_FP16_FML)
#define FOVEA_ABI_F16 _fhm
#elif defined(__F16C__) || defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
#define FOVEA_ABI_F16 _f16
#else
#define FOVEA_ABI_F16
#endif

// Intel's bf16 dots have half the rate of its f32 FMAs, and AMD's twice. A compiler that is older
// than the CPU names an earlier Zen.
#if defined(__AVX512BF16__) && (defined(FOVEA_FOR_AMD) || defined(__znver3__) || \
                                defined(__znver4__) || defined(__znver5__) || defined(__znver6__))
#define FOVEA_AMD_AVX512
#define FOVEA_ABI_BF16 _bf16_amd
#elif defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define FOVEA_ABI_BF16 _bf16
#else
#define FOVEA_ABI_BF16
#endif

#if defined(__AVX512VNNI__)
#define FOVEA_ABI_DOT _vnni
#elif defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_MATMUL_INT8)
#define FOVEA_ABI_DOT _i8mm
#elif defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define FOVEA_ABI_DOT _dot
#else
#define FOVEA_ABI_DOT
#endif

#if defined(FOVEA_DISPATCH) && defined(FOVEA_USE_SLEEF)
#define FOVEA_ABI_BASE dispatch_sleef_
#elif defined(FOVEA_DISPATCH)
#define FOVEA_ABI_BASE dispatch_
#elif defined(FOVEA_USE_SLEEF)
#define FOVEA_ABI_BASE sleef_
#else
#define FOVEA_ABI_BASE abi_
#endif

#define FOVEA_PASTE(a, b, c, d, e, f, g) a##b##c##d##e##f##g
#define FOVEA_JOIN(a, b, c, d, e, f, g) FOVEA_PASTE(a, b, c, d, e, f, g)

// A unit of fovea::dispatch names its own.
#ifndef FOVEA_ABI
#define FOVEA_ABI                                                                             \
  FOVEA_JOIN(FOVEA_ABI_BASE, FOVEA_ABI_VECTORS, FOVEA_ABI_FMA, FOVEA_ABI_F16, FOVEA_ABI_BF16, \
             FOVEA_ABI_DOT, FOVEA_ABI_WIDTH)
#endif

// For core/enter.inc.
#define FOVEA_PUSH(name) FOVEA_PRAGMA(push_macro(#name))
#define FOVEA_POP(name) FOVEA_PRAGMA(pop_macro(#name))
// clang-format off
#define FOVEA_SYSTEM_MACROS(X)                                                             \
  X(Status) X(Success) X(I) X(complex) X(index) X(major) X(minor) X(min) X(max) X(near) X(far) \
  X(small) X(lines) X(columns) X(clear) X(erase) X(move) X(check)
// clang-format on

#endif
