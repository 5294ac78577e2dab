"""One call of Fovea on four-axis tensors, below autograd and the dispatcher."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from .. import attention
from ._lazy import LazyTensor
from ._rule import EVERYTHING, Rule, mask_of

calls: Counter[str] = Counter()
"""A `Counter` of the calls that went to "fovea" and to "pytorch". `clear()` resets it."""

Result = tuple[torch.Tensor, torch.Tensor | None]


class Options(NamedTuple):
    scale: float | None = None
    softcap: float = 0.0
    rule: Rule = EVERYTHING
    q_pos: int = 0
    may_blind: bool = False  # a query that sees no key weighs them all alike, as in eager attention
    order: str = "BHSD"  # of the output in memory: this, "BSHD", or "query" for the query's own
    weights: bool = False  # whether to return them
    kernel: str = "auto"
    selection: torch.Tensor | None = None
    selection_run: int = 1


def allocate(query: torch.Tensor, value: torch.Tensor, options: Options) -> Result:
    batch, heads, q_len, _ = query.shape
    _, _, kv_len, dim = value.shape
    if options.order == "query":
        out = torch.empty_like(query)
    else:
        head, token = (dim, heads * dim) if options.order == "BSHD" else (q_len * dim, dim)
        strides = heads * q_len * dim, head, token, 1
        out = query.new_empty_strided((batch, heads, q_len, dim), strides)
    return out, query.new_empty(batch, heads, q_len, kv_len) if options.weights else None


def as_array(x: torch.Tensor | None) -> Any:
    """A capsule is several times quicker to pass than a tensor, which a short call would feel."""
    if isinstance(x, LazyTensor):
        return x.array()
    return None if x is None else to_dlpack(x.resolve_neg())


def compute(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    sinks: torch.Tensor | None,
    options: Options,
) -> Result:
    out, weights = allocate(query, value, options)
    kv_len = key.shape[2]
    lse = query.new_empty(*out.shape[:3], 1, dtype=torch.float32) if options.may_blind else None
    try:
        attention(
            as_array(query),
            as_array(key),
            as_array(value),
            as_array(out),
            kv_len=kv_len,
            q_pos=options.q_pos,
            scale=options.scale,
            softcap=options.softcap,
            mask=mask_of(*options.rule),
            dense_mask=None if mask is None else as_array(mask.expand(-1, -1, -1, kv_len)),
            sinks=None if sinks is None else as_array(sinks.float().contiguous()),
            selection=as_array(options.selection),
            selection_run=options.selection_run,
            lse=as_array(lse),
            weights=weights,
            kernel=options.kernel,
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
