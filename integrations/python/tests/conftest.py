import pytest


@pytest.fixture
def served(monkeypatch):
    """The (k, v) of each call that the transformers adapter passes to Fovea."""
    import fovea.transformers

    calls = []

    def counting(q, k, v, out, **options):
        calls.append((k, v))
        fovea.attention(q, k, v, out, **options)

    monkeypatch.setattr(fovea.transformers, "attention", counting)
    return calls
