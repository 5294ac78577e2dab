// The CUDA kernels against the f64 reference, and what must not change their bits.
#include "cuda/mirror.hpp"
#include "support/known_answers.hpp"
#include "support/random_spec.hpp"

namespace device {
namespace {

using namespace support;  // NOLINT(google-build-using-namespace)

constexpr Mode modes[] = {{Kernel::flash}, {Kernel::decode}, {Kernel::automatic, false}};

std::string wrong(const Scenario& s, const std::vector<Scenario::Expected>& expected) {
  return mismatch(s, expected, s.spec.k.dtype == DType::f16 ? 1e-3 : 5e-3);
}

void expect_right(Scenario& scenario) {
  const auto expected = scenario.expected();
  for (const Mode& mode : modes) {
    run(scenario, mode);
    EXPECT_EQ(wrong(scenario, expected), "") << "mode " << &mode - modes;
  }
}

// The CPU's random calls, less what this back end refuses.
Scenario random_call(unsigned seed) {
  return random_scenario(seed, [&](Spec& spec) {
    spec.q.dtype = spec.k.dtype = spec.v.dtype = seed % 2 == 0 ? DType::f16 : DType::bf16;
    if (spec.cache != CacheKind::ring) spec.cache = CacheKind::linear;
    if (spec.dense) spec.dense->block_map = false;
    spec.ragged = false;
    spec.alibi_slopes = spec.mask_multipliers = {};
    for (SequenceSpec& s : spec.sequences) s.q_len = spec.sequences[0].q_len;
  });
}

class CudaSweep : public testing::TestWithParam<unsigned> {};

TEST_P(CudaSweep, MatchesTheReferenceWhetherItSkipsOrNot) {
  for (unsigned i = 0; i < sweep_size(60) && !HasFailure(); ++i) {
    const unsigned seed = GetParam() * 1000 + i;
    SCOPED_TRACE("seed " + std::to_string(seed));
    Scenario scenario = random_call(seed);
    Mode mode = modes[seed % 3];
    run(scenario, mode);
    EXPECT_EQ(wrong(scenario, scenario.expected()), "");
    const auto skipped = results(scenario);
    mode.visit_hidden = true;
    run(scenario, mode);
    EXPECT_TRUE(results(scenario) == skipped);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, CudaSweep, testing::Range(0U, 2U));

TEST(CudaAttention, EveryTilingAndLayout) {
  const Layout layouts[] = {Layout::BSHD, Layout::BHSD, Layout::BHDS};
  unsigned turn = 0;
  for (const auto& [key_dim, value_dim] :
       {std::pair{64, 64}, {128, 96}, {192, 128}, {256, 256}, {512, 320}}) {
    for (const Layout k : layouts) {
      SCOPED_TRACE(testing::Message() << key_dim << ", K in " << fovea::name(k));
      Spec spec = half_spec(7, 150, causal());
      spec.q_heads = 6;
      spec.kv_heads = k == Layout::BSHD ? 2 : 1;
      spec.key_dim = key_dim;
      spec.value_dim = value_dim;
      spec.spare_slots = 10;  // so that transposed lines are aligned
      spec.k.layout = k;
      spec.v.layout = layouts[(turn + turn / 3) % 3];
      if (++turn % 2 == 0)
        spec.q.dtype = spec.k.dtype = spec.v.dtype = spec.out.dtype = DType::bf16;
      Scenario scenario(spec);
      expect_right(scenario);
    }
  }
}

// Longer than one round of classified tiles, and than the most splits of the least length.
TEST(CudaAttention, LongRows) {
  Spec spec = half_spec(2, is_twin ? 17000 : 131072, causal());
  spec.key_dim = spec.value_dim = 8;
  Scenario scenario(spec);
  expect_right(scenario);
}

TEST(CudaAttention, RingFarIntoASequence) {
  for (const Layout v : {Layout::BSHD, Layout::BHDS}) {
    Spec spec = half_spec(3, int64_t{1} << 40, {700, 0, 0, 0, 8});
    spec.cache = CacheKind::ring;
    spec.spare_slots = 1;
    spec.v.layout = v;
    Scenario scenario(with_dense(spec, DType::boolean));
    scenario.set_dense([](const Place&, int64_t key) { return key % 300 < 140 ? hidden : 0; });
    expect_right(scenario);
  }
}

TEST(CudaAttention, AQueryAmongThePinnedTokensOfAWrappedRing) {
  Spec spec = half_spec(1, 12, {7, 0, 0, 0, 4});
  spec.cache = CacheKind::ring;
  spec.spare_slots = 0;
  Scenario scenario(spec);
  scenario.set_q(constant(0));
  scenario.set_v(position_plus(0));
  Mirror mirror;
  Arguments a = mirror(scenario);
  a.options.kv_len = 40;
  a.options.q_pos = 3;
  a.options.mask = fovea::Mask::causal().with_pinned(1);
  ASSERT_STREQ(attention(a, {}, nullptr).message(), "ok");
  mirror.download();
  EXPECT_NEAR(scenario.output({0, 0, 0})[0], 1.5, 1e-6);
}

TEST(CudaAttention, SmallWeightsBesideADominantKeyStillCount) {
  Spec spec = half_spec(1, 2000);
  spec.key_dim = spec.value_dim = 1;
  Scenario scenario(spec);
  scenario.set_q(constant(1));
  scenario.set_k([](const Place& key, int64_t) { return key.token == 0 ? 17.5 : 0; });
  scenario.set_v([](const Place& key, int64_t) { return key.token == 0 ? 0 : 1; });
  expect_right(scenario);
}

TEST(CudaAttention, SlotsThatNoQuerySeesCannotLeak) {
  for (const Layout layout : {Layout::BHSD, Layout::BHDS}) {
    Spec spec = with_dense(half_spec(20, 200, sliding(150)), DType::f16);
    spec.k.layout = spec.v.layout = layout;
    Scenario scenario(spec);
    // The dense mask shows key 190 only to queries that come before it.
    const auto unused = [](int64_t key) { return key < 31 || key % 7 == 3 || key == 190; };
    scenario.set_dense([&](const Place& row, int64_t key) {
      return key % 7 == 3 || (key == 190 && row.token >= 10) ? hidden : 0;
    });
    const Fill fill = [&](const Place& key, int64_t d) {
      return unused(key.token) ? not_a_number : wave(key, d);
    };
    scenario.set_k(fill);
    scenario.set_v(fill);
    expect_right(scenario);
    EXPECT_FALSE(std::isnan(scenario.output({0, 0, 19})[0]));
  }
}

TEST(CudaAttention, EmptyRowsAreZerosAndNanStays) {
  Spec spec = half_spec(3, 2, causal());
  for (const auto& sinks : {std::vector<float>{}, {0.5F}}) {
    spec.sinks = sinks;
    Scenario scenario(spec);
    scenario.set_q(by_token({not_a_number, not_a_number, 1}));
    expect_right(scenario);
    scenario.set_v(constant(not_a_number));
    expect_right(scenario);
    EXPECT_EQ(scenario.output({0, 0, 0}), Values(64, 0));
  }
}

TEST(CudaAttention, TheLowestFiniteMaskHidesNothing) {
  Scenario scenario(with_dense(half_spec(1, 3)));
  scenario.set_q(constant(0));
  scenario.set_v(by_token({1, 2, 6}));
  scenario.set_dense(constant(std::numeric_limits<float>::lowest()));
  run(scenario);
  EXPECT_NEAR(scenario.output({0, 0, 0})[0], 3, 1e-6);
}

TEST(CudaAttention, NeighboursInTheBatchChangeNoBit) {
  Spec spec = half_spec(2, 1100, causal());
  Scenario alone(spec);
  spec.sequences = {{2, 2100}, {2, 1100}, {2, 0}};
  Scenario crowded(spec);
  fill_with_waves(alone);
  fill_with_waves(crowded);
  for (const Mode& mode : modes) {
    run(alone, mode);
    run(crowded, mode);
    EXPECT_TRUE(results(alone) == results(crowded, 1));
  }
}

TEST(CudaAttention, MoreSequencesThanOneAxisOfAGridHolds) {
  Spec spec = half_spec(1, 1);
  spec.key_dim = spec.value_dim = 1;
  spec.sequences.resize(is_twin ? 300 : 65537, {1, 1});
  Scenario scenario(spec);
  scenario.set_v(constant(5));
  run(scenario);
  EXPECT_EQ(scenario.output({static_cast<int64_t>(spec.sequences.size()) - 1, 0, 0}), Values{5});
}

}  // namespace
}  // namespace device
