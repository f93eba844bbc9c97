"""PyTorch's ATen operations in the engine's primitives. Any operation with no rule here is decomposed by PyTorch."""

from . import (  # noqa: F401
    convolution,
    elementwise,
    error_function,
    fourier,
    indexing,
    linalg,
    ordering,
    random,
    reductions,
    rejection,
    special,
    views,
)
from .registry import SCOPE, WITHOUT_META, Scope, rule_for

__all__ = ["SCOPE", "WITHOUT_META", "Scope", "rule_for"]
