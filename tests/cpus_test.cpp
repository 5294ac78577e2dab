// The unit that dispatch gives to real CPUs, from the feature bits that each reports.
#include <gtest/gtest.h>

#include "fovea/dispatch/features.hpp"

namespace fovea::detail {
namespace {

struct Unit {
  const char* name;
  Features needs;
};

#define UNIT(name) \
  { #name, needs::name }
constexpr Unit x86[] = {UNIT(baseline), UNIT(avx2),        UNIT(avx2_vnni),
                        UNIT(avx512),   UNIT(avx512_vnni), UNIT(avx512_bf16_vnni)};
constexpr Unit arm[] = {UNIT(baseline), UNIT(neon_dot), UNIT(neon_dot_fhm),
                        UNIT(neon_dot_fp16_bf16), UNIT(neon_bf16_i8mm)};

const char* unit_for(const X86Report& cpu, int count = 6) {
  return best_unit(x86, count, features_of(cpu)).name;
}
const char* unit_for(const ArmReport& cpu, int count = 5) {
  return best_unit(arm, count, features_of(cpu)).name;
}

constexpr X86Report nehalem{0x009ce3bd, 0, 0, 0, 0};
constexpr X86Report ivy_bridge{0x7fbae3ff, 0x00000281, 0, 0, 0x7};
constexpr X86Report haswell{0x7ffafbff, 0x000027ab, 0, 0, 0x7};
constexpr X86Report zen3{0x7ed8320b, 0x219c97a9, 0x0040068c, 0, 0x207};
constexpr X86Report alder_lake{0x7ffafbff, 0x239ca7eb, 0x98c027bc, 0x00400810, 0x207};
constexpr X86Report skylake_server{0x7ffefbff, 0xd39ffffb, 0x00000018, 0, 0x2ff};
constexpr X86Report ice_lake{0x7ffefbff, 0xf3bfb7ef, 0x40417f5e, 0, 0x2e7};
constexpr X86Report zen4{0x7ef8320b, 0xf1bf97a9, 0x00405fce, 0x20, 0x2e7};
constexpr X86Report sapphire_rapids{0x7ffefbff, 0xf3bfbffb, 0xbb417fee, 0x1c30, 0x602e7};

TEST(Cpus, X86) {
  EXPECT_STREQ(unit_for(nehalem), "baseline");
  EXPECT_STREQ(unit_for(ivy_bridge), "baseline");
  EXPECT_STREQ(unit_for(haswell), "avx2");
  EXPECT_STREQ(unit_for(zen3), "avx2");
  EXPECT_STREQ(unit_for(alder_lake), "avx2_vnni");
  EXPECT_STREQ(unit_for(skylake_server), "avx512");
  EXPECT_STREQ(unit_for(ice_lake), "avx512_vnni");
  EXPECT_STREQ(unit_for(zen4), "avx512_bf16_vnni");
  EXPECT_STREQ(unit_for(sapphire_rapids), "avx512_bf16_vnni");
}

TEST(Cpus, RegistersThatTheSystemDoesNotSaveAreNotUsed) {
  X86Report cpu = sapphire_rapids;
  cpu.xcr0 = 0x7;
  EXPECT_STREQ(unit_for(cpu), "avx2_vnni");
  cpu.xcr0 = 0x3;
  EXPECT_STREQ(unit_for(cpu), "baseline");
}

constexpr ArmReport cortex_a53{0x8ff, 0, 0x41};
constexpr ArmReport cortex_a76{0x119fff, 0, 0x41};
constexpr ArmReport graviton2{0x10119fff, 0, 0x41};
constexpr ArmReport graviton3{0xdfffffff, 0x1f201, 0x41};
constexpr ArmReport cortex_a715{0xefbfffff, 0x27181, 0x41};
constexpr ArmReport apple_m1{0xefb3ffff, 0x181, 0x61};
constexpr ArmReport apple_m2{0xefb3ffff, 0x26181, 0x61};

TEST(Cpus, Arm) {
  EXPECT_STREQ(unit_for(cortex_a53), "baseline");
  EXPECT_STREQ(unit_for(cortex_a76), "neon_dot");
  EXPECT_STREQ(unit_for(graviton2), "neon_dot");
  EXPECT_STREQ(unit_for(apple_m1), "neon_dot_fhm");
  EXPECT_STREQ(unit_for(apple_m2), "neon_dot_fhm");
  EXPECT_STREQ(unit_for(graviton3), "neon_bf16_i8mm");
  EXPECT_STREQ(unit_for(cortex_a715), "neon_bf16_i8mm");
}

TEST(Cpus, ACapSkipsAUnitThatTheCpuLacks) {
  EXPECT_STREQ(unit_for(ice_lake, 3), "avx2");
  EXPECT_STREQ(unit_for(sapphire_rapids, 3), "avx2_vnni");
  EXPECT_STREQ(unit_for(alder_lake, 2), "avx2");
  EXPECT_STREQ(unit_for(graviton3, 4), "neon_dot_fp16_bf16");
}

}  // namespace
}  // namespace fovea::detail
