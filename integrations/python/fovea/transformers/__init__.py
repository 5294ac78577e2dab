"""Fovea as an attention implementation of Hugging Face transformers, for inference on the CPU.

Importing this module registers "fovea", and "fovea_tiled" (Flash), "fovea_decode",
"fovea_gemm" and "fovea_gqa" to force a kernel:

    import fovea.transformers
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="fovea")

A model gives the results of its eager attention, or raises a ValueError that says why it cannot.
"""

from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from .. import Mask, attention
from ._cache import FoveaCache
from ._keywords import check_keywords
from ._masks import Visibility, make_mask, visibility_of
from ._models import watch_models

__all__ = ["IMPLEMENTATIONS", "FoveaCache"]


def _broadcast(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Spreads a lone batch or head as SDPA does. Grouped heads stay as they are."""
    shapes = q, k, v = query.shape, key.shape, value.shape
    if any(len(shape) != 4 for shape in shapes):
        raise ValueError(f"Fovea needs queries, keys and values with 4 axes; got {shapes}")
    if q[0] == k[0] == v[0] and q[1] >= k[1] == v[1]:
        return query, key, value

    def spread(x: torch.Tensor, batch: int, heads: int) -> torch.Tensor:
        return x.expand(batch if len(x) == 1 else -1, heads if x.shape[1] == 1 else -1, -1, -1)

    batch, heads = next((s[0] for s in shapes if s[0] != 1), 1), max(k[1], v[1])
    return spread(query, batch, heads), spread(key, batch, heads), spread(value, batch, heads)


def _forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    *,
    kernel: str,
    output_attentions: bool | None = False,
    **keywords: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    # transformers' own modules have an eager function to match, which reads nothing but the mask
    # and drops out only in training. Any other caller gets the conventions of SDPA.
    stock = type(module).__module__.startswith("transformers.models.")
    drops_out = dropout and (not stock or module.training)
    if drops_out or (torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))):
        raise ValueError("Fovea has no dropout or gradients: use model.eval() and torch.no_grad()")
    check_keywords(keywords, mask_says_all=stock or attention_mask is not None)
    query, key, value = _broadcast(query, key, value)
    batch, heads, q_len, _ = query.shape
    kv_len = key.shape[2]
    if attention_mask is not None:
        seen = visibility_of(attention_mask, (batch, heads, q_len, kv_len))
    else:
        if is_causal is None:
            is_causal = not stock and getattr(module, "is_causal", True)
        seen = Visibility(Mask.causal() if is_causal and q_len > 1 else None)

    out = query.new_empty(batch, q_len, heads, value.shape[3]).transpose(1, 2)
    weights = query.new_empty(batch, heads, q_len, kv_len) if output_attentions else None
    lse = query.new_empty(batch, heads, q_len, 1, dtype=torch.float32) if seen.may_blind else None
    try:
        attention(
            query,
            key,
            value,
            out,
            kv_len=kv_len,
            q_pos=seen.q_pos,
            scale=scaling,
            softcap=softcap or 0.0,
            mask=seen.rule,
            dense_mask=seen.dense,
            sinks=None if s_aux is None else s_aux.detach().float().contiguous(),
            lse=lse,
            weights=weights,
            kernel="gemm" if output_attentions and kernel == "auto" else kernel,
            threads=torch.get_num_threads(),
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"Fovea cannot serve this attention: {error}") from None
    if lse is not None and (blind := lse.isneginf()).any():
        # Eager's mask is finite, so a query that sees no key weighs them all alike. Such a query
        # is padding, but convolutions and pooling carry it into real tokens.
        mean = value.mean(2, keepdim=True).repeat_interleave(heads // value.shape[1], 1)
        torch.where(blind, mean.to(out.dtype), out, out=out)
        if weights is not None:
            weights.masked_fill_(blind, 1 / kv_len)
    return out.transpose(1, 2), weights


# transformers takes any name with "flash" in it for the flash-attn package.
IMPLEMENTATIONS = {
    "fovea": "auto",
    "fovea_tiled": "flash",
    "fovea_decode": "decode",
    "fovea_gemm": "gemm",
    "fovea_gqa": "gqa",
}
for _name, _kernel in IMPLEMENTATIONS.items():
    AttentionInterface.register(_name, partial(_forward, kernel=_kernel))
    AttentionMaskInterface.register(_name, make_mask)
watch_models(tuple(IMPLEMENTATIONS))
