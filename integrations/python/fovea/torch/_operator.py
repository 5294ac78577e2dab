"""The operator fovea::attention, which autograd, torch.compile and torch.export can see."""

from typing import Any

import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils.flop_counter import register_flop_formula

from .._core import _is_faster_in_pytorch
from ._kernel import FLOATS, Options, Result, allocate, compute, leave
from ._lazy import LazyTensor
from ._rule import EVERYTHING, Rule
from ._stock import is_causal_alone, recompute, suits_sdpa
from ._switch import is_enabled

# Five tensors, then the fields of Options. Weights that are not wanted are an empty tensor.
torch.library.define(
    "fovea::attention",
    "(Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? sinks, float? scale,"
    " float softcap, int[] rule, SymInt q_pos, bool may_blind, str order, bool weights,"
    " str kernel, Tensor? selection=None, int selection_run=1, str precision='exact')"
    " -> (Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
_TENSORS = 5


def _options(arguments: tuple[Any, ...]) -> Options:
    options = Options(*arguments[_TENSORS:])
    return options._replace(rule=Rule(*options.rule))


def _pair(out: torch.Tensor, weights: torch.Tensor | None) -> Result:
    return out, out.new_empty(0) if weights is None else weights


def _on_cpu(*arguments: Any) -> Result:
    query, key, value, mask, sinks = arguments[:_TENSORS]
    return _pair(*compute(query, key, value, mask, sinks, _options(arguments)))


def _fake(*arguments: Any) -> Result:
    return _pair(*allocate(arguments[0], arguments[2], _options(arguments)))


def _flops(query: Any, key: Any, value: Any, *rest: Any, **named: Any) -> int:
    """From shapes. PyTorch counts hidden keys too."""
    return int(2 * query[0] * query[1] * query[2] * key[2] * (key[3] + value[3]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS])
    ctx.options = _options(inputs)


def _backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    wanted = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases, because one tensor may be several of the arguments.
        inputs: list[Any] = [None if x is None else x.view_as(x) for x in ctx.saved_tensors]
        for i in wanted:
            inputs[i].requires_grad_()
        outputs = recompute(ctx.options, *inputs)
        pairs = [(x, g) for x, g in zip(outputs, gradients, strict=False) if x.requires_grad]
        found = torch.autograd.grad(
            [x for x, _ in pairs],
            [inputs[i] for i in wanted],
            [g for _, g in pairs],
            create_graph=again,
        )
    by_input = dict(zip(wanted, found, strict=True))
    return tuple(by_input.get(i) for i in range(len(ctx.needs_input_grad)))


torch.library.register_kernel("fovea::attention", "cpu", _on_cpu)
torch.library.register_fake("fovea::attention", _fake)
torch.library.register_autograd("fovea::attention", _backward, setup_context=_save)
register_flop_formula(torch.ops.fovea.attention)(_flops)


def is_transformed() -> bool:
    """Under vmap, forward-mode gradients and the like, for which the operator has no rules."""
    return bool(
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def is_tracked(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def is_watched(*tensors: torch.Tensor | None) -> bool:
    """Whether autograd, a compiler, a tracer or a dispatch mode must see a call."""
    traced = torch.compiler.is_compiling() or torch._C._is_tracing() or is_in_torch_dispatch_mode()
    return traced or is_tracked(*tensors)


def _in_pytorch(options: Options, *tensors: Any) -> Result:
    out, *weights = recompute(options, *tensors)
    axes = (0, 2, 1, 3) if options.order == "BSHD" else (0, 1, 2, 3)
    return out.permute(axes).contiguous().permute(axes), weights[0] if weights else None


def _is_for_pytorch(
    options: Options, query: Any, key: Any, value: Any, mask: Any, sinks: Any
) -> bool:
    """Whether its fused kernel is faster, and takes the call with no mask or cache to be built."""
    unruled = options.rule == EVERYTHING
    return (
        (unruled or is_causal_alone(options, mask))
        and query.is_cpu
        and query.dtype in FLOATS
        and _is_faster_in_pytorch(query, key.shape[1], key.shape[2], unruled and mask is None)
        and (options.kernel, key.shape[3]) == ("auto", value.shape[3])
        and suits_sdpa(options, sinks)
        and not isinstance(key, LazyTensor)
        and query.stride(3) == key.stride(3) == value.stride(3) == 1
    )


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    sinks: torch.Tensor | None,
    options: Options,
) -> Result:
    """The dispatcher costs as much as a short call, so it is used only if something is watching."""
    tensors = query, key, value, mask, sinks
    if is_watched(*tensors):
        # Attribution asks for the gradient of the weights, so the output must be made from them.
        if options.weights and is_tracked(*tensors):
            return _in_pytorch(options, *tensors)
        out, weights = torch.ops.fovea.attention(*tensors, *options)
        return out, weights if options.weights else None
    if _is_for_pytorch(options, *tensors):
        if not is_enabled():  # or else Fovea's kernel will count it
            leave("speed")
        return _in_pytorch(options, *tensors)
    return compute(*tensors, options)
