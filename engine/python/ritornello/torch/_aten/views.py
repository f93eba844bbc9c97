"""Making, copying, cutting, joining and rearranging tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._ir import (
    Size,
    Unsupported,
    Value,
    concat,
    full,
    iota,
    is_one,
    pair,
    same_shape,
    where,
)
from .registry import aten, rule


def _filled(number: Any) -> Any:
    return lambda out, *_, **__: full(number, out.dtype, out.shape)


rule(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty)(_filled(0))
rule(aten.new_empty_strided, aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)(
    _filled(0)
)
rule(aten.ones, aten.ones_like, aten.new_ones)(_filled(1))
rule(aten.scalar_tensor)(lambda out, number, **_: full(number, out.dtype))
rule(aten.full, aten.full_like, aten.fill)(lambda out, _, number, **__: full(number, out.dtype, out.shape))
rule(aten.new_full)(lambda out, _, __, number, **___: full(number, out.dtype, out.shape))
rule(aten.copy)(lambda out, _, source, non_blocking=False: full(source, out.dtype))
rule(aten.clone, aten.detach, aten.alias, aten._to_copy, aten.expand, aten.lift_fresh)(lambda out, x, *_, **__: x)
rule(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)(
    lambda out, x, *_: x.reshape(out.shape)
)
rule(aten.permute)(lambda out, x, order: x.permute(order))
rule(aten.transpose.int)(lambda out, x, a, b: x.transpose(a, b))
rule(aten.t)(lambda out, x: x.transpose())
rule(aten._conj)(lambda out, z: full(z, out.dtype).conj())
rule(aten._neg_view)(lambda out, x: -x)
rule(aten.view_as_real)(lambda out, z: concat([z.real.unsqueeze(-1), z.imag.unsqueeze(-1)], -1))
rule(aten.view_as_complex)(lambda out, x: pair(*(part.reshape(out.shape) for part in x.chunk(2, -1))))


@rule(aten.arange)
def arange(out: Tensor, *bounds: Any, **_: Any) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    is_whole = not any(isinstance(bound, float) for bound in bounds)
    return iota(out.shape).cast(torch.int64 if is_whole else torch.float64) * step + start


def _start(x: Value, axis: int, start: Size | None) -> Size:
    """As Python takes the start of a slice."""
    if start is None or is_one(start + 1):
        return 0
    size = x.shape[axis]
    return (0 if -start > size else size + start) if start < 0 else min(start, size)


@rule(aten.slice.Tensor)
def slice_of(out: Tensor, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    return x.slice(dim, _start(x, dim, start), out.shape[dim], step)


@rule(aten.select.int)
def select(out: Tensor, x: Value, dim: int, index: Size) -> Value:
    return x.slice(dim, _start(x, dim, index), 1).reshape(out.shape)


@rule(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split, aten.unsafe_split_with_sizes)
def split(outs: Sequence[Tensor], x: Value, _: Any, dim: int = 0) -> list[Value]:
    sizes = [out.shape[dim] for out in outs]
    return [x.slice(dim, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@rule(aten.unbind.int)
def unbind(outs: Sequence[Tensor], x: Value, dim: int = 0) -> list[Value]:
    return [select(out, x, dim, index) for index, out in enumerate(outs)]


@rule(aten.cat)
def cat(out: Tensor, parts: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector may stand among parts of any rank.
    return concat([part.cast(out.dtype) for part in parts if part.rank == out.dim()], dim)


@rule(aten.flip)
def flip(out: Tensor, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank and out.numel() else ():
        x = x.slice(dim, x.shape[dim] - 1, x.shape[dim], -1)
    return x


@rule(aten.roll)
def roll(out: Tensor, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    rolled = x if dims else x.reshape([x.count])
    for shift, axis in zip(shifts, dims or [0]) if out.numel() and x.rank else ():
        moved = shift % rolled.shape[axis]
        rest = rolled.shape[axis] - moved
        rolled = concat([rolled.slice(axis, rest, moved), rolled.slice(axis, 0, rest)], axis)
    return rolled.reshape(x.shape)


@rule(aten.repeat)
def repeat(out: Tensor, x: Value, repeats: Sequence[Size]) -> Value:
    sizes = [1] * (len(repeats) - x.rank) + list(x.shape)
    spaced = x.reshape([size for own in sizes for size in (1, own)])
    return spaced.broadcast([size for both in zip(repeats, sizes) for size in both]).reshape(out.shape)


def replaced(x: Value, part: Value, axis: int, start: Size, step: int = 1) -> Value:
    """`x`, with `part` in place of a slice."""
    size, length = x.shape[axis], part.shape[axis]
    if step == 1:
        return concat([x.slice(axis, 0, start), part, x.slice(axis, start + length, size - start - length)], axis)
    if same_shape([length * step], [size]):
        # As for the even or the odd elements: repeating each of them fuses, where a lookup does not.
        stretched = part.unsqueeze(x.axis(axis) + 1).broadcast(part.resized(axis, length, step))
        return where((x.positions(axis) % step).eq(start), stretched.reshape(x.shape), x)
    distance = iota([size]) - start
    places = where((distance % step).eq(0), distance / step, -1)
    is_inside = ((places >= 0) & (places < length)).reshape(x.positions(axis).shape)
    return where(is_inside, part.gather(axis, places), x)


@rule(aten.slice_scatter)
def slice_scatter(
    out: Tensor, x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return replaced(x, part.cast(x.dtype), dim, _start(x, dim, start), step)


@rule(aten.select_scatter)
def select_scatter(out: Tensor, x: Value, part: Value, dim: int, index: Size) -> Value:
    return replaced(x, part.cast(x.dtype).reshape(x.resized(dim, 1)), dim, _start(x, dim, index))


@rule(aten.constant_pad_nd)
def pad(out: Tensor, x: Value, widths: Sequence[Size], value: Any = 0) -> Value:
    for back, (before, after) in enumerate(zip(widths[::2], widths[1::2]), 1):
        first, last = (full(value, x.dtype, x.resized(-back, max(width, 0))) for width in (before, after))
        x = concat([first, x, last], -back).slice(-back, max(-before, 0), out.shape[-back])
    return x


@rule(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def replication_backward(out: Tensor, dy: Value, x: Value, widths: Sequence[Size]) -> Value:
    for back, before in enumerate(widths[::2], 1):
        sources = (iota([dy.shape[-back]]) - before).maximum(0).minimum(x.shape[-back] - 1)
        dy = full(0, dy.dtype, dy.resized(-back, x.shape[-back])).scatter_add(-back, sources, dy)
    return dy


@rule(aten.diagonal.default)
def diagonal(out: Tensor, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    order = [axis for axis in range(x.rank) if axis not in (x.axis(dim1), x.axis(dim2))]
    rows, columns = x.shape[dim1], x.shape[dim2]
    flat = x.permute([*order, dim1, dim2]).reshape([*out.shape[:-1], rows * columns])
    return flat.slice(-1, max(offset, -offset * columns), out.shape[-1], int(columns) + 1)


@rule(aten.diagonal_scatter)
def diagonal_scatter(out: Tensor, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    along = part.cast(x.dtype).gather(-1, iota([x.shape[dim1]]) + min(offset, 0)).unsqueeze(-1)
    order = [*(axis for axis in range(x.rank) if axis not in (x.axis(dim1), x.axis(dim2))), x.axis(dim1), x.axis(dim2)]
    is_diagonal = (x.positions(dim2) - x.positions(dim1)).eq(offset)
    return where(is_diagonal, along.permute([order.index(axis) for axis in range(x.rank)]), x)


@rule(aten.unfold)
def unfold(out: Tensor, x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return x.unsqueeze(0).slice(0, 0, size)
    windows = x.gather(dim, iota([out.shape[x.axis(dim)], 1]) * step + iota([size]))
    return windows.move(x.axis(dim) + 1, -1)


def strided(out: Tensor, memory: Value) -> Value:
    """The view with that tensor's strides and offset."""
    grid = full(0, torch.int64, out.shape)
    places = sum((grid.positions(axis) * stride for axis, stride in enumerate(out.stride())), grid)
    return memory.reshape([memory.count]).gather(0, places + out.storage_offset())


@rule(aten.view.dtype)
def reinterpret(out: Tensor, x: Value, dtype: torch.dtype) -> Value:
    if dtype != x.dtype:
        raise Unsupported("as another type")
    return x
