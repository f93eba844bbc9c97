"""New tensors from PyTorch's allocators, as compiled code gets them: `torch.empty` takes several times as long."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor
from torch._C._dynamo import guards

Sizes = tuple[int, ...]
Empty = Callable[[Sizes, Sizes, torch.dtype], Tensor]

_on_cpu: Empty = guards._empty_strided_cpu  # type: ignore[attr-defined]
_on_current_gpu: Empty = guards._empty_strided_cuda  # type: ignore[attr-defined]


def empty_on(device: torch.device) -> Empty:
    """A function from a shape, strides and a type to a tensor."""
    index = device.index

    def on_gpu(shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Tensor:
        if torch._C._cuda_getDevice() == index:
            return _on_current_gpu(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return on_gpu if device.type == "cuda" else _on_cpu


def new_bytes(empty: Empty, count: int) -> Tensor:
    return empty((count,), (1,), torch.uint8)


def dense_strides(shape: Sequence[int]) -> Sizes:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
