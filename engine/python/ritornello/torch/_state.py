"""A state, which is a tensor or a tuple of them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def parts(state: Any) -> Sequence[Tensor]:
    return state if isinstance(state, tuple) else (state,)


def like(state: Any, tensors: Sequence[Tensor]) -> Any:
    """A state of the same form with these parts."""
    return getattr(state, "_make", tuple)(tensors) if isinstance(state, tuple) else tensors[0]


def describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
