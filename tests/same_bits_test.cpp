// What must not change a single bit of a result.
#include <gtest/gtest.h>

#include <cmath>

#include "support/random_spec.hpp"

namespace support {
namespace {

template <class Check>
void for_each_random_call(unsigned first_seed, const Check& check) {
  for (unsigned seed = first_seed;
       seed < first_seed + sweep_size(100) && !testing::Test::HasFailure(); ++seed) {
    Scenario scenario = random_scenario(seed);
    if (seed % 2 == 1) scenario.spec.precision = fovea::Precision::fast;
    for (const Engine& engine : engines()) {
      SCOPED_TRACE(engine.name() + ", seed " + std::to_string(seed));
      scenario.run(engine);
      check(scenario, engine, results(scenario));
    }
  }
}

TEST(SameBits, WhateverTheWorkersAndPhases) {
  for_each_random_call(500000, [](Scenario& scenario, const Engine& engine, const auto& serial) {
    for (const RunMode& mode : {RunMode{2}, RunMode{7}, RunMode{3, fovea::Phases::one}}) {
      scenario.run(engine, mode);
      EXPECT_TRUE(results(scenario) == serial) << mode.workers << " workers";
    }
  });
}

TEST(SameBits, HoweverManyWorkersShareTheSplitsOfARow) {
  for (const SequenceSpec& sequence : {SequenceSpec{1, 16500}, {3, 4800}, {20, 6700}}) {
    Spec spec;
    spec.q_heads = 8;
    spec.kv_heads = sequence.q_len == 3 ? 2 : 1;
    spec.key_dim = spec.value_dim = 8;
    spec.sequences = {sequence};
    spec.sinks.assign(8, 1);
    Scenario scenario(spec);
    const auto expected = scenario.expected();
    for (const Engine& engine : engines("Auto")) {
      scenario.run(engine);
      EXPECT_EQ(mismatch(scenario, expected), "") << engine.name();
      const auto serial = results(scenario);
      for (const int workers : {2, 3, 5, 11, 37, 64, 150}) {
        scenario.run(engine, {workers});
        EXPECT_TRUE(results(scenario) == serial) << engine.name() << ", " << workers << " workers";
      }
    }
  }
}

TEST(SameBits, WhetherHiddenBlocksAreSkippedOrMasked) {
  for_each_random_call(600000, [](Scenario& scenario, const Engine& engine, const auto& skipped) {
    if (engine.uses_eigen()) return;
    scenario.run(engine, {2, fovea::Phases::two, true});
    EXPECT_TRUE(results(scenario) == skipped);
  });
}

TEST(SameBits, WhateverTheNeighboursInTheBatch) {
  for (const SequenceSpec& own :
       {SequenceSpec{1, 1500}, SequenceSpec{7, 1100}, SequenceSpec{90, 200}}) {
    Spec spec;
    spec.q_heads = 8;
    spec.kv_heads = 2;
    spec.k.layout = Layout::BSHD;
    spec.mask = causal();
    spec.sequences = {own};
    Scenario alone(spec);
    spec.ragged = true;
    spec.sequences = {{70, 70}, own, {1, 2100}};
    Scenario crowded(spec);
    fill_with_waves(alone);
    fill_with_waves(crowded);
    for (const Engine& engine : engines()) {
      alone.run(engine, {2});
      crowded.run(engine, {3});
      EXPECT_TRUE(results(alone) == results(crowded, 1)) << engine.name();
    }
  }
}

TEST(SameBits, WhateverTheAddressingOrThePitch) {
  Spec spec;
  spec.q_heads = 2;
  spec.sequences = {{3, 1300}};
  spec.mask = sliding(900);
  spec.v = {DType::f16, Layout::BHDS};
  spec.page_size = 24;
  spec.spare_slots = 2048 - 1300;
  Scenario linear(spec);
  fill_with_waves(linear);
  spec.spare_slots = 5;
  for (const CacheKind kind : {CacheKind::linear, CacheKind::ring, CacheKind::page_table}) {
    spec.cache = kind;
    Scenario other(spec);
    fill_with_waves(other);
    for (const Engine& engine : engines()) {
      linear.run(engine);
      other.run(engine);
      EXPECT_TRUE(results(linear) == results(other)) << engine.name();
    }
  }
}

TEST(SameBits, WhateverAHiddenKeyHolds) {
  const double infinity = -reference::minus_infinity;
  constexpr auto exact = fovea::Precision::exact;
  constexpr auto fast = fovea::Precision::fast;
  for (const auto& [format, precision] : {std::pair{Format{}, exact},
                                          {{DType::f16, Layout::BHDS}, exact},
                                          {{DType::bf16}, exact},
                                          {{DType::q8_0}, exact},
                                          {{DType::i8}, exact},
                                          {{DType::f16, Layout::BHDS}, fast},
                                          {{DType::q8_0}, fast},
                                          {{DType::q4_0}, fast},
                                          {{DType::q4_1}, exact},
                                          {{DType::q5_1}, fast},
                                          {{DType::fp8_e4m3, Layout::BHDS}, exact},
                                          {{DType::i8}, fast}}) {
    Spec spec;
    spec.q_heads = 6;  // enough rows for Flash's dots
    spec.q.dtype = DType::bf16;
    spec.precision = precision;
    spec.sequences = {{9, 150}};
    spec.k = spec.v = format;
    spec.dense = DenseSpec{};
    Scenario scenario(spec);
    // Only the last query sees every seventh key.
    const auto secret = [](int64_t key) { return key % 7 == 3; };
    scenario.set_dense([&](const Place& row, int64_t key) {
      return secret(key) && row.token < 8 ? -infinity : 0;
    });
    for (const Engine& engine : engines()) {
      std::vector<std::vector<Values>> outcomes;
      for (const double filler : {0.0, std::nan(""), infinity, 1e30, 6e4, -5e5}) {
        const Fill fill = [&](const Place& key, int64_t d) {
          return secret(key.token) ? filler : wave(key, d);
        };
        scenario.set_k(fill);
        scenario.set_v(fill);
        scenario.run(engine);
        outcomes.emplace_back();
        for_each_place({1, 6, 8, 0},
                       [&](const Place& row) { outcomes.back().push_back(scenario.output(row)); });
        EXPECT_TRUE(outcomes.back() == outcomes.front()) << engine.name() << ", filler " << filler;
      }
    }
  }
}

// Later rows can change the kernel and the splits, and so the rounding, but no more than that.
TEST(SameBits, LaterRowsChangeOnlyRounding) {
  for (const Engine& engine : engines()) {
    Values first;
    for (int64_t q_len = 1; q_len <= 33; ++q_len) {
      Spec spec;
      spec.sequences = {{q_len, 100 + q_len}};
      spec.mask = causal();
      Scenario scenario(spec);
      fill_with_waves(scenario);
      scenario.run(engine);
      if (q_len == 1) first = scenario.output({0, 0, 0});
      reference::Error error;
      error.add(scenario.output({0, 0, 0}), first);
      const bool one_method = engine.kernel == "Flash" || engine.kernel == "Decode";
      EXPECT_LE(error.relative(), one_method ? 0 : 2e-5) << engine.name() << ", q_len " << q_len;
    }
  }
}

}  // namespace
}  // namespace support
