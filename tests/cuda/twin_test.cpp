// What only the twin can show: the work that is skipped, bank conflicts, and the order of warps.
#include "cuda/twin.hpp"

#include "cuda/mirror.hpp"
#include "support/known_answers.hpp"

namespace device {
namespace {

using namespace support;  // NOLINT(google-build-using-namespace)
namespace gpu = fovea::detail::gpu;

class CudaTwin : public testing::Test {
  void SetUp() override { gpu::twin = {}; }
  void TearDown() override { gpu::twin = {}; }
};

// For Flash on heads of 64, whose tiles are 128 rows by 64 keys.
int64_t tiles_computed(Scenario& scenario, Mode mode) {
  gpu::twin.multiplications = 0;
  mode.kernel = Kernel::flash;
  run(scenario, mode);
  return gpu::twin.multiplications / (2 * 128 * 64 * 64 / (16 * 8 * 16));
}

TEST_F(CudaTwin, HiddenTilesAreNeverVisited) {
  Spec spec = half_spec(512, 512, causal());
  Scenario triangle(spec);
  EXPECT_EQ(tiles_computed(triangle, {}), 2 + 4 + 6 + 8);
  EXPECT_EQ(tiles_computed(triangle, {{}, true, true}), 4 * 8);
  spec.mask = sliding(65);
  Scenario band(spec);
  EXPECT_EQ(tiles_computed(band, {}), 2 + 3 + 3 + 3);
  spec.mask = {};
  Scenario dense(with_dense(spec, DType::boolean));
  dense.set_dense([](const Place& row, int64_t key) {
    return key <= row.token && key >= row.token - 64 ? 0 : hidden;
  });
  for (const bool workspace : {true, false}) {
    EXPECT_EQ(tiles_computed(dense, {{}, workspace}), 2 + 3 + 3 + 3);
    EXPECT_TRUE(results(dense) == results(band));
  }
}

TEST_F(CudaTwin, NoTilingRacesOrConflictsInItsBanks) {
  for (const int64_t dim : {64, 128, 256, 512}) {
    for (const Layout layout : {Layout::BHSD, Layout::BHDS}) {
      Spec spec = with_dense(half_spec(3, 150, sliding(100)));
      spec.key_dim = spec.value_dim = dim;
      spec.spare_slots = 2;
      spec.k.layout = spec.v.layout = layout;
      Scenario scenario(spec);
      for (const Kernel kernel : {Kernel::flash, Kernel::decode}) {
        run(scenario, {kernel});
        const auto first = results(scenario);
        gpu::twin.last_warp_first = !gpu::twin.last_warp_first;
        run(scenario, {kernel});
        EXPECT_TRUE(results(scenario) == first) << dim;
      }
    }
  }
  EXPECT_EQ(gpu::twin.bank_conflicts, 0);
}

TEST_F(CudaTwin, ASmallMultiprocessorGetsATilingThatFitsTwice) {
  gpu::twin.shared_bytes = 100 * 1024;
  for (const Layout layout : {Layout::BHSD, Layout::BHDS}) {
    Spec spec = with_dense(half_spec(70, 150, sliding(100)));
    spec.key_dim = spec.value_dim = 128;
    spec.spare_slots = 2;
    spec.k.layout = spec.v.layout = layout;
    spec.cache = layout == Layout::BHSD ? CacheKind::page_table : CacheKind::linear;
    Scenario scenario(spec);
    gpu::twin.last_warp_first = layout == Layout::BHSD;
    run(scenario);
    EXPECT_EQ(mismatch(scenario, scenario.expected(), 1e-3), "");
  }
  EXPECT_LE(2 * (gpu::twin.most_shared_bytes + 1024), gpu::twin.shared_bytes);
  EXPECT_EQ(gpu::twin.bank_conflicts, 0);
}

// A large batch leaves each sequence fewer blocks than it has splits.
TEST_F(CudaTwin, ABlockThatTakesSeveralSplitsChangesNoBit) {
  Spec spec = half_spec(20, 700, causal());
  spec.cache = CacheKind::page_table;
  Scenario scenario(spec);
  run(scenario);
  const auto one_each = results(scenario);
  gpu::twin.multiprocessors = 0;
  for (const bool last_first : {false, true}) {
    gpu::twin.last_warp_first = last_first;
    run(scenario);
    EXPECT_TRUE(results(scenario) == one_each);
  }
}

TEST_F(CudaTwin, AFailedLaunchReachesTheCaller) {
  const Scenario scenario(half_spec(1, 5));
  Mirror mirror;
  const Arguments a = mirror(scenario);
  gpu::twin.launch_error = "out of resources";
  for (const fovea::Status& status :
       {attention(a, {}, nullptr), append(a.cache, a.q, a.q, 0, nullptr)}) {
    EXPECT_EQ(status.code(), fovea::StatusCode::launch_failed);
    EXPECT_STREQ(status.message(), "a CUDA launch failed: out of resources");
  }
}

TEST_F(CudaTwin, ItCatchesTheFaultsThatItClaimsTo) {
  const auto error_of = [](const std::function<void()>& kernel) {
    return gpu::run_grid(1, 64, kernel);
  };
  EXPECT_STREQ(error_of([] {
                 if (gpu::thread_index() < 32) gpu::barrier();
               }),
               "some warps missed a barrier");
  EXPECT_STREQ(error_of([] {
                 if (gpu::thread_index() == 3) gpu::exchange(1.0F, 1);
               }),
               "the lanes of a warp diverged");
  alignas(16) static const char source[32] = {7};
  EXPECT_STREQ(error_of([] {
                 gpu::copy_async(0, source + 2, true);
                 gpu::wait_for_copies();
               }),
               "a copy is misaligned");
  EXPECT_STREQ(error_of([] {
                 gpu::copy_async(0, source, true);
                 EXPECT_NE(*gpu::shared_memory(), 7);
                 gpu::wait_for_copies();
                 EXPECT_EQ(*gpu::shared_memory(), 7);
               }),
               nullptr);
}

}  // namespace
}  // namespace device
