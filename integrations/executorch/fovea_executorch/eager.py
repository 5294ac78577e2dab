"""The operators in PyTorch's own terms: calibration runs a model before it is exported."""

from typing import Any

import torch
from torch import Tensor


def _head_major(x: Tensor, is_seq_dim_2: bool) -> Tensor:
    return x if is_seq_dim_2 else x.transpose(1, 2)


def custom_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start_pos: int,
    mask: Any = None,
    _dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    q_dim_2: bool = False,
    k_dim_2: bool = False,
    v_dim_2: bool = False,
) -> Tensor:
    q, k, v = map(_head_major, (query, key, value), (q_dim_2, k_dim_2, v_dim_2))
    if mask is None:
        k, v = (x[:, :, : start_pos + q.size(2)] for x in (k, v))
    if is_causal:
        mask = torch.ones(q.size(2), k.size(2), dtype=torch.bool).tril(start_pos)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    out = sdpa(q.float(), k.float(), v.float(), mask, scale=scale, enable_gqa=True)
    return _head_major(out, q_dim_2).to(query.dtype).contiguous()


def custom_quantized_sdpa(*given: Any) -> Tensor:
    # PyTorch leaves out trailing arguments that have their default values.
    arguments: tuple[Any, ...] = (*given, *(None,) * (17 - len(given)))
    start_pos, mask, _, is_causal, scale = arguments[3:8]
    q, k, v = (
        codes if scales is None else (codes.float() - (0 if zeros is None else zeros)) * scales
        for codes, zeros, scales in zip(
            given[:3], arguments[8:14:2], arguments[9:14:2], strict=True
        )
    )
    dims = [bool(arguments[14] if flag is None else flag) for flag in arguments[14:]]
    return custom_sdpa(q, k, v, start_pos, mask, 0, is_causal, scale, *dims)


def update_cache_with_indices(
    value: Tensor, cache: Tensor, _start_pos: int, indices: Tensor, dim_2: bool = False
) -> Tensor:
    for batch, slots in enumerate(indices):
        cache[batch].index_copy_(int(dim_2), slots, value[batch].to(cache.dtype))
    return value.new_empty(1)


def update_cache(value: Tensor, cache: Tensor, start_pos: int, dim_2: bool = False) -> Tensor:
    cache.narrow(1 + dim_2, start_pos, value.size(1 + dim_2)).copy_(value)
    return value.new_empty(1)


def sdpa_with_kv_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    start_pos: int,
    _seq_len: int,
    *rest: Any,
) -> Tensor:
    update_cache(key, keys, start_pos, *rest[5:6])
    update_cache(value, values, start_pos, *rest[6:7])
    return custom_sdpa(query, keys, values, start_pos, *rest)
