"""Random draws. Each is a function of the seed, its place in the step and the time, so backward draws the same."""

from collections.abc import Sequence
from math import pi
from typing import Any

import torch
from torch import Tensor

from .._ir import Operand, Size, Unsupported, Value, full, iota, make, where
from .ordering import in_order
from .reductions import extremum
from .registry import SCOPE, aten, rule

# The numbers of one draw are the multiples of this below 1.
_SPACING = 2.0**-24
# Odd, so that multiplying by it loses nothing, and irregular, so that small numbers end up far apart.
_MULTIPLIER = 0x1E37_79B9_7F4A_7C15


def _uniform(shape: Sequence[Size], generator: object = None) -> Value:
    if generator is not None:
        raise Unsupported("with a generator; draws in a cell follow `torch.manual_seed`")
    scope = SCOPE.get()
    scope.draws += 1
    key, draw = (part.reshape([]) for part in scope.seed.chunk(2, 0))
    inputs = [key * _MULTIPLIER + scope.draws, draw * _MULTIPLIER + scope.time, iota(shape)]
    return make("uniform", inputs, [], torch.float32, shape)


def open_uniform(shape: Sequence[Size], dtype: torch.dtype, generator: object = None) -> Value:
    """Uniform numbers that are neither 0 nor 1, in a type that is wide enough for that."""
    if dtype.is_complex:
        raise Unsupported("of complex numbers")
    return _uniform(shape, generator).maximum(_SPACING / 2).cast(torch.promote_types(dtype, torch.float32))


def standard_normal(shape: Sequence[Size], dtype: torch.dtype, generator: object = None) -> Value:
    """By Box and Muller's method."""
    return (-2 * open_uniform(shape, dtype, generator).log()).sqrt() * (2 * pi * open_uniform(shape, dtype)).cos()


@rule(aten.uniform)
def uniform(out: Tensor, _: Any, low: float = 0, high: float = 1, *, generator: object = None) -> Value:
    if out.dtype.is_complex:
        raise Unsupported("of complex numbers")
    numbers = _uniform(out.shape, generator).cast(torch.promote_types(out.dtype, torch.float32))
    # Rounding must not reach the upper bound.
    scaled = (low + numbers * (high - low)).cast(out.dtype).rounded()
    return where(scaled < high, scaled, low)


rule(aten.rand, aten.rand_like)(lambda out, *_, generator=None, **__: uniform(out, None, generator=generator))
rule(aten.randn, aten.randn_like)(
    lambda out, *_, generator=None, **__: standard_normal(out.shape, out.dtype, generator)
)


@rule(aten.normal)
def normal(out: Tensor, mean: Operand, std: Operand = 1, *_: Any, generator: object = None, **__: Any) -> Value:
    numbers = standard_normal(out.shape, out.dtype, generator)
    return full(mean, numbers.dtype) + full(std, numbers.dtype) * numbers


@rule(aten.normal_functional, aten.normal_)
def normal_like(out: Tensor, _: Value, mean: float = 0, std: float = 1, *, generator: object = None) -> Value:
    return normal(out, mean, std, generator=generator)


@rule(aten.log_normal)
def log_normal(out: Tensor, _: Value, mean: float = 1, std: float = 2, *, generator: object = None) -> Value:
    return normal(out, mean, std, generator=generator).exp()


@rule(aten.exponential)
def exponential(out: Tensor, _: Value, lambd: float = 1, *, generator: object = None) -> Value:
    return -open_uniform(out.shape, out.dtype, generator).log() / lambd


@rule(aten.cauchy)
def cauchy(out: Tensor, _: Value, median: float = 0, sigma: float = 1, *, generator: object = None) -> Value:
    angle = pi * (open_uniform(out.shape, out.dtype, generator) - 0.5)
    return median + sigma * angle.sin() / angle.cos()


@rule(aten.geometric)
def geometric(out: Tensor, _: Value, p: float, *, generator: object = None) -> Value:
    numbers = open_uniform(out.shape, out.dtype, generator)
    return (numbers.log() / full(-p, numbers.dtype).log1p()).floor() + 1


@rule(aten.bernoulli.default)
def bernoulli(out: Tensor, p: Operand, *, generator: object = None) -> Value:
    return _uniform(out.shape, generator) < full(p, torch.float32)


@rule(aten.bernoulli.p, aten.bernoulli.Tensor, aten.bernoulli_)
def bernoulli_like(out: Tensor, _: Value, p: Operand = 0.5, *, generator: object = None) -> Value:
    return bernoulli(out, p, generator=generator)


@rule(aten.native_dropout)
def dropout(outs: Sequence[Tensor], x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False or p == 0:
        return [x, full(True, torch.bool)]
    is_kept = bernoulli(outs[0], 1 - p)
    return [x * is_kept.cast(x.dtype) * (1 / (1 - p) if p < 1 else 0), is_kept]


def _integers(out: Tensor, *bounds: Size, generator: object = None, **_: Any) -> Value:
    low, high = (0, *bounds)[-2:]
    # Two draws, since one has too few bits for a wide range.
    fine = _uniform(out.shape, generator).cast(torch.float64) + _uniform(out.shape).cast(torch.float64) * _SPACING
    return (fine * (high - low)).floor().cast(torch.int64) + low


rule(aten.randint)(lambda out, *arguments, **options: _integers(out, *arguments[:-1], **options))
rule(aten.randint_like.default, aten.randint_like.low_dtype)(
    lambda out, _, *bounds, **options: _integers(out, *bounds, **options)
)


@rule(aten.randperm)
def permutation(out: Tensor, count: Size, *, generator: object = None, **_: Any) -> Value:
    return in_order(_uniform(out.shape, generator), 0, count)[1]


@rule(aten.multinomial)
def multinomial(out: Tensor, p: Value, count: Size, replacement: bool = False, *, generator: object = None) -> Value:
    """The classes that win a race, in which each takes an exponential time at the rate of its probability."""
    p = p.cast(torch.promote_types(p.dtype, torch.float32))
    is_one_race_each = replacement or count == 1
    p = p.unsqueeze(-2).broadcast(p.resized(-1, count, p.shape[-1])) if is_one_race_each else p
    speeds = p / -open_uniform(p.shape, p.dtype, generator).log()
    return (
        extremum("max", speeds, -1)[1].reshape(out.shape)
        if is_one_race_each
        else in_order(speeds, -1, count, descending=True)[1]
    )
