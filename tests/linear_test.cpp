// linear_attention against the recurrence in f64, on every ISA.
#include <array>

#include "support/recurrent.hpp"

namespace support {
namespace {

using fovea::HeadOrder;
using Matrix = std::vector<Values>;

struct Sizes {
  int64_t q_heads, k_heads, v_heads, key_dim, value_dim;
};

struct Outputs {
  Buffer out, state, snapshots;

  bool operator==(const Outputs& o) const {
    return out.bytes() == o.out.bytes() && state.bytes() == o.state.bytes() &&
           snapshots.bytes() == o.snapshots.bytes();
  }
};

struct Call {
  // `plain` makes every tensor packed f32.
  Call(Draw& draw, const Batch& given, const Sizes& sizes, int64_t decays, bool plain = true)
      : batch(given), n(sizes) {
    const auto format = [&](bool f32 = false) { return plain ? Format{} : draw.format(f32); };
    q = draw.buffer(format(), batch.of_tokens(n.q_heads, n.key_dim));
    k = draw.buffer(format(), batch.of_tokens(n.k_heads, n.key_dim));
    v = draw.buffer(format(), batch.of_tokens(n.v_heads, n.value_dim));
    beta = draw.buffer(format(), batch.of_tokens(n.v_heads, 1), 0, 2);
    const double least = draw.one_of({-1e-3, -0.1, -5.0});
    if (decays > 0) log_decay = draw.buffer(format(), batch.of_tokens(n.v_heads, decays), least, 0);
    start.out = Buffer(format(), batch.of_tokens(std::max(n.q_heads, n.v_heads), n.value_dim));
    start.state = draw.buffer(format(true), {batch.states(), n.v_heads, n.key_dim, n.value_dim});
    options.normalize_qk = true;
  }

  fovea::LinearOptions options_for(const Outputs& o) const {
    fovea::LinearOptions all = options;
    all.log_decay = log_decay.view(), all.beta = beta.view(), all.snapshots = o.snapshots.view();
    all.initial_state = initial.view();
    batch.describe(all);
    return all;
  }

  Outputs run(const fovea::detail::KernelTable& isa, int workers) const {
    Outputs o = start;
    const auto problem = fovea::detail::lower_linear(q.view(), k.view(), v.view(), o.state.view(),
                                                     o.out.view(), options_for(o));
    run_parts(fovea::detail::make_plan(isa.linear, problem, workers));
    return o;
  }

  Values row(const Buffer& t, Place place) const {
    const int64_t heads = t.extents().head;
    if (heads < n.v_heads)
      place.head = options.head_order == HeadOrder::tiled ? place.head % heads
                                                          : place.head / (n.v_heads / heads);
    return options.normalize_qk ? reference::normalized(t.get(place)) : t.get(place);
  }

  // Calls expect(tensor, place, values) for all that one head's recurrence writes.
  template <class Expect>
  void follow(int64_t b, int64_t head, const Expect& expect) const {
    Matrix s;
    for (int64_t d = 0; d < n.key_dim; ++d)
      s.push_back(initial.extents().feature > 0 ? initial.get({b, head, d})
                                                : start.state.get({batch.slot(b), head, d}));
    const auto expect_state = [&](Buffer Outputs::*tensor, int64_t entry) {
      for (int64_t d = 0; d < n.key_dim; ++d)
        expect(tensor, {entry, head, d}, s[static_cast<std::size_t>(d)]);
    };
    const int64_t readers = std::max<int64_t>(n.q_heads / n.v_heads, 1);
    const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(n.key_dim)));
    for (int64_t t = 0; t < batch.tokens(b); ++t) {
      const Place at = batch.place(b, head, t);
      reference::LinearToken token{row(k, at), v.get(at), {}, {}};
      if (log_decay.extents().feature > 0) token.log_decay = log_decay.get(at);
      if (beta.extents().feature > 0) token.beta = beta.get(at)[0];
      reference::take_token(s, token);
      for (int64_t i = 0; i < readers; ++i) {
        const Place reader = batch.place(b, head * readers + i, t);
        expect(&Outputs::out, reader, reference::read_state(s, row(q, reader), scale));
      }
      const int64_t entry = (batch.tokens(b) - 1 - t) * batch.sequences + b;
      if (entry < start.snapshots.extents().batch) expect_state(&Outputs::snapshots, entry);
    }
    expect_state(&Outputs::state, batch.slot(b));
  }

