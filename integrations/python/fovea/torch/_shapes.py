"""SDPA's broadcasting, brought to the four axes that Fovea takes."""

from collections.abc import Sequence

import torch

Triple = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(n == full or n == 1 for n, full in pairs)


def common(*sizes: int) -> int:
    """The size that these broadcast to, if they do."""
    for size in sizes:
        if size != 1:
            return size
    return 1


def spread(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> Triple:
    """Spreads a lone batch or head of four-axis tensors. Grouped heads stay as they are."""
    q, k, v = query.shape, key.shape, value.shape
    if q[0] == k[0] == v[0] and q[1] >= k[1] == v[1]:
        return query, key, value
    batch, heads = common(q[0], k[0], v[0]), common(k[1], v[1])

    def one(x: torch.Tensor) -> torch.Tensor:
        return x.expand(batch if x.shape[0] == 1 else -1, heads if x.shape[1] == 1 else -1, -1, -1)

    return one(query), one(key), one(value)


def leading_axes(*tensors: torch.Tensor) -> tuple[int, ...]:
    """The axes before the last two that these broadcast to, if they do."""
    count = max(x.ndim for x in tensors)
    shapes = [(1,) * (count - x.ndim) + tuple(x.shape[:-2]) for x in tensors]
    return tuple(common(*sizes) for sizes in zip(*shapes, strict=True))


def with_one_batch_axis(x: torch.Tensor, batches: tuple[int, ...]) -> torch.Tensor:
    """It copies only a tensor that is broadcast along some of several batch axes."""
    x = x[(None,) * (len(batches) + 3 - x.ndim)]
    if all(n == 1 for n in x.shape[:-3]):
        return x.reshape(1, *x.shape[-3:])
    return x.expand(*batches, -1, -1, -1).flatten(0, -4)
