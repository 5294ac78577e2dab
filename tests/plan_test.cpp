// Plans, executors and workspaces, and being a good guest in the engine's process.
#include <atomic>
#include <cfenv>
#include <filesystem>
#include <thread>

#include "fovea/core/compiler.hpp"
#include "fovea/fovea.hpp"
#include "support/known_answers.hpp"
#include "support/random_spec.hpp"

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#if defined(FOVEA_TEST_WRAPS_MALLOC)
namespace {
std::atomic<int> allocations{0};
std::atomic<bool> allocations_fail{false};
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" void* __real_malloc(std::size_t size);
extern "C" void* __real__Znwm(std::size_t size);

extern "C" void* __wrap_malloc(std::size_t size) {
  ++allocations;
  return allocations_fail ? nullptr : __real_malloc(size);
}

extern "C" void* __wrap__Znwm(std::size_t size) {
  ++allocations;
  return __real__Znwm(size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
#endif

namespace support {
namespace {

using Code = fovea::StatusCode;

struct Threads {
  int count;

  int workers() const { return count; }

  template <class Work>
  void run(const Work& work) const {
    std::vector<std::thread> threads;
    threads.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) threads.emplace_back([&work, i] { work(i); });
    for (std::thread& thread : threads) thread.join();
  }
};

Scenario call_of(int64_t q_len, int64_t kv_len) {
  Spec spec = lengths(q_len, kv_len, causal());
  spec.q_heads = 6;
  spec.kv_heads = 3;
  spec.scale.reset();
  return Scenario(spec);
}

std::vector<char> memory_for(const fovea::Plan& plan) {
  return std::vector<char>(plan.workspace_size(), -1);
}

template <class Executor>
void expect_serial_bits(const Executor& executor) {
  for (const auto& [q_len, kv_len] : {std::pair{1, 2500}, {20, 1500}, {200, 200}}) {
    Scenario s = call_of(q_len, kv_len);
    for (const Engine& engine : engines()) {
      s.run(engine);
      const auto serial = s.out.bytes();
      s.out.fill_bytes(0xff);
      const fovea::Plan plan = s.plan(engine, {executor.workers()});
      std::vector<char> memory = memory_for(plan);
      EXPECT_STREQ(plan.execute(executor, {memory.data(), memory.size()}).message(), "ok");
      EXPECT_TRUE(plan.merge(0, {memory.data(), memory.size()}).ok());  // again, to no effect
      EXPECT_TRUE(s.out.bytes() == serial) << engine.name() << ", q_len " << q_len;
    }
  }
}

#if !defined(__EMSCRIPTEN__)  // threads are a build option there
TEST(Executors, ThreadsGiveTheSerialBits) { expect_serial_bits(Threads{4}); }
#endif

#ifdef _OPENMP
TEST(Executors, OpenMPGivesTheSerialBits) {
  expect_serial_bits(fovea::OpenMP{3});
  // Inside a region there may be fewer threads than workers.
#pragma omp parallel num_threads(2)
#pragma omp single
  expect_serial_bits(fovea::OpenMP{3});
}
#endif

void expect_even_shares(const Scenario& s, const Engine& engine) {
  fovea::Plan plan = s.plan(engine, {4});
  std::vector<char> memory = memory_for(plan);
  std::vector<int64_t> pairs(4);
  for (int worker = 0; worker < 4; ++worker) {
    fovea::detail::contents_of(plan).problem.pairs_computed = pairs.data() + worker;
    ASSERT_TRUE(plan.run(worker, {memory.data(), memory.size()}).ok());
  }
  const auto [least, most] = std::minmax_element(pairs.begin(), pairs.end());
  EXPECT_GT(*least, *most * 6 / 10) << engine.name() << ": " << testing::PrintToString(pairs);
}

TEST(Plans, ShareTheWorkEvenly) {
  Spec one_head = lengths(1, 32768);
  one_head.q_heads = 20;
  Spec mixed = lengths(500, 500, causal());
  mixed.q_heads = 4;
  mixed.ragged = true;
  mixed.sequences.insert(mixed.sequences.end(), {{1, 9000}, {1, 100}, {30, 3000}, {1, 9000}});
  Spec one_among_many = mixed;
  one_among_many.sequences.assign(30, {1, 20});
  one_among_many.sequences.push_back({400, 400});
  for (Spec spec : {one_head, mixed, one_among_many}) {
    spec.key_dim = spec.value_dim = 8;
    const Scenario s(spec);
    for (const Engine& engine : engines("Auto")) expect_even_shares(s, engine);
  }
}

TEST(Plans, ShareTheHeadsOfACallThatWantsKeyMass) {
  Spec spec = lengths(1, 32768);
  spec.q_heads = 8, spec.kv_heads = 4;
  spec.key_dim = spec.value_dim = 8;
  spec.k.layout = spec.v.layout = Layout::BSHD;
  Scenario s(spec);
  s.want_key_mass({});
  for (const Engine& engine : engines("Auto")) expect_even_shares(s, engine);
}

TEST(Plans, SkipTheKeysBetweenQueriesThatAreFarApart) {
  const std::vector<float> ones(100000, 1);
  const auto keys = fovea::view<fovea::BHSD>(ones.data(), {1, 1, 100000, 1});
  float out[2];
  const std::vector<int> positions{127, 99999};
  fovea::Options options;
  options.kv_len = 100000;
  options.token_positions = positions;
  options.mask = fovea::Mask::sliding_window(128);
  fovea::Plan plan = fovea::make_plan(fovea::view<fovea::BHSD>(ones.data(), {1, 1, 2, 1}),
                                      fovea::KVCacheView{keys, keys},
                                      fovea::view<fovea::BHSD>(out, {1, 1, 2, 1}), options, 1);
  std::vector<char> memory = memory_for(plan);
  int64_t pairs = 0;
  fovea::detail::contents_of(plan).problem.pairs_computed = &pairs;
  ASSERT_TRUE(plan.run(0, {memory.data(), memory.size()}).ok());
  EXPECT_EQ(pairs, 2 * 256);
}

TEST(Plans, RefuseABadWorkspaceOrWorker) {
  Scenario s = call_of(2, 30);
  const auto before = s.out.bytes();
  const fovea::Plan plan = fovea::make_plan(s.q.view(), s.cache(), s.out.view(), s.options(), 2);
  std::vector<char> memory = memory_for(plan);
  const fovea::Status small = plan.run(0, {memory.data(), memory.size() - 1});
  EXPECT_EQ(small.code(), Code::workspace_too_small);
  EXPECT_NE(std::string(small.message()).find(std::to_string(memory.size())), std::string::npos);
  EXPECT_EQ(plan.run(0, {nullptr, memory.size()}).code(), Code::null_pointer);
  EXPECT_EQ(plan.run(2, {memory.data(), memory.size()}).code(), Code::bad_option);
  EXPECT_EQ(plan.merge(-1, {memory.data(), memory.size()}).code(), Code::bad_option);
  EXPECT_EQ(plan.run(0, {const_cast<void*>(s.out.view().data()), memory.size()}).code(),
            Code::overlap);
  EXPECT_EQ(plan.execute(Threads{3}, {memory.data(), memory.size()}).code(), Code::bad_option);
  EXPECT_EQ(fovea::Plan().run(0, {memory.data(), memory.size()}).code(), Code::bad_option);
  EXPECT_EQ(fovea::attention(s.q.view(), s.cache(), s.out.view(), s.options(), Threads{0}).code(),
            Code::bad_option);
  EXPECT_EQ(fovea::attention(s.q.view(), s.cache(), s.out.view(), s.options(), Threads{2},
                             {memory.data(), 100})
                .code(),
            Code::workspace_too_small);
  const fovea::Plan failed = fovea::make_plan(s.q.view(), s.cache(), s.out.view(), {}, 2);
  EXPECT_EQ(failed.run(0, {memory.data(), memory.size()}).code(), Code::bad_length);
  EXPECT_TRUE(s.out.bytes() == before);
}

TEST(Workspace, TheUpperBoundServesEverySmallerCall) {
  for (unsigned seed = 900000; seed < 900000 + sweep_size(60); ++seed) {
    const Scenario s = random_scenario(seed);
    const fovea::Shape most{
        s.spec.q_heads, s.spec.kv_heads, s.spec.key_dim, s.spec.value_dim, 71, 2400};
    for (const Engine& engine : engines()) {
      const fovea::Plan plan = s.plan(engine, {static_cast<int>(1 + seed % 4)});
      EXPECT_LE(plan.workspace_size(), fovea::detail::max_workspace_size(engine.backend, most, 4))
          << engine.name();
    }
  }
  EXPECT_EQ(fovea::max_workspace_size({3, 2, 64, 64, 1, 1}, 1), 0U);
}

TEST(Workspace, DoesNotGrowWithTheProductOfTheLengths) {
  for (const Engine& engine : engines()) {
    const auto size = [&](int64_t dim, int64_t q_len, int64_t kv_len) {
      return fovea::detail::max_workspace_size(engine.backend, {32, 8, dim, dim, q_len, kv_len},
                                               2) /
             2;
    };
    EXPECT_EQ(size(128, 4096, 4096), size(128, 1 << 20, 4096)) << engine.name();
    if (engine.uses_eigen()) continue;
    EXPECT_EQ(size(128, 1, 1024), size(128, 1, 1 << 20)) << engine.name();
    for (const int64_t dim : {64, 96, 128, 256})
      EXPECT_LE(size(dim, 4096, 32768), 2U << 20) << engine.name();
  }
}

#if defined(FOVEA_TEST_WRAPS_MALLOC)
TEST(GoodGuest, APlanNeverAllocates) {
  Scenario s = call_of(20, 1500);
  for (const Engine& engine : engines()) {
    std::vector<char> memory = memory_for(s.plan(engine));
    const int before = allocations;
    const bool ok = s.plan(engine).run(0, {memory.data(), memory.size()}).ok();
    EXPECT_EQ(allocations, before) << engine.name();
    EXPECT_TRUE(ok);
  }
}

TEST(GoodGuest, AFailedAllocationIsAStatus) {
  Scenario s = call_of(2, 30);
  allocations_fail = true;
  const fovea::Status status = fovea::attention(s.q.view(), s.cache(), s.out.view(), s.options());
  allocations_fail = false;
  EXPECT_EQ(status.code(), Code::out_of_memory);
}
#endif

#if defined(__linux__)
TEST(GoodGuest, EigenStartsNoThreads) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  Spec spec = lengths(256, 512);
  spec.key_dim = spec.value_dim = 128;
  Scenario s(spec);
  // An OpenMP team lives as long as the thread that started it, and a new thread has none yet.
  Threads{1}.run([&](int) {
    const auto before = threads();
    s.run(gemm_engine());
    s.run(gqa_engine());
    EXPECT_LE(threads(), before);
  });
}
#endif

TEST(GoodGuest, TheFloatingPointModeIsLeftAlone) {
  const auto mode = [] {
#if defined(__SSE2__)
    return static_cast<int>(_mm_getcsr() >> 6);  // all but the sticky flags
#else
    return std::fegetround();
#endif
  };
  Scenario s = call_of(20, 100);
  const int before = mode();
  for (const Engine& engine : engines()) {
    s.run(engine);
    EXPECT_EQ(mode(), before) << engine.name();
  }
}

}  // namespace
}  // namespace support
