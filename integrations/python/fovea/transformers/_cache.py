"""A cache for transformers that is written in place, by fovea.append."""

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

from ._layer import Layer, Pair
from ._storage import Format

_FORMATS: dict[str, Format] = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "q8_0": "q8_0",
}


class FoveaCache(Cache):
    """A cache in the layouts and the format given, which does not copy itself at each step.

    It grows, and a window layer keeps little more than its window. With a capacity, it is
    allocated once and keeps every token. A layer with any other state than keys and values stays
    as transformers' default cache has it.

    Args:
        config: The model's configuration.
        capacity: The most tokens of a sequence, or None to grow.
        k_layout: The order of the keys' axes in memory: "BSHD", "BHSD" or "BHDS".
        v_layout: The same for the values.
        dtype: "f32", "f16", "bf16", the torch dtype of one, or "q8_0", which cannot be "BHDS". By
            default it is the model's.
    """

    def __init__(
        self,
        config: Any,
        capacity: int | None = None,
        k_layout: str = "BHSD",
        v_layout: str = "BHSD",
        dtype: Format = None,
    ) -> None:
        layouts = (k_layout, v_layout)
        if not set(layouts) <= {"BSHD", "BHSD", "BHDS"}:
            raise ValueError(f"the layouts are {layouts}; expected BSHD, BHSD or BHDS")
        if isinstance(dtype, str):
            if dtype not in _FORMATS:
                raise ValueError(f"dtype is {dtype!r}; expected one of {', '.join(_FORMATS)}")
            dtype = _FORMATS[dtype]
        elif dtype is not None and dtype not in _FORMATS.values():
            raise ValueError(f"dtype is {dtype}; expected one of {', '.join(_FORMATS)}")
        if dtype == "q8_0" and "BHDS" in layouts:
            raise ValueError(f"the layouts are {layouts}; expected BSHD or BHSD for q8_0")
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
                layers[index] = Layer(capacity, layouts, dtype, window, crosses)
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
    ) -> Pair:
        """Appends `[B, Hkv, tokens, features]` to a layer, and returns the pair to attend over."""
        # Given a single cache, such a model appends the encoder's keys to the decoder's.
        if self._needs_a_pair and layer_idx == self._last_written:
            raise ValueError(
                "one FoveaCache cannot hold both self-attention and cross-attention: "
                "pass EncoderDecoderCache(FoveaCache(...), DynamicCache())"
            )
        self._last_written = layer_idx
        stored: Pair = super().update(key_states, value_states, layer_idx, *args, **kwargs)
        return stored

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        """The number of keys that a layer's next mask covers, and the position of the first."""
        self._last_written = None  # a new step, which matters if there is only one layer
        sizes: tuple[int, int] = super().get_mask_sizes(query_length, layer_idx)
        return sizes

    def crop(self, tokens_to_remove: int) -> None:
        """`crop(-n)` removes the last `n` tokens.

        If a window layer has dropped keys that it would then need, this raises a ValueError and
        changes nothing.
        """
        for layer in self.layers:  # every layer is cropped, or none is
            if isinstance(layer, Layer):
                layer.length_after_crop(tokens_to_remove)
        super().crop(tokens_to_remove)

    def reset(self) -> None:
        """Forgets every token. The memory is used again if the batch size stays the same."""
        self._last_written = None
        super().reset()
