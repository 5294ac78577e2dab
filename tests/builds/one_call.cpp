// What one call costs to compile.
#include "fovea/fovea.hpp"

fovea::Status one_call(const float* q, const float* k, const float* v, float* out, int tokens) {
  using namespace fovea;
  Options options;
  options.kv_len = tokens;
  options.mask = Mask::causal();
  return attention(view<BSHD>(q, {1, tokens, 32, 128}),
                   KVCacheView{view<BHSD>(k, {1, 8, 4096, 128}), view<BHDS>(v, {1, 8, 128, 4096})},
                   view<BSHD>(out, {1, tokens, 32, 128}), options);
}
