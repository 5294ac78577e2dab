"""fovea.torch, against PyTorch's own SDPA."""

import inspect
import random

import fovea.torch
import pytest
import torch
from sdpa_calls import FLOATS, Attend, assert_near, gradients, grouped, inside, ours, qkv, stock
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("calls")


def strides(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def test_the_signature_is_pytorchs():
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    given = inspect.signature(ours).parameters.values()
    assert [(x.name, x.kind == x.KEYWORD_ONLY) for x in given] == [
        (x.name, x.kwarg_only) for x in schema.arguments
    ]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_pytorchs_own_samples(calls, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (x for x in op_db if x.name == "nn.functional.scaled_dot_product_attention")
    fused = 0
    for sample in (samples := list(info.sample_inputs("cpu", dtype, requires_grad=True))):
        inputs = [sample.input, *sample.args, *sample.kwargs.values()]
        results = []
        for function in (ours, stock):
            torch.manual_seed(0)
            results.append(function(sample.input, *sample.args, **sample.kwargs))
        assert_near(*results)
        for pair in zip(*(gradients(out, inputs) for out in results), strict=True):
            assert_near(*pair)
        choice = torch._fused_sdp_choice(sample.input, *sample.args, **sample.kwargs)
        fused += dtype != torch.float64 and choice == SDPBackend.FLASH_ATTENTION.value
    assert len(samples) > 20
    assert calls["fovea"] >= fused >= (0 if dtype == torch.float64 else 5)
    assert calls.total() == len(samples)


def random_call(draw):
    """Mostly right, with axes that are missing, broadcast, grouped or now and then wrong."""
    leading = [draw.choice([1, 2, 3]) for _ in range(draw.choice([0, 1, 1, 1, 2, 3]))]
    leading += [6] * (draw.random() < 0.9)
    gqa = draw.random() < 0.4
    q_len, kv_len, dim = draw.choice([1, 3, 20]), draw.choice([1, 5, 40]), draw.choice([1, 8, 33])

    def axes():
        some = [1 if draw.random() < 0.15 else n + (draw.random() < 0.01) for n in leading]
        return some[draw.choice([0, 0, 0, 0, 1, 2]) :]

    def tensor(*shape):
        if len(shape) > 2 and draw.random() < 0.5:
            return torch.randn(*shape[:-3], shape[-2], shape[-3], shape[-1]).transpose(-2, -3)
        return torch.randn(shape)

    k, v, kv_heads = axes(), axes(), draw.choice([1, 2, 3, 4])
    if gqa and k and v:
        k[-1] = v[-1] = kv_heads
    inputs = [tensor(*axes(), q_len, dim), tensor(*k, kv_len, dim)]
    inputs.append(tensor(*v, kv_len, draw.choice([dim, dim, 4])))
    mask = torch.randn(*axes(), draw.choice([1, q_len]), draw.choice([1, kv_len, kv_len]))
    masks = [None, None, mask > -0.5, mask, mask.masked_fill(mask < 0, -torch.inf)]
    inputs.append(draw.choice(masks))
    is_causal = draw.random() < (0.5 if inputs[3] is None else 0.05)
    scale = draw.choice([None, None, 0.3, -0.2])
    return inputs, {"is_causal": is_causal, "enable_gqa": gqa, "scale": scale}


@pytest.mark.parametrize(
    ("function", "tracked", "fewest"), [(ours, False, 800), (ours, True, 40), (inside, True, 40)]
)
def test_random_calls_have_pytorchs_meaning(calls, function, tracked, fewest):
    draw = random.Random(0)
    for _ in range(1500):
        inputs, options = random_call(draw)
        for x in inputs:
            if tracked and x is not None and x.is_floating_point():
                x.requires_grad_(x is inputs[0] or draw.random() < 0.5)
        try:
            # The fused kernel does not check its shapes, and differs at a negative scale.
            with sdpa_kernel(SDPBackend.MATH):
                expected = stock(*inputs, **options)
        except (RuntimeError, IndexError):
            continue
        before = calls["fovea"]
        actual = function(*inputs, **options)
        if calls["fovea"] == before:
            continue
        assert_near(actual, expected)
        if tracked:
            for pair in zip(gradients(actual, inputs), gradients(expected, inputs), strict=True):
                assert_near(*pair)
        assert strides(actual) == strides(stock(*inputs, **options))
    assert calls["fovea"] > fewest
    assert tracked or calls["pytorch"] < 10


def test_the_result_has_pytorchs_order_in_memory():
    x = torch.randn(2, 3, 5, 8)
    for q in (
        x.transpose(1, 2),
        x.permute(1, 2, 0, 3),
        x[0].transpose(0, 1),
        x[:, :1].expand_as(x),
    ):
        assert ours(q, q, q).stride() == stock(q, q, q).stride()


@pytest.mark.parametrize(
    "change",
    [
        {"key": torch.zeros(2, 4, 5, 7)},
        {"key": torch.zeros(2, 2, 5, 8), "value": torch.zeros(2, 2, 5, 8)},
        {"key": torch.zeros(2, 3, 5, 8), "value": torch.zeros(2, 3, 5, 8), "enable_gqa": True},
        {"key": torch.zeros(2, 4, 5, 8).half()},
        {"query": torch.zeros(8)},
        {"query": [1.0]},
        {"attn_mask": torch.zeros(3, 6)},
        {"attn_mask": torch.zeros(3, 5).long()},
        {"scale": "1"},
    ],
)
def test_a_wrong_call_raises_pytorchs_error(change):
    call = dict(zip(("query", "key", "value"), qkv(), strict=True)) | change
    inputs = [call.pop(name) for name in ("query", "key", "value")]
    with pytest.raises((RuntimeError, TypeError)) as expected:
        stock(*inputs, **call)
    with pytest.raises(expected.type) as actual:
        ours(*inputs, **call)
    assert str(actual.value).splitlines()[0] == str(expected.value).splitlines()[0]


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("dropout", lambda f, q, k, v: f(q, k, v, dropout_p=0.5)),
        ("dtype", lambda f, *x: f(*(y.double() for y in x))),
        ("device", lambda f, *x: torch.tensor(f(*(y.to("meta") for y in x)).shape)),
        ("shape", lambda f, q, k, v: f(q[:0], k[:0], v[:0])),
        ("shape", lambda f, *x: f(*(y.repeat(1, 1, 1, 129) for y in x))),
        ("sdpa_kernel", lambda f, *x: sdpa_kernel(SDPBackend.MATH)(f)(*x)),
    ],
)
def test_what_fovea_cannot_serve_goes_to_pytorch(calls, reason, call):
    inputs, results = qkv(), []
    for function in (ours, stock):
        torch.manual_seed(0)
        results.append(call(function, *inputs))
    assert_close(*results, atol=0, rtol=0)
    assert (calls, fovea.torch.fallbacks) == ({"pytorch": 1}, {reason: 1})


