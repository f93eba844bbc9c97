"""The gamma function and its derivatives, which distributions need. They cancel much, so they are in `float64`."""

from collections.abc import Sequence
from functools import reduce
from math import inf, log, nan, pi

import torch
from torch import Tensor

from .._ir import Unsupported, Value, full, where
from .registry import aten, rule

# An argument is moved this far up by the recurrence, to where the asymptotic series is exact enough.
_SHIFT = 10
# The Bernoulli numbers of even index, from the second.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730


def _series(x: Value, factors: Sequence[float]) -> Value:
    """The sum of the factors over `x` to the powers 2, 4 and so on."""
    inverse = 1 / (x * x)
    return reduce(lambda rest, factor: (rest + factor) * inverse, reversed(factors), full(0, x.dtype))


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Whether `x` is negative, a positive argument that it can be computed from, and pi times its fractional part."""
    x = x.cast(torch.float64)
    return x < 0, where(x < 0, 1 - x, x), pi * (x - x.round())


def _lgamma_of_positive(x: Value) -> Value:
    far = x + _SHIFT
    inverse = 1 / far
    tail = far * _series(far, [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)])
    skipped = reduce(Value.__mul__, [(x + k) * inverse for k in range(_SHIFT)])
    return (x - 0.5) * far.log() - far + log(2 * pi) / 2 + tail - skipped.log()


def lgamma(x: Value) -> Value:
    is_negative, x, angle = _reflected(x)
    positive = _lgamma_of_positive(x)
    return where(is_negative, (pi / angle.sin().abs()).log() - positive, positive)


def log_factorial(count: Value) -> Value:
    """`lgamma(count + 1)` of a whole number in `float64`, which needs no reflection."""
    return where(count < 0, inf, _lgamma_of_positive(count + 1))


def digamma(x: Value) -> Value:
    is_negative, x, angle = _reflected(x)
    far = x + _SHIFT
    tail = _series(far, [number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)])
    positive = far.log() - 0.5 / far - tail - reduce(Value.__add__, [1 / (x + k) for k in range(_SHIFT)])
    return where(is_negative, where(angle.eq(0), nan, positive - pi * angle.cos() / angle.sin()), positive)


rule(aten.lgamma)(lambda out, x: lgamma(x))
rule(aten.digamma)(lambda out, x: digamma(x))


@rule(aten.polygamma)
def polygamma(out: Tensor, order: int, x: Value) -> Value:
    if order > 1:
        raise Unsupported("of an order above 1")
    if order == 0:
        return digamma(x)
    is_negative, x, angle = _reflected(x)
    far = x + _SHIFT
    skipped = reduce(Value.__add__, [1 / ((x + k) * (x + k)) for k in range(_SHIFT)])
    positive = (1 + 0.5 / far + _series(far, _BERNOULLI)) / far + skipped
    return where(is_negative, pi * pi / (angle.sin() * angle.sin()) - positive, positive)
