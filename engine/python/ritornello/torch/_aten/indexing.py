"""Reading and writing at positions that a tensor gives."""

from collections.abc import Sequence
from functools import reduce
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from .._ir import (
    Operand,
    Size,
    Unsupported,
    Value,
    full,
    iota,
    is_one,
    same_shape,
    where,
)
from .._ir.sizes import broadcast_shape
from .reductions import running
from .registry import aten, in_range, rule, zeros_like

_MASKS = torch.bool, torch.uint8
# Up to this length, one element is picked from an axis by a mask, which fuses where a lookup does not.
_MOST_MASKED = 256
# So does a chain of selections, which stands for a table of up to this many numbers.
_MOST_SELECTED = 16


def _flat_places(x: Value, axis: int, index: Value) -> Value:
    """Where the elements that `gather` picks lie in the flattened `x`."""
    places = [index if each == x.axis(axis) else index.positions(each) for each in range(x.rank)]
    return sum((place * prod(x.shape[each + 1 :]) for each, place in enumerate(places)), zeros_like(index))


def _picks_one(x: Value, axis: int, index: Value) -> bool:
    return same_shape(index.shape, x.resized(axis, 1))


def take_along(x: Value, axis: int, index: Value) -> Value:
    if _picks_one(x, axis, index) and x.shape[axis] <= _MOST_MASKED:
        return where(x.positions(axis).eq(index), x, 0).sum(axis)
    return x.reshape([x.count]).gather(0, _flat_places(x, axis, index))


def _is_last(index: Value, axis: int) -> Value:
    """Whether no later position along an axis has the same index. Of several writes to one place, that one stays."""
    own, other = index.unsqueeze(index.axis(axis) + 1), index.unsqueeze(index.axis(axis))
    across = index.axis(axis) + 1
    is_overwritten = own.eq(other) & (other.positions(across) > own.positions(across - 1))
    return ~is_overwritten.reduce("sum", [across]).reshape(index.shape)


def _overwritten(x: Value, axis: int, places: Value, updates: Value) -> Value:
    """`x`, with updates at places that are all different or else out of range."""
    is_hit = full(False, torch.bool, [x.shape[axis]]).scatter_add(0, places, full(True, torch.bool))
    return where(is_hit.reshape(x.positions(axis).shape), zeros_like(x).scatter_add(axis, places, updates), x)


def _vector(x: Value) -> Value:
    return x if x.rank else x.unsqueeze(0)


def _along(x: Value, dim: int, index: Value, source: Operand = 0) -> tuple[Value, Value, Value]:
    """The operands of a gather or a scatter, with the source cut to the shape of the checked index."""
    x, index = _vector(x), in_range(_vector(index), _vector(x).shape[dim])
    index = index if index.rank == x.rank else index.reshape([0] * x.rank)
    if not isinstance(source, Value):
        return x, index, full(source, x.dtype, index.shape)
    updates = _vector(source).cast(x.dtype)
    return x, index, reduce(lambda part, axis: part.slice(axis, 0, index.shape[axis]), range(x.rank), updates)


