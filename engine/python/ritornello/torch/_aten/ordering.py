"""Sorting and searching. Each element is compared with all others, which needs no sequence of passes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._ir import Size, Unsupported, Value, full, iota, where
from .indexing import take_along
from .reductions import extremum, pairs_of
from .registry import aten, rule


def _precedes(a: Value, b: Value) -> Value:
    """NaN is the largest."""
    return (a < b) | (a.eq(a) & ~b.eq(b))


def in_order(x: Value, axis: int, count: Size, descending: bool = False, first: Size = 0) -> list[Value]:
    """Some elements of a stable sort, and their positions."""
    if not x.rank:
        return [x, full(0, torch.int64)]
    rows = x.rounded().move(axis, -1)
    own, other = rows.unsqueeze(-1), rows.unsqueeze(-2)
    low, high = (own, other) if descending else (other, own)
    is_before = where(other.positions(-1) < own.positions(-2), ~_precedes(high, low), _precedes(low, high))
    ranks = is_before.cast(torch.int64).sum(-1).transpose()
    places = where(ranks.eq(iota([count, 1]) + first), ranks.positions(-1), 0).sum(-1)
    order = places.reshape(rows.resized(-1, count)).move(-1, axis)
    return [take_along(x, axis, order), order]


@rule(aten.sort)
def sort(outs: Any, x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None) -> list[Value]:
    return in_order(x, dim, x.shape[dim] if x.rank else 1, descending)


@rule(aten.topk)
def topk(outs: Any, x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    return in_order(x, dim, k, largest)


@rule(aten.kthvalue)
def kthvalue(outs: Sequence[Tensor], x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> list[Value]:
    return [part.reshape(outs[0].shape) for part in in_order(x, dim, 1, first=k - 1)]


@rule(aten.median)
def median(outs: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle elements, or any NaN."""
    if dim is None:
        return median([outs], x.reshape([x.count]), 0)[0]
    middle = in_order(x, dim, 1, first=(x.shape[dim] - 1) // 2 if x.rank else 0)
    largest = extremum("max", x, dim)
    return [where(largest[0].eq(largest[0]), *parts).reshape(outs[0].shape) for parts in zip(middle, largest)]


def _running_extremum(name: str) -> Callable[..., list[Value]]:
    def found(outs: Any, x: Value, dim: int) -> list[Value]:
        if not x.rank:
            return [x, full(0, torch.int64)]
        (pairs, is_earlier), axis = pairs_of(x.rounded(), dim), x.axis(dim) + 1
        best = where(is_earlier, pairs, x.rounded().unsqueeze(axis)).reduce(name, [axis])
        # The latest of equals wins.
        latest = where(is_earlier & (pairs.eq(best) | ~pairs.eq(pairs)), pairs.positions(axis), 0).reduce("max", [axis])
        return [best.reshape(x.shape), latest.reshape(x.shape)]

    return found


rule(aten.cummax)(_running_extremum("max"))
rule(aten.cummin)(_running_extremum("min"))


@rule(aten.searchsorted)
def searchsorted(
    out: Tensor, bounds: Value, x: Any, *, right: bool = False, side: str | None = None, **options: Any
) -> Value:
    if options.get("sorter") is not None:
        raise Unsupported("with a sorter")
    dtype = torch.promote_types(bounds.dtype, x.dtype) if isinstance(x, Value) else torch.float64
    x, bounds = full(x, dtype).rounded().unsqueeze(-1), bounds.cast(dtype).rounded()
    bounds = bounds.unsqueeze(-2) if bounds.rank > 1 else bounds
    is_below = ~(bounds > x) if right or side == "right" else ~(bounds >= x)
    return is_below.cast(torch.int64).sum(-1).reshape(out.shape)


rule(aten.bucketize)(lambda out, x, bounds, **options: searchsorted(out, bounds, x, **options))
