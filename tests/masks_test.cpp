// Which keys a query sees, and in what order the score's steps apply.
#include "support/known_answers.hpp"

namespace support {
namespace {

TEST(Masks, CausalFollowsTheQueryPosition) {
  expect_answer({lengths(1, 3, causal()), position_plus(0)}, 1.0);
  expect_answer({lengths(1, 3, causal(), 0), position_plus(0)}, 0.0);
}

TEST(Masks, WindowCountsTheQuerysOwnKey) {
  expect_answer({lengths(1, 4, sliding(2)), position_plus(0)}, 2.5);
  expect_answer({lengths(1, 4, sliding(1)), position_plus(0)}, 3.0);
}

TEST(Masks, LeftAndRightAreInclusiveDistances) {
  expect_answer({lengths(1, 10, {1, 3}, 4), position_plus(0)}, 5.0);
  expect_answer({lengths(1, 10, {2, -1}, 4), position_plus(0)}, 5.5);
}

TEST(Masks, ChunksPrefixesAndPinnedTokens) {
  expect_answer({lengths(3, 6, {-1, 0, 4}), position_plus(0)}, Values{1.5, 4, 4.5});
  expect_answer({lengths(4, 4, {-1, 0, 0, 3}), position_plus(0)}, Values{1, 1, 1, 1.5});
  // Pinned tokens escape the window, but not causality.
  expect_answer({lengths(5, 5, {0, 0, 0, 0, 2}), position_plus(0)},
                Values{0, 0.5, 1, 4.0 / 3, 5.0 / 3});
}

TEST(Masks, ChunkedPrefillIsRightAtEveryTileEdge) {
  for (const int64_t edge : {16, 128, 500, 512}) {
    for (const int64_t start : {edge - 1, edge, edge + 1}) {
      expect_answer({lengths(32, start + 32, causal()), position_plus(0)},
                    [&](const Place& row) { return static_cast<double>(start + row.token) / 2; });
    }
  }
}

TEST(Masks, OneRowKeepsABlockAlive) {
  for (const bool block_map : {false, true}) {
    Spec spec = with_dense(lengths(32, 256), DType::boolean);
    spec.dense->block_map = block_map;
    const auto prepare = [](Scenario& s) {
      s.set_dense([](const Place& row, int64_t key) {
        return key == (row.token == 0 ? 200 : 0) ? 0 : hidden;
      });
    };
    expect_answer({spec, position_plus(1), prepare},
                  [](const Place& row) { return row.token == 0 ? 201 : 1; });
  }
}

TEST(Masks, WindowFollowsPositionsAndNotSlots) {
  Spec spec = lengths(1, 1024, sliding(512));
  spec.cache = CacheKind::slot_positions;
  spec.spare_slots = 1024;
  expect_answer({spec, position_plus(0)}, 767.5);
}

TEST(Masks, RingIsRightBeforeAndAfterItFills) {
  for (const auto& [position, answer] : {std::pair{2, 1.0}, {3, 1.5}, {4, 2.5}, {9, 7.5}}) {
    Spec spec = lengths(1, position + 1, sliding(4));
    spec.cache = CacheKind::ring;
    spec.spare_slots = position == 2 ? 1 : 0;
    expect_answer({spec, position_plus(0)}, answer);
  }
}

TEST(Masks, BatchAxisOfADenseMaskIsNotAHeadAxis) {
  Spec spec = with_dense(lengths(1, 2));
  spec.sequences.push_back(spec.sequences[0]);
  spec.q_heads = 4;
  spec.kv_heads = 2;
  spec.dense->per_batch = true;
  const auto prepare = [](Scenario& s) {
    s.set_dense([](const Place& row, int64_t key) { return key == row.batch ? 0 : hidden; });
  };
  expect_answer({spec, position_plus(1), prepare},
                [](const Place& row) { return static_cast<double>(row.batch + 1); });
}

TEST(Masks, DenseMaskIsReadOnlyWithinItsView) {
  for (const Spacing spacing : {Spacing::packed, Spacing::padded, Spacing::gaps}) {
    Spec spec = with_dense(lengths(33, 65));
    spec.dense->format.spacing = spacing;
    spec.dense->block_map = spacing != Spacing::gaps;
    expect_answer({spec, position_plus(0)}, 32.0);
  }
}

TEST(Masks, ColumnsBeyondSixteenBits) {
  Spec spec = with_dense(lengths(16, 65600), DType::boolean);
  spec.key_dim = spec.value_dim = 1;
  const auto prepare = [](Scenario& s) {
    s.set_dense([](const Place&, int64_t key) { return key == 65599 ? 0 : hidden; });
  };
  expect_answer({spec, position_plus(0), prepare}, 65599.0);
}

TEST(Scores, SoftcapComesBeforeTheMask) {
  Spec spec = with_dense(lengths(1, 2));
  spec.softcap = 1;
  const auto prepare = [](Scenario& s) {
    s.set_dense([](const Place&, int64_t key) { return key == 0 ? 0 : hidden; });
  };
  expect_answer({spec, by_token({1, 100}), prepare}, 1.0);
}

TEST(Scores, SinkCountsOnceWhateverTheWorkers) {
  for (const auto& [mask, answer] : {std::pair{sliding(3), 0.75}, {causal(), 2049.0 / 2050}}) {
    Spec spec = lengths(1, 4096, mask, 2048);
    spec.sinks = {0};
    expect_answer({spec, constant(1), {}, {1, 2, 3, 4, 5, 6, 7, 8}}, answer);
  }
}

TEST(Scores, AlibiFromPositionsOrFromTheMask) {
  Spec spec = lengths(1, 2);
  spec.alibi_slopes = {std::log(3.0F)};
  expect_answer({spec, by_token({4, 0})}, 1.0);
  spec = with_dense(lengths(1, 3), DType::f16);
  const auto prepare = [](Scenario& s) {
    s.set_dense(
        [](const Place&, int64_t key) { return key == 2 ? hidden : static_cast<double>(key - 1); });
  };
  spec.mask_multipliers = {std::log(3.0F)};
  expect_answer({spec, by_token({4, 0, 100}), prepare}, 1.0);
  // 0 * -inf must still hide.
  spec.mask_multipliers = {0};
  expect_answer({spec, by_token({4, 0, 100}), prepare}, 2.0);
}

}  // namespace
}  // namespace support
