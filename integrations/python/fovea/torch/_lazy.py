"""A tensor, such as a mask or a quantized cache, that is built only if a model looks at it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_Tensor = torch.Tensor
_METADATA = {_Tensor.dim, _Tensor.size, _Tensor.__len__, _Tensor.is_floating_point} | {
    getattr(_Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "requires_grad")
}


class Recipe:
    """Builds a tensor at most once. After that it may have been changed in place.

    `stored` is an array or a View with the same values, which Fovea can read instead.
    """

    def __init__(self, build: Callable[[], torch.Tensor], stored: Any = None) -> None:
        self.build = build
        self.stored = stored
        self.built: torch.Tensor | None = None

    def tensor(self) -> torch.Tensor:
        if self.built is None:
            self.built = self.build()
        return self.built


class LazyTensor(torch.Tensor):
    """A view of a recipe's four-axis tensor. Any operation that needs its entries builds them."""

    recipe: Recipe
    part: tuple[range, ...]

    def __new__(
        cls, recipe: Recipe, part: tuple[range, ...], dtype: torch.dtype, device: Any
    ) -> "LazyTensor":
        shape = [len(axis) for axis in part]
        made: LazyTensor = _Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        made.recipe, made.part = recipe, part
        return made

    def part_of(self, whole: torch.Tensor) -> torch.Tensor:
        """This view of a tensor that broadcasts to the recipe's."""
        cuts = zip(self.part, whole.shape, strict=True)
        return whole[tuple(slice(a.start, a.stop) if n > 1 else slice(len(a)) for a, n in cuts)]

    def entries(self) -> torch.Tensor:
        return self.part_of(self.recipe.tensor())

    def array(self) -> Any:
        """The cheapest thing with these values that Fovea can read."""
        recipe = self.recipe
        return (
            self.entries() if recipe.stored is None or recipe.built is not None else recipe.stored
        )

    def _sliced(self, index: Any) -> "LazyTensor | None":
        cuts = list(index) if isinstance(index, tuple) else [index]
        at = next((i for i, cut in enumerate(cuts) if cut is Ellipsis), len(cuts))
        before, after = cuts[:at], cuts[at + 1 :]
        cuts = before + [slice(None)] * (4 - len(before) - len(after)) + after
        if self.recipe.stored is not None:
            return None  # it stands for the whole tensor
        if len(cuts) > 4 or not all(isinstance(c, slice) and c.step is None for c in cuts):
            return None
        part = tuple(axis[cut] for axis, cut in zip(self.part, cuts, strict=True))
        return LazyTensor(self.recipe, part, self.dtype, self.device)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        # What models do to a mask on its way to the attention function.
        if args and isinstance(mask := args[0], LazyTensor) and mask.recipe.built is None:
            if func is _Tensor.__getitem__ and (sliced := mask._sliced(args[1])) is not None:
                return sliced
            if func in (_Tensor.to, _Tensor.contiguous):
                like = torch.empty(0, dtype=mask.dtype, device=mask.device)
                if func(like, *args[1:], **kwargs) is like:
                    return mask
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(LazyTensor, LazyTensor.entries, (args, kwargs or {}))
        return func(*args, **kwargs)
