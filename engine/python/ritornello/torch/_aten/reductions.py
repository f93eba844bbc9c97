"""Sums, extrema and running totals."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from .._ir import Size, Value, concat, full, where
from .registry import aten, rule, widened

Axes = Sequence[int] | int | None
# Up to this length, a running total is one reduction over all pairs of positions.
_MOST_PAIRED = 64
# A longer one is taken in blocks of this length.
_BLOCK = 16


def _axes(x: Value, dim: Axes) -> Sequence[int]:
    return [dim] if isinstance(dim, int) else dim or range(x.rank)


def _count(x: Value, dim: Axes) -> Size:
    return prod(x.shape[axis] for axis in _axes(x, dim)) if x.rank else 1


def _reduction(name: str) -> Callable[..., Value]:
    def reduced(out: Tensor, x: Value, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Value:
        return x.cast(out.dtype).reduce(name, _axes(x, dim)).reshape(out.shape)

    return reduced


def _quantifier(name: str) -> Callable[..., Value]:
    def reduced(out: Tensor, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        truths = x.cast(torch.bool)
        axes = () if dim == [] else _axes(x, dim)
        return (truths.reduce("sum", axes) if name == "any" else ~(~truths).reduce("sum", axes)).reshape(out.shape)

    return reduced


rule(aten.sum)(_reduction("sum"))
rule(aten.prod)(_reduction("product"))
rule(aten.amax, aten.max.default)(_reduction("max"))
rule(aten.amin, aten.min.default)(_reduction("min"))
rule(aten.any)(_quantifier("any"))
rule(aten.all)(_quantifier("all"))


@rule(aten.mean)
def mean(out: Tensor, x: Value, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Value:
    return (widened(x.cast(out.dtype)).sum(*_axes(x, dim)) / _count(x, dim)).reshape(out.shape)


@rule(aten.var_mean.correction)
def var_mean(
    outs: Sequence[Tensor], x: Value, dim: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    x, axes, count = widened(x), _axes(x, dim), _count(x, dim)
    average = x.sum(*axes) / count
    deviation = x - average
    squares = (deviation * deviation.conj()).real.sum(*axes)
    freedom = (full(count, squares.dtype) - (1 if correction is None else correction)).maximum(0)
    return [(squares / freedom).reshape(outs[0].shape), average.reshape(outs[0].shape)]


rule(aten.var.correction)(lambda out, *args, **kwargs: var_mean([out], *args, **kwargs)[0])


def extremum(name: str, x: Value, axis: int) -> tuple[Value, Value]:
    """The `max` or `min` along an axis, and the first position that has it. NaN counts as the extreme."""
    x = x.rounded()
    best = x.reduce(name, [axis])
    last = x.shape[axis] - 1 if x.rank else 0
    return best, where(x.eq(best) | ~x.eq(x), x.positions(axis), last).reduce("min", [axis])


def _with_position(name: str) -> Callable[..., list[Value]]:
    return lambda outs, x, dim, keepdim=False: [part.reshape(outs[0].shape) for part in extremum(name, x, dim)]


def _position(name: str) -> Callable[..., Value]:
    def found(out: Tensor, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        return extremum(name, x.reshape([x.count]) if dim is None else x, dim or 0)[1].reshape(out.shape)

    return found


rule(aten.max.dim)(_with_position("max"))
rule(aten.min.dim)(_with_position("min"))
rule(aten.argmax)(_position("max"))
rule(aten.argmin)(_position("min"))


def pairs_of(x: Value, axis: int) -> tuple[Value, Value]:
    """For each position along an axis, all of that axis as the next one. And which of those come no later."""
    pairs = x.unsqueeze(axis := x.axis(axis)).broadcast(x.resized(axis, x.shape[axis], x.shape[axis]))
    return pairs, pairs.positions(axis + 1) <= pairs.positions(axis)


def running(name: str, x: Value, axis: int, is_inclusive: bool = True) -> Value:
    """The `sum` or `product` up to each position. Later elements are left out by selection, so no NaN spreads back."""
    if not x.rank:
        return x
    axis, length, identity = x.axis(axis), x.shape[axis], int(name == "product")
    if length <= _MOST_PAIRED:
        pairs, is_no_later = pairs_of(x, axis)
        counts = is_no_later if is_inclusive else pairs.positions(axis + 1) < pairs.positions(axis)
        return where(counts, pairs, identity).reduce(name, [axis + 1]).reshape(x.shape)
    padded = concat([x, full(identity, x.dtype, x.resized(axis, -int(length) % _BLOCK))], axis)
    blocks = padded.reshape(x.resized(axis, padded.shape[axis] // _BLOCK, _BLOCK))
    within = running(name, blocks, axis + 1, is_inclusive)
    before = running(name, blocks.reduce(name, [axis + 1]), axis, is_inclusive=False)
    totals = (within * before if identity else within + before).reshape(padded.shape)
    return totals if padded is x else totals.slice(axis, 0, length)


rule(aten.cumsum)(lambda out, x, dim, dtype=None: running("sum", widened(x.cast(out.dtype)), dim))
rule(aten.cumprod)(lambda out, x, dim, dtype=None: running("product", widened(x.cast(out.dtype)), dim))


@rule(aten.logcumsumexp)
def logcumsumexp(out: Tensor, x: Value, dim: int) -> Value:
    if not x.rank:
        return x
    pairs, is_earlier = pairs_of(widened(x), dim)
    terms, axis = where(is_earlier, pairs, -inf), x.axis(dim) + 1
    peak = terms.reduce("max", [axis])
    peak = where(peak.abs() < inf, peak, 0)
    return ((terms - peak).exp().sum(axis).log() + peak).reshape(x.shape)
