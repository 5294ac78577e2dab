"""One layer of FoveaCache: which tokens it keeps, and when it moves them."""

from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

from .. import append
from ..torch._kernel import as_array
from ._storage import Format, Storage

Pair = tuple[torch.Tensor, torch.Tensor]

# Tokens that a window layer keeps beyond its window, for crop(); and the least spare room.
RESERVE = 64


class _WithoutGradient(torch.autograd.Function):
    """Lets a forward pass run with gradients on, and a backward pass fail rather than be wrong."""

    @staticmethod
    def forward(ctx: Any, stored: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
        return stored.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> None:
        raise RuntimeError("FoveaCache keeps no gradients: use transformers' default cache")


class Layer(CacheLayerMixin):
    is_croppable = True

    def __init__(
        self,
        capacity: int | None,
        layouts: tuple[str, str],
        dtype: Format,
        window: int | None,
        read_directly: bool,
    ) -> None:
        # The base's constructor only sets what are properties here.
        self.capacity = capacity
        self.layouts = layouts
        self.storage_dtype = dtype
        self.sliding_window = window
        self.is_sliding = window is not None
        self.read_directly = read_directly
        self.storage: tuple[Storage, ...] = ()
        self.reset()

    def reset(self) -> None:
        self.cumulative_length = 0
        self.dropped = 0  # the position of the first token in memory
        self.record_past = False
        self.settled = 0  # while the past is recorded, crop() can go back to here

    def _shown(self, storage: Storage, begin: int, end: int) -> torch.Tensor:
        stored = storage.memory.narrow(2, begin, end - begin)
        # With a capacity, floats are shown as they are stored.
        as_stored = self.capacity is not None and not storage.is_quantized
        return stored if as_stored else storage.shown(stored)

    def _all(self, which: int) -> torch.Tensor | None:
        """With a capacity the whole allocation, as in a StaticCache, unless it is attended to."""
        if not self.storage:
            return None
        whole = self.capacity is not None and not self.read_directly
        storage, length = self.storage[which], self.cumulative_length - self.dropped
        return self._shown(storage, 0, storage.memory.shape[2] if whole else length)

    keys = property(lambda self: self._all(0))
    values = property(lambda self: self._all(1))
    is_initialized = property(lambda self: bool(self.storage))

    def _first_visible(self, position: int) -> int:
        """Some models, such as Moshi, have no window in their mask, and leave it to the cache."""
        return 0 if self.sliding_window is None else max(position - self.sliding_window + 1, 0)

    def _first_kept(self) -> int:
        if self.capacity is not None:
            return 0
        back_to = self.cumulative_length - RESERVE
        if self.record_past:
            back_to = min(back_to, self.settled)
        return max(self._first_visible(back_to), self.dropped)

    def _room_for(self, tokens: int) -> int:
        """Growing by a share keeps the copying to a few tokens for each one that is stored."""
        return tokens + max(tokens // 4, RESERVE) if self.capacity is None else self.capacity

    def _moved(self, first: int, more: int) -> tuple[Storage, ...]:
        """The tokens from `first` on, in new memory with room for more."""
        kept = slice(first - self.dropped, self.cumulative_length - self.dropped)
        room = self._room_for(self.cumulative_length - first + more)
        return tuple(x.holding(x.memory[:, :, kept], room) for x in self.storage)

    def _allocated(self, keys: torch.Tensor, values: torch.Tensor) -> tuple[Storage, ...]:
        pairs = zip((keys, values), self.layouts, strict=True)
        empty = [Storage.like(x, layout, self.storage_dtype) for x, layout in pairs]
        return tuple(x.holding(x.memory, self._room_for(keys.shape[2])) for x in empty)

    def _store(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Changes nothing if it fails."""
        storage, dropped, length = self.storage, self.dropped, self.cumulative_length
        count = keys.shape[2]
        # With no tokens to keep, the next ones may have any batch size.
        if not storage or (length == 0 and len(storage[0].memory) != len(keys)):
            storage = self._allocated(keys, values)
        elif self.capacity is None and length - dropped + count > storage[0].memory.shape[2]:
            dropped = self._first_kept()
            storage = self._moved(dropped, count)
        k, v = (x.array(as_array(x.memory)) for x in storage)
        append(k, v, as_array(keys), as_array(values), length - dropped)
        self.storage, self.dropped, self.cumulative_length = storage, dropped, length + count

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.storage = self._allocated(key_states, value_states)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Pair:
        first = self._first_visible(self.cumulative_length)
        try:
            self._store(key_states.detach(), value_states.detach())
        except (TypeError, ValueError) as error:
            raise type(error)(f"FoveaCache cannot store these tokens: {error}") from None
        begin, end = first - self.dropped, self.cumulative_length - self.dropped
        keys, values = (self._shown(x, begin, end) for x in self.storage)
        # The memory of a long prompt lives only as long as this layer's attention.
        kept = self._first_kept()
        needed = self._room_for(self.cumulative_length - kept)
        if kept > self.dropped and self.storage[0].memory.shape[2] > self._room_for(needed):
            self.storage, self.dropped = self._moved(kept, 0), kept
        if key_states.requires_grad or value_states.requires_grad:
            attach = _WithoutGradient.apply
            return attach(keys, key_states), attach(values, value_states)
        return keys, values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = self._first_visible(self.cumulative_length)
        return self.cumulative_length + query_length - first, first

    def get_seq_length(self) -> int:
        return self.cumulative_length

    def get_max_length(self) -> int:
        return (self.sliding_window or -1) if self.capacity is None else self.capacity

    def activate_past_recording(self, **kwargs: Any) -> None:
        if not self.record_past:
            self.record_past, self.settled = True, self.cumulative_length

    def length_after_crop(self, tokens_to_remove: int) -> int:
        if tokens_to_remove > 0:
            raise ValueError(f"FoveaCache.crop(-n) removes n tokens; got {tokens_to_remove}")
        length = max(self.cumulative_length + int(tokens_to_remove), 0)
        if length > 0 and self._first_visible(length) < self.dropped:
            raise ValueError(
                f"FoveaCache cannot remove {-tokens_to_remove} tokens: a window layer has dropped"
                " the ones before them. Call activate_past_recording() first, or give it a capacity"
            )
        return length

    def crop(self, tokens_to_remove: int) -> None:
        self.cumulative_length = self.settled = self.length_after_crop(tokens_to_remove)
        self.dropped = min(self.dropped, self.cumulative_length)

    def batch_select_indices(self, indices: Any) -> None:
        if not self.cumulative_length:
            return
        end = self.cumulative_length - self.dropped
        chosen = [x.memory[:, :, :end][indices, ...] for x in self.storage]
        self.storage = tuple(x.refilled(y) for x, y in zip(self.storage, chosen, strict=True))

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.cumulative_length:
            batch = len(self.storage[0].memory)
            self.batch_select_indices(torch.arange(batch).repeat_interleave(repeats))