  void check(int workers = 3) const {
    std::vector<Outputs> results;
    for (const auto* isa : isa_tables()) {
      results.push_back(run(*isa, 1));
      if (workers > 1) {
        EXPECT_TRUE(run(*isa, workers) == results.back()) << isa->name;
      }
    }
    std::vector<std::array<reference::Error, 2>> errors(results.size());
    const auto expect = [&](Buffer Outputs::*tensor, const Place& at, Values values) {
      for (double& x : values) x = std::abs(x) < 0x1p-100 ? 0 : x;  // as the manual says
      for (std::size_t i = 0; i < results.size(); ++i)
        errors[i][tensor == &Outputs::out ? 0 : 1].add((results[i].*tensor).get(at), values);
    };
    for (int64_t i = 0; i < batch.sequences * n.v_heads; ++i)
      follow(i / n.v_heads, i % n.v_heads, expect);
    for (std::size_t i = 0; i < results.size(); ++i) {
      EXPECT_LE(errors[i][0].relative(), 1e-5 + rounding_of(start.out)) << isa_tables()[i]->name;
      EXPECT_LE(errors[i][1].relative(), 1e-5) << isa_tables()[i]->name << ", the state";
      if (batch.slots.empty()) continue;
      EXPECT_EQ(results[i].state.get({0, 0, 0}), start.state.get({0, 0, 0}));
    }
  }

  Batch batch;
  Sizes n;
  Buffer q, k, v, log_decay, beta, initial;
  Outputs start;
  fovea::LinearOptions options;
};

TEST(LinearAttention, RandomCallsFollowTheRecurrenceOnAnyWorkers) {
  for (unsigned seed = 0; seed < sweep_size(240) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const auto dim = [&] { return draw.one_of<int64_t>({2 + draw.below(70), 16, 32, 48, 80}); };
    Sizes n = draw.one_of<Sizes>(
        {{1, 1, 1, 0, 0}, {2, 2, 2, 0, 0}, {2, 2, 4, 0, 0}, {4, 2, 2, 0, 0}, {2, 1, 4, 0, 0}});
    n.key_dim = dim(), n.value_dim = dim();
    const Batch batch(draw, draw.one_of<int64_t>({1, 1 + draw.below(9), draw.below(40)}));
    Call call(draw, batch, n, draw.one_of<int64_t>({0, 1, n.key_dim}), false);
    if (draw.below(3) == 0) call.beta = {}, call.options.normalize_qk = draw.below(2) == 0;
    if (draw.below(3) == 0) call.options.scale = -2;
    if (draw.below(2) == 0) call.options.head_order = HeadOrder::tiled;
    if (draw.below(3) == 0)
      call.start.snapshots = Buffer(draw.format(true), {(1 + draw.below(3)) * batch.sequences,
                                                        n.v_heads, n.key_dim, n.value_dim});
    call.check(static_cast<int>(2 + draw.below(9)));
  }
}

TEST(LinearAttention, StartsFromAnInitialStateInAnyLayout) {
  for (unsigned seed = 0; seed < sweep_size(60) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    const Batch batch(draw, draw.one_of<int64_t>({0, 1, 3, 20, seed % 20 == 0 ? 600 : 1}));
    Call call(draw, batch, {2, 2, 2, 32, draw.one_of<int64_t>({16, 21})}, 1, false);
    const Format format = draw.format(true);
    const Extents extents{batch.sequences, 2, 32, call.n.value_dim};
    call.start.state = draw.buffer(format, call.start.state.extents());
    call.initial = draw.buffer(seed % 3 == 0 ? draw.format(true) : format, extents);
    if (seed % 2 == 0) call.beta = {};
    if (seed % 5 == 0)
      call.start.snapshots = Buffer({}, {2 * batch.sequences, 2, 32, call.n.value_dim});
    call.check();
  }
}

TEST(LinearAttention, TheSmallestAndLargestDims) {
  Draw draw(1);
  for (const int64_t tokens : {1, 9}) {
    for (const Sizes& n : {Sizes{1, 1, 1, 1, 5}, {1, 1, 1, 1024, 1}, {1, 1, 1, 16, 1024}})
      Call(draw, Batch(tokens), n, n.key_dim).check();
  }
}

TEST(LinearAttention, LongTokenMajorSequencesGiveTheBitsOfHeadMajorOnes) {
  Draw draw(7);
  Batch batch(0);
  batch.sequences = 3, batch.offsets = {0, 513, 520, 1300};
  Call call(draw, batch, {2, 2, 2, 16, 16}, 1);
  call.start.snapshots = Buffer({}, {6, 2, 16, 16});
  Call other = call;
  other.v = Buffer({DType::f32, Layout::BSHD}, call.v.extents());
  for_each_place(call.v.extents(), [&](const Place& at) { other.v.set(at, call.v.get(at)); });
  for (const auto* isa : isa_tables()) EXPECT_TRUE(other.run(*isa, 2) == call.run(*isa, 1));
}

TEST(LinearAttention, AnyDecayAndBetaWithRepeatedKeys) {
  for (const int64_t decays : {1, 32}) {
    for (const double beta : {0.0, 1.0, 2.0}) {
      for (const int64_t tokens : {3, 100}) {
        Draw draw(2);
        Call call(draw, Batch(tokens), {1, 1, 1, 32, 16}, decays);
        call.k.set_all([](const Place& at, int64_t d) { return std::sin(at.token / 12 * 7 + d); });
        call.beta.set_all([&](const Place&, int64_t) { return beta; });
        call.log_decay.set_all([&](const Place& at, int64_t) {
          if (at.token % 40 != 1) return draw.one_of({0.0, -1e-30, -1e-7, -0.3});
          return draw.one_of({-30.0, -90.0, -1e30, reference::minus_infinity});
        });
        call.check();
      }
    }
  }
}

