"""The fast path of nn.MultiheadAttention and nn.TransformerEncoder, which does not call SDPA.

Each function returns its result, or the reason to leave the call to PyTorch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from .. import Error, attention
from .._core import _is_faster_in_pytorch
from ._kernel import FLOATS

_FEWEST_TOKENS = 32  # in a layer's sequence, to repay its steps in Python


def _self_attention(
    precision: str, qkv: Tensor, heads: int, hidden: Tensor | None = None
) -> Tensor | str:
    """Of `[batch, tokens, 3 * features]`."""
    query, key, value = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    batch, _, tokens, dim = query.shape
    out = qkv.new_empty(batch, tokens, heads, dim)
    seen = None if hidden is None else ~hidden.bool()
    if seen is not None and not seen.any(-1).all():
        return "mask"  # PyTorch gives NaN for a row that sees nothing
    if _is_faster_in_pytorch(query, heads, tokens, seen is None):
        return "speed"
    options: dict[str, Any] = {"precision": precision, "threads": torch.get_num_threads()}
    try:
        attention(query, key, value, out.transpose(1, 2), kv_len=tokens, dense_mask=seen, **options)
    except Error:
        return "shape"
    return out.flatten(2)


def multi_head(
    precision: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    features: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, None] | str:
    if need_weights or query.dtype not in FLOATS:
        return "weights" if need_weights else "dtype"
    if not (query is key is value and query.dim() == 3 and query.numel()):
        return "shape"
    if query.size(2) != features or features % heads or len(qkv_weight) != 3 * features:
        return "shape"
    if query.numel() < _FEWEST_TOKENS * query.size(0) * features:
        return "speed"
    if mask is not None:
        if query.is_nested:
            return "mask"
        batch, tokens, _ = query.shape
        shapes = {0: (tokens, tokens), 1: (batch, tokens), 2: (batch, heads, tokens, tokens)}
        if mask.shape != shapes.get(-1 if mask_type is None else mask_type):
            return "mask"
        mask = mask[:, None, None] if mask_type == 1 else mask
    qkv = linear(query, qkv_weight, qkv_bias)
    if not qkv.is_nested:
        out = _self_attention(precision, qkv, heads, mask)
        return out if isinstance(out, str) else (linear(out, out_weight, out_bias), None)
    sequences = []
    for tokens in qkv.unbind():
        if isinstance(out := _self_attention(precision, tokens[None], heads), str):
            return out
        sequences.append(out[0])
    return linear(torch.nested.as_nested_tensor(sequences), out_weight, out_bias), None
