"""Puts one loaded model on Fovea."""

import copy
import gc
import inspect
import re
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedConfig, PreTrainedModel

from .._core import _ask
from ..torch._switch import is_fast, register
from . import _linear
from ._cache import convert, forms_of, left_layers
from ._layer import Layer
from ._names import BY_PRECISION, IMPLEMENTATIONS
from ._relative_bias import compute_bias, has_buckets
from ._selection import hand_down_token_counts
from ._storage import Form

_ATTENTION = re.compile(r"Attention$|Attn$|DeltaNet$|Mamba2?Mixer$")
_MAKES_CACHE = "_prepare_cache_for_generation"


@dataclass
class Report:
    """What `prepare` did. Printing it gives a line for each kind of layer."""

    served: Counter[str] = field(default_factory=Counter)
    """The layers that now run on Fovea, counted by their class."""
    left: dict[str, str] = field(default_factory=dict)
    """The classes of layer that do not, each with the reason."""
    cache: bool = False
    """Whether `generate` uses a FoveaCache."""

    def __str__(self) -> str:
        lines = [f"Fovea serves {count} x {kind}" for kind, count in self.served.items()]
        lines = lines or ["Fovea serves no layer of this model"]
        lines += [f"Fovea leaves {kind}: {reason}" for kind, reason in self.left.items()]
        return "\n".join(lines + ["generate() uses FoveaCache"] * self.cache)


