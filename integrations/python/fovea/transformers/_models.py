"""Prepares a model that is asked to use Fovea, and warns if it would never call it.

transformers accepts any registered name for any model, and has no hook for this, so three methods
of PreTrainedModel are wrapped. Under other names they do what they did.
"""

import inspect
import sys
import warnings
from collections.abc import Iterator
from functools import cache, wraps
from typing import Any

import torch
from transformers import PreTrainedModel

from ._selection import hand_down_token_counts


@cache
def _dispatches(kind: type) -> bool:
    """Whether a module's code looks its attention function up in transformers' registry."""
    methods = (x for base in kind.__mro__ for x in vars(base).values() if inspect.isfunction(x))
    codes = (getattr(inspect.unwrap(method), "__code__", None) for method in methods)
    return not issubclass(kind, PreTrainedModel) and any(
        code and "ALL_ATTENTION_FUNCTIONS" in code.co_names for code in codes
    )


def _parts(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The modules under this one, down to its sub-models and not into them."""
    for child in module.children():
        yield child
        if not isinstance(child, PreTrainedModel):
            yield from _parts(child)


def _warn_if_unserved(model: PreTrainedModel, names: tuple[str, ...]) -> None:
    parts = list(_parts(model))
    layers = [part for part in parts if not isinstance(part, PreTrainedModel)]
    configs = [getattr(x, "config", model.config) for x in layers if _dispatches(x.__class__)]
    if any(getattr(config, "_attn_implementation", None) in names for config in configs):
        return
    if configs:
        reason = "its attention layers did not take the setting"
    elif any("Attention" in type(layer).__name__ for layer in layers):
        reason = "it has attention code of its own"
    elif len(layers) == len(parts):
        reason = "it has no layer that uses transformers' attention functions"
    else:
        return  # a wrapper: its sub-models speak for themselves
    warnings.warn(f"{type(model).__name__} never calls Fovea: {reason}", stacklevel=4)


def _prepare(model: PreTrainedModel, names: tuple[str, ...]) -> None:
    for layer in _parts(model):
        hand_down_token_counts(layer)
    _warn_if_unserved(model, names)


def _requested(config: Any, request: Any) -> Iterator[tuple[int, Any]]:
    """The name that a request, which may be a dict by sub-config, gives to each config's id."""
    by_part = isinstance(request, dict)
    yield id(config), request.get("") if by_part else request
    for key in config.sub_configs:
        if (part := getattr(config, key, None)) is not None:
            yield from _requested(part, request.get(key) if by_part else request)


def _extend_class_tables(model: PreTrainedModel, name: str) -> None:
    """Some models pick an attention class by name, and would fail with a bare KeyError."""
    for base in type(model).__mro__:
        for key, table in getattr(sys.modules.get(base.__module__), "__dict__", {}).items():
            if key.endswith("ATTENTION_CLASSES") and isinstance(table, dict) and "eager" in table:
                table.setdefault(name, table["eager"])


def watch_models(names: tuple[str, ...]) -> None:
    choose = PreTrainedModel.get_correct_attn_implementation
    finish = PreTrainedModel.post_init
    switch = PreTrainedModel.set_attn_implementation

    @wraps(choose)
    def choosing(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        if (name := choose(self, *args, **kwargs)) in names:
            _extend_class_tables(self, name)
        return name

    @wraps(finish)
    def finishing(self: PreTrainedModel) -> None:
        finish(self)
        if self.config._attn_implementation in names:
            _prepare(self, names)

    @wraps(switch)
    def switching(
        self: PreTrainedModel, attn_implementation: Any, *args: Any, **kwargs: Any
    ) -> None:
        switch(self, attn_implementation, *args, **kwargs)
        requested = dict(_requested(self.config, attn_implementation))
        for model in self.modules():
            if not isinstance(model, PreTrainedModel):
                continue
            if requested.get(id(model.config), requested[id(self.config)]) in names:
                _prepare(model, names)

    PreTrainedModel.get_correct_attn_implementation = choosing
    PreTrainedModel.post_init = finishing
    PreTrainedModel.set_attn_implementation = switching
