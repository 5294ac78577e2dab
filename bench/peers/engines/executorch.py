"""ExecuTorch's custom_sdpa, as its wheel builds it. It takes only token-major caches."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import torch
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401  (registers the operator)
from executorch.extension.pybindings import portable_lib

from ..case import Case, Inputs
from . import Path, token_major
from .pytorch import tensor_of

VERSION = version("executorch")
TYPES = ("f32", "f16", "bf16")


def paths(case: Case, x: Inputs, threads: int) -> Iterator[Path]:
    portable_lib._unsafe_reset_threadpool(threads)
    torch.set_num_threads(1)  # its second pool would only compete
    q, k, v = (tensor_of(token_major(t), case) for t in (x.q, x.k, x.v))
    start = case.kv_len - case.q_len
    mask = (
        (0, torch.from_numpy(case.bias())) if case.window else (start, None, 0, bool(case.causal))
    )
    sdpa = torch.ops.llama.custom_sdpa.default
    calls = [partial(sdpa, q, k.clone(), v.clone(), *mask) for _ in range(case.copies)]
    yield Path("custom_sdpa", calls, lambda out: out[0].float().numpy())
