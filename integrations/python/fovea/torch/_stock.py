"""The same attention in PyTorch's own operators: for what Fovea cannot serve, and for gradients."""

import torch

from ._kernel import Options
from ._rule import CAUSAL, EVERYTHING, visible

SDPA = torch._C._nn.scaled_dot_product_attention  # its public name may have been reassigned


def _selected(selection: torch.Tensor, run: int, heads: int, kv_len: int) -> torch.Tensor:
    """As booleans, for every head of the query. Padding goes to a spare column."""
    columns = -(-kv_len // run) + 1
    runs = selection.new_zeros(*selection.shape[:3], columns, dtype=torch.bool)
    keys = runs.scatter(3, selection.long() % columns, True).repeat_interleave(run, 3)
    return keys[..., :kv_len].repeat_interleave(heads // selection.shape[1], 1)


def _bias(
    query: torch.Tensor, kv_len: int, mask: torch.Tensor | None, options: Options
) -> torch.Tensor:
    seen = visible(options.rule, options.q_pos, query.shape[2], kv_len)
    if options.selection is not None:
        seen = seen & _selected(options.selection, options.selection_run, query.shape[1], kv_len)
    if mask is None or mask.dtype == torch.bool:
        seen, mask = seen if mask is None else seen & mask, query.new_zeros(())
    bias = torch.where(seen, mask.float(), -torch.inf)
    return bias.clamp(min=torch.finfo(bias.dtype).min) if options.may_blind else bias


def suits_sdpa(options: Options, sinks: torch.Tensor | None) -> bool:
    """Its fused kernel holds no matrix of queries by keys. It gives NaN at a negative scale."""
    plain = not (options.softcap or options.weights or options.may_blind) and sinks is None
    return plain and options.selection is None and (options.scale is None or options.scale > 0)


def is_causal_alone(options: Options, mask: torch.Tensor | None) -> bool:
    return mask is None and options.rule == CAUSAL and options.q_pos == 0


def recompute(
    options: Options,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    """The output, and the weights if they are wanted."""
    key, value = key.to(query.dtype), value.to(query.dtype)
    scale = query.shape[3] ** -0.5 if options.scale is None else options.scale
    if suits_sdpa(options, sinks):
        is_causal = is_causal_alone(options, mask)
        if not is_causal and options.rule != EVERYTHING:
            mask = _bias(query, key.shape[2], mask, options)
        if mask is not None and mask.is_floating_point() and mask.dtype != query.dtype:
            mask = mask.float()
        return (
            SDPA(
                query, key, value, mask, is_causal=is_causal, scale=options.scale, enable_gqa=True
            ),
        )
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query.float() @ key.float().mT * scale
    if options.softcap:
        scores = options.softcap * (scores / options.softcap).tanh()
    scores = scores + _bias(query, key.shape[2], mask, options)
    if sinks is not None:
        scores = torch.cat([scores, sinks.float().view(-1, 1, 1).expand(*scores.shape[:3], 1)], 3)
    blind = scores.isneginf().all(3, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(3).masked_fill(blind, 0)[..., : key.shape[2]]
    weights = weights.to(query.dtype)
    return (weights @ value, weights) if options.weights else (weights @ value,)
