// select_keys, on every ISA.
#include <numeric>
#include <random>

#include "fovea/core/compiler.hpp"
#include "fovea/fovea.hpp"
#include "support/known_answers.hpp"
#include "support/random_spec.hpp"

namespace support {
namespace {

using Code = fovea::StatusCode;

struct LastWorkerFirst {
  int count;

  int workers() const { return count; }
  template <class Work>
  void run(const Work& work) const {
    for (int i = count; i-- > 0;) work(i);
  }
};

// A scenario's q and K, with weights and a selection.
struct Indexing {
  Indexing(Scenario given, int64_t k, const Format& format = {DType::i32})
      : s(std::move(given)),
        weights(s.spec.out, {s.q.extents().batch, s.spec.q_heads, s.q.extents().token, 1}),
        selection(format, {s.q.extents().batch, s.spec.kv_heads, s.q.extents().token, k}) {
    weights.set_all([](const Place& place, int64_t) { return wave(place, 1); });
    const fovea::Options o = s.options();
    options.kv_len = o.kv_len;
    options.q_pos = o.q_pos;
    options.kv_lens = o.kv_lens;
    options.q_positions = o.q_positions;
    options.q_offsets = o.q_offsets;
    options.precision = o.precision;
    options.addressing = s.cache().addressing;
  }

  // On a dirty, unaligned workspace of exactly the reported size.
  void run(const fovea::detail::KernelTable& isa, int workers) {
    fovea::Shape shape = fovea::detail::contents_of(s.plan(gqa_engine())).problem.shape;
    shape.value_dim = 0;
    const std::size_t size = fovea::detail::max_workspace_size(isa.indexer, shape, workers);
    std::vector<char> memory(size + 1, -1);
    selection.fill_bytes(0x55);
    const LastWorkerFirst executor{workers};
    const auto problem =
        fovea::detail::lower_indexer(fovea::detail::lower_operand(s.q.scaled()), weights.view(),
                                     fovea::detail::lower_operand(s.k.scaled()),
                                     selects ? selection.view() : fovea::AnyView{}, options);
    const auto plan = fovea::detail::make_plan(isa.indexer, problem, workers);
    ASSERT_STREQ(plan.execute(executor, {memory.data() + 1, size}).message(), "ok");
  }

  fovea::Status call() const {
    return fovea::select_keys(s.q.scaled(), weights.view(), s.k.scaled(), selection.view(),
                              options);
  }

  // For each query and key head.
  std::vector<std::pair<Place, Values>> expected_scores() const {
    std::vector<std::pair<Place, Values>> all;
    const int64_t group = s.spec.q_heads / s.spec.kv_heads;
    s.for_each_row([&](const Place& row) {
      if (row.head % group != 0) return;
      std::vector<Values> heads;
      Values factors;
      for (Place at = s.in_q(row); at.head < row.head + group; ++at.head) {
        heads.push_back(s.q.get(at));
        factors.push_back(weights.get(at)[0]);
      }
      all.push_back({s.in_q({row.batch, row.head / group, row.token}), {}});
      for (const Values& key : s.keys_up_to(row))
        all.back().second.push_back(reference::index_score(heads, factors, key));
    });
    return all;
  }