// Rounding errors would add up where little is forgotten.
TEST(LinearAttention, StaysPreciseOverALongSequence) {
  const int64_t tokens = sweep_size(100) < 25 ? 4096 : 131072;
  for (const double log : {0.0, -1e-5}) {
    for (const bool corrects : {false, true}) {
      Draw draw(3);
      Call call(draw, Batch(tokens), {1, 1, 1, 8, 4}, 1);
      call.log_decay.set_all([&](const Place&, int64_t) { return log; });
      if (!corrects) call.beta = {};
      call.check(1);
      if (log != 0) continue;
      call.k.set_all([](const Place& at, int64_t d) { return std::sin(at.token % 3 * 7 + d * d); });
      call.check(1);
    }
  }
}

TEST(LinearAttention, ANaNReachesOnlyLaterTokensOfItsOwnHead) {
  for (Buffer Call::*input : {&Call::k, &Call::v, &Call::beta, &Call::log_decay}) {
    Draw draw(4);
    Call call(draw, Batch(20), {2, 2, 2, 16, 16}, 1);
    for (const auto* isa : isa_tables()) {
      Call spoilt = call;
      (spoilt.*input).set({0, 0, 11}, Values((call.*input).get({0, 0, 0}).size(), std::nan("")));
      const Outputs clean = call.run(*isa, 1), result = spoilt.run(*isa, 1);
      for_each_place(clean.out.extents(), [&](const Place& at) {
        const bool reached = at.head == 0 && at.token >= 11;
        EXPECT_TRUE(reached ? std::isnan(result.out.get(at)[0])
                            : result.out.get(at) == clean.out.get(at))
            << isa->name << ", token " << at.token;
      });
    }
  }
}

TEST(LinearAttention, ADecayingStateSkipsTheSubnormalNumbers) {
  for (const int64_t tokens : {1, 9}) {
    Draw draw(5);
    Call call(draw, Batch(tokens), {1, 1, 1, 16, 16}, 1);
    call.start.state.set_all([](const Place&, int64_t) { return 1e-37; });
    call.log_decay.set_all([](const Place&, int64_t) { return -1; });
    call.beta.set_all([](const Place&, int64_t) { return 0; });
    for (const auto* isa : isa_tables())
      EXPECT_EQ(call.run(*isa, 1).state.get({0, 0, 3}), Values(16, 0)) << isa->name;
  }
}

TEST(LinearAttention, ABadCallIsNamedAndWritesNothing) {
  const auto refused = [](const char* words, const auto& spoil) {
    Draw draw(6);
    Call c(draw, Batch(4), {2, 2, 2, 8, 8}, 1);
    spoil(c);
    const Outputs o = c.start;
    expect_refusal(fovea::linear_attention(c.q.view(), c.k.view(), c.v.view(), o.state.view(),
                                           o.out.view(), c.options_for(o)),
                   words);
    EXPECT_TRUE(o == c.start) << words;
  };
  refused("2, 3 and 2 heads", [](Call& c) { c.k = Buffer({}, {1, 3, 4, 8}); });
  refused("log_decay", [](Call& c) { c.log_decay = Buffer({}, {1, 2, 4, 3}); });
  refused("beta", [](Call& c) { c.beta = Buffer({}, {1, 2, 3, 1}); });
  refused("state", [](Call& c) { c.start.state = Buffer({DType::f16}, {1, 2, 8, 8}); });
  refused("initial_state", [](Call& c) { c.initial = Buffer({}, {2, 2, 8, 8}); });
  refused("snapshots", [](Call& c) { c.start.snapshots = Buffer({}, {1, 2, 8, 7}); });
  refused("scale is inf", [](Call& c) { c.options.scale = INFINITY; });
  refused("head_order is 2", [](Call& c) { c.options.head_order = static_cast<HeadOrder>(2); });
  refused("expected 1, to match q_offsets", [](Call& c) {
    for (Buffer* x : {&c.q, &c.k, &c.v, &c.start.out}) *x = Buffer({}, {2, 2, 4, 8});
    c.log_decay = c.beta = {};
    c.batch.offsets = {0, 4};
  });
  refused("state_indices[0] is 1", [](Call& c) { c.batch.slots = {1}; });
  refused("q_offsets", [](Call& c) { c.batch.offsets = {0, 5}; });
  refused("0 again", [](Call& c) {
    c.batch.sequences = 2, c.batch.offsets = {0, 1, 4}, c.batch.slots = {0, 0};
  });
  const Buffer x({}, {1, 1, 8, 8}), state({}, x.extents());
  expect_refusal(fovea::linear_attention(x.view(), x.view(), x.view(), state.view(), x.view(), {}),
                 "overlap");
}

}  // namespace
}  // namespace support
