"""The module on PyTorch's tensors, and beside its threads."""

import fovea
import pytest
import torch
from test_fork import run_script


def negated(x):
    """The same values, over memory with the opposite sign."""
    return torch._neg_view(-x)


def attention_call():
    q, k, v = torch.randn(3, 1, 2, 4, 8)
    floats = ("alibi_slopes", "mask_multipliers", "sinks")
    inputs = {"q": q, "k": k, "v": v, "dense_mask": torch.randn(1, 1, 4, 4)}
    inputs |= {"kv_lens": torch.tensor([3]), "q_positions": torch.tensor([1])}
    outputs = {
        "out": torch.zeros_like(q),
        "lse": torch.zeros(1, 2, 4, 1),
        "weights": torch.zeros(1, 2, 4, 4),
    }
    inputs |= {name: torch.rand(2) for name in floats}
    return lambda **tensors: fovea.attention(**tensors, kernel="gemm"), inputs, outputs


def append_call():
    inputs = dict(zip(("new_k", "new_v"), torch.randn(2, 1, 2, 1, 8), strict=True))
    outputs = {name: torch.zeros(1, 2, 4, 8) for name in "kv"}
    return fovea.append, inputs | {"positions": torch.tensor([2])}, outputs


def merge_call():
    inputs = {"other": torch.randn(1, 2, 4, 8), "other_lse": torch.randn(1, 2, 4, 1)}
    return fovea.merge, inputs, {"out": torch.ones(1, 2, 4, 8), "lse": torch.ones(1, 2, 4, 1)}


@pytest.mark.parametrize("call", [attention_call, append_call, merge_call])
def test_a_negative_bit_is_read_right_and_never_written(call):
    torch.manual_seed(0)
    function, inputs, outputs = call()

    def results(**changes):
        written = {name: x.clone() for name, x in outputs.items()}
        function(**inputs | written | changes)
        return written

    for name, x in inputs.items():
        torch.testing.assert_close(results(**{name: negated(x)}), results())
    for name, x in outputs.items():
        with pytest.raises(TypeError, match=f"{name} has PyTorch's negative bit"):
            results(**{name: negated(x)})


def test_conjugates_views_and_arrays_that_are_kept():
    z = torch.randn(1, 2, 4, 8, dtype=torch.complex64)
    out, expected = torch.empty(2, 1, 2, 4, 8)
    fovea.attention(z.real, z.real, -z.imag, expected, kv_len=4)
    fovea.attention(z.real, z.real, fovea.View(z.conj().imag), out, kv_len=4)
    torch.testing.assert_close(out, expected)
    with pytest.raises(TypeError, match=r"^v "):
        fovea.attention(z.real, z.real, z.conj(), out, kv_len=4)
    with pytest.raises(TypeError, match="negative bit"):
        fovea.BlockMap(z.conj().imag)
    with pytest.raises(TypeError, match="negative bit"):
        fovea.Addressing.paged(negated(torch.tensor([[1, 0]])))


TORCH = """
import torch
torch.set_num_threads(2)
def add():
    assert torch.ones(1 << 20).add(1).sum() == 1 << 21
"""


def test_a_fork_after_pytorchs_threads_and_before_the_import():
    run_script(TORCH + "add(); in_child(attend, in_child(attend))()")


def test_pytorch_runs_in_the_child_too():
    run_script(TORCH + "attend(); in_child(add, attend, in_child(add, attend))(); add()")
