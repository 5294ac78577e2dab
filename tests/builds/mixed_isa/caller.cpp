// Uses most of the public API. Compiled once for each set of flags, with CALLER naming the
// function.
#include "fovea/fovea.hpp"

#ifndef CALLER
#define CALLER call_baseline
#endif

// Returns the ISA that it ran on, or null after a wrong answer.
const char* CALLER() {
  using namespace fovea;
  static float values[2 * 32];
  static float q[20 * 32];
  static float out[20 * 32];
  static float lse[20];
  static f16 k[2 * 32];
  static f16 v[32 * 2];
  const bool visible[] = {true, true};
  for (int i = 0; i < 64; ++i) values[i] = i < 32 ? 1 : 3;

  const KVCacheView cache{view<BHSD>(k, {1, 1, 2, 32}), view<BHDS>(v, {1, 1, 32, 2}),
                          Addressing::ring(2)};
  const auto tokens = view<BSHD>(values, {1, 2, 1, 32});
  Options options;
  options.kv_len = 2;
  options.softcap = 30;
  options.dense_mask = view<BHSD>(visible, {1, 1, 1, 2});
  BlockMap map;
  options.block_map = &map;
  if (!map.build(options.dense_mask).ok() || !append(cache, tokens, tokens, 0).ok()) return nullptr;

  // One head goes to Decode, and twenty to Flash.
  for (int heads = 1; heads <= 20; heads += 19) {
    const Dims extents{1, 1, heads, 32};
    options.lse = view<BSHD>(lse, {1, 1, heads, 1});
    const Partial result{view<BSHD>(out, extents), options.lse};
    if (!attention(view<BSHD>(q, extents), cache, result.out, options).ok()) return nullptr;
    if (!merge(result, result, result).ok() || out[heads * 32 - 1] != 2) return nullptr;
  }
  options.kv_len = -1;
  return attention(tokens, cache, tokens, options).ok() ? nullptr : isa_name();
}
