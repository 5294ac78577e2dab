import pytest


@pytest.fixture
def served(monkeypatch, rival):
    """The keys and values of each call that an adapter passes to Fovea."""
    from fovea.torch import _operator

    calls, compute = [], _operator.compute

    def counting(query, key, value, *rest):
        calls.append((key, value))
        return compute(query, key, value, *rest)

    monkeypatch.setattr(_operator, "compute", counting)
    return calls


@pytest.fixture
def rival():
    """Says what PyTorch has on this CPU: by default, nothing that is faster than Fovea."""
    from fovea.torch._kernel import RIVAL, _set_rival

    def has(amx_bf16=False, amx_f16=False, tuned_mkl=False):
        _set_rival(amx_bf16, amx_f16, tuned_mkl)

    has()
    yield has
    has(*RIVAL)


@pytest.fixture
def calls(rival):
    """fovea.torch.calls, from zero."""
    import fovea.torch
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    fovea.torch.calls.clear()
    fovea.torch.fallbacks.clear()
    return fovea.torch.calls
