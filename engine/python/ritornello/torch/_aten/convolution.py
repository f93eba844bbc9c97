"""Convolution and pooling, as a lookup of each window and then a product or a reduction."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._ir import Size, Value, concat, full, iota, where
from .indexing import scatter_add
from .reductions import extremum
from .registry import aten, rule, widened, zeros_like


class _Windows(NamedTuple):
    """How the positions of a sliding window's input and output meet, with an entry for each spatial axis."""

    inputs: Sequence[Size]
    outputs: Sequence[Size]
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @staticmethod
    def of(inputs: Sequence[Size], outputs: Sequence[Size], *settings: Sequence[int]) -> "_Windows":
        return _Windows(inputs, outputs, *(list(each) * (len(inputs) // len(each)) for each in settings))

    def coordinates(self, backward: bool = False) -> list[Value]:
        """Along each axis, where each tap of each output reads. Or `backward`, which output each tap of an input feeds."""
        rank = len(self.kernel)
        grid = full(0, torch.int64, [*(self.inputs if backward else self.outputs), *self.kernel])
        found = []
        for axis, (stride, padding, dilation) in enumerate(zip(self.stride, self.padding, self.dilation)):
            place, offset = grid.positions(axis), grid.positions(rank + axis) * dilation - padding
            fed = where(((place - offset) % stride).eq(0), (place - offset) / stride, -1)
            found.append((fed if backward else place * stride + offset).broadcast(grid.shape))
        return found

    def places(self, backward: bool = False) -> Value:
        """The same as flat positions `[places, taps]`, with -1 for none."""
        flat, is_inside = full(0, torch.int64), full(True, torch.bool)
        for place, size in zip(self.coordinates(backward), self.outputs if backward else self.inputs):
            flat, is_inside = flat * size + place, is_inside & (place >= 0) & (place < size)
        return where(is_inside, flat, -1).reshape([prod(self.inputs if backward else self.outputs), prod(self.kernel)])


def _flat(x: Value, rank: int) -> Value:
    """With the spatial axes as one."""
    return x.reshape([*x.shape[:-rank], prod(x.shape[-rank:])])


def _aligned(x: Value, axis: int) -> Value:
    """With zeros up to a multiple of 16 bytes along an axis, which tensor cores need, unless that would add much."""
    missing = -x.shape[axis] % max(16 // x.dtype.itemsize, 1)
    return concat([x, full(0, x.dtype, x.resized(axis, missing))], axis) if 0 < 4 * missing <= x.shape[axis] else x


def _rows(x: Value, places: Value | None, groups: int) -> Value:
    """`[batch, channels, ...]` as `[groups, batch * places, taps * channels of a group]`."""
    batch, taps = x.shape[0], 1 if places is None else places.shape[1]
    table = _flat(x, x.rank - 2).transpose()
    table = table.reshape(table.resized(-1, groups, x.shape[1] // groups))
    windows = table.unsqueeze(2) if places is None else _aligned(table, -1).gather(1, places)
    return windows.move(3, 0).reshape([groups, batch * windows.shape[1], taps * windows.shape[-1]])


def _convolved(x: Value, weight: Value, windows: _Windows, groups: int, backward: bool) -> Value:
    """A convolution, or `backward` its transpose. The weight is `[outputs, inputs of a group, ...]` of the former."""
    outputs, inputs, taps = weight.shape[0] // groups, weight.shape[1], prod(windows.kernel)
    matrices = weight.reshape([groups, outputs, inputs, taps]).permute([0, 3, 1, 2] if backward else [0, 3, 2, 1])
    width, padded = matrices.shape[3], _aligned(_aligned(matrices, 2), 3)
    rows = _rows(x, windows.places(backward), groups)
    product = (rows @ padded.reshape([groups, taps * padded.shape[2], padded.shape[3]])).slice(-1, 0, width)
    extent = windows.inputs if backward else windows.outputs
    return product.move(0, 1).reshape([x.shape[0], *extent, groups * width]).move(-1, 1)


@rule(aten.convolution, aten._convolution)
def convolution(out: Tensor, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = settings[:6]
    ends = (out.shape[2:], x.shape[2:]) if transposed else (x.shape[2:], out.shape[2:])
    y = _convolved(x, weight, _Windows.of(*ends, weight.shape[2:], stride, padding, dilation), groups, transposed)
    return y if bias is None else y + bias.reshape([bias.count, *[1] * (x.rank - 2)])


@rule(aten.convolution_backward)
def convolution_backward(outs: Any, dy: Value, x: Value, weight: Value, _: Any, *settings: Any) -> list[Value]:
    stride, padding, dilation, transposed, _, groups, _ = settings
    wide, narrow = (dy, x.conj()) if transposed else (x.conj(), dy)
    windows = _Windows.of(wide.shape[2:], narrow.shape[2:], weight.shape[2:], stride, padding, dilation)
    products = _rows(narrow, None, groups).transpose() @ _rows(wide, windows.places(), groups)
    taps = prod(windows.kernel)
    by_tap = products.reshape([weight.shape[0], taps, products.shape[-1] // taps]).slice(-1, 0, weight.shape[1])
    return [
        _convolved(dy, weight.conj(), windows, groups, not transposed),
        by_tap.transpose().reshape(weight.shape),
        dy.sum(0, *range(2, dy.rank)).reshape([dy.shape[1]]),
    ]


def _pooling(
    rank: int, x: Any, y: Any, kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,)
) -> _Windows:
    return _Windows.of(x.shape[-rank:], y.shape[-rank:], kernel, stride or kernel, padding, dilation)


def _largest(outs: Sequence[Tensor], flat: Value, places: Value) -> list[Value]:
    """The largest element of each window, and its place."""
    lowest = -inf if flat.dtype.is_floating_point else torch.iinfo(flat.dtype).min
    best, tap = extremum("max", where(places < 0, lowest, flat.gather(-1, places)), -1)
    chosen = where(places.positions(-1).eq(tap), places, 0).sum(-1)
    return [part.reshape(outs[0].shape) for part in (best, chosen)]


def _max_pool_rules(rank: int) -> None:
    @rule(getattr(aten, f"max_pool{rank}d_with_indices"))
    def forward(outs: Sequence[Tensor], x: Value, *settings: Any) -> list[Value]:
        return _largest(outs, _flat(x, rank), _pooling(rank, x, outs[0], *settings[:4]).places())

    @rule(getattr(aten, f"max_pool{rank}d_with_indices_backward"))
    def backward(out: Tensor, dy: Value, x: Value, *settings: Any) -> Value:
        fed = _pooling(rank, x, dy, *settings[:4]).places(backward=True)
        is_chosen = _flat(settings[-1], rank).gather(-1, fed).eq(fed.positions(0))
        return where(is_chosen, _flat(dy, rank).gather(-1, fed), 0).sum(-1).reshape(out.shape)


def _divisors(windows: _Windows, ceil_mode: bool = False, counts_padding: bool = True, divisor: Any = None) -> Value:
    """What each window's sum is divided by."""
    counted = full(True, torch.bool)
    for place, size, padding in zip(windows.coordinates(), windows.inputs, windows.padding):
        counted &= place < size + padding if counts_padding else (place >= 0) & (place < size)
    counts = counted.reshape([prod(windows.outputs), prod(windows.kernel)]).cast(torch.int64).sum(1)
    return full(divisor, torch.int64) if divisor else counts.reshape([counts.count])


def _average_pool_rules(rank: int) -> None:
    @rule(getattr(aten, f"avg_pool{rank}d"))
    def forward(out: Tensor, x: Value, *settings: Any) -> Value:
        windows, x = _pooling(rank, x, out, *settings[:3]), widened(x)
        sums = _flat(x, rank).gather(-1, windows.places()).sum(-1)
        return (sums.reshape(sums.shape[:-1]) / _divisors(windows, *settings[3:]).cast(x.dtype)).reshape(out.shape)

    @rule(getattr(aten, f"avg_pool{rank}d_backward"))
    def backward(out: Tensor, dy: Value, x: Value, *settings: Any) -> Value:
        windows = _pooling(rank, x, dy, *settings[:3])
        shares = _flat(dy, rank) / _divisors(windows, *settings[3:]).cast(dy.dtype)
        return shares.gather(-1, windows.places(backward=True)).sum(-1).reshape(out.shape)


def _adaptive_windows(inputs: Size, outputs: Size) -> tuple[Value, Value]:
    """Where each starts and ends, as columns."""
    window = iota([outputs, 1])
    return window * inputs / outputs, (window * inputs + inputs + outputs - 1) / outputs


def _adaptive_pool_rules(rank: int) -> None:
    def mixed(x: Value, extent: Sequence[Size], backward: bool) -> Value:
        """Each axis by itself, since a window's weights are products."""
        for axis, target in zip(range(-rank, 0), extent):
            inputs, outputs = (target, x.shape[axis]) if backward else (x.shape[axis], target)
            (start, end), place = _adaptive_windows(inputs, outputs), iota([1, inputs])
            is_inside, length = (place >= start) & (place < end), (end - start).cast(x.dtype)
            is_inside, length = (is_inside.transpose(), length.transpose()) if backward else (is_inside, length)
            sums = where(is_inside, x.move(axis, -1).unsqueeze(-2) / length, 0).sum(-1)
            x = sums.reshape(sums.shape[:-1]).move(-1, axis)
        return x

    @rule(getattr(aten, f"adaptive_max_pool{rank}d"))
    def pooled(outs: Sequence[Tensor], x: Value, _: Any) -> list[Value]:
        places = full(0, torch.int64, [1, 1])
        for inputs, outputs in zip(x.shape[-rank:], outs[0].shape[-rank:]):
            (start, end), taps = _adaptive_windows(inputs, outputs), inputs // outputs + 2 * bool(inputs % outputs)
            # A short window repeats its last element.
            places = places.unsqueeze(1).unsqueeze(3) * inputs + (start + iota([taps])).minimum(end - 1).unsqueeze(1)
            places = places.reshape([prod(places.shape[:2]), prod(places.shape[2:])])
        return _largest(outs, _flat(x, rank), places)

    @rule(getattr(aten, f"adaptive_max_pool{rank}d_backward"))
    def unpooled(out: Tensor, dy: Value, x: Value, places: Value) -> Value:
        return scatter_add(out, zeros_like(_flat(x, rank)), -1, _flat(places, rank), _flat(dy, rank))

    rule(getattr(aten, f"_adaptive_avg_pool{rank}d"))(lambda out, x, _: mixed(x, out.shape[-rank:], False))
    rule(getattr(aten, f"_adaptive_avg_pool{rank}d_backward"))(lambda out, dy, _: mixed(dy, out.shape[-rank:], True))


for _rank in 2, 3:
    _max_pool_rules(_rank)
    _average_pool_rules(_rank)
    _adaptive_pool_rules(_rank)
