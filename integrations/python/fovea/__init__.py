"""Fovea's attention kernels, on NumPy arrays and DLPack tensors in place.

A bare array has the axes batch, head, sequence, feature, with any strides. Wrap it in a View to
name another order or a quantized format.
"""

from dataclasses import dataclass
from typing import Any

from ._core import (
    Addressing,
    BlockMap,
    Error,
    Mask,
    append,
    attention,
    cap_isa,
    isa_name,
    merge,
    select_keys,
)

__all__ = [
    "Addressing",
    "BlockMap",
    "Error",
    "Mask",
    "View",
    "append",
    "attention",
    "cap_isa",
    "isa_name",
    "merge",
    "select_keys",
]


@dataclass(frozen=True)
class View:
    """An array with its axis order: "BSHD", "BHSD" or "BHDS".

    dtype names what the array's own type cannot: "bf16" over 16-bit items, or over bytes
    "fp8_e4m3" or one of ggml's "q8_0", "q4_0", "q4_1", "q5_0", "q5_1" and "iq4_nl". An int8 array
    needs float32 scales, and may have int8 zero points, each in the same layout with one feature.
    An fp8 array may have scales.
    """

    array: Any
    layout: str = "BHSD"
    dtype: str | None = None
    scales: Any = None
    zero_points: Any = None
