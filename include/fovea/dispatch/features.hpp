// What a CPU can run, from what it or its operating system reports, and what each unit needs.
// Nothing here asks the CPU, so any machine can test the choice for any other.
#pragma once

#include "fovea/core/config.hpp"

namespace fovea::detail {

using Features = unsigned;

namespace feature {
// Each x86 one stands for all that its unit's flags turn on.
inline constexpr Features avx2 = 1, avx_vnni = 2, avx512 = 4, avx512_vnni = 8, avx512_bf16 = 16;
inline constexpr Features dot = 32, fhm = 64, arm_bf16 = 128, i8mm = 256;
}  // namespace feature

// By the names of cmake/foveaLibrary.cmake, which lists each CPU's in rising order of merit.
namespace needs {
using namespace feature;
inline constexpr Features baseline = 0;
inline constexpr Features avx2 = feature::avx2, avx2_vnni = avx2 | avx_vnni;
inline constexpr Features avx512 = avx2 | feature::avx512,
                          avx512_vnni = avx512 | feature::avx512_vnni;
inline constexpr Features avx512_bf16_vnni = avx512_vnni | avx512_bf16;
inline constexpr Features neon_dot = dot, neon_dot_fhm = dot | fhm;
inline constexpr Features neon_i8mm = neon_dot_fhm | i8mm, neon_bf16_i8mm = neon_i8mm | arm_bf16;
}  // namespace needs

FOVEA_INLINE constexpr bool has_all(std::uint64_t bits, std::uint64_t wanted) {
  return (bits & wanted) == wanted;
}

// Registers of CPUID's leaves 1, 7 and 7.1, and XCR0: the state that the operating system saves.
struct X86Report {
  std::uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax, xcr0;
  bool is_amd = false;  // whose bf16 dots alone beat FMAs: see core/compiler.hpp
};

FOVEA_INLINE constexpr Features features_of(const X86Report& cpu) {
  constexpr unsigned fma_avx_f16c = 1U << 12 | 1U << 28 | 1U << 29;
  constexpr unsigned f_dq_cd_bw_vl = 1U << 16 | 1U << 17 | 1U << 28 | 1U << 30 | 1U << 31;
  const bool avx2 = has_all(cpu.xcr0, 0x06) && has_all(cpu.leaf1_ecx, fma_avx_f16c) &&
                    has_all(cpu.leaf7_ebx, 1U << 5);
  const bool avx512 = has_all(cpu.xcr0, 0xe6) && has_all(cpu.leaf7_ebx, f_dq_cd_bw_vl);
  return (avx2 ? feature::avx2 : 0) | (avx512 ? feature::avx512 : 0) |
         (has_all(cpu.leaf7_ecx, 1U << 11) ? feature::avx512_vnni : 0) |
         (has_all(cpu.leaf7_1_eax, 1U << 4) ? feature::avx_vnni : 0) |
         (has_all(cpu.leaf7_1_eax, 1U << 5) && cpu.is_amd ? feature::avx512_bf16 : 0);
}

// Linux's and Android's AT_HWCAP and AT_HWCAP2, and the implementer in MIDR_EL1.
struct ArmReport {
  static constexpr std::uint64_t asimdhp = 1U << 10, cpuid = 1U << 11, asimddp = 1U << 20,
                                 asimdfhm = 1U << 23;
  static constexpr std::uint64_t i8mm = 1U << 13, bf16 = 1U << 14;  // of hwcap2
  static constexpr unsigned apple = 0x61;

  std::uint64_t hwcap, hwcap2;
  unsigned implementer;
};

FOVEA_INLINE constexpr Features features_of(const ArmReport& cpu) {
  // Apple's matrix instructions gain nothing: see isa/neon.hpp.
  const std::uint64_t matrices = cpu.implementer == ArmReport::apple ? 0 : cpu.hwcap2;
  return (has_all(cpu.hwcap, ArmReport::asimddp) ? feature::dot : 0) |
         (has_all(cpu.hwcap, ArmReport::asimdhp | ArmReport::asimdfhm) ? feature::fhm : 0) |
         (has_all(matrices, ArmReport::i8mm) ? feature::i8mm : 0) |
         (has_all(matrices, ArmReport::bf16) ? feature::arm_bf16 : 0);
}

// What Windows has: MIDR_EL1, ID_AA64PFR0_EL1, ID_AA64ISAR0_EL1 and ID_AA64ISAR1_EL1.
struct ArmRegisters {
  std::uint64_t midr, pfr0, isar0, isar1;
};

FOVEA_INLINE constexpr Features features_of(const ArmRegisters& cpu) {
  const std::uint64_t hwcap = ((cpu.pfr0 >> 20 & 15) == 1 ? ArmReport::asimdhp : 0) |
                              ((cpu.isar0 >> 44 & 15) != 0 ? ArmReport::asimddp : 0) |
                              ((cpu.isar0 >> 48 & 15) != 0 ? ArmReport::asimdfhm : 0);
  const std::uint64_t hwcap2 = ((cpu.isar1 >> 52 & 15) != 0 ? ArmReport::i8mm : 0) |
                               ((cpu.isar1 >> 44 & 15) != 0 ? ArmReport::bf16 : 0);
  return features_of(ArmReport{hwcap, hwcap2, static_cast<unsigned>(cpu.midr >> 24 & 0xff)});
}

// The last of the first `count` units whose needs are met. The first needs nothing.
template <class Unit>
FOVEA_INLINE constexpr const Unit& best_unit(const Unit* units, std::ptrdiff_t count,
                                             Features features) {
  while (!has_all(features, units[count - 1].needs)) --count;
  return units[count - 1];
}

}  // namespace fovea::detail