@rule(aten.gather)
def gather(out: Tensor, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if not out.numel():
        return full(0, x.dtype)
    x, index, _ = _along(x, dim, index)
    return take_along(x, dim, index).reshape(out.shape)


@rule(aten.scatter.src, aten.scatter.value)
def scatter(out: Tensor, x: Value, dim: int, index: Value, source: Operand) -> Value:
    x, index, updates = _along(x, dim, index, source)
    if _picks_one(x, dim, index):
        return where(x.positions(dim).eq(index), updates, x).reshape(out.shape)
    places = where(_is_last(index, dim), _flat_places(x, dim, index), -1)
    return _overwritten(x.reshape([x.count]), 0, places, updates).reshape(out.shape)


@rule(aten.scatter_add)
def scatter_add(out: Tensor, x: Value, dim: int, index: Value, source: Operand) -> Value:
    x, index, updates = _along(x, dim, index, source)
    if _picks_one(x, dim, index):
        return (x + where(x.positions(dim).eq(index), updates, 0)).reshape(out.shape)
    return x.reshape([x.count]).scatter_add(0, _flat_places(x, dim, index), updates).reshape(out.shape)


@rule(aten.scatter_reduce.two)
def scatter_reduce(
    out: Tensor, x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    x, index, updates = _along(x, dim, index, source)
    axis, name = x.axis(dim), {"mean": "sum", "prod": "product", "amax": "max", "amin": "min"}.get(reduce, reduce)
    # Every place meets every update of its line. Lines that the index lacks get updates that meet none.
    for other in (other for other in range(x.rank) if other != axis):
        lines = iota([x.shape[other]])
        index, updates = (index + 1).gather(other, lines) - 1, updates.gather(other, lines)
    meets = x.positions(axis).unsqueeze(axis + 1).eq(index.unsqueeze(axis))
    limits = (-inf, inf) if x.dtype.is_floating_point else (False, True) if x.dtype == torch.bool else _limits(x.dtype)
    identity = {"sum": 0, "product": 1, "max": limits[0], "min": limits[1]}[name]
    total = where(meets, updates.unsqueeze(axis), identity).reduce(name, [axis + 1]).reshape(x.shape)
    count = meets.cast(torch.int64).sum(axis + 1).reshape(x.shape)
    if include_self:
        combine = {"sum": Value.__add__, "product": Value.__mul__, "max": Value.maximum, "min": Value.minimum}[name]
        total, count = combine(total, x), count + 1
    if reduce == "mean":
        total = (
            total / count.cast(x.dtype)
            if x.dtype.is_floating_point
            else (total.cast(torch.float64) / count.cast(torch.float64)).floor().cast(x.dtype)
        )
    return where(count > 0, total, x).reshape(out.shape)


def _limits(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@rule(aten.masked_scatter)
def masked_scatter(out: Tensor, x: Value, mask: Value, source: Value) -> Value:
    mask = mask.broadcast(out.shape)
    places = where(mask, _trues_before(mask), 0)
    return where(mask, source.reshape([source.count]).gather(0, in_range(places, max(source.count, 1))), x)


@rule(aten.masked_scatter_backward)
def masked_scatter_backward(out: Tensor, dy: Value, mask: Value, _: Any) -> Value:
    mask = mask.broadcast(dy.shape)
    return full(0, dy.dtype, [out.numel()]).scatter_add(0, where(mask, _trues_before(mask), -1), dy).reshape(out.shape)


def _trues_before(mask: Value) -> Value:
    flat = mask.reshape([mask.count]).cast(torch.int64)
    return running("sum", flat, 0, is_inclusive=False).reshape(mask.shape)


def _looked_up(table: Value, axis: int, places: Value) -> Value:
    if table.rank > 1 or not (isinstance(table.count, int) and 0 < table.count <= _MOST_SELECTED):
        return table.gather(axis, places)
    found = full(0, table.dtype, places.shape)
    for place in range(table.count):
        found = where(places.eq(place), table.slice(0, place, 1).reshape([]), found)
    return found


@rule(aten.index_select)
def index_select(out: Tensor, x: Value, dim: int, index: Value) -> Value:
    return _looked_up(_vector(x), dim, in_range(index, _vector(x).shape[dim])).reshape(out.shape)


@rule(aten.embedding)
def embedding(out: Tensor, table: Value, index: Value, *_: Any) -> Value:
    return table.gather(0, in_range(index, table.shape[0]))


@rule(aten.embedding_dense_backward)
def embedding_backward(out: Tensor, dy: Value, index: Value, rows: Size, padding: int, by_frequency: bool) -> Value:
    index = index.cast(torch.int64)
    if by_frequency:
        counts = full(0, dy.dtype, [rows]).scatter_add(0, index, full(1, dy.dtype))
        dy = dy / counts.gather(0, index).unsqueeze(-1)
    return full(0, dy.dtype, out.shape).scatter_add(
        0, where(index.eq(padding), -1, index) if padding >= 0 else index, dy
    )


class _Advanced:
    """NumPy's advanced indexing, as a lookup along one axis of a rearranged `table`."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in _MASKS for index in given.values()):
            raise Unsupported("with a mask, which gives a shape that depends on values; use `torch.where`")
        axes, rest = list(given), [axis for axis in range(x.rank) if axis not in given]
        # The indexed axes give way to those of the indices: in their place if they are neighbours, or else in front.
        self.axis = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self.order = [*rest[: self.axis], *axes, *rest[self.axis :]]
        self.moved = x.permute(self.order)
        before, after = self.moved.shape[: self.axis], self.moved.shape[self.axis + len(axes) :]
        self.table = self.moved.reshape([*before, prod(x.shape[axis] for axis in axes), *after])
        self.places = full(0, torch.int64, broadcast_shape(*(index.shape for index in given.values())))
        for axis, index in given.items():
            self.places = self.places * x.shape[axis] + in_range(index, x.shape[axis], wraps=True)

    def restored(self, table: Value) -> Value:
        return table.reshape(self.moved.shape).permute([self.order.index(axis) for axis in range(len(self.order))])


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Tensor, x: Value, indices: Sequence[Value | None]) -> Value:
    lookup = _Advanced(x, indices)
    return _looked_up(lookup.table, lookup.axis, lookup.places)


@rule(aten.index_put, aten._unsafe_index_put, aten._index_put_impl)
def index_put(
    out: Tensor,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Value:
    values, given = values.cast(x.dtype), [index for index in indices if index is not None]
    if len(given) == 1 and given[0].dtype in _MASKS and all(map(is_one, values.shape)):
        mask, number = given[0].cast(torch.bool), values.reshape([])
        after = x.rank - mask.rank - next(axis for axis, index in enumerate(indices) if index is not None)
        return where(mask.reshape([*mask.shape, *[1] * after]), x + number if accumulate else number, x)
    x = _vector(x)
    lookup = _Advanced(x, indices)
    table, axis, places = lookup.table, lookup.axis, lookup.places
    values = values.reshape(values.shape[max(values.rank - len(table.resized(axis, *places.shape)), 0) :])
    if accumulate:
        return lookup.restored(table.scatter_add(axis, places, values)).reshape(out.shape)
    places = where(_is_last(places.reshape([places.count]), 0).reshape(places.shape), places, -1)
    return lookup.restored(_overwritten(table, axis, places, values)).reshape(out.shape)


rule(aten.take)(lambda out, x, places: index(out, x.reshape([x.count]), [places]))


@rule(aten.put)
def put(out: Tensor, x: Value, index: Value, values: Value, accumulate: bool = False) -> Value:
    x, index, values = (part.reshape([part.count]) for part in (x, index, values))
    return index_put(out, x, [index], values, accumulate)
