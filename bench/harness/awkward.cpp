#include <cmath>
#include <memory>
#include <random>

#include "harness/kernels.hpp"
#include "harness/pool.hpp"
#include "harness/ratios.hpp"

namespace bench {
namespace {

using fovea::AnyView;
using fovea::BHSD;
using fovea::f16;
using fovea::Layout;

constexpr int64_t heads = 32, kv_heads = 8, dim = 128, keys = 8192, values = kv_heads * keys * dim;

// Of Llama 8B's layer in f16. It owns what its options point to.
struct Call {
  Call(int64_t queries, Layout order)
      : tokens(queries), layout(order), out(static_cast<std::size_t>(tokens * heads * dim)) {
    const auto* const pool = reinterpret_cast<const f16*>(pool_of(fovea::DType::f16, 4 * values));
    memory.assign(pool, pool + 2 * values);
  }

  AnyView tensor(int64_t index) const {
    return fovea::view(memory.data() + index * values, fovea::DType::f16, layout,
                       reference::in_layout(layout, 1, kv_heads, keys, dim));
  }

  void attend() {
    fovea::Options options;
    options.kv_len = length;
    Cache cache{{tensor(0), {}}, {tensor(1), {}}};
    if (!pages.empty())
      cache.addressing = fovea::Addressing::paged(pages, static_cast<int64_t>(pages.size()));
    if (!mask.empty()) options.dense_mask = fovea::view<BHSD>(mask.data(), {1, 1, 1, keys});
    if (!entries.empty()) {
      options.selection =
          fovea::view<BHSD>(entries.data(), {1, 1, 1, static_cast<int64_t>(entries.size())});
      options.selection_run = run;
    }
    const fovea::Dims extents{1, heads, tokens, dim};
    const fovea::Plan plan = fovea::detail::make_plan(
        auto_kernel().backend, fovea::view<BHSD>(pool_of_inputs(tokens * heads * dim), extents),
        cache, fovea::view<BHSD>(out.data(), extents), options, executor().workers(),
        fovea::Phases::two);
    const Executor threads = executor();
    require(plan.execute(threads));
  }

  // Hides each key with this chance.
  Call& hiding(double chance) {
    std::mt19937 random(1);
    for (int64_t key = 0; key < keys; ++key)
      mask.push_back(std::bernoulli_distribution(chance)(random) ? -INFINITY : 0);
    return *this;
  }

  int64_t tokens;
  Layout layout;
  std::vector<float> out, mask;
  std::vector<f16> memory;
  std::vector<std::int32_t> entries, pages;
  int64_t length = keys, run = 1;
};

Call with_nan_in_hidden_values(Call call) {
  for (int64_t i = 0; i < values; ++i) {
    const int64_t key = (call.layout == Layout::BHDS ? i : i / dim) % keys;
    if (call.mask[static_cast<std::size_t>(key)] != 0)
      call.memory[static_cast<std::size_t>(values + i)] = f16(NAN);
  }
  return call;
}

Call as_selection(Call call) {
  for (std::int32_t key = 0; key < keys; ++key) {
    if (call.mask[static_cast<std::size_t>(key)] == 0) call.entries.push_back(key);
  }
  call.mask.clear();
  return call;
}

// Every page is the same memory, so any length has the same 16 blocks.
Call with_blocks_of(std::int32_t pages) {
  Call call(1, Layout::BHSD);
  call.run = 64;
  call.length = pages * keys;
  call.pages.resize(static_cast<std::size_t>(pages));
  for (std::int32_t i = 0; i < 16; ++i) call.entries.push_back(i * pages / 16 * 128 + 7 * i);
  return call;
}

}  // namespace

Ratios awkward_calls() {
  Ratios table{"awkward: ms"};
  const auto add = [&](const std::string& label, const Call& plain, const Call& awkward) {
    const auto first = std::make_shared<Call>(plain), second = std::make_shared<Call>(awkward);
    first->attend(), second->attend();
    reference::Error error;
    error.add({second->out.begin(), second->out.end()}, {first->out.begin(), first->out.end()});
    if (!(error.relative() <= 1e-5)) fail(label + " is wrong");
    table.add(
        label, [first] { first->attend(); }, [second] { second->attend(); });
  };
  for (const Layout layout : {Layout::BHSD, Layout::BHDS}) {
    for (const int tokens : {1, 64}) {
      const Call clean = Call(tokens, layout).hiding(0.3);
      add(format("NaN in hidden values, %s, %d queries", fovea::name(layout), tokens), clean,
          with_nan_in_hidden_values(clean));
    }
  }
  const Call tenth = Call(1, Layout::BHDS).hiding(0.9);
  add("a tenth selected, against that dense mask, BHDS", tenth, as_selection(tenth));
  add("16 blocks of 10 million keys, against 32,768", with_blocks_of(4), with_blocks_of(1221));
  return table;
}

}  // namespace bench
