"""The tail of the error function, and its inverse. They cancel much, so they are in `float64`."""

from functools import reduce
from math import inf, pi, sqrt

import torch
from torch import Tensor

from .._ir import Value, where
from .registry import aten, rule

# From here on `1 - erf` has lost more digits than a continued fraction of so many terms lacks.
_TAIL, _TERMS = 3, 24
_NEWTON_STEPS = 4


def _scaled_tail(x: Value) -> Value:
    """`exp(x * x) * erfc(x)` in the tail, by Laplace's continued fraction."""
    return 1 / sqrt(pi) / reduce(lambda rest, k: x + k / 2 / rest, range(_TERMS, 0, -1), x)


def _erfcx(x: Value) -> Value:
    return where(x < _TAIL, (x * x).exp() * (1 - x.erf()), _scaled_tail(x))


def _inverse(log_erfc: Value) -> Value:
    """The `x` from 0 up whose `erfc` has this logarithm, by Newton's method from Pólya's approximation."""
    x = (-pi / 4 * (log_erfc + (-log_erfc.expm1()).log1p())).relu().sqrt()
    for _ in range(_NEWTON_STEPS):
        scaled = _erfcx(x)
        x += (where(x < _TAIL, (-x.erf()).log1p(), scaled.log() - x * x) - log_erfc) * scaled * (sqrt(pi) / 2)
    return where(log_erfc.eq(-inf), inf, x)


rule(aten.special_erfcx)(lambda out, x: _erfcx(x.cast(torch.float64)))


@rule(aten.erfc)
def erfc(out: Tensor, x: Value) -> Value:
    x = x.cast(torch.float64)
    return where(x < _TAIL, 1 - x.erf(), (-x * x).exp() * _scaled_tail(x))


@rule(aten.erfinv)
def erfinv(out: Tensor, y: Value) -> Value:
    size = _inverse((-y.cast(torch.float64).abs()).log1p())
    return where(y < 0, -size, size)


@rule(aten.special_ndtri)
def ndtri(out: Tensor, p: Value) -> Value:
    p = p.cast(torch.float64)
    size = sqrt(2) * _inverse((2 * p.minimum(1 - p)).log())
    return where(p < 0.5, -size, size)
