"""OpenVINO's PagedAttention, which its serving stack uses, and SDPA where nothing is masked."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.op import _PagedAttentionExtension

from ..case import Array, Case, Inputs
from . import Path, token_major

VERSION = ov.__version__.split("-")[0]
# Its bf16 needs a CPU with bf16 instructions.
_HAS_BF16 = "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
TYPES = ("f32", "f16", "bf16") if _HAS_BF16 else ("f32", "f16")
PAGE = 32


def _compile(node: Any, parameters: list[Any], case: Case, threads: int) -> Any:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "bf16" if case.dtype == "bf16" else "f32",
        "KV_CACHE_PRECISION": case.dtype,
    }
    return ov.Core().compile_model(ov.Model([node.output(0)], parameters), "CPU", settings)


def _call(model: Any, inputs: list[Array]) -> Any:
    request = model.create_infer_request()
    for index, x in enumerate(inputs):
        tensor = ov.Tensor(model.input(index).element_type, ov.Shape(x.shape))
        if tensor.element_type == ov.Type.bf16:
            tensor.data.view("u2")[...] = np.ascontiguousarray(x).view("u4") >> 16
        else:
            tensor.data[...] = x
        request.set_input_tensor(index, tensor)
    return partial(request.infer, share_outputs=True)


def _paged_model(case: Case, threads: int) -> Any:
    def parameter(name: str, shape: list[int], dtype: Any) -> Any:
        made = ops.parameter(ov.PartialShape(shape), dtype, name=name)
        made.output(0).set_names({name})
        return made

    def unused(dtype: str = "i4", rank: int = 1) -> Any:
        return ops.constant(np.zeros((0,) * rank, dtype))

    heads = {"q": case.q_heads, "k": case.kv_heads, "v": case.kv_heads}
    given = [parameter(name, [-1, n * case.head_dim], ov.Type.f32) for name, n in heads.items()]
    given += [parameter(f"{name}_cache.0", [-1] * 4, ov.Type.dynamic) for name in ("key", "value")]
    given += [parameter(name, [-1], ov.Type.i32) for name in ("past", "starts", "pages", "lists")]
    longest = parameter("longest", [], ov.Type.i32)
    scale = ops.constant(np.float32(case.head_dim**-0.5))
    window, zero = (ops.constant(np.int32(n)) for n in (case.window, 0))
    # After the window: ALiBi, the longest context, and features that are all off.
    inputs = [*given, scale, window, unused("f4"), longest, unused(), unused(), unused()]
    inputs += [unused("f4"), unused("f4"), zero, zero, unused("f4", 4), zero]
    inputs += [unused(), unused(), unused(), unused(), unused("u1"), unused()]
    node = _PagedAttentionExtension([x.output(0) for x in inputs])
    for side in "kv":
        node.get_rt_info()[f"num_{side}_heads"] = case.kv_heads
        node.get_rt_info()[f"{side}_head_size"] = case.head_dim
    return _compile(node, [*given, longest], case, threads)


def paths(case: Case, x: Inputs, threads: int) -> Iterator[Path]:
    if not case.causal:
        parameters = [ops.parameter(t.shape, np.float32) for t in (x.q, x.k, x.v)]
        node = ops.scaled_dot_product_attention(*parameters, causal=False)
        call = _call(_compile(node, parameters, case, threads), [x.q, x.k, x.v])
        yield Path("SDPA, f32 inputs", [call], lambda out: out[0][0].swapaxes(0, 1))
        return
    pages = case.kv_len // PAGE
    inputs = [token_major(t[:, :, -case.q_len :]).reshape(case.q_len, -1) for t in (x.q, x.k, x.v)]
    inputs += [token_major(t.reshape(1, case.kv_heads, pages, PAGE, -1))[0] for t in (x.k, x.v)]
    indices = ([case.kv_len - case.q_len], [0, case.q_len], range(pages), [0, pages], case.kv_len)
    inputs += [np.array(values, "i4") for values in indices]
    model = _paged_model(case, threads)
    calls = [_call(model, inputs) for _ in range(case.copies)]
    yield Path("PagedAttention", calls, lambda out: out[0].reshape(case.q_len, case.q_heads, -1))