@pytest.mark.filterwarnings("ignore")
def test_function_transforms():
    q, k, v = qkv()
    assert_close(*(torch.vmap(f)(q, k, v) for f in (ours, stock)))
    assert_close(*(torch.func.grad(lambda x, f=f: f(x, k, v).sum())(q) for f in (ours, stock)))


def test_a_tangent_is_not_dropped():
    q, k, v = (x[0] for x in qkv())
    dual = torch.autograd.forward_ad
    with dual.dual_level(), sdpa_kernel(SDPBackend.MATH):
        q = dual.make_dual(q, torch.ones_like(q))
        assert_close(*(dual.unpack_dual(f(q, k, v)).tangent for f in (ours, stock)))


def test_autocast(calls):
    inputs = [*qkv(True), torch.randn(3, 5)]
    with torch.autocast("cpu"):
        results = [function(*inputs) for function in (ours, stock)]
    assert_near(*results)
    assert results[0].dtype == torch.bfloat16
    assert_close(*(gradients(out, inputs) for out in results), atol=0.05, rtol=0)
    with torch.autocast("cpu"):
        assert_near(torch.compile(ours, fullgraph=True, backend="aot_eager")(*inputs), results[1])
    assert calls == {"fovea": 2}


def test_gradients_under_hooks_and_of_second_order():
    inputs = qkv(True)
    with torch.autograd.graph.save_on_cpu():
        assert_close(*(gradients(f(*inputs), inputs) for f in (ours, stock)))
    with sdpa_kernel(SDPBackend.MATH):
        slopes = (
            torch.autograd.grad(f(*inputs).square().sum(), inputs[0], create_graph=True)[0]
            for f in (ours, stock)
        )
        assert_close(*(gradients(slope, inputs) for slope in slopes), atol=1e-4, rtol=0)


def test_one_tensor_as_all_three_and_a_negative_bit():
    x = torch.randn(1, 2, 5, 8, requires_grad=True)
    assert_close(*(gradients(f(x, x, x), [x]) for f in (ours, stock)))
    x = x.detach()
    assert_close(ours(x, torch._neg_view(-x), x), stock(x, x, x))
    arguments = x, x, x, torch.randn(5, 5)
    assert_close(inside(*(torch._neg_view(-y) for y in arguments)), stock(*arguments))


@pytest.mark.parametrize(
    ("mask", "sinks", "softcap", "rule", "weights"),
    [
        (False, False, 0.0, [-1, -1, 0], False),
        (False, False, 0.0, [-1, 0, 0], False),
        (True, False, 0.0, [2, 0, 0], False),
        (True, True, 2.0, [-1, 0, 2], True),
    ],
)
def test_opcheck(mask, sinks, softcap, rule, weights):
    extra = [
        torch.randn(shape, requires_grad=True) if wanted else None
        for shape, wanted in (((1, 4, 3, 5), mask), (4, sinks))
    ]
    for order in ("BHSD", "BSHD", "query"):
        options = None, softcap, rule, 0, False, order, weights, "auto"
        results = torch.library.opcheck(torch.ops.fovea.attention, (*qkv(True), *extra, *options))
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(calls, backend, dynamic):
    compiled = torch.compile(Attend(ours), fullgraph=True, backend=backend, dynamic=dynamic)
    for tokens in (7, 19):
        inputs = grouped(tokens, requires_grad=True)
        results = compiled(*inputs), Attend(stock)(*inputs)
        assert_close(*results)
        assert_close(*(gradients(out, inputs) for out in results), atol=1e-4, rtol=0)
    assert calls == {"fovea": 4}


@pytest.mark.parametrize("strict", [False, True])
def test_export(calls, tmp_path, strict):
    axes = [{2: torch.export.Dim("tokens", min=2, max=4096)}] * 3
    program = torch.export.export(Attend(ours), grouped(7), dynamic_shapes=axes, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    inputs = grouped(19)
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    assert_close(loaded(*inputs), Attend(stock)(*inputs))
    assert calls == {"fovea": 2}


@pytest.mark.parametrize("bias", [causal_lower_right, causal_upper_left])
def test_it_can_be_assigned_to_pytorchs_name(monkeypatch, bias):
    inputs = [*qkv(), bias(3, 5)]
    expected = stock(*inputs)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", ours)
    assert_close(torch.nn.functional.scaled_dot_product_attention(*inputs), expected)
