"""One call of Fovea on four-axis tensors, below autograd and the dispatcher."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import attention
from .._core import _set_rival
from ._lazy import LazyTensor
from ._rule import EVERYTHING, Rule, mask_of

calls: Counter[str] = Counter()
"""A `Counter` of the calls that went to "fovea" and to "pytorch". `clear()` resets it."""

fallbacks: Counter[str] = Counter()
"""A `Counter` of the reasons that calls went to PyTorch, such as "dtype" or "speed"."""

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
MAX_HEAD_DIM = 1024
Result = tuple[Tensor, Tensor | None]

_CPU = torch.cpu.get_capabilities()
_MKL_IS_TUNED = torch.backends.mkl.is_available() and "Intel" in _CPU.get("cpu_name", "")
RIVAL = bool(_CPU.get("amx_bf16")), bool(_CPU.get("amx_fp16")), _MKL_IS_TUNED
_set_rival(*RIVAL)


class Options(NamedTuple):
    """The operator's arguments after its tensors. Exported programs hold them in this order."""

    scale: float | None = None
    softcap: float = 0.0
    rule: Rule = EVERYTHING
    q_pos: int = 0
    may_blind: bool = False  # a query that sees no key weighs them all alike, as in eager attention
    order: str = "BHSD"  # of the output in memory: this, "BSHD", or "query" for the query's own
    weights: bool = False  # whether to return them
    kernel: str = "auto"
    selection: Tensor | None = None
    selection_run: int = 1
    precision: str = "exact"


def leave(reason: str) -> None:
    calls["pytorch"] += 1
    fallbacks[reason] += 1


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(n == full or n == 1 for n, full in pairs)


def allocate(query: Tensor, value: Tensor, options: Options) -> Result:
    batch, heads, q_len, _ = query.shape
    _, _, kv_len, dim = value.shape
    if options.order == "query":
        out = torch.empty_like(query)
    else:
        head, token = (dim, heads * dim) if options.order == "BSHD" else (q_len * dim, dim)
        strides = heads * q_len * dim, head, token, 1
        out = query.new_empty_strided((batch, heads, q_len, dim), strides)
    return out, query.new_empty(batch, heads, q_len, kv_len) if options.weights else None


def compute(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    options: Options,
    relative_bias: Tensor | None = None,
) -> Result:
    out, weights = allocate(query, value, options)
    kv_len = key.shape[2]
    lse = query.new_empty(*out.shape[:3], 1, dtype=torch.float32) if options.may_blind else None
    try:
        attention(
            query,
            key.stored() if isinstance(key, LazyTensor) else key,
            value.stored() if isinstance(value, LazyTensor) else value,
            out,
            kv_len=kv_len,
            q_pos=options.q_pos,
            scale=options.scale,
            softcap=options.softcap,
            mask=mask_of(*options.rule),
            dense_mask=None if mask is None else mask.expand(-1, -1, -1, kv_len),
            sinks=None if sinks is None else sinks.float().contiguous(),
            selection=options.selection,
            selection_run=options.selection_run,
            relative_bias=relative_bias,
            lse=lse,
            weights=weights,
            kernel=options.kernel,
            precision=options.precision,
            threads=torch.get_num_threads(),
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"Fovea cannot serve this attention: {error}") from None
    calls["fovea"] += 1
    if lse is not None and (blind := lse.isneginf()).any():
        # Such a query is padding, but convolutions and pooling carry it into real tokens.
        mean = value.mean(2, keepdim=True).repeat_interleave(out.shape[1] // value.shape[1], 1)
        torch.where(blind, mean.to(out.dtype), out, out=out)
        if weights is not None:
            weights.masked_fill_(blind, 1 / kv_len)
    return out, weights
