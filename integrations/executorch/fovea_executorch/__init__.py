"""Fovea's operators for ExecuTorch. Importing this registers them for export and in the runtime."""

from .llama import TRANSPOSED, use_fovea
from .operators import calls_served

__all__ = ["TRANSPOSED", "calls_served", "use_fovea"]
