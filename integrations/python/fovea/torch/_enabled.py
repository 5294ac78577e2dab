"""Puts Fovea in the place of PyTorch's SDPA, in the dispatcher.

A function mode would slow every other operator. Replacing the function's name would miss a model
that has imported it, and break the tensor subclasses that look for it, such as CausalBias.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.compiler.config

from . import _stock
from ._sdpa import scaled_dot_product_attention

_ATEN = torch.ops.aten.scaled_dot_product_attention.default


def _in_dispatcher(*args: Any, **kwargs: Any) -> torch.Tensor:
    function = _ATEN.decompose if _stock.thread.wants_stock else scaled_dot_product_attention
    return function(*args, **kwargs)


def _replace(undo: ExitStack) -> None:
    # The compiler remembers which kernel an operator has. With a stale one, it loses gradients.
    _ATEN._dispatch_cache.clear()
    undo.callback(_ATEN._dispatch_cache.clear)
    library = undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
    for key in ("AutogradCPU", "CPU"):
        library.impl(_ATEN, _in_dispatcher, key)
    # Or the compiler's cache on disk would give this block's graphs to a process without Fovea.
    config = torch.compiler.config
    undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += "+fovea"
    # This path of nn.MultiheadAttention and nn.TransformerEncoder never calls SDPA.
    mha = torch.backends.mha
    undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)


_lock, _undo, _blocks = threading.Lock(), ExitStack(), 0


@contextmanager
def enabled() -> Iterator[None]:
    """Runs every SDPA of the process through Fovea, until the last such block ends."""
    global _blocks
    try:
        with _lock:
            _blocks += 1
            if _blocks == 1:
                _replace(_undo)
        yield
    finally:
        with _lock:
            _blocks -= 1
            if _blocks == 0:
                _undo.close()
