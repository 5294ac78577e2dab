"""AMD's zentorch. Without AVX-512 it calls PyTorch's kernel."""

from collections.abc import Iterator
from importlib.metadata import version

import torch
import zentorch  # noqa: F401  (registers the operator)

from ..case import Case, Inputs
from . import Path
from .pytorch import sdpa_paths

VERSION = version("zentorch")
TYPES = ("f32", "f16", "bf16")


def paths(case: Case, x: Inputs, threads: int) -> Iterator[Path]:
    sdpa = torch.ops.zentorch.zentorch_sdpa.default
    return sdpa_paths(lambda *tensors, **options: sdpa(*tensors, **options)[0], case, x, threads)
