// Each ISA's primitives against their plain-loop definitions, and the choice of ISA at run time.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>
#include <random>

#include "fovea/core/compiler.hpp"
#include "fovea/fovea.hpp"
#include "fovea/isa/portable.hpp"
#include "support/engines.hpp"
#include "support/every_dot.hpp"
#include "support/primitives.hpp"

namespace support {
namespace {

using fovea::detail::dispatch_units;

constexpr IsaProbe twin = probe_of<fovea::detail::EveryDot>();

// Those of the dispatch units that this CPU runs.
std::vector<IsaProbe> native_probes() {
#define FOVEA_PROBE(unit) probe_##unit,
  const IsaProbe all[] = {FOVEA_UNITS(FOVEA_PROBE)};
  std::vector<IsaProbe> probes;
  for (std::size_t i = 0; i < std::size(all); ++i) {
    if (dispatch_units[i].cpu_runs_it()) probes.push_back(all[i]);
  }
  return probes;
}

PrimitiveInputs random_inputs(std::mt19937& random) {
  std::normal_distribution<float> normal;
  PrimitiveInputs in{};
  for (int i = 0; i < 16; ++i) {
    in.b[i] = normal(random);
    in.c[i] = normal(random);
    const float choices[] = {
        normal(random), 30 * normal(random), 1e-5F * normal(random), in.b[i], 0, NAN, -INFINITY,
        1e30F};
    in.a[i] = choices[random() % 8];
    // Whole numbers, so that their sums are exact in any order.
    for (float& x : in.square[i]) x = static_cast<float>(random() % 1000);
  }
  const auto scramble = [&](auto& object, unsigned values = 256) {
    auto* const bytes = reinterpret_cast<std::uint8_t*>(&object);
    std::generate_n(bytes, sizeof object,
                    [&] { return static_cast<std::uint8_t>(random() % values); });
  };
  scramble(in.bytes);
  scramble(in.words);
  scramble(in.weights, 128);
  scramble(in.rows);
  return in;
}

bool agree(double actual, double expected, double tolerance) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(actual - expected) <= tolerance * std::abs(expected));
}

void expect_dots(const IsaProbe& probe, const PrimitiveOutputs& actual,
                 const PrimitiveOutputs& expected) {
  const auto same_bits = [&](const float* a, const float* b) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are the result.
    return std::memcmp(a, b, 4 * static_cast<std::size_t>(probe.lanes)) == 0;
  };
  const auto same = [&](auto member) { return same_bits(actual.*member, expected.*member); };
  using Out = PrimitiveOutputs;
  if (probe.i16_dots) {
    EXPECT_TRUE(same(&Out::i16_dots));
    EXPECT_TRUE(same(&Out::shorts));
  }
  if (probe.i8_dots) {
    EXPECT_TRUE(same(&Out::i8_dots));
    EXPECT_TRUE(same(&Out::word_dots));
    EXPECT_TRUE(same(&Out::pair_dots));
    EXPECT_TRUE(same(&Out::signed_dots));
    EXPECT_TRUE(same(&Out::quads));
    EXPECT_TRUE(same(&Out::interleaved));
    for (int i = 0; i < 32; i += probe.lanes)
      EXPECT_TRUE(same_bits(&actual.halves[i / 16][i % 16], &expected.halves[i / 16][i % 16]));
  }
  if (probe.bf16_dots) {
    EXPECT_TRUE(same(&Out::bf16_dots));
    EXPECT_TRUE(same(&Out::joined_bf16));
  }
}

void expect_primitives(const IsaProbe& probe, const PrimitiveInputs& in) {
  PrimitiveOutputs expected{};
  PrimitiveOutputs actual{};
  twin.run(in, expected);
  probe.run(in, actual);
  expect_dots(probe, actual, expected);
  for (int i = 0; i < probe.lanes; ++i) {
    expected.of[lane_sums][i] = 0;
    for (int j = 0; j < probe.lanes; ++j) {
      expected.of[lane_sums][i] += in.square[i][j];
      ASSERT_EQ(actual.transposed[i][j], in.square[j][i]);
    }
    for (int op = 0; op <= multiply_add; ++op) {
      ASSERT_TRUE(agree(actual.of[op][i], expected.of[op][i], op < exact_primitives ? 0 : 3e-7))
          << "primitive " << op << ": " << actual.of[op][i] << " for " << expected.of[op][i];
    }
    const double size = std::abs(in.a[i]);
    // Between 2^-99.5 and 2^-99 the result may be either.
    if (size < 68.6 || !(size < 69)) {
      ASSERT_TRUE(agree(actual.of[exponential][i], size >= 69 ? 0 : std::exp(-size),
                        size == 0 ? 0 : 3e-7 + 8e-8 * std::fmin(size, 69)))
          << "exp(-" << size << ") is " << actual.of[exponential][i];
    }
    ASSERT_TRUE(agree(actual.of[hyperbolic_tangent][i], std::tanh(double{in.a[i]}), 4e-7))
        << "tanh of " << in.a[i];
    ASSERT_TRUE(agree(actual.of[logarithm][i], std::log(size), 4e-7)) << "log of " << size;
  }
}

TEST(Isa, PrimitivesMatchTheirDefinitions) {
  std::vector<IsaProbe> probes = native_probes();
  probes.push_back(twin);
  for (const IsaProbe& probe : probes) {
    SCOPED_TRACE(probe.name);
    std::mt19937 random(1);
    for (int i = 0; i < 3000 && !HasFailure(); ++i) expect_primitives(probe, random_inputs(random));
  }
}

TEST(Isa, DispatchPicksTheBestAndObeysACap) {
  const char* best_so_far = nullptr;
  for (const auto* unit = dispatch_units; unit->kernels != nullptr; ++unit) {
    std::cout << unit->kernels->name
              << (unit->cpu_runs_it() ? ": runs here\n" : ": compiled only\n");
    ASSERT_TRUE(fovea::cap_isa(unit->kernels->name).ok());
    if (unit->cpu_runs_it()) best_so_far = unit->kernels->name;
    EXPECT_STREQ(fovea::isa_name(), best_so_far);
  }
  ASSERT_TRUE(fovea::cap_isa(dispatch_units->kernels->name).ok());
  EXPECT_EQ(fovea::cap_isa("mmx").code(), fovea::StatusCode::bad_option);
  EXPECT_STREQ(fovea::isa_name(), dispatch_units->kernels->name);
  ASSERT_TRUE(fovea::cap_isa(nullptr).ok());
  EXPECT_STREQ(fovea::isa_name(), isa_tables().back()->name);
}

}  // namespace
}  // namespace support
