"""Functions whose kernels or backward passes have no good decomposition, in operations that do. Signatures are PyTorch's."""

from collections.abc import Callable
from math import log, pi
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._cells import CELLS
from .._ir.sizes import plain
from .._private import decomposition_table, grid_sampler_2d
from .errors import refusal

_LEAST_SIDE = 16


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)
    return distances


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    rows, columns = torch.triu_indices(len(input), len(input), 1, device=input.device)
    distances: Tensor = torch.linalg.vector_norm(input[rows] - input[columns], p, dim=-1)
    return distances


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    if input.dim() != 4:
        raise refusal("`grid_sample` of a volume")
    codes = ["bilinear", "nearest", "bicubic"].index(mode), ["zeros", "border", "reflection"].index(padding_mode)
    return grid_sampler_2d(input, grid, *codes, bool(align_corners))


def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, mode: str = "mean", **options: Any
) -> Tensor:
    scales, padding = options["per_sample_weights"], options["padding_idx"]
    rows = functional.embedding(
        input, weight, padding, options["max_norm"], scale_grad_by_freq=options["scale_grad_by_freq"]
    )
    rows = rows if scales is None else rows * scales.unsqueeze(-1)
    is_member = torch.ones_like(input, dtype=torch.bool) if padding is None else input != padding % len(weight)
    if offsets is not None:
        places = torch.arange(len(input), device=input.device)
        bounds = offsets if options["include_last_offset"] else functional.pad(offsets, (0, 1), value=len(input))
        is_member = is_member & (places >= bounds[:-1, None]) & (places < bounds[1:, None])
    is_member, counts = is_member.unsqueeze(-1), is_member.sum(-1, keepdim=True)
    if mode == "max":
        return torch.where(is_member, rows, -torch.inf).max(-2).values.masked_fill(counts == 0, 0)
    return torch.where(is_member, rows, 0).sum(-2) / (counts.clamp(min=1) if mode == "mean" else 1)


def gaussian_nll_loss(input: Tensor, target: Tensor, var: Tensor | float, **options: Any) -> Tensor:
    """PyTorch's branches to refuse a negative variance, which gives NaN here."""
    var = var if isinstance(var, Tensor) else input.new_full((), var)
    var = var.unsqueeze(-1) if var.shape == input.shape[:-1] else var
    # The clamp passes every gradient.
    var = var - var.detach() + var.detach().clamp(min=options["eps"]).masked_fill(var < 0, torch.nan)
    losses = (var.log() + (input - target).square() / var + options["full"] * log(2 * pi)) / 2
    return {"none": losses, "mean": losses.mean(), "sum": losses.sum()}[options["reduction"]]


def cumprod(input: Tensor, dim: int | None = None, **options: Any) -> Tensor:
    """By doubling. PyTorch's own backward pass takes several running totals, and in 2.11 one for each position."""
    axis = options.pop("axis", dim)
    whole = torch.cumprod(input, axis, **options)
    if not (whole.requires_grad and whole.dim() and whole.shape[axis] > 1):
        return whole
    products = input.to(whole.dtype).to(torch.promote_types(whole.dtype, torch.float32)).movedim(axis, -1)
    for power in range(int(products.shape[-1] - 1).bit_length()):
        products = products * functional.pad(products[..., : -(2**power)], (2**power, 0), value=1)
    return products.movedim(-1, axis).to(whole.dtype).clone(memory_format=torch.contiguous_format)


def lstm(*arguments: Any) -> tuple[Tensor, ...]:
    """In PyTorch 2.11, the decomposition gives the last states an extra axis."""
    ys, *last = torch.lstm(*arguments)
    return ys, *(state.flatten(1, -2) for state in last)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch 2.11 has no decomposition."""
    rows = functional.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    products = (rows * input1.unsqueeze(-2)).sum(-1)
    return products if bias is None else products + bias


def matmul(input: Tensor, other: Tensor, **options: Any) -> Tensor:
    """For the gradient of one matrix times many, PyTorch transposes them all into one. That pays only if they are narrow."""
    if input.dim() == 2 and other.dim() > 2:
        rows, depth, columns = sizes = [plain(size) for size in (*input.shape, other.shape[-1])]
        is_wide = all(isinstance(size, int) and size >= _LEAST_SIDE for size in sizes)
        if is_wide and rows * depth <= (rows + depth) * columns:
            input = input.expand(*other.shape[:-2], rows, depth)
    return torch.matmul(input, other, **options)


def vector_norm(x: Tensor, ord: float = 2, dim: list[int] | None = None, *others: Any, **options: Any) -> Any:
    """In PyTorch 2.11, the decomposition keeps an axis of size 1 if it is counted from the end."""
    axes = dim and [axis + x.dim() if -x.dim() <= axis < 0 else axis for axis in dim]
    return decomposition_table[torch.ops.aten.linalg_vector_norm.default](x, ord, axes, *others, **options)


# These stand for ATen operations, and the others for functions by their names.
DECOMPOSITIONS = {torch.ops.aten.linalg_vector_norm.default: vector_norm}
_FUNCTIONS = cdist, pdist, grid_sample, embedding_bag, gaussian_nll_loss, cumprod, lstm, bilinear, matmul
SUBSTITUTES: dict[str, Callable[..., Any]] = CELLS | {function.__name__: function for function in _FUNCTIONS}
