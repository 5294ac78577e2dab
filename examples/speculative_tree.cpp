// Verifies a tree of draft tokens in one call. Each sees the context and its own ancestors, which
// a dense mask says. The block map is built once for the step, and every layer would reuse it.
#include <array>

#include "toy_model.hpp"

using namespace fovea;

int main() {
  constexpr std::size_t context = 100, drafts = 6, keys = context + drafts;
  constexpr std::size_t root = drafts;
  constexpr std::array<std::size_t, drafts> parent{root, root, 0, 0, 1, 2};

  std::array<bool, drafts * keys> visible{};
  for (std::size_t i = 0; i < drafts; ++i) {
    std::fill_n(&visible[i * keys], context, true);
    for (std::size_t node = i; node != root; node = parent[node])
      visible[i * keys + context + node] = true;
  }

  Options options;
  options.kv_len = keys;
  options.dense_mask = view<BHSD>(visible.data(), {1, 1, drafts, keys});
  BlockMap map;
  toy::check(map.build(options.dense_mask));
  options.block_map = &map;

  const toy::Step cached(toy::count_from(0, keys));
  toy::Step step(toy::count_from(context, drafts));
  toy::check(attention(step.q.view(), KVCacheView{cached.k.view(), cached.v.view()},
                       step.out.view(), options));

  // Each draft gets what it would as the end of its own branch.
  for (std::size_t i = 0; i < drafts; ++i) {
    toy::Tokens branch = toy::count_from(0, context);
    for (std::size_t node = i; node != root; node = parent[node]) {
      branch.insert(branch.begin() + context, static_cast<int>(context + node));
    }
    toy::expect(step.out.token(static_cast<std::int64_t>(i)), branch);
  }
  std::printf("verified a tree of %zu drafts\n", drafts);
}
