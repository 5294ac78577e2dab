import pytest


@pytest.fixture
def served(monkeypatch):
    """The keys and values of each call that an adapter passes to Fovea."""
    from fovea.torch import _operator

    calls, compute = [], _operator.compute

    def counting(query, key, value, *rest):
        calls.append((key, value))
        return compute(query, key, value, *rest)

    monkeypatch.setattr(_operator, "compute", counting)
    return calls