class _Method:
    """Wraps a method of one model. It follows the model's copies, and does not keep it alive."""

    def __init__(self, model: Any, name: str, wrapper: Callable[..., Any], setting: Any) -> None:
        self.model, self.name = weakref.ref(model), name
        self.wrapper, self.setting = wrapper, setting
        # For whatever inspects the method, as torch.export does.
        self.__signature__ = inspect.signature(getattr(type(model), name).__get__(model))
        self.__code__ = getattr(type(model), name).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (model := self.model()) is None:
            raise ReferenceError(
                f"Fovea's {self.name} outlived its model: keep a name for the model"
            )
        return self.wrapper(model, getattr(type(model), self.name), self.setting, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Method, (self.model(), self.name, self.wrapper, self.setting)


def _with_fovea_cache(
    model: Any, method: Callable[..., Any], forms: tuple[Form, Form], *args: Any, **kwargs: Any
) -> Any:
    """The method returns its cache, or puts it among the model's keywords."""
    keywords = next((x for x in (*args, *kwargs.values()) if isinstance(x, dict)), {})
    given = keywords.get("cache")
    result = method(model, *args, **kwargs)
    made = keywords.get("cache", result)
    made = getattr(made, "self_attention_cache", made)
    if given is None and type(made) is DynamicCache and not made.offloading:
        convert(made, forms)
    return result


def _on_sdpa(model: Any, method: Callable[..., Any], fast: bool, *args: Any, **kwargs: Any) -> Any:
    """Continuous batching takes only transformers' own names, so Fovea serves it under SDPA."""
    name = model.config._attn_implementation
    if name not in IMPLEMENTATIONS:
        return method(model, *args, **kwargs)
    if any(getattr(layer, "attn_logit_softcapping", None) for layer in model.modules()):
        raise ValueError("Fovea cannot serve generate_batch here: transformers drops the softcap")
    register()

    def ask(wish: bool | None, *_: Any) -> None:
        _ask(wish)

    # The model runs in a thread of transformers' own, and no other may be affected.
    hooks = [
        model.register_forward_pre_hook(partial(ask, fast)),
        model.register_forward_hook(partial(ask, None), always_call=True),
    ]
    model.set_attn_implementation(model.get_correct_attn_implementation(None))
    try:
        return method(model, *args, **kwargs)
    finally:
        model.set_attn_implementation(name)
        for hook in hooks:
            hook.remove()


@cache
def _uses_registry(kind: type) -> bool:
    """As transformers itself tells: by the source."""
    for base in kind.__mro__[: kind.__mro__.index(torch.nn.Module)]:
        for method in filter(inspect.isfunction, vars(base).values()):
            with suppress(OSError):
                if re.search(r"ALL_ATTENTION_FUNCTIONS(\.get|\[)", inspect.getsource(method)):
                    return True
    return False


def _is_attention(layer: torch.nn.Module) -> bool:
    if isinstance(layer, PreTrainedModel):
        return False
    named = _ATTENTION.search(type(layer).__name__)
    return bool(named or _uses_registry(layer.__class__) or _linear.kernels_of(layer))


def _serve_linear(layer: torch.nn.Module, report: Report) -> None:
    kind = type(layer).__name__
    if not isinstance(vars(layer).get("forward"), _Method | None):
        report.left[kind] = "its forward has been replaced"
        return
    layer.forward = _Method(layer, "forward", _linear.forward, None)
    recurs = any("conv" not in name for name in _linear.kernels_of(layer))
    report.served[kind if recurs else f"the convolution of {kind}"] += 1


def _describe_cache(model: PreTrainedModel, forms: tuple[Form, Form], report: Report) -> None:
    has_layers = hasattr(model.config.get_text_config(decoder=True), "num_hidden_layers")
    if has_layers and model.generation_config.cache_implementation in (None, "dynamic"):
        convert(sample := DynamicCache(config=model.config), forms)
        report.cache |= any(isinstance(layer, Layer) for layer in sample.layers)
        report.left |= dict.fromkeys(left_layers(sample), "it caches keys in a way of its own")


def _outermost(model: Any) -> Any:
    """A module does not know its owner, but the collector does."""
    for children in gc.get_referrers(model):
        for state in gc.get_referrers(children) if isinstance(children, dict) else ():
            for owner in [state, *gc.get_referrers(state)] if not inspect.isframe(state) else ():
                if (
                    issubclass(type(owner), torch.nn.Module)
                    and vars(owner).get("_modules") is children
                ):
                    return _outermost(owner)
    return model


def _own_configs(model: PreTrainedModel) -> None:
    """The setting lives in the config. Other models may share that, and its owner must still."""
    copies: dict[int, Any] = {}
    for layer in _outermost(model).modules():
        for name, value in vars(layer).items():
            if isinstance(value, PreTrainedConfig):
                vars(layer)[name] = copy.deepcopy(value, copies)


def prepare(model: PreTrainedModel, precision: str = "exact", **cache_options: Any) -> Report:
    """Puts all that Fovea can serve in this one model on Fovea, and reports what it left.

    Args:
        model: A loaded model, which is changed in place.
        precision: "exact" or "fast".
        **cache_options: The `capacity`, `k_layout`, `v_layout` and `dtype` of the FoveaCache that
            `generate` uses unless it is given a cache.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"Fovea prepares a model; got a {type(model).__name__}")
    fast, forms, report = is_fast(precision), forms_of(**cache_options), Report()
    layers = [x for x in model.modules() if _is_attention(x)]
    layers = [
        x
        for x in layers
        if _uses_registry(x.__class__)
        or _linear.kernels_of(x)
        or not any(map(_is_attention, list(x.modules())[1:]))
    ]
    if any(not x.is_cpu or x.dtype == torch.float64 for x in model.parameters()):
        return Report(left={type(x).__name__: "it is f64, or not on the CPU" for x in layers})
    parts = [x for x in model.modules() if isinstance(x, PreTrainedModel)]
    _own_configs(model)
    for part in parts:
        if part._can_set_attn_implementation() and any(
            _uses_registry(x.__class__) for x in part.modules()
        ):
            part.set_attn_implementation(BY_PRECISION[precision])
    for layer in layers:
        hand_down_token_counts(layer)
        kind, config = type(layer).__name__, getattr(layer, "config", None)
        if _linear.kernels_of(layer):
            _serve_linear(layer, report)
        elif not _uses_registry(layer.__class__):
            report.left[kind] = "it has attention code of its own"
        elif getattr(config, "_attn_implementation", None) in IMPLEMENTATIONS:
            report.served[kind] += 1
            if has_buckets(layer) and "compute_bias" not in vars(layer):
                layer.compute_bias = _Method(layer, "compute_bias", compute_bias, None)
        else:
            report.left[kind] = "it did not take the setting"
    for part in parts:
        if hasattr(part, "generate_batch"):
            part.generate_batch = _Method(part, "generate_batch", _on_sdpa, fast)
        if hasattr(part, _MAKES_CACHE) and part._supports_default_dynamic_cache():
            setattr(part, _MAKES_CACHE, _Method(part, _MAKES_CACHE, _with_fovea_cache, forms))
            _describe_cache(part, forms, report)
    return report
