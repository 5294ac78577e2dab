"""Fovea as PyTorch's scaled_dot_product_attention, on the CPU.

    with fovea.torch.enabled():
        model(x)
    print(fovea.torch.calls)  # Counter({'fovea': 12, 'pytorch': 1})
    print(fovea.torch.fallbacks)  # why: Counter({'dropout': 1})

Importing this module registers the operator fovea::attention, which an exported program needs.
"""

from ._enabled import enabled
from ._kernel import calls
from ._sdpa import fallbacks, scaled_dot_product_attention

__all__ = ["calls", "enabled", "fallbacks", "scaled_dot_product_attention"]
