"""Whether a thread's attention runs on Fovea, and at what precision.

The kernels are registered at the first use and never removed: another thread may be inside one.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ._aten import KERNELS
from ._kernel import calls, leave

PRECISIONS = ("exact", "fast")


class _Thread(threading.local):
    asks: str | None = None  # a precision, while a caller wants Fovea in this thread alone
    answered = False  # and that call has been counted


thread = _Thread()
_lock = threading.Lock()
_libraries: list[Any] = []
_blocks: list[tuple[int, str]] = []  # the thread and the precision of each open block
_precisions: dict[int | None, str] = {}  # by thread, and under None for those with no block


def precision_now() -> str:
    precisions = _precisions
    return precisions.get(threading.get_ident()) or precisions.get(None, "exact")


def _in_front_of(stock: Any, serve: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if asks := thread.asks:
            thread.answered = True
        if asks or _precisions:
            result = serve(asks or precision_now(), *args, **kwargs)
            if not isinstance(result, str):
                calls["fovea"] += 1
                return result
            leave(result)
        return stock.call_boxed(keys, *args, **kwargs)

    return kernel


def register() -> None:
    if _libraries:
        return
    with _lock:
        if not _libraries:
            library = torch.library.Library("aten", "IMPL")
            for operator, key, serve in KERNELS:
                kernel = _in_front_of(torch.library.get_kernel(operator, key), serve)
                library.impl(operator, kernel, key, with_keyset=True, allow_override=True)
            _libraries.append(library)


def _change(how: Callable[[tuple[int, str]], None], block: tuple[int, str]) -> None:
    global _precisions
    with _lock:
        how(block)
        others = "fast" if all(precision == "fast" for _, precision in _blocks) else "exact"
        _precisions = dict([(None, others), *_blocks]) if _blocks else {}


def _close(block: tuple[int, str]) -> None:
    _blocks[:] = [other for other in _blocks if other is not block]


@contextmanager
def enabled(precision: str = "exact") -> Iterator[None]:
    """Runs PyTorch's fused attention on Fovea in every thread, until the last such block ends.

    Args:
        precision: "exact" or "fast". A thread has that of its own innermost block. One with no
            block is fast only if every open block is.
    """
    if precision not in PRECISIONS:
        raise ValueError(f"Fovea's precision is {precision!r}; expected exact or fast")
    register()
    block = threading.get_ident(), precision
    _change(_blocks.append, block)
    try:
        yield
    finally:
        _change(_close, block)
