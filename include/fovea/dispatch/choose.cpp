// Picks the best unit that the CPU and the operating system allow. Compiled for the baseline.
#include <atomic>
#include <cstring>

#include "fovea/dispatch/dispatched.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

// How many of the units below the build compiles.
#ifndef FOVEA_UNIT_COUNT
#define FOVEA_UNIT_COUNT 4
#endif

namespace fovea {
namespace detail {

namespace units {
extern const KernelTable baseline, avx2, avx512, avx512_bf16_vnni, neon_dot_fp16_bf16;
}

namespace {

bool always() { return true; }

#if defined(__x86_64__)

// The builtins also check that the operating system saves the wider registers.
bool has_avx2() {
  __builtin_cpu_init();
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq");
}

[[maybe_unused]] bool has_avx512_bf16_vnni() {
  return has_avx512() && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_supports("avx512vnni");
}

#elif defined(__aarch64__)

[[maybe_unused]] bool has_dot_fp16_bf16() {
#if defined(__APPLE__)
  // Every Apple CPU with bf16 has the other two.
  int present = 0;
  std::size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_BF16", &present, &size, nullptr, 0) == 0 &&
         present != 0;
#elif defined(__linux__)
  // The kernel's numbers for ASIMDHP, ASIMDDP and BF16, which old C libraries do not name.
  constexpr unsigned long fp16_and_dot = 1UL << 10 | 1UL << 20;
  constexpr unsigned long bf16_bit = 1UL << 14;
  return (getauxval(AT_HWCAP) & fp16_and_dot) == fp16_and_dot &&
         (getauxval(AT_HWCAP2) & bf16_bit) != 0;
#else
  return false;
#endif
}

#endif

std::atomic<const KernelTable*> chosen{nullptr};

const KernelTable* best_up_to(const DispatchUnit* cap) {
  const DispatchUnit* unit = dispatch_units;
  while (unit != cap && unit[1].kernels != nullptr && unit[1].cpu_runs_it()) ++unit;
  return unit->kernels;
}

}  // namespace

const DispatchUnit dispatch_units[] = {
    {&units::baseline, always},
#if defined(__x86_64__) && FOVEA_UNIT_COUNT > 1
    {&units::avx2, has_avx2},
#endif
#if defined(__x86_64__) && FOVEA_UNIT_COUNT > 2
    {&units::avx512, has_avx512},
#endif
#if defined(__x86_64__) && FOVEA_UNIT_COUNT > 3
    {&units::avx512_bf16_vnni, has_avx512_bf16_vnni},
#endif
#if defined(__aarch64__) && FOVEA_UNIT_COUNT > 1
    {&units::neon_dot_fp16_bf16, has_dot_fp16_bf16},
#endif
    {nullptr, nullptr},
};

const KernelTable& chosen_kernels() {
  const KernelTable* kernels = chosen.load();
  if (kernels != nullptr) return *kernels;
  // A cap that another thread sets meanwhile wins.
  chosen.compare_exchange_strong(kernels, best_up_to(nullptr));
  return *chosen.load();
}

}  // namespace detail

Status cap_isa(const char* name) {
  Status status;
  const detail::DispatchUnit* cap = detail::dispatch_units;
  while (cap->kernels != nullptr && (name == nullptr || std::strcmp(name, cap->kernels->name) != 0))
    ++cap;
  if (name == nullptr || cap->kernels != nullptr) {
    detail::chosen = detail::best_up_to(cap);
  } else {
    detail::refuse(status, StatusCode::bad_option,
                   "the ISA is \"%s\"; expected one from \"%s\" to \"%s\"", name,
                   detail::dispatch_units->kernels->name, cap[-1].kernels->name);
  }
  return status;
}

}  // namespace fovea
