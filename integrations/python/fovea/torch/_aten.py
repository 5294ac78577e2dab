"""Fovea's versions of PyTorch's two CPU attention kernels.

They sit below autograd, autocast, tracing and the choice of a backend, which all stay PyTorch's.
Each returns its result, or the reason to leave the call to PyTorch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from .._core import Error, _aten_attention
from ._kernel import FLOATS, is_faster_in_pytorch

_FEWEST_TOKENS = 32  # in a layer's sequence, to repay its steps in Python


def _attend(
    precision: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    dense_mask: Tensor | None,
    is_causal: bool = False,
    scale: float | None = None,
    lse: Tensor | None = None,
) -> str | None:
    if not query.dtype == key.dtype == value.dtype in FLOATS:
        return "dtype"
    if is_faster_in_pytorch(query, dense_mask is None and not is_causal):
        return "speed"
    try:
        fast, threads = precision == "fast", torch.get_num_threads()
        _aten_attention(query, key, value, out, lse, dense_mask, is_causal, scale, fast, threads)
    except (Error, TypeError) as error:
        return "scale" if str(error).startswith("scale") else "shape"
    return None


def _flash(
    precision: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor] | str:
    if dropout_p:
        return "dropout"
    if query.ndim != 4:
        return "shape"
    batch, heads, q_len, _ = query.shape
    out = torch.empty_like(query)
    shape, strides = (batch, heads, q_len), (q_len * heads, 1, heads)
    lse = query.new_empty_strided(shape, strides, dtype=torch.float32)
    reason = _attend(precision, query, key, value, out, attn_mask, is_causal, scale, lse)
    return reason or (out, lse)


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
    return _attend(precision, query, key, value, out.transpose(1, 2), seen) or out.flatten(2)


def _multi_head(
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
    """The fast path of nn.MultiheadAttention and nn.TransformerEncoder."""
    if need_weights:
        return "weights"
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


_ATEN = torch.ops.aten
KERNELS: list[tuple[Any, str, Callable[..., Any]]] = [
    (_ATEN._scaled_dot_product_flash_attention_for_cpu.default, "CPU", _flash),
    (_ATEN._native_multi_head_attention.default, "CPU", _multi_head),
    (_ATEN._native_multi_head_attention.default, "NestedTensorCPU", _multi_head),
]
