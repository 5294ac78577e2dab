"""The memory of one layer's keys or values, in any layout and format."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from .. import View
from ..torch._lazy import LazyTensor, Recipe

Format: TypeAlias = torch.dtype | str | None

# A block of q8_0 is an f16 scale and 32 codes.
_BLOCK, _BLOCK_BYTES = 32, 34


@dataclass(frozen=True)
class Storage:
    memory: torch.Tensor  # seen as transformers expects it, BHSD; bytes, for q8_0
    layout: str
    shown_as: torch.dtype  # the model's own

    @staticmethod
    def like(tokens: torch.Tensor, layout: str, dtype: Format) -> "Storage":
        """With no room yet."""
        batch, heads, _, dim = tokens.shape
        if dtype == "q8_0":
            if dim % _BLOCK:
                raise ValueError(f"q8_0 needs a head dim that is a multiple of 32; got {dim}")
            dim, dtype = dim // _BLOCK * _BLOCK_BYTES, torch.uint8
        return Storage(tokens.new_empty(batch, heads, 0, dim, dtype=dtype), layout, tokens.dtype)

    @property
    def is_quantized(self) -> bool:
        return bool(self.memory.dtype == torch.uint8)

    def holding(self, tokens: torch.Tensor, room: int) -> "Storage":
        """New memory that starts with these stored tokens."""
        sizes = dict(zip("BHSD", tokens.shape, strict=True), S=room)
        # Memory from inference mode could not be written outside it.
        with torch.inference_mode(False):
            memory = self.memory.new_empty([sizes[axis] for axis in self.layout])
            memory = memory.permute([self.layout.index(axis) for axis in "BHSD"])
        memory[:, :, : tokens.shape[2]] = tokens
        return replace(self, memory=memory)

    def refilled(self, tokens: torch.Tensor) -> "Storage":
        """Starting with these stored tokens: the same memory, unless they have another batch."""
        if len(tokens) != len(self.memory):
            return self.holding(tokens, self.memory.shape[2])
        self.memory[:, :, : tokens.shape[2]] = tokens
        return self

    def array(self, stored: Any) -> Any:
        return View(stored, dtype="q8_0") if self.is_quantized else stored

    def _decoded(self, stored: torch.Tensor) -> torch.Tensor:
        if self.is_quantized:
            blocks = stored.unflatten(3, (-1, _BLOCK_BYTES))
            scales = blocks[..., :2].view(torch.float16).float()
            stored = (scales * blocks[..., 2:].view(torch.int8)).flatten(3)
        return stored.to(self.shown_as)

    def shown(self, stored: torch.Tensor) -> torch.Tensor:
        """In the model's type. Fovea reads the memory; anything else gets a converted copy."""
        if stored.dtype == self.shown_as:
            return stored
        *leading, dim = stored.shape
        shape = *leading, dim // _BLOCK_BYTES * _BLOCK if self.is_quantized else dim
        recipe = Recipe(lambda: self._decoded(stored), self.array(stored))
        return LazyTensor(recipe, tuple(map(range, shape)), self.shown_as, stored.device)
