"""scaled_dot_product_attention as a function of Fovea's, for use without enabled()."""

from math import inf
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from .._core import _ask
from ._kernel import FLOATS, MAX_HEAD_DIM, Options, broadcasts, leave
from ._operator import attend, is_transformed, is_watched
from ._rule import CAUSAL, EVERYTHING
from ._stock import SDPA
from ._switch import precision_now, register

_PLAIN = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def _is_fused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> bool:
    """A shape that PyTorch's fused kernel takes. It computes the others as a whole matrix."""
    q, k = query.shape, key.shape
    return (
        len(q) == len(k) in (3, 4)
        and (q[:-3], k) == (k[:-3], value.shape)
        and (enable_gqa or q[-3] == k[-3])
        and (mask is None or mask.ndim in (2, len(q)))
        and query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    )


def _is_plain(x: Tensor | None) -> bool:
    return x is None or (type(x) in _PLAIN and x.is_cpu and not x.is_nested)


def _has_a_mode() -> bool:
    """That PyTorch's own function must answer. sdpa_kernel sets its flag for the CPU too."""
    flash: bool = torch._C._get_flash_sdp_enabled()
    return not flash or is_transformed()


def _autocast(x: Tensor | None) -> Any:
    casts = x is not None and x.dtype in FLOATS and torch.is_autocast_enabled("cpu")
    return x.to(torch.get_autocast_dtype("cpu")) if x is not None and casts else x


def _leading_axes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> tuple[int, ...] | None:
    """The result's axes before its tokens, if this is a right call that the operator can take."""
    q, k, v = query.shape, key.shape, value.shape
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or not all(size > 0 for size in (*q, *k, *v)):
        return None
    if enable_gqa:
        if k[-3] != v[-3] or q[-3] % k[-3]:
            return None
        k, v = ((*x[:-3], q[-3], *x[-2:]) for x in (k, v))
    shapes = [(1,) * (max(len(q), len(k), len(v)) - len(x)) + tuple(x[:-2]) for x in (q, k, v)]
    leading = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
    scores = (*map(max, shapes[0], shapes[1]), q[-2], k[-2])[-max(len(q), len(k)) :]
    right = (
        all(broadcasts(shape, leading) for shape in shapes)
        and (q[-1], k[-2]) == (k[-1], v[-2])
        and max(q[-1], v[-1]) <= MAX_HEAD_DIM
        and query.dtype in FLOATS
        and query.dtype == key.dtype == value.dtype
        and (mask is None or mask.dtype in (torch.bool, torch.float32, query.dtype))
        and (mask is None or (mask.ndim >= 2 and broadcasts(mask.shape, scores)))
    )
    return leading if right else None


def _on_operator(
    leading: tuple[int, ...], tensors: tuple[Any, ...], options: Options, grouped: bool
) -> Tensor:
    *batch, heads = (1, 1, *leading)[-max(len(leading), 2) :]

    def four_axes(x: Tensor, heads: int) -> Tensor:
        return x.expand(*batch, heads, *x.shape[-2:]).flatten(0, -4)

    query, key, value, mask = tensors
    kv_heads = key.shape[-3] if grouped else max((1, *x.shape)[-3] for x in (key, value))
    k, v = four_axes(key, kv_heads), four_axes(value, kv_heads)
    mask = None if mask is None else four_axes(mask, (1, *mask.shape)[-3])
    out, _ = attend(four_axes(query, heads), k, v, mask, None, options)
    return out.view(*leading, *out.shape[2:])


def _why_unfused(query: Tensor, dropout_p: float) -> str:
    if dropout_p:
        return "dropout"
    if query.is_nested or not query.is_cpu:
        return "tensor type" if query.is_cpu else "device"
    return "shape" if torch.backends.cuda.flash_sdp_enabled() else "sdpa_kernel"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional.scaled_dot_product_attention, with Fovea enabled for this one call.

    In a compiled or exported graph, it becomes the operator fovea::attention.
    """
    args = query, key, value, attn_mask, dropout_p, is_causal
    kwargs = {"scale": scale, "enable_gqa": enable_gqa}
    public = torch.nn.functional.scaled_dot_product_attention
    if public is not SDPA and type(attn_mask).__name__ == "CausalBias":
        # CausalBias knows SDPA by that name alone, and it has been given to another function.
        return torch.overrides.handle_torch_function(public, (attn_mask,), *args, **kwargs)
    compiling, tensors = torch.compiler.is_compiling(), (query, key, value, attn_mask)
    if all(map(_is_plain, tensors)) and not dropout_p and not (is_causal and attn_mask is not None):
        fused = _is_fused(*tensors, enable_gqa)
        direct = compiling or not (fused or is_watched(*tensors))
        if direct and not _has_a_mode() and (scale is None or abs(scale) < inf):
            rule, order = CAUSAL if is_causal else EVERYTHING, "query" if fused else "BHSD"
            precision = "exact" if compiling else precision_now()
            options = Options(scale, rule=rule, order=order, precision=precision)
            tensors = _autocast(query), _autocast(key), _autocast(value), _autocast(attn_mask)
            if (leading := _leading_axes(*tensors, enable_gqa)) is not None:
                return _on_operator(leading, tensors, options, enable_gqa)
    if compiling:
        return SDPA(*args, **kwargs)
    register()
    before, answers = _ask(precision_now() == "fast")
    try:
        out = SDPA(*args, **kwargs)
    finally:
        _, answers_now = _ask(before)
    if answers_now == answers:
        leave(_why_unfused(query, dropout_p))
    return out
