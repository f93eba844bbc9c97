"""Draws by rejection, in `float64`.

A step cannot repeat until it succeeds. So it draws so many candidates at once that all fail at most twice in a
million times, and then gives the mode. A parameter outside its range gives NaN.
"""

from collections.abc import Callable, Sequence
from math import e, nan, sqrt

import torch
from torch import Tensor

from .._ir import Value, iota, where
from .random import open_uniform, standard_normal
from .reductions import extremum
from .registry import aten, rule_without_meta
from .special import digamma, log_factorial

_GAMMA_CANDIDATES, _COUNT_CANDIDATES = 5, 50
# The trapezoid rule, for an integral from 0 to infinity after a double exponential change of variable.
_NODES, _FIRST_NODE, _NODE_SPACING = 48, -3, 1 / 6


def _with_axis(*values: Value) -> Sequence[Value]:
    """With a last axis for candidates or nodes."""
    return [value.cast(torch.float64).unsqueeze(-1) for value in values]


def _first_accepted(candidates: Value, is_accepted: Value, mode: Value) -> Value:
    any_accepted, first = extremum("max", is_accepted.cast(torch.int32), -1)
    return where(any_accepted > 0, where(candidates.positions(-1).eq(first), candidates, 0).sum(-1), mode)


def _log_gamma_draw(alpha: Value, generator: object) -> Value:
    """The logarithm of a draw, which cannot underflow. It is Marsaglia and Tsang's for `alpha + 1`, scaled down."""
    [alpha] = _with_axis(alpha)
    shape, center = alpha.resized(-1, _GAMMA_CANDIDATES), alpha + 2 / 3
    normal = standard_normal(shape, alpha.dtype, generator)
    root = 1 + normal / (9 * center).sqrt()
    log_factor = 3 * root.log()
    log_chance = normal * normal / 2 + center * (1 - root * root * root + log_factor)
    is_accepted = open_uniform(shape, alpha.dtype).log() < log_chance
    larger = _first_accepted(center.log() + log_factor, is_accepted, alpha.log())
    return where(alpha >= 0, larger + open_uniform(alpha.shape, alpha.dtype).log() / alpha, nan).reshape(shape[:-1])


@rule_without_meta(aten._standard_gamma)
def gamma(out: Tensor, alpha: Value, generator: object = None) -> Value:
    draws = _log_gamma_draw(alpha, generator).exp()
    return draws.maximum(torch.finfo(out.dtype).tiny)


@rule_without_meta(aten._sample_dirichlet)
def dirichlet(out: Tensor, alpha: Value, generator: object = None) -> Value:
    logs, limits = _log_gamma_draw(alpha, generator), torch.finfo(out.dtype)
    draws = (logs - logs.reduce("max", [-1])).exp()
    return (draws / draws.sum(-1)).maximum(limits.tiny).minimum(1 - limits.eps / 2)


def _implicit_gradient(integrand: Callable[[Value], Value], reach: Value) -> Value:
    """How a draw must move with a parameter to keep its quantile.

    That is the integral of the score over the density, from the draw outward, with the density taken as 1 at the draw.
    The integrand is given that distance. `reach` says roughly how far it extends, and by its sign in which direction.
    """
    nodes = _FIRST_NODE + _NODE_SPACING * iota([_NODES]).cast(torch.float64)
    distances = reach * (nodes - (-nodes).exp()).exp()
    return (integrand(distances) * distances * (1 + (-nodes).exp()) * _NODE_SPACING).sum(-1)


def _reach(slope: Value, curvature: Value) -> Value:
    """Downhill, for a log density with these derivatives."""
    size = 1 / (slope.abs() + curvature.abs().sqrt())
    return where(slope < 0, size, -size)


@rule_without_meta(aten._standard_gamma_grad)
def gamma_gradient(out: Tensor, alpha: Value, x: Value) -> Value:
    """By way of `log(x)`, whose density has no edge."""
    alpha, x = _with_axis(alpha, x)
    score = x.log() - digamma(alpha)
    moved = _implicit_gradient(lambda s: (score + s) * (alpha * s - x * s.expm1()).exp(), _reach(alpha - x, x))
    return (x * moved).reshape(out.shape)


@rule_without_meta(aten._dirichlet_grad)
def dirichlet_gradient(out: Tensor, x: Value, alpha: Value, total: Value) -> Value:
    """By way of the logit of `x`, which has a beta distribution. PyTorch wants the gradient divided by `1 - x`."""
    x, alpha, total = _with_axis(x, alpha, total)
    score = x.log() - digamma(alpha) + digamma(total)

    def integrand(s: Value) -> Value:
        # The logarithm of `1 - x + x * exp(s)`, which must not overflow.
        growth = s.relu() + ((1 - x) * (-s.relu()).exp() + x * s.minimum(0).exp()).log()
        return (score + s - growth) * (alpha * s - total * growth).exp()

    return (x * _implicit_gradient(integrand, _reach(alpha - total * x, total * x * (1 - x)))).reshape(out.shape)


def _count(mean: Value, variance: Value, mode: Value, log_weight: Callable[[Value], Value], generator: object) -> Value:
    """By Stadlober's ratio of uniforms. A count's probability is proportional to the exponential of its `log_weight`."""
    u, v = (open_uniform(mean.resized(-1, _COUNT_CANDIDATES), mean.dtype, generator) for _ in range(2))
    half_width = (2 / e * (variance + 0.5)).sqrt() + 1.5 - sqrt(3 / e)
    counts = (mean + 0.5 + half_width * (2 * v - 1) / u).floor()
    return _first_accepted(counts, 2 * u.log() < log_weight(counts) - log_weight(mode), mode)


def _log_poisson_weight(count: Value, rate: Value) -> Value:
    """Of `rate ** count / count!`, which is zero for a negative count."""
    return where(count.eq(0), 0, count * rate.log()) - log_factorial(count)


@rule_without_meta(aten.poisson)
def poisson(out: Tensor, rate: Value, generator: object = None) -> Value:
    [rate] = _with_axis(rate)
    counts = _count(rate, rate, rate.floor(), lambda count: _log_poisson_weight(count, rate), generator)
    return where(rate >= 0, counts, nan).reshape(out.shape)


@rule_without_meta(aten.binomial)
def binomial(out: Tensor, n: Value, p: Value, generator: object = None) -> Value:
    n, p = _with_axis(n, p)
    mode = ((n + 1) * p).floor().minimum(n)
    counts = _count(
        n * p, n * p * (1 - p), mode, lambda k: _log_poisson_weight(k, p) + _log_poisson_weight(n - k, 1 - p), generator
    )
    return where((n >= 0) & (p * (1 - p) >= 0), counts, nan).reshape(out.shape)
