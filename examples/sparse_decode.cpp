// One token of a DeepSeek-style layer at 131,072 keys: the indexer picks 2,048 of them, and latent
// attention reads only those. The same keys as a dense mask give the same result, more slowly.
#include <chrono>
#include <memory>

#include "toy_model.hpp"

using namespace fovea;

namespace {

// Values from -1 to 1.
template <class T>
std::vector<T> noise(int count, unsigned seed) {
  std::vector<T> values(static_cast<std::size_t>(count));
  for (T& x : values) x = T(static_cast<float>(seed = seed * 1664525 + 1013904223) * 0x1p-31F - 1);
  return values;
}

template <class Call>
void timed(const char* what, const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  toy::check(call());
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::printf("%-28s %6.2f ms\n", what, time.count());
}

}  // namespace

int main() {
  constexpr int keys = 131072, top = 2048;
  constexpr int heads = 16, key_dim = 576, value_dim = 512, index_heads = 64, index_dim = 128;

  const auto index_q = noise<float>(index_heads * index_dim, 1);
  const auto weights = noise<float>(index_heads, 2);
  const auto index_keys = noise<bf16>(keys * index_dim, 3);
  std::vector<std::int32_t> chosen(top);
  const auto selection = view<BHSD>(chosen.data(), {1, 1, 1, top});
  IndexerOptions indexer;
  indexer.kv_len = keys;
  timed("the indexer", [&] {
    return select_keys(view<BHSD>(index_q.data(), {1, index_heads, 1, index_dim}),
                       view<BHSD>(weights.data(), {1, index_heads, 1, 1}),
                       view<BHSD>(index_keys.data(), {1, 1, keys, index_dim}), selection, indexer);
  });

  // V is the first features of K.
  const auto latents = noise<bf16>(keys * key_dim, 4);
  const auto k = view<BHSD>(latents.data(), {1, 1, keys, key_dim});
  const KVCacheView cache{k, view<BHSD>(latents.data(), {1, 1, keys, value_dim}, k.strides())};
  const auto q = noise<float>(heads * key_dim, 5);
  const auto attend = [&](const char* what, Options options) {
    std::vector<float> out(std::size_t{heads} * value_dim);
    options.kv_len = keys;
    timed(what, [&] {
      return attention(view<BHSD>(q.data(), {1, heads, 1, key_dim}), cache,
                       view<BHSD>(out.data(), {1, heads, 1, value_dim}), options);
    });
    return out;
  };

  Options sparse;
  sparse.selection = selection;
  const std::vector<float> ours = attend("attention to the selection", sparse);

  const auto shown = std::make_unique<bool[]>(keys);
  for (const std::int32_t key : chosen) shown[static_cast<std::size_t>(key)] = true;
  Options dense;
  dense.dense_mask = view<BHSD>(shown.get(), {1, 1, 1, keys});
  const std::vector<float> expected = attend("the same as a dense mask", dense);

  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(ours[i] - expected[i]) <= 1e-6F) continue;
    std::printf("output %zu is %g; expected %g\n", i, double{ours[i]}, double{expected[i]});
    return 1;
  }
  std::printf("both give the same result, on %s and one thread\n", isa_name());
}
