"""PyTorch's scaled_dot_product_attention: which calls Fovea serves, and as what."""

from collections import Counter

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from . import _stock
from ._kernel import Options, calls
from ._operator import attend, is_transformed
from ._rule import CAUSAL, EVERYTHING
from ._shapes import broadcasts, common, leading_axes, spread, with_one_batch_axis

fallbacks: Counter[str] = Counter()
"""A `Counter` of the reasons that calls went to PyTorch, such as "dropout" or "dtype"."""

_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_LARGEST = torch.finfo(torch.float32).max
_MAX_HEAD_DIM = 1024


def _unserved_kind(*tensors: torch.Tensor | None) -> str | None:
    for x in tensors:
        if x is None:
            continue
        if type(x) not in _PLAIN or x.is_nested or x.layout is not torch.strided:
            return "tensor type"
        if not x.is_cpu:
            return "device"
    return "function transform" if is_transformed() else None


def _scores_shape(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool
) -> tuple[int, ...] | None:
    """None for shapes that Fovea does not take, the wrong ones among them."""
    q, k, v = query.shape, key.shape, value.shape
    if min(len(q), len(k), len(v)) < (3 if enable_gqa else 2) or q[-1] != k[-1] or k[-2] != v[-2]:
        return None
    if 0 in q or 0 in k or 0 in v or q[-1] > _MAX_HEAD_DIM or v[-1] > _MAX_HEAD_DIM:
        return None
    if q[:-2] == k[:-2] == v[:-2]:
        return (*q[:-1], k[-2])
    leading = leading_axes(query, key, value)
    shared = leading
    if enable_gqa:
        shared = (*leading[:-1], common(k[-3], v[-3]))
        if q[-3] % shared[-1] != 0:
            return None
    fits = broadcasts(q[:-2], leading) and broadcasts(k[:-2], shared) and broadcasts(v[:-2], shared)
    return (*leading, q[-2], k[-2]) if fits else None


def _order_of_result(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    enable_gqa: bool,
) -> str:
    """Models call view() on the result. PyTorch's follows the query if its fused kernel runs."""
    q, k = query.shape, key.shape
    fused = (
        len(q) == len(k) in (3, 4)
        and k == value.shape
        and q[:-3] == k[:-3]
        and (enable_gqa or q[-3] == k[-3] or k[-3] == 1)
        and query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
        and (mask is None or (mask.ndim in (2, len(q)) and not mask.requires_grad))
    )
    return "query" if fused else "BHSD"


def _autocast(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.get_autocast_dtype("cpu")) if x.dtype in _FLOATS else x


def _serve(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> torch.Tensor | str:
    """The result, or why there is none."""
    if (reason := _unserved_kind(query, key, value, mask)) is not None:
        return reason
    if torch.is_autocast_enabled("cpu"):
        query, key, value = _autocast(query), _autocast(key), _autocast(value)
        mask = None if mask is None else _autocast(mask)
    dtype = query.dtype
    if dtype not in _FLOATS or key.dtype != dtype or value.dtype != dtype:
        return "dtype"
    if scale is not None and not (isinstance(scale, float | int) and abs(scale) <= _LARGEST):
        return "scale"
    scores = _scores_shape(query, key, value, enable_gqa)
    if scores is None:
        return "shape"
    order = _order_of_result(query, key, value, mask, enable_gqa)
    if mask is not None:
        known = mask.dtype in (torch.bool, torch.float32, dtype)
        if is_causal or not known or mask.ndim < 2 or not broadcasts(mask.shape, scores):
            return "mask"
        mask = with_one_batch_axis(mask, scores[:-3])

    options = Options(scale, rule=CAUSAL if is_causal else EVERYTHING, order=order)
    if query.ndim == key.ndim == value.ndim == 4:
        return attend(*spread(query, key, value), mask, None, options)[0]
    query, key, value = (with_one_batch_axis(x, scores[:-3]) for x in (query, key, value))
    out, _ = attend(*spread(query, key, value), mask, None, options)
    return out.view(*scores[:-1], out.shape[3])


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """torch.nn.functional.scaled_dot_product_attention, on Fovea wherever it can be.

    Any other call goes to PyTorch's own, so a wrong one raises PyTorch's error.
    """
    result = (
        "dropout"
        if dropout_p != 0
        else _serve(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    )
    if not isinstance(result, str):
        return result
    out = _stock.sdpa(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    if not torch.compiler.is_compiling():  # a count in a graph would compile it again at each call
        calls["pytorch"] += 1
        fallbacks[result] += 1
    return out
