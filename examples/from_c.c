/* The C API: append three tokens to an f16 cache with transposed V, and attend to them. */
#include <stdio.h>

#include "fovea/fovea.h"

enum { CAPACITY = 16, DIM = 8, TOKENS = 3 };

int main(void) {
  static uint16_t k[CAPACITY * DIM];
  static uint16_t v[DIM * CAPACITY];
  static float fresh[TOKENS * DIM];
  static float q[DIM]; /* zeros, so every key gets the same weight */
  static float out[DIM];
  for (int token = 0; token < TOKENS; ++token) fresh[(ptrdiff_t)token * DIM] = (float)(token + 1);

  const fovea_cache cache = {
      .k.values = fovea_packed_view(k, FOVEA_F16, FOVEA_BHSD, 1, 1, CAPACITY, DIM),
      .v.values = fovea_packed_view(v, FOVEA_F16, FOVEA_BHDS, 1, 1, DIM, CAPACITY)};
  const fovea_tensor tokens = {
      .values = fovea_packed_view(fresh, FOVEA_F32, FOVEA_BSHD, 1, TOKENS, 1, DIM)};
  const fovea_tensor query = {.values = fovea_packed_view(q, FOVEA_F32, FOVEA_BSHD, 1, 1, 1, DIM)};
  const fovea_view output = fovea_packed_view(out, FOVEA_F32, FOVEA_BSHD, 1, 1, 1, DIM);
  const fovea_destination start = {.position = 0};
  const fovea_options options = {.has_kv_len = true, .kv_len = TOKENS, .mask = FOVEA_MASK_CAUSAL};

  fovea_status status = fovea_append(&cache, &tokens, &tokens, &start);
  if (status.code == 0) status = fovea_attention(&query, &cache, &output, &options, NULL);
  if (status.code != 0) {
    printf("error: %s\n", status.message);
    return 1;
  }
  printf("the mean of 1, 2 and 3 is %g, on %s\n", (double)out[0], fovea_isa_name());
  return out[0] > 1.999F && out[0] < 2.001F ? 0 : 1;
}
