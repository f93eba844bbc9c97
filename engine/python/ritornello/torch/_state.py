"""A state, which is a tensor or a tuple of them."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

# All that a recording knows of a tensor.
Layout = tuple[Sequence[int], torch.dtype, torch.device]
layout = attrgetter("shape", "dtype", "device")


def step_layout(xs: Tensor) -> Layout:
    """The layout of one step of a sequence."""
    # A plain tuple is faster to slice than a `torch.Size`.
    return (*xs.shape,)[1:], xs.dtype, xs.device


def parts(state: Any) -> Sequence[Tensor]:
    return state if isinstance(state, tuple) else (state,)


def like(state: Any, tensors: Sequence[Tensor]) -> Any:
    """A state of the same form with these parts."""
    return getattr(state, "_make", tuple)(tensors) if isinstance(state, tuple) else tensors[0]


def describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
