"""The Attention operator of the ONNX standard, opsets 23 to 25, on NumPy arrays.

This only makes views and options: every number comes from Fovea's kernels.
"""

from typing import Any, NamedTuple

import numpy as np

from . import Mask, View, append, attention

__all__ = ["Outputs", "Unsupported", "attention_node"]

_Array = np.ndarray[Any, Any]
_STAGES = ("scaled", "capped", "masked", "softmax")
_FLOATS = ("float32", "float16", "bfloat16")
_FLOAT, _FLOAT16, _BFLOAT16 = 1, 10, 16  # onnx.TensorProto


class Unsupported(NotImplementedError):
    """A valid node that Fovea cannot honour."""


class Outputs(NamedTuple):
    """The outputs of a node, in order."""

    y: _Array
    """`[B, Hq, Sq, Dv]`, or `[B, Sq, Hq * Dv]` if `q` has three axes, in the type of `q`."""
    present_key: _Array
    """The past keys and then the new ones, `[B, Hkv, keys, Dk]`. With no past, `k` uncopied."""
    present_value: _Array
    """The past values and then the new ones, `[B, Hkv, keys, Dv]`. With no past, `v` uncopied."""
    qk_matmul_output: _Array | None
    """The scores or weights, `[B, Hq, Sq, keys]`, or None without `wants_qk_matmul_output`."""


def _view(x: _Array | None) -> View | None:
    if x is None:
        return None
    # NumPy cannot export ml_dtypes' bfloat16.
    return View(x.view(np.uint16), dtype="bf16") if x.dtype.name == "bfloat16" else View(x)


def _check_types(allowed: tuple[str, ...], **arrays: _Array | None) -> None:
    for name, x in arrays.items():
        if x is not None and not (x.dtype.name in allowed and x.dtype.isnative):
            raise Unsupported(f"{name} is {x.dtype}: Fovea takes {', '.join(allowed)}")


def _split_heads(x: _Array, heads: int | None) -> _Array:
    if x.ndim == 4:
        return x
    if heads is None:
        raise ValueError("3D inputs need q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def _extend(past: tuple[_Array, _Array], new: tuple[_Array, _Array]) -> tuple[_Array, _Array]:
    length = past[0].shape[2]
    k, v = (np.empty((*x.shape[:2], length + x.shape[2], x.shape[3]), x.dtype) for x in new)
    append(_view(k), _view(v), _view(past[0]), _view(past[1]), 0)
    append(_view(k), _view(v), _view(new[0]), _view(new[1]), length)
    return k, v


def attention_node(
    q: _Array,
    k: _Array,
    v: _Array,
    attn_mask: _Array | None = None,
    past_key: _Array | None = None,
    past_value: _Array | None = None,
    nonpad_kv_seqlen: _Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    wants_qk_matmul_output: bool = False,
) -> Outputs:
    """Runs one Attention node, from its inputs in order and its attributes by name.

    They mean what they do in the standard. `wants_qk_matmul_output` says whether the node has that
    optional output, which needs a build with Eigen.

    Raises:
        Unsupported: An input is not float32, float16 or bfloat16 (or for the mask, boolean), the
            softmax is in double precision, or the unmasked scores of padding keys are wanted.
        ValueError: The node is invalid.
    """
    if softmax_precision not in (None, _FLOAT, _FLOAT16, _BFLOAT16):
        raise Unsupported(f"softmax_precision {softmax_precision}: Fovea's softmax is float32")
    _check_types(_FLOATS, q=q, k=k, v=v, past_key=past_key, past_value=past_value)
    _check_types((*_FLOATS, "bool"), attn_mask=attn_mask)
    _check_types(("int64", "int32"), nonpad_kv_seqlen=nonpad_kv_seqlen)
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise ValueError("nonpad_kv_seqlen cannot be given with past_key")
    if not 0 <= qk_matmul_output_mode < len(_STAGES):
        raise ValueError(f"qk_matmul_output_mode is {qk_matmul_output_mode}; expected 0 to 3")

    packed = q.ndim == 3
    q, k, v = (
        _split_heads(q, q_num_heads),
        _split_heads(k, kv_num_heads),
        _split_heads(v, kv_num_heads),
    )
    batch, heads, q_len, _ = q.shape
    positions = np.zeros(batch, np.int64)
    if past_key is not None and past_value is not None:
        positions[:] = past_key.shape[2]
        k, v = _extend((past_key, past_value), (k, v))

    lengths = np.full(batch, k.shape[2], np.int64)
    if nonpad_kv_seqlen is not None:
        lengths, positions = np.ascontiguousarray(nonpad_kv_seqlen), nonpad_kv_seqlen - q_len
    if attn_mask is not None:
        attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
        lengths = np.minimum(lengths, attn_mask.shape[3])  # keys past a short mask are hidden
    if wants_qk_matmul_output and qk_matmul_output_mode < 2 and (lengths < k.shape[2]).any():
        raise Unsupported("qk_matmul_output before the mask: Fovea never reads padding keys")

    left, right = (None if size == -1 else size for size in (left_window_size, right_window_size))
    shape = (batch, q_len, heads * v.shape[3]) if packed else (batch, heads, q_len, v.shape[3])
    y = np.empty(shape, q.dtype)
    weights = np.empty((*q.shape[:3], k.shape[2]), q.dtype) if wants_qk_matmul_output else None
    attention(
        _view(q),
        _view(k),
        _view(v),
        _view(_split_heads(y, heads)),
        kv_lens=lengths,
        q_positions=positions,
        scale=scale,
        softcap=softcap,
        mask=Mask.window(left, 0 if is_causal else right),
        dense_mask=_view(attn_mask),
        weights=_view(weights),
        weights_stage=_STAGES[qk_matmul_output_mode],
        kernel="gemm" if wants_qk_matmul_output else "auto",
    )
    return Outputs(y, k, v, weights)
