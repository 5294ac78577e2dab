"""Prefills a cache with transposed V, then decodes one token."""

import fovea
import numpy as np

rng = np.random.default_rng(0)
k_cache = np.empty((1, 2, 256, 64), np.float16)  # batch, head, sequence, feature
v_cache = fovea.View(np.empty((1, 2, 64, 256), np.float16), "BHDS")

position = 0
for tokens in (100, 1):
    q = rng.standard_normal((1, 8, tokens, 64), np.float32)
    k = rng.standard_normal((1, 2, tokens, 64), np.float32)
    v = np.full_like(k, 3)
    out = np.empty_like(q)
    fovea.append(k_cache, v_cache, k, v, position)
    position += tokens
    fovea.attention(q, k_cache, v_cache, out, kv_len=position, mask=fovea.Mask.causal())
    np.testing.assert_allclose(out, 3, rtol=1e-5)  # any mean of threes

print(f"decoded position {position - 1} on {fovea.isa_name()}")
