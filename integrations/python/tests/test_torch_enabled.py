"""Inside enabled(), PyTorch behaves as it does outside."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import fovea.torch
import pytest
import torch
from fovea.torch import enabled, fallbacks
from sdpa_calls import FLOATS, Attend, assert_near, gradients, grouped, inside, ours, qkv, stock
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.usefixtures("calls")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_it_catches_every_way_of_calling(calls, mode):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 50, 8)
    ways = [
        lambda: torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda: stock(x, x, x, None, 0.0, True, scale=0.2),
        lambda: stock(x[None], x[None], x[None], causal_lower_right(50, 50)),
        lambda: layer(x, src_key_padding_mask=x[..., 0] > 1),
    ]
    with mode():
        expected = [way() for way in ways]
        with enabled():
            assert_close([way() for way in ways], expected)
        assert_close([way() for way in ways], expected, atol=0, rtol=0)
    assert calls == {"fovea": 4}


def test_it_nests_and_ends_cleanly(calls):
    with pytest.raises(KeyError), enabled():
        ThreadPoolExecutor().submit(inside, *qkv()).result()
        stock(*qkv())
        raise KeyError
    stock(*qkv())
    assert calls == {"fovea": 2}


def test_it_may_end_while_another_thread_is_in_sdpa():
    x, done = torch.randn(1, 2, 64, 16), threading.Event()
    expected = stock(x, x, x)

    def bystander():
        while not done.is_set():
            assert_near(stock(x, x, x), expected)

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(bystander) for _ in range(2)]
        for _ in range(500):
            inside(x, x, x)
        done.set()
    assert [other.exception() for other in others] == [None, None]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_may_be_recomputed_outside(calls, reentrant):
    inputs, found = grouped(7, True), []
    for context in (contextlib.nullcontext, enabled):
        with context():
            out = checkpoint(Attend(stock), *inputs, use_reentrant=reentrant)
        out.square().sum().backward()
        found.append([x.grad for x in inputs])
        for x in inputs:
            x.grad = None
    assert calls["fovea"]
    assert_close(*found, atol=1e-4, rtol=0)


def test_a_row_that_sees_nothing_has_pytorchs_gradient():
    inputs, mask = qkv(True), torch.tensor([[True], [False], [True]]).expand(3, 5)
    assert_close(*(gradients(f(*inputs, mask), inputs) for f in (inside, stock)))


@pytest.mark.parametrize("function", [ours, inside])
def test_sdpa_kernel_chooses_as_ever(calls, function):
    inputs = qkv(True)
    with sdpa_kernel(SDPBackend.MATH):
        slopes = [
            torch.autograd.grad(f(*inputs).square().sum(), inputs[0], create_graph=True)[0]
            for f in (function, stock)
        ]
    assert_close(*(gradients(slope, inputs) for slope in slopes), atol=0, rtol=0)
    assert not calls["fovea"]


@pytest.mark.parametrize("value_dim", [8, 4])
def test_flops_are_counted(value_dim):
    q, k, v = qkv()

    def count(function):
        with FlopCounterMode(display=False) as counter:
            function(q, k, v[..., :value_dim])
        return counter.get_total_flops()

    assert count(ours) == count(inside) == count(stock)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_compiled_model_is_served_while_it_runs_inside(calls, backend, tracked):
    inputs = grouped(7, tracked)
    expected = Attend(stock)(*inputs)
    slopes = gradients(expected, inputs) if tracked else None
    compiled = torch.compile(Attend(stock), fullgraph=True, backend=backend)
    for context in (enabled, contextlib.nullcontext, enabled):
        calls.clear()
        with context():
            actual = compiled(*inputs)
        assert_close(actual, expected)
        assert_close(gradients(actual, inputs) if tracked else None, slopes, atol=1e-4, rtol=0)
        assert bool(calls["fovea"]) == (context is enabled)


def random_layer_call(draw, dtype):
    batch, tokens, heads = draw.choice([1, 3]), draw.choice([7, 40, 90]), draw.choice([2, 4])
    x = torch.randn(batch, tokens, 32, dtype=dtype)
    lengths = torch.randint(draw.choice([0, 1, 1, 1]), tokens + 1, (batch, 1))
    padding = draw.choice([None, torch.arange(tokens) >= lengths, x[..., 0] > 1])
    hidden = draw.choice([None, None, torch.randn(tokens, tokens) > 1])
    if draw.random() < 0.5:
        layer = torch.nn.MultiheadAttention(32, heads, batch_first=True).to(dtype).eval()
        options = {"attn_mask": hidden, "need_weights": draw.random() < 0.2}
        return lambda: layer(x, x, x, padding, **options)[0]
    first = draw.random() < 0.3
    layer = torch.nn.TransformerEncoderLayer(32, heads, 16, batch_first=True, norm_first=first)
    encoder = torch.nn.TransformerEncoder(layer, 2).to(dtype).eval()
    return lambda: encoder(x, hidden, padding)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@torch.no_grad()
def test_the_fast_path_of_pytorchs_layers_gives_the_same(calls, dtype):
    draw = random.Random(0)
    for _ in range(150):
        call = random_layer_call(draw, dtype)
        try:
            expected = call()
        except RuntimeError:
            with enabled(), pytest.raises(RuntimeError):
                call()
            continue
        with enabled():
            actual = call()
        assert_near(actual, expected)
        assert torch.equal((actual == 0).all(2), (expected == 0).all(2))  # padding
    assert calls["fovea"] > 80


def test_bf16_prefill_is_left_to_amx(calls, rival):
    rival(amx_bf16=True)
    x = torch.randn(1, 2, 64, 16).bfloat16()
    assert torch.equal(inside(x, x, x), stock(x, x, x))
    inside(x[:, :, :1], x, x)
    assert (calls, fallbacks) == ({"fovea": 1, "pytorch": 1}, {"speed": 1})


def test_one_wide_product_is_left_to_mkl(calls, rival):
    rival(tuned_mkl=True)
    x = torch.randn(1, 1, 256, 512)
    assert torch.equal(inside(x, x, x), stock(x, x, x))
    inside(x, x, x, is_causal=True)
    assert (calls, fallbacks) == ({"fovea": 1, "pytorch": 1}, {"speed": 1})


def test_a_few_narrow_rows_are_left_to_mkl_unless_they_are_grouped(calls, rival):
    rival(tuned_mkl=True)
    q, k = torch.randn(1, 2, 12, 32), torch.randn(1, 2, 64, 32)
    assert torch.equal(inside(q, k, k), stock(q, k, k))
    inside(q, k[:, :1], k[:, :1], enable_gqa=True)
    assert (calls, fallbacks) == ({"fovea": 1, "pytorch": 1}, {"speed": 1})


def test_a_call_that_is_left_for_speed_has_stock_strides(calls, rival):
    rival(amx_bf16=True)
    x = torch.randn(2, 1, 2, 64, 16).bfloat16()
    assert ours(x, x, x).stride() == stock(x, x, x).stride()
    with enabled():
        ours(x, x, x)
    assert (calls, fallbacks) == ({"pytorch": 2}, {"speed": 2})


def test_a_call_is_not_left_to_pytorchs_unfused_path(calls, rival):
    rival(amx_bf16=True)
    x = torch.randn(1, 2, 64, 64).bfloat16()
    assert_near(ours(x, x.mT, x), stock(x, x.mT, x))
    assert calls == {"fovea": 1}


def test_a_thread_has_its_own_precision():
    x, pool = torch.randn(1, 2, 200, 64).half(), ThreadPoolExecutor()
    fast, exact = torch.empty_like(x), torch.empty_like(x)
    fovea.attention(x, x, x, fast, kv_len=200, precision="fast")
    fovea.attention(x, x, x, exact, kv_len=200)
    if torch.equal(fast, exact):
        pytest.skip("the two precisions are one on this CPU")
    with enabled("fast"):
        found = [function(x, x, x) for function in (stock, inside, ours)]
        found.append(pool.submit(stock, x, x, x).result())
        with enabled():
            found.append(pool.submit(stock, x, x, x).result())
    found.append(ours(x, x, x))
    assert_close(found, [fast, exact, fast, fast, exact, exact], atol=0, rtol=0)
    with pytest.raises(ValueError, match="exact or fast"), enabled("Fast"):
        pass


KERNEL = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


@pytest.mark.parametrize("context", [contextlib.nullcontext, enabled])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_kernel_keeps_no_tensor_and_passes_errors_on(context, dtype):
    def users(tensors):
        return [x._use_count() for x in tensors]

    with enabled():  # which registers it
        *inputs, mask = tensors = [x.to(dtype) for x in (*qkv(), torch.randn(3, 5))]
    before = users(tensors)
    with context():
        results = KERNEL(*inputs, attn_mask=mask, scale=0.5)
        with pytest.raises(RuntimeError, match="dropout > 0"):
            KERNEL(*inputs, 0.5, attn_mask=mask)
    assert users(tensors) == before and users(results) == [1, 1]
    scores = inputs[0] @ inputs[1].mT * 0.5 + mask
    assert_close(results, (scores.softmax(3) @ inputs[2], scores.logsumexp(3)))
