"""A cache for transformers that is allocated once, and written by fovea.append."""

import warnings
from typing import Any

import torch
from transformers.cache_utils import (
    Cache,
    CacheLayerMixin,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)

from .. import append

_Pair = tuple[torch.Tensor, torch.Tensor]


class _Layer(CacheLayerMixin):
    is_croppable = True

    def __init__(
        self,
        capacity: int,
        layouts: tuple[str, str],
        dtype: torch.dtype | None,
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
        self.memory: tuple[torch.Tensor, ...] = ()
        self.cumulative_length = 0

    def _shown(self, which: int) -> torch.Tensor | None:
        """The whole allocation, as in a StaticCache, unless the model attends to it as it is."""
        if not self.memory:
            return None
        return self.memory[which][:, :, : self.cumulative_length if self.read_directly else None]

    keys = property(lambda self: self._shown(0))
    values = property(lambda self: self._shown(1))
    is_initialized = property(lambda self: bool(self.memory))

    def _allocate(self, *likes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Memory in the order of each layout, seen as transformers expects it: BHSD."""
        pair = []
        for like, layout in zip(likes, self.layouts, strict=True):
            sizes = dict(zip("BHSD", like.shape, strict=True), S=self.capacity)
            memory = like.new_empty([sizes[axis] for axis in layout], dtype=self.storage_dtype)
            pair.append(memory.permute([layout.index(axis) for axis in "BHSD"]))
        return tuple(pair)

    def _store(self, keys: torch.Tensor, values: torch.Tensor, position: int) -> None:
        memory = self.memory
        # With no tokens to keep, the next ones may have any batch size.
        if not memory or (position == 0 and len(memory[0]) != len(keys)):
            memory = self._allocate(keys, values)
        try:
            append(memory[0], memory[1], keys, values, position)
        except (TypeError, ValueError) as error:
            raise type(error)(f"FoveaCache cannot store these tokens: {error}") from None
        self.memory, self.cumulative_length = memory, position + keys.shape[2]

    def _first_visible(self) -> int:
        """Some models, such as Moshi, have no window in their mask, and leave it to the cache."""
        if self.sliding_window is None:
            return 0
        return max(self.cumulative_length - self.sliding_window + 1, 0)

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.memory = self._allocate(key_states, value_states)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> _Pair:
        first = self._first_visible()
        self._store(key_states, value_states, self.cumulative_length)
        keys, values = (x[:, :, first : self.cumulative_length] for x in self.memory)
        return keys, values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = self._first_visible()
        return self.cumulative_length + query_length - first, first

    def get_seq_length(self) -> int:
        return self.cumulative_length

    def get_max_length(self) -> int:
        return self.capacity

    def reset(self) -> None:
        self.cumulative_length = 0

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise ValueError(f"FoveaCache.crop(-n) removes n tokens; got {tokens_to_remove}")
        self.cumulative_length = max(self.cumulative_length + int(tokens_to_remove), 0)

    def batch_select_indices(self, indices: Any) -> None:
        if self.cumulative_length:
            keys, values = (x[:, :, : self.cumulative_length][indices, ...] for x in self.memory)
            self._store(keys, values, 0)

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.cumulative_length:
            self.batch_select_indices(torch.arange(len(self.memory[0])).repeat_interleave(repeats))


class FoveaCache(Cache):
    """A cache that is allocated once, in the layouts given, and written only by fovea.append.

    A layer with any other state than keys and values stays as transformers' default cache has it.
    """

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
        text = config.get_text_config(decoder=True)
        self._needs_a_pair = bool(
            config.is_encoder_decoder or getattr(text, "add_cross_attention", False)
        )
        self._last_written: int | None = None
        crosses = self._needs_a_pair or bool(getattr(text, "cross_attention_layers", None))
        layers = DynamicCache(config=config).layers
        for index, layer in enumerate(layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                window = layer.sliding_window if layer.is_sliding else None
                layers[index] = _Layer(capacity, layouts, dtype, window, crosses)
            elif isinstance(layer, CacheLayerMixin):
                warnings.warn(
                    f"FoveaCache keeps transformers' {type(layer).__name__}, to which its capacity,"
                    " layouts and dtype do not apply",
                    stacklevel=2,
                )
        super().__init__(layers=layers)

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> _Pair:
        # Given a single cache, such a model appends the encoder's keys to the decoder's.
        if self._needs_a_pair and layer_idx == self._last_written:
            raise ValueError(
                "one FoveaCache cannot hold both self-attention and cross-attention: "
                "pass EncoderDecoderCache(FoveaCache(...), DynamicCache())"
            )
        self._last_written = layer_idx
        stored: _Pair = super().update(key_states, value_states, layer_idx, *args, **kwargs)
        return stored

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        self._last_written = None  # a new step, which matters if there is only one layer
        sizes: tuple[int, int] = super().get_mask_sizes(query_length, layer_idx)
        return sizes

    def reset(self) -> None:
        self._last_written = None
        super().reset()
