"""Fovea as an attention implementation of Hugging Face transformers, for inference on the CPU.

Importing this module registers "fovea", and "fovea_tiled" (Flash), "fovea_decode",
"fovea_gemm" and "fovea_gqa" to force a kernel:

    import fovea.transformers
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="fovea")
"""

from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, CacheLayerMixin
from transformers.masking_utils import sdpa_mask

from . import Mask, append, attention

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
    **kwargs: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    if dropout or (torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))):
        raise ValueError("Fovea has no dropout or gradients: use model.eval() and torch.no_grad()")
    if kwargs.get("position_bias") is not None:
        raise ValueError("Fovea's adapter does not support position_bias: use sdpa or eager")
    batch, heads, q_len, _ = query.shape
    kv_len = key.shape[2]
    # As with SDPA: transformers leaves the mask out only when top-left causality stands for it.
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = is_causal and attention_mask is None and q_len > 1
    out = query.new_empty(batch, q_len, heads, value.shape[3])
    wants_weights = kwargs.get("output_attentions", False)
    weights = query.new_empty(batch, heads, q_len, kv_len) if wants_weights else None
    attention(
        query,
        key,
        value,
        out.transpose(1, 2),
        kv_len=kv_len,
        q_pos=0,
        scale=scaling,
        softcap=softcap or 0.0,
        mask=Mask.causal() if causal else None,
        dense_mask=attention_mask,
        sinks=None if s_aux is None else s_aux.detach().float(),
        weights=weights,
        kernel="gemm" if wants_weights and kernel == "auto" else kernel,
        threads=torch.get_num_threads(),
    )
    return out, weights


class _Layer(CacheLayerMixin):
    is_sliding = False

    def __init__(self, capacity: int, layouts: tuple[str, str], dtype: torch.dtype | None) -> None:
        super().__init__()
        self.capacity = capacity
        self.layouts = layouts
        self.storage_dtype = dtype
        self.cumulative_length = 0

    def _allocate(self, like: torch.Tensor, layout: str) -> torch.Tensor:
        """Memory in the order of `layout`, seen as transformers expects it: BHSD."""
        sizes = dict(zip("BHSD", like.shape, strict=True), S=self.capacity)
        memory = like.new_empty([sizes[axis] for axis in layout], dtype=self.storage_dtype)
        return memory.permute([layout.index(axis) for axis in "BHSD"])

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.device = key_states.device
        self.keys = self._allocate(key_states, self.layouts[0])
        self.values = self._allocate(value_states, self.layouts[1])
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        append(self.keys, self.values, key_states, value_states, self.cumulative_length)
        self.cumulative_length += key_states.shape[2]
        used = self.cumulative_length
        return self.keys[:, :, :used], self.values[:, :, :used]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.cumulative_length + query_length, 0

    def get_seq_length(self) -> int:
        return self.cumulative_length

    def get_max_length(self) -> int:
        return self.capacity


class FoveaCache(Cache):
    """A cache that is allocated once, in the layouts given, and written only by fovea.append."""

    def __init__(
        self,
        config: Any,
        capacity: int,
        k_layout: str = "BHSD",
        v_layout: str = "BHSD",
        dtype: torch.dtype | None = None,
    ) -> None:
        layouts = (k_layout, v_layout)
        if not set(layouts) <= {"BSHD", "BHSD", "BHDS"}:
            raise ValueError(f"the layouts are {layouts}; expected BSHD, BHSD or BHDS")
        count = config.get_text_config(decoder=True).num_hidden_layers
        super().__init__(layers=[_Layer(capacity, layouts, dtype) for _ in range(count)])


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
    # Without a mask function, padding would be dropped silently.
    AttentionMaskInterface.register(_name, sdpa_mask)
