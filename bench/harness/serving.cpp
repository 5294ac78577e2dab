#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

#include "fovea/api/copy_slots.hpp"
#include "harness/kernels.hpp"
#include "harness/pool.hpp"
#include "harness/ratios.hpp"

namespace bench {
namespace {

using fovea::BHSD;
using fovea::DType;
using fovea::Options;
using Slots = std::vector<int64_t>;

constexpr int64_t heads = 32, kv_heads = 8, dim = 128, page_size = 16, keys = 2048,
                  width = keys / page_size;
constexpr int64_t pool_pages = 64 * width, page_bytes = kv_heads * page_size * dim / 32 * 34;

Slots count_from(int64_t first, int64_t count, int64_t step = 1) {
  Slots numbers(static_cast<std::size_t>(count));
  for (int64_t& number : numbers) number = std::exchange(first, first + step);
  return numbers;
}

// Llama 8B's layer on shuffled pages of q8_0, in a pool that is larger than the CPU's caches.
class Server {
 public:
  Server() : pages_(count_from(0, pool_pages)) {
    const char* const codes = pool_of(DType::q8_0, 2 * pool_pages * page_bytes);
    memory_.assign(codes, codes + 2 * pool_pages * page_bytes);
    std::shuffle(pages_.begin(), pages_.end(), std::mt19937(1));
  }

  void attend(int64_t sequences, int64_t tokens, Options options) {
    options.kv_len = keys;
    const fovea::Dims extents{sequences, heads, tokens, dim};
    const int64_t size = sequences * heads * tokens * dim;
    const Executor threads = executor();
    const fovea::Plan plan = fovea::detail::make_plan(
        auto_kernel().backend, fovea::view<BHSD>(pool_of_inputs(size), extents),
        cache(fovea::Addressing::paged({next_pages(sequences), sequences * width}, width)),
        fovea::view<BHSD>(pool_of_outputs(size), extents), options, threads.workers(),
        fovea::Phases::two);
    require(plan.execute(threads));
  }

  // Both lists are of positions in one sequence.
  void copy_slots(Slots sources, Slots targets) {
    const int64_t* const pages = next_pages(1);
    for (Slots* list : {&sources, &targets}) {
      for (int64_t& at : *list) at = pages[at / page_size] * page_size + at % page_size;
    }
    require(fovea::copy_slots(cache({}), sources, targets));
  }

  void copy_pages(int64_t count) {
    const int64_t* const pages = next_pages(1);
    for (int64_t i = 0; i < 2 * count; ++i) {
      char* const tensor = memory_.data() + i / count * pool_pages * page_bytes;
      std::memcpy(tensor + pages[i % count] * page_bytes,
                  tensor + pages[width / 2 + i % count] * page_bytes, page_bytes);
    }
  }

  fovea::AnyView output(const fovea::Dims& n) {
    outputs_.emplace_back(static_cast<std::size_t>(n[0] * n[1] * n[2] * n[3]));
    return fovea::view<BHSD>(outputs_.back().data(), n);
  }

 private:
  Cache cache(const fovea::Addressing& addressing) {
    const auto tensor = [&](int64_t i) {
      return Scaled{fovea::view(memory_.data() + i * pool_pages * page_bytes, DType::q8_0,
                                fovea::Layout::BHSD, {pool_pages, kv_heads, page_size, dim}),
                    {}};
    };
    return {tensor(0), tensor(1), addressing};
  }

  const int64_t* next_pages(int64_t sequences) {
    if (next_ + sequences * width > pool_pages) next_ = 0;
    return pages_.data() + std::exchange(next_, next_ + sequences * width);
  }

  std::vector<char> memory_;
  Slots pages_;
  int64_t next_ = 0;
  std::vector<std::vector<float>> outputs_;
};

}  // namespace

Ratios serving_calls() {
  Ratios table{"serving: ms"};
  const auto server = std::make_shared<Server>();
  const auto step = [=](int64_t sequences, int64_t tokens, const Options& options) {
    return [=] { server->attend(sequences, tokens, options); };
  };
  Options plain;
  plain.mask = fovea::Mask::causal();
  for (const auto& [sequences, tokens] : {std::pair{8, 1}, {1, 512}}) {
    const std::string call = tokens == 1 ? ", 8 sequences decode" : ", a chunk of 512";
    Options mass = plain, weights = plain, biased = plain;
    mass.key_mass = server->output({sequences, kv_heads, 1, keys});
    weights.weights = server->output({sequences, heads, tokens, keys});
    biased.relative_bias = fovea::view<BHSD>(pool_of_inputs(heads * 257), {1, heads, 1, 257});
    table.add("key_mass" + call, step(sequences, tokens, plain), step(sequences, tokens, mass));
    table.add("weights" + call, step(sequences, tokens, plain), step(sequences, tokens, weights));
    table.add("relative_bias" + call, step(sequences, tokens, plain),
              step(sequences, tokens, biased));
  }

  static const Slots positions{keys + 9,   keys,     keys + 70, keys + 3,
                               keys + 200, keys + 1, keys + 5,  keys + 40};
  static const std::vector<float> slopes(heads, 1e-3F);
  Options shared, alibi;
  shared.token_positions = alibi.token_positions = positions;
  shared.mask = fovea::Mask::sliding_window(keys);
  alibi.alibi_slopes = slopes;
  table.add("a prefix that 8 share, with a window", step(1, 8, {}), step(1, 8, shared));
  table.add("a prefix that 8 share, with ALiBi", step(1, 8, {}), step(1, 8, alibi));

  const auto copy = [&](const char* label, const Slots& sources, const Slots& targets) {
    table.add(
        label, [=] { server->copy_pages(width / 2); },
        [=] { server->copy_slots(sources, targets); });
  };
  copy("copy_slots of 64 whole pages, against memcpy", count_from(keys / 2, keys / 2),
       count_from(0, keys / 2));
  copy("copy_slots that keeps every other token", count_from(1, keys / 2, 2),
       count_from(0, keys / 2));
  copy("copy_slots that shifts tokens up by one", count_from(0, keys / 2), count_from(1, keys / 2));
  return table;
}

}  // namespace bench
