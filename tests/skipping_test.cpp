// Hidden blocks are neither computed nor loaded, and full blocks do not read the mask.
// same_bits_test.cpp shows that skipping changes no value.
#include <sys/mman.h>
#include <unistd.h>

#include "support/known_answers.hpp"

namespace support {
namespace {

// The pairs in the tiles that a kernel visits, over the pairs that are visible.
void expect_little_waste(Scenario& scenario, double fused_limit, double gemm_limit) {
  const auto expected = scenario.expected();
  double visible = 0;
  for (const auto& row : expected) visible += static_cast<double>(row.columns.size());
  const SequenceSpec& s = scenario.spec.sequences[0];
  for (const Engine& engine : engines()) {
    const auto visited = static_cast<double>(scenario.run(engine, {2}));
    EXPECT_EQ(mismatch(scenario, expected), "") << engine.name();
    EXPECT_GE(visited, visible) << engine.name();
    EXPECT_LE(visited / visible, engine.uses_eigen() ? gemm_limit : fused_limit) << engine.name();
  }
  for (const Engine& engine : engines("Flash")) {
    EXPECT_EQ(scenario.run(engine, {2, fovea::Phases::two, true}), s.q_len * s.kv_len)
        << engine.name();
  }
}

Spec square(const MaskSpec& mask) {
  Spec spec = lengths(1024, 1024, mask);
  spec.key_dim = spec.value_dim = 4;
  return spec;
}

TEST(Skipping, StructuredMasksVisitLittleMoreThanTheyShow) {
  Scenario triangle(square(causal()));
  expect_little_waste(triangle, 1.05, 1.13);
  for (const MaskSpec& mask :
       {sliding(256), MaskSpec{128, 128}, MaskSpec{-1, 0, 384}, MaskSpec{255, 0, 0, 300}}) {
    Scenario scenario(square(mask));
    expect_little_waste(scenario, 1.25, 1.7);
  }
}

TEST(Skipping, TheGapAfterPinnedTokens) {
  Spec spec = lengths(4, 4096, {511, 0, 0, 0, 4});
  spec.key_dim = spec.value_dim = 4;
  Scenario scenario(spec);
  expect_little_waste(scenario, 1.1, 1.1);
}

TEST(Skipping, EmptyBlocksOfADenseMaskWhereverTheyLie) {
  for (const bool block_map : {false, true}) {
    Spec spec = with_dense(lengths(96, 4096), DType::bf16);
    spec.key_dim = spec.value_dim = 4;
    spec.dense->block_map = block_map;
    Scenario scenario(spec);
    for (const int64_t width : {16, 48, 512}) {
      scenario.set_dense(
          [&](const Place&, int64_t key) { return key / width % 3 == 1 ? 0 : hidden; });
      expect_little_waste(scenario, 1, 1);
    }
  }
}

// Makes the whole pages between two addresses unreadable while it lives.
class Fence {
 public:
  Fence(const void* data, int64_t begin, int64_t end) {
    const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    char* const first = static_cast<char*>(const_cast<void*>(data)) + begin;
    start_ = first + -reinterpret_cast<std::uintptr_t>(first) % page;
    size_ = static_cast<std::size_t>(first + (end - begin) - start_) / page * page;
    EXPECT_GT(size_, 0U);
    EXPECT_EQ(mprotect(start_, size_, PROT_NONE), 0);
  }
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence() { mprotect(start_, size_, PROT_READ | PROT_WRITE); }

 private:
  char* start_;
  std::size_t size_;
};

TEST(Skipping, HiddenKeysAreNeverLoaded) {
  Scenario s(lengths(20, 4096, sliding(100), 2000));
  const auto expected = s.expected();
  constexpr int64_t row = 32 * sizeof(float);
  const Fence fences[] = {{s.k.view().data(), 0, 1888 * row},
                          {s.k.view().data(), 2032 * row, 4096 * row},
                          {s.v.view().data(), 0, 1888 * row},
                          {s.v.view().data(), 2032 * row, 4096 * row}};
  for (const Engine& engine : engines()) {
    s.run(engine, {2});
    EXPECT_EQ(mismatch(s, expected), "") << engine.name();
  }
}

TEST(Skipping, WithABlockMapOnlyMixedBlocksReadTheMask) {
  Spec spec = with_dense(lengths(24, 4096));
  spec.dense->block_map = true;
  spec.scale.reset();
  Scenario s(spec);
  s.set_dense([](const Place&, int64_t key) { return key < 2048 ? hidden : 0; });
  const auto expected = s.expected();
  const fovea::Options options = s.options();
  const Fence fence(s.dense.view().data(), 0, int64_t{24} * 4096 * 4);
  for (const Engine& engine : engines()) {
    attend(engine, s.q.scaled(), s.cache(), s.out.view(), options);
    EXPECT_EQ(mismatch(s, expected), "") << engine.name();
  }
}

}  // namespace
}  // namespace support