  Scenario s;
  Buffer weights, selection;
  fovea::IndexerOptions options;
  bool selects = true;
};

void for_the_indexer(Spec& spec) {
  if (spec.cache == CacheKind::ring || spec.cache == CacheKind::slot_positions)
    spec.cache = CacheKind::linear;
  spec.mask = causal();
  spec.dense.reset();
  spec.alibi_slopes = spec.mask_multipliers = spec.sinks = {};
}

TEST(Indexer, RandomCallsChooseTheTopKeysOnAnyWorkers) {
  for (unsigned seed = 0; seed < sweep_size(80) && !HasFailure(); ++seed) {
    const bool fast = seed % 4 == 0;
    Scenario scenario = random_scenario(800000 + seed, [&](Spec& spec) {
      for_the_indexer(spec);
      // The last has more heads than a task has rows.
      if (seed % 3 == 0 && spec.kv_heads == 1) spec.q_heads = seed % 27 == 0 ? 400 : 32;
      if (fast) spec.precision = fovea::Precision::fast;
    });
    const Format format{seed % 2 == 0 ? DType::i32 : DType::i64, scenario.spec.q.layout,
                        scenario.spec.q.spacing};
    Indexing call(std::move(scenario), 1 + seed * seed % 150, format);
    const auto expected = call.expected_scores();
    for (const auto* isa : isa_tables()) {
      call.run(*isa, 1);
      for (const auto& [place, scores] : expected)
        ASSERT_TRUE(reference::is_top_k(call.selection.get(place), scores, fast ? 2e-2 : 1e-5))
            << isa->name << ", seed " << seed;
      const auto alone = call.selection.bytes();
      call.run(*isa, 3);
      ASSERT_TRUE(call.selection.bytes() == alone) << isa->name << ", seed " << seed;
    }
  }
}

TEST(Indexer, WritesItsScoresWithOrWithoutASelection) {
  for (unsigned seed = 0; seed < sweep_size(40) && !HasFailure(); ++seed) {
    Indexing call(random_scenario(810000 + seed, for_the_indexer), seed % 3 == 0 ? 5000 : 3);
    const auto expected = call.expected_scores();
    const int64_t columns = fovea::detail::contents_of(call.s.plan(gqa_engine())).problem.columns;
    Buffer scores({DType::f32, call.s.spec.q.layout, call.s.spec.q.spacing},
                  {call.s.q.extents().batch, call.s.spec.kv_heads, call.s.q.extents().token,
                   columns + seed % 4});
    call.options.scores = scores.view();
    call.selects = seed % 2 == 0;
    for (const auto* isa : isa_tables()) {
      scores.fill_bytes(0x55);
      call.run(*isa, 1 + static_cast<int>(seed % 3));
      reference::Error error;
      for (const auto& [place, wanted] : expected) {
        Values row = scores.get(place);
        while (row.size() > wanted.size()) {
          ASSERT_EQ(row.back(), -INFINITY) << seed;
          row.pop_back();
        }
        error.add(row, wanted);
        ASSERT_TRUE(!call.selects || reference::is_top_k(call.selection.get(place), wanted, 1e-5));
      }
      ASSERT_LE(error.relative(), 1e-5) << isa->name << ", seed " << seed;
    }
  }
}

TEST(Indexer, RefusesScoresThatDoNotFit) {
  Indexing call(Scenario(lengths(1, 40, causal())), 3);
  std::vector<float> scores(40);
  const auto with = [&](const fovea::AnyView& view) {
    call.options.scores = view;
    return call.call().code();
  };
  EXPECT_EQ(with(fovea::view<fovea::BHSD>(scores.data(), {1, 1, 1, 39})), Code::bad_shape);
  EXPECT_EQ(with(fovea::view(scores.data(), DType::f16, Layout::BHSD, {1, 1, 1, 40})),
            Code::bad_type);
  EXPECT_EQ(with(fovea::view(const_cast<void*>(call.s.k.view().data()), DType::f32, Layout::BHSD,
                             {1, 1, 1, 40})),
            Code::overlap);
  EXPECT_EQ(with(fovea::view<fovea::BHSD>(scores.data(), {1, 1, 1, 40})), Code::ok);
}

// One head, with a query of 1: a key's score is weight * relu(its value).
void expect_top(const Values& keys, double weight, const Values& expected) {
  Spec spec = lengths(1, static_cast<int64_t>(keys.size()), causal());
  spec.key_dim = 1;
  Indexing call(Scenario(spec), static_cast<int64_t>(expected.size()));
  call.s.set_q(constant(1));
  call.s.set_k(by_token(keys));
  call.weights.set({0, 0, 0}, {weight});
  for (const auto* isa : isa_tables()) {
    call.run(*isa, 2);
    EXPECT_EQ(call.selection.get({0, 0, 0}), expected) << isa->name;
  }
}

// The keys that are ranked follow from a sample of every eighth, which the second case misleads.
TEST(Indexer, ManyKeysWhateverTheirSampleHolds) {
  for (const double sampled : {0.0, 1e5}) {
    Values keys, sorted, expected;
    for (int i = 0; i < 4096; ++i) keys.push_back(1 + i * 1237 % 4096 + (i % 8 == 0 ? sampled : 0));
    sorted = keys;
    std::sort(sorted.begin(), sorted.end(), std::greater<>());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] >= sorted[599]) expected.push_back(static_cast<double>(i));
    }
    expect_top(keys, 1, expected);
  }
}

