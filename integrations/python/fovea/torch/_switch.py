"""Whether a thread's attention runs on Fovea, and at what precision.

The kernels are registered at the first use and never removed: another thread may be inside one.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._core import _register_kernel, _set_blocks
from ._kernel import calls, fallbacks, leave
from ._multi_head import multi_head

_FUSED = "aten::_scaled_dot_product_flash_attention_for_cpu"
_lock = threading.Lock()
_libraries: list[Any] = []
_blocks: dict[object, tuple[int, bool]] = {}  # the thread of each open one, and if it is fast
_fast: dict[int | None, bool] = {}  # by thread, and under None for those with no block


def is_fast(precision: str) -> bool:
    if precision not in ("exact", "fast"):
        raise ValueError(f"Fovea's precision is {precision!r}; expected exact or fast")
    return precision == "fast"


def is_enabled() -> bool:
    return bool(_fast)


def precision_now() -> str:
    fast = _fast
    return "fast" if fast.get(threading.get_ident(), fast.get(None)) else "exact"


def _in_front_of(stock: Any) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if _fast:
            if not isinstance(result := multi_head(precision_now(), *args, **kwargs), str):
                calls["fovea"] += 1
                return result
            leave(result)
        return stock.call_boxed(keys, *args, **kwargs)

    return kernel


def _register() -> None:
    # The module's kernel falls back on PyTorch's own, which would put another's out of use.
    if "\nCPU (inactive)" in torch._C._dispatch_dump(_FUSED):
        raise RuntimeError(f"Fovea cannot be enabled: another library has replaced {_FUSED}")
    abi = ctypes.CDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__)
    _register_kernel(lambda name: ctypes.cast(abi[name], ctypes.c_void_p).value, calls, fallbacks)
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    layers = torch.ops.aten._native_multi_head_attention.default
    for key in ("CPU", "NestedTensorCPU"):
        kernel = _in_front_of(torch.library.get_kernel(layers, key))
        library.impl(layers, kernel, key, with_keyset=True, allow_override=True)


def register() -> None:
    if _libraries:  # with no lock, which a fork could leave held
        return
    with _lock:
        if not _libraries:
            _register()


def _change(how: Callable[[], Any]) -> None:
    global _fast
    with _lock:
        how()
        others = None, all(fast for _, fast in _blocks.values())
        _set_blocks(_fast := dict([others, *_blocks.values()]) if _blocks else {})


@contextmanager
def enabled(precision: str = "exact") -> Iterator[None]:
    """Runs PyTorch's fused attention on Fovea in every thread, until the last such block ends.

    Args:
        precision: "exact" or "fast". A thread has that of its own innermost block. One with no
            block is fast only if every open block is.
    """
    name, block = object(), (threading.get_ident(), is_fast(precision))
    register()
    _change(lambda: _blocks.setdefault(name, block))
    try:
        yield
    finally:
        _change(lambda: _blocks.pop(name))
