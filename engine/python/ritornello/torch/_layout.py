"""All that a recording knows of a tensor."""

from collections.abc import Sequence
from operator import attrgetter

import torch
from torch import Tensor

Layout = tuple[Sequence[int], torch.dtype, torch.device]
layout = attrgetter("shape", "dtype", "device")


def step_layout(xs: Tensor) -> Layout:
    """The layout of one step of a sequence."""
    # A plain tuple is faster to slice than a `torch.Size`.
    return (*xs.shape,)[1:], xs.dtype, xs.device