TEST(Indexer, TiesGoToTheLowerPosition) {
  expect_top({2, 1, 2, 3, 2, 2}, 1, {0, 2, 3});
  expect_top({-5, -1, 0, -9, 1}, 1, {0, 1, 4});
  expect_top({1, -1, 0, 2, -3}, -1, {1, 2});
  expect_top(Values(3000, 7), 1, {0, 1, 2});
}

// The relu makes most scores 0, so the k-th is among ties or just beside them.
TEST(Indexer, ManyTiesInfinitiesAndNotANumbersRankAsInAStableSort) {
  std::mt19937 random(5);
  for (const double odd : {0.0, 2.0, 3e38, double{NAN}}) {
    for (const double weight : {4, -4}) {
      Values keys(2048 + random() % 3000), order(keys.size());
      for (double& key : keys) key = random() % 9 == 0 ? odd : static_cast<int>(random() % 12) - 8;
      const auto rank = [&](double position) {
        const double key = keys[static_cast<std::size_t>(position)];
        return std::isnan(key) ? INFINITY : weight * std::max(key, 0.0);
      };
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](double a, double b) { return rank(a) > rank(b); });
      for (const int k : {1, 100, 700, 2000}) {
        Values expected(order.begin(), order.begin() + k);
        std::sort(expected.begin(), expected.end());
        expect_top(keys, weight, expected);
      }
    }
  }
}

TEST(Indexer, TellsNeighbouringScoresApart) {
  expect_top({1, 1 + 0x1p-23, 1, 1 + 0x1p-22, 1 + 0x1p-12}, 1, {3, 4});
  expect_top({1 + 0x1p-23, 1, 1 + 0x1p-22}, -1, {1});
}

TEST(Indexer, PadsWhenThereAreTooFewKeys) { expect_top({4, 5}, 1, {0, 1, -1, -1}); }

TEST(Indexer, ANotANumberIsChosenFirst) {
  for (const double weight : {1, -1}) expect_top({1, 9, NAN, -2}, weight, {2});
}

TEST(Indexer, ItsScratchDoesNotGrowWithTheQueries) {
  const auto size = [](int64_t queries) {
    return fovea::max_indexer_workspace_size({64, 1, 128, 0, queries, 131072}, 2);
  };
  EXPECT_EQ(size(131072), size(16));
  EXPECT_LT(size(16), 12U << 20);
  EXPECT_EQ(fovea::max_indexer_workspace_size({64, 1, 0, 0, 1, 1}, 2), 0U);
}

TEST(Indexer, ABadCallIsRefusedAndNothingIsWritten) {
  const auto refused = [](Code code, const std::string& words, const auto& change) {
    Indexing call(Scenario(lengths(2, 20)), 4);
    change(call);
    const auto before = call.selection.bytes();
    const fovea::Status status = call.call();
    EXPECT_EQ(status.code(), code);
    EXPECT_NE(std::string(status.message()).find(words), std::string::npos) << status.message();
    EXPECT_TRUE(call.selection.bytes() == before);
  };
  refused(Code::bad_length, "kv_len is 99", [](Indexing& c) { c.options.kv_len = 99; });
  refused(Code::unsupported, "a ring",
          [](Indexing& c) { c.options.addressing = fovea::Addressing::ring(4); });
  refused(Code::null_pointer, "weights is not given", [](Indexing& c) { c.weights = {}; });
  refused(Code::bad_shape, "weights has sequence extent 1", [](Indexing& c) {
    c.weights = Buffer({}, {1, 1, 1, 1});
  });
  refused(Code::bad_type, "selection has type f32", [](Indexing& c) {
    c.selection = Buffer({}, {1, 1, 2, 4});
  });
  refused(Code::bad_shape, "to match keys", [](Indexing& c) { c.s.q = Buffer({}, {1, 1, 2, 5}); });

  const Indexing c(Scenario(lengths(2, 20)), 4);
  for (const AnyView& input : {c.s.k.view(), c.weights.view()}) {
    const AnyView onto =
        fovea::view(const_cast<void*>(input.data()), DType::i32, Layout::BHSD, {1, 1, 2, 1});
    EXPECT_EQ(
        fovea::select_keys(c.s.q.view(), c.weights.view(), c.s.k.view(), onto, c.options).code(),
        Code::overlap);
  }
}

}  // namespace
}  // namespace support
