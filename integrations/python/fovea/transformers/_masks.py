"""From transformers' masks to Fovea's.

Models slice, extend and add their masks, or give them to attention code of their own, and under any
name but "sdpa" they expect eager's additive one. So that is what they get, but lazily: if it comes
back unread, Fovea gets the rule that it stands for.
"""

from functools import cached_property, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from transformers import masking_utils as stock

from ..torch._lazy import LazyTensor, Recipe
from ..torch._rule import CAUSAL, EVERYTHING, UNBOUNDED, Rule
from ..torch._shapes import broadcasts


class Visibility(NamedTuple):
    rule: Rule = EVERYTHING
    q_pos: int = 0
    dense: torch.Tensor | None = None
    may_blind: bool = False  # it may hide every key from a query, where eager's mask is finite


def _alike(given: Any, known: Any) -> bool:
    """Whether two closures have the same code and values. A known tensor is a scalar."""
    if isinstance(known, FunctionType):
        return getattr(given, "__code__", None) is known.__code__ and _alike(
            *(tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (given, known))
        )
    if isinstance(known, tuple):
        return len(given) == len(known) and all(map(_alike, given, known))
    if isinstance(known, torch.Tensor):
        return bool((given == known).all())
    return type(given) is type(known) and given == known


def _rule_of(function: Any, size: int | None) -> Rule | None:
    known = [(stock.causal_mask_function, CAUSAL), (stock.bidirectional_mask_function, EVERYTHING)]
    if isinstance(size, int) and size > 0:
        known += [
            (stock.sliding_window_causal_mask_function(size), Rule(size - 1, 0)),
            (stock.sliding_window_bidirectional_mask_function(size), Rule(size, size)),
            (stock.chunked_causal_mask_function(size, torch.tensor(0)), Rule(UNBOUNDED, 0, size)),
        ]
    no_images = stock.blockwise_overlay(torch.tensor(-1))
    for plain, rule in known:
        if _alike(function, plain) or _alike(function, stock.or_masks(plain, no_images)):
            return rule
    return None


class _MaskRecipe(Recipe):
    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(partial(stock.eager_mask, **arguments))
        self.arguments = arguments
        self.rule = _rule_of(arguments["mask_function"], arguments.get("local_size"))

    @cached_property
    def padding(self) -> torch.Tensor | None:
        """Which keys are tokens, as one row for each sequence. None if they all are."""
        tokens, first, count = map(self.arguments.get, ("attention_mask", "kv_offset", "kv_length"))
        assert isinstance(first, int) and isinstance(count, int)
        if tokens is None:
            return None
        tokens = stock.prepare_padding_mask(tokens, count, first)[:, first : first + count].bool()
        return None if tokens.all() else tokens[:, None, None]

    @cached_property
    def boolean(self) -> torch.Tensor:
        return stock.sdpa_mask(**self.arguments, allow_is_causal_skip=False)

    def visibility(self, mask: LazyTensor) -> Visibility:
        _, _, rows, columns = mask.part
        first_key = self.arguments["kv_offset"] + columns.start
        q_pos = self.arguments["q_offset"] + rows.start - first_key
        if self.rule is None or first_key % (self.rule.chunk or 1) or q_pos < 0:
            return Visibility(dense=mask.part_of(self.boolean), may_blind=True)
        padding = None if self.padding is None else mask.part_of(self.padding)
        may_blind = padding is not None or q_pos + len(rows) > len(columns)
        return Visibility(self.rule, q_pos, padding, may_blind)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: Any = stock.causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: Any = "cpu",
    allow_is_causal_skip: bool = False,  # only SDPA has a flag to stand for the mask
    allow_is_bidirectional_skip: bool = False,
    **arguments: Any,
) -> torch.Tensor | None:
    """The mask function that is registered with transformers. It has the result of eager's."""
    arguments |= {"batch_size": batch_size, "q_length": q_length, "kv_length": kv_length}
    arguments |= {"mask_function": mask_function, "dtype": dtype, "device": device}
    arguments |= {"q_offset": q_offset, "kv_offset": kv_offset, "attention_mask": attention_mask}
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return stock.eager_mask(
            **arguments, allow_is_bidirectional_skip=allow_is_bidirectional_skip
        )
    # These are read later, and by then a static cache has advanced its offset in place.
    arguments |= {"q_offset": int(q_offset), "kv_offset": int(kv_offset)}
    if attention_mask is not None:
        arguments["attention_mask"] = attention_mask.clone()
    recipe = _MaskRecipe(arguments)
    if allow_is_bidirectional_skip:
        tokens = stock.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        size = arguments.get("local_size")
        if (tokens is None or tokens.all()) and (size is None or kv_length < size):
            return None
    return LazyTensor(
        recipe, tuple(map(range, (batch_size, 1, q_length, kv_length))), dtype, device
    )


def _skippable(mask: torch.Tensor) -> torch.Tensor:
    """Eager hides a key with the lowest finite number, and Fovea skips a block only for -inf."""
    if not mask.is_floating_point() or mask.numel() == 0:
        return mask
    # Axes that only repeat must not be copied out.
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    lowest = torch.finfo(mask.dtype).min
    sees_a_key = mask.amax(-1, keepdim=True) > lowest / 2
    return mask.masked_fill((mask == lowest) & sees_a_key, -torch.inf)


def _four_axes(mask: torch.Tensor, scores: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(mask, torch.Tensor):
        raise ValueError(f"Fovea needs a tensor for a mask; got a {type(mask).__name__}")
    shape: tuple[int, ...] = (1,) * (4 - mask.ndim) + tuple(mask.shape)
    if not broadcasts(shape, scores):
        raise ValueError(f"Fovea cannot broadcast a mask of {tuple(mask.shape)} to {scores}")
    return shape


def visibility_of(mask: torch.Tensor, scores: tuple[int, ...]) -> Visibility:
    """Fovea's options for a mask that broadcasts to scores of this shape."""
    shape = _four_axes(mask, scores)
    if isinstance(mask, LazyTensor):
        recipe = mask.recipe
        if isinstance(recipe, _MaskRecipe) and recipe.built is None and shape[2:] == scores[2:]:
            return recipe.visibility(mask)
    return Visibility(dense=_skippable(mask.view(shape)))


def with_bias(seen: Visibility, bias: torch.Tensor, scores: tuple[int, ...]) -> Visibility:
    """Adds a relative position bias to the dense mask. The rule still skips what it hides."""
    bias = bias.view(_four_axes(bias, scores))
    if seen.dense is not None:
        is_bias = seen.dense.is_floating_point()
        bias = bias + seen.dense if is_bias else torch.where(seen.dense, bias, -torch.inf)
    return Visibility(seen.rule, seen.q_pos, bias, seen.may_blind)
