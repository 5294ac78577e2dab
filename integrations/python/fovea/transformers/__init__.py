"""Fovea as an attention implementation of Hugging Face transformers, on the CPU.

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

from ..torch._kernel import Options
from ..torch._operator import attend, is_transformed
from ..torch._rule import CAUSAL, EVERYTHING
from ..torch._shapes import spread
from ._cache import FoveaCache
from ._keywords import check_keywords
from ._masks import Visibility, make_mask, visibility_of, with_bias
from ._models import watch_models
from ._selection import selection_of, visibility_of_counts

__all__ = ["IMPLEMENTATIONS", "FoveaCache"]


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
    position_bias: torch.Tensor | None = None,
    indices: torch.Tensor | None = None,
    block_indices: torch.Tensor | None = None,
    token_counts: torch.Tensor | None = None,
    **keywords: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    # transformers' own modules have an eager function to match, which reads nothing but the mask
    # and drops out only in training. Any other caller gets the conventions of SDPA.
    stock = type(module).__module__.startswith("transformers.models.")
    if dropout and (not stock or module.training):
        raise ValueError("Fovea has no dropout: use model.eval()")
    if is_transformed():
        raise ValueError("Fovea has no rules for torch.func or forward-mode gradients: use eager")
    check_keywords(keywords, mask_says_all=stock or attention_mask is not None)
    if not query.ndim == key.ndim == value.ndim == 4:
        shapes = query.shape, key.shape, value.shape
        raise ValueError(f"Fovea needs queries, keys and values with 4 axes; got {shapes}")
    query, key, value = spread(query, key, value)
    batch, heads, q_len, _ = query.shape
    scores = batch, heads, q_len, key.shape[2]
    selection = selection_of(module, indices, block_indices)
    if attention_mask is not None:
        seen = visibility_of(attention_mask, scores)
        # The mask of transformers' own modules hides the same keys.
        if stock and selection is not None and not selection.pays(scores, key.shape[1]):
            selection = None
    elif block_indices is not None:
        seen = visibility_of_counts(token_counts, scores)
    else:
        if is_causal is None:
            is_causal = not stock and getattr(module, "is_causal", True)
        seen = Visibility(CAUSAL if is_causal and q_len > 1 else EVERYTHING)
    if position_bias is not None:
        seen = with_bias(seen, position_bias, scores)
    options = Options(
        scale=scaling,
        softcap=softcap or 0.0,
        rule=seen.rule,
        q_pos=seen.q_pos,
        may_blind=seen.may_blind or selection is not None,
        order="BSHD",
        weights=bool(output_attentions),
        kernel="gemm" if output_attentions and kernel == "auto" else kernel,
    )
    if selection is not None:
        options = options._replace(selection=selection.entries, selection_run=selection.run)
    out, weights = attend(query, key, value, seen.dense, s_aux, options)
    return out.transpose(1, 2), weights


# transformers takes any name with "flash" in it for the flash-attn package.
IMPLEMENTATIONS = {
    "fovea": "auto",
    "fovea_tiled": "flash",
    "fovea_decode": "decode",
    "fovea_gemm": "gemm",
    "fovea_gqa": "gqa",
}
"""Maps each registered `attn_implementation` to the `kernel` of `fovea.attention` that it uses."""
for _name, _kernel in IMPLEMENTATIONS.items():
    AttentionInterface.register(_name, partial(_forward, kernel=_kernel))
    AttentionMaskInterface.register(_name, make_mask)
watch_models(tuple(IMPLEMENTATIONS))
