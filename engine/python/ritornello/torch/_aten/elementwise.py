"""Functions of each element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .._ir import Operand, Unsupported, Value, full, pair, where
from .._ir.complex import atan2, hypot, is_negative, polar
from .._ir.padding import interleaved
from .registry import aten, rule


def _in_result_type(formula: Callable[..., Value]) -> Callable[..., Value]:
    return lambda out, *operands: formula(*(full(operand, out.dtype) for operand in operands))


def _real(formula: Callable[..., Value]) -> Callable[..., Value]:
    def checked(*operands: Value) -> Value:
        if operands[0].dtype.is_complex:
            raise Unsupported("of complex numbers")
        return formula(*operands)

    return checked


def _whole(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """An integer is rounded already."""
    return lambda x: formula(x) if x.dtype.is_floating_point else x


def _with_sign_of(x: Value, sign: Value) -> Value:
    return where(is_negative(sign), -x.abs(), x.abs())


def _trunc(x: Value) -> Value:
    return where(x < 0, -(-x).floor(), x.floor())


def _sign(x: Value) -> Value:
    if x.dtype.is_complex:
        return where(x.eq(0), 0, x / x.abs())
    return x if x.dtype == torch.bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _remainder(a: Value, b: Value) -> Value:
    rest = a % b
    return where(~rest.eq(0) & ~(rest < 0).eq(b < 0), rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    if not a.dtype.is_floating_point:
        return (a - _remainder(a, b)) / b
    return where(b.eq(0), a / b, ((a - _remainder(a, b)) / b).round())


def _sinh(x: Value) -> Value:
    return (x.expm1() - (-x).expm1()) / 2


def _or_log_of_twice(x: Value, formula: Value) -> Value:
    """What `asinh` and `acosh` come to long before their formulas overflow."""
    return where(x > 1e9, x.log() + math.log(2), formula)


def _asinh(x: Value) -> Value:
    size = x.abs()
    formula = (size + size * (size / (1 + hypot(size, full(1, x.dtype))))).log1p()
    return _with_sign_of(_or_log_of_twice(size, formula), x)


def _not(x: Value) -> Value:
    return ~x if x.dtype == torch.bool else -1 - x


def _xor(a: Value, b: Value) -> Value:
    return ~a.eq(b) if a.dtype == torch.bool else (a | b) - (a & b)


# Their operands are first brought to the result's type.
_FORMULAS: dict[Any, Callable[..., Value]] = {
    **{getattr(aten, name): getattr(Value, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos")},
    **{getattr(aten, name): getattr(Value, name) for name in ("atan", "erf", "tanh", "sigmoid", "relu")},
    aten.neg: lambda x: -x,
    aten.mul: lambda a, b: a * b,
    aten.maximum: Value.maximum,
    aten.minimum: Value.minimum,
    aten.reciprocal: lambda x: 1 / x,
    aten.rsqrt: lambda x: 1 / x.sqrt(),
    aten.exp2: lambda x: full(2, x.dtype).pow(x),
    aten.log2: lambda x: x.log() / math.log(2),
    aten.log10: lambda x: x.log() / math.log(10),
    aten.tan: lambda x: x.sin() / x.cos(),
    aten.sinh: _sinh,
    aten.cosh: lambda x: (x.exp() + (-x).exp()) / 2,
    aten.asin: _real(lambda x: (x / ((1 - x) * (1 + x)).sqrt()).atan()),
    aten.acos: _real(lambda x: 2 * ((1 - x) / (1 + x)).sqrt().atan()),
    aten.asinh: _real(_asinh),
    aten.acosh: _real(lambda x: _or_log_of_twice(x, (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())),
    aten.atanh: _real(lambda x: (x.log1p() - (-x).log1p()) / 2),
    aten.atan2: atan2,
    aten.hypot: hypot,
    aten.copysign: _with_sign_of,
    aten.floor: _whole(Value.floor),
    aten.round.default: _whole(Value.round),
    aten.ceil: _whole(lambda x: -(-x).floor()),
    aten.trunc: _whole(_trunc),
    aten.sign: _sign,
    aten.sgn: _sign,
    aten.fmod: lambda a, b: a % b,
    aten.remainder: _remainder,
    aten.floor_divide: _floor_divide,
    aten.fmax: lambda a, b: where(a.eq(a), where(b.eq(b), a.maximum(b), a), b),
    aten.fmin: lambda a, b: where(a.eq(a), where(b.eq(b), a.minimum(b), a), b),
    aten.bitwise_and: lambda a, b: a & b,
    aten.bitwise_or: lambda a, b: a | b,
    aten.bitwise_xor: _xor,
    aten.bitwise_not: _not,
    aten.logical_and: lambda a, b: a.cast(torch.bool) & b.cast(torch.bool),
    aten.logical_or: lambda a, b: a.cast(torch.bool) | b.cast(torch.bool),
    aten.logical_xor: lambda a, b: _xor(a.cast(torch.bool), b.cast(torch.bool)),
    aten.logical_not: lambda x: ~x.cast(torch.bool),
    aten.clamp_min: Value.maximum,
    aten.clamp_max: Value.minimum,
    aten.conj_physical: Value.conj,
    aten._conj_physical: Value.conj,
    aten.sigmoid_backward: lambda dy, y: dy * (y * (1 - y)).conj(),
    aten.tanh_backward: lambda dy, y: dy * (1 - y * y).conj(),
    aten.threshold_backward: lambda dy, x, bound: where(x <= bound, 0, dy),
}
for _operation, _formula in _FORMULAS.items():
    rule(_operation)(_in_result_type(_formula))

rule(aten.abs)(lambda out, x: x if x.dtype == torch.bool else x.abs())
rule(aten.isnan)(lambda out, x: ~x.eq(x))
rule(aten.isinf)(lambda out, x: x.abs().eq(math.inf) if x.dtype.is_floating_point else _is_infinite(x))
rule(aten.signbit)(lambda out, x: is_negative(x))
rule(aten.complex)(lambda out, real, imag: pair(real, imag))
rule(aten.polar)(lambda out, length, angle: polar(length, angle))
rule(aten.where.self, aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)(
    lambda out, mask, a, b: where(mask.cast(torch.bool), full(a, out.dtype), full(b, out.dtype))
)
rule(aten.masked_fill)(lambda out, x, mask, value: where(mask, full(value, out.dtype), x))


def _is_infinite(x: Value) -> Value:
    return x.real.abs().eq(math.inf) | x.imag.abs().eq(math.inf) if x.dtype.is_complex else full(False, torch.bool)


@rule(aten.angle)
def angle(out: Tensor, z: Value) -> Value:
    if z.dtype.is_complex:
        return atan2(z.imag, z.real)
    return where(z.eq(z), (z < 0).cast(out.dtype) * math.pi, math.nan)


@rule(aten.add)
def add(out: Tensor, a: Operand, b: Operand, alpha: Any = 1) -> Value:
    left, right = full(a, out.dtype), full(b, out.dtype) if alpha == 1 else full(b, out.dtype) * alpha
    joined = interleaved(left, right)
    return left + right if joined is None else joined


@rule(aten.sub)
def sub(out: Tensor, a: Operand, b: Operand, alpha: Any = 1) -> Value:
    return full(a, out.dtype) - (full(b, out.dtype) if alpha == 1 else full(b, out.dtype) * alpha)


@rule(aten.rsub)
def rsub(out: Tensor, a: Operand, b: Operand, alpha: Any = 1) -> Value:
    return sub(out, b, a, alpha)


@rule(aten.div)
def div(out: Tensor, dividend: Operand, divisor: Operand, *, rounding_mode: str | None = None) -> Value:
    a, b = full(dividend, out.dtype), full(divisor, out.dtype)
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    return _whole(_trunc)(a / b) if rounding_mode else a / b


@rule(aten.round.decimals)
def round_to(out: Tensor, x: Value, *, decimals: int) -> Value:
    return (x * 10**decimals).round() / 10**decimals if decimals >= 0 else (x / 10**-decimals).round() * 10**-decimals


@rule(aten.pow)
def power(out: Tensor, base: Operand, exponent: Operand) -> Value:
    x, is_whole = full(base, out.dtype), not (out.dtype.is_floating_point or out.dtype.is_complex)
    if isinstance(exponent, int | float):
        if exponent in (0.5, -0.5):
            return x.sqrt() if exponent > 0 else 1 / x.sqrt()
        if exponent in range(-2, 64 if is_whole else 5):
            product = reduce(Value.__mul__, [x] * abs(int(exponent))) if exponent else full(1, out.dtype)
            return product if exponent >= 0 else 1 / product
    return _whole_power(x, full(exponent, torch.int64)) if is_whole else x.pow(full(exponent, out.dtype))


def _whole_power(x: Value, exponent: Value) -> Value:
    """By squaring, which wraps around as PyTorch's does."""
    product, square = full(1, x.dtype), x
    for bit in range(63):
        product, square = where((exponent & 1 << bit).eq(0), product, product * square), square * square
    return where((exponent < 0) & ~x.abs().eq(1), 0, product)


@rule(aten.clamp)
def clamp(out: Tensor, x: Value, min: Any = None, max: Any = None) -> Value:
    x = x.cast(out.dtype)
    x = x if min is None else x.maximum(full(min, out.dtype))
    return x if max is None else x.minimum(full(max, out.dtype))


@rule(aten.hardtanh)
def hardtanh(out: Tensor, x: Value, min_val: Any = -1, max_val: Any = 1) -> Value:
    return clamp(out, x, min_val, max_val)


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def compared(out: Tensor, a: Operand, b: Operand) -> Value:
        def example(x: Operand) -> Any:
            if isinstance(x, Value):
                return torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="meta")
            return 0 if isinstance(x, torch.SymInt) else x

        dtype = torch.result_type(example(a), example(b))
        # A number may not fit a narrow integer type.
        dtype = dtype if dtype.is_floating_point or dtype.is_complex or isinstance(b, Value) else torch.int64
        return compare(full(a, dtype).rounded(), full(b, dtype).rounded())

    return compared


rule(aten.eq)(_comparison(Value.eq))
rule(aten.ne)(_comparison(lambda a, b: ~a.eq(b)))
rule(aten.lt)(_comparison(Value.__lt__))
rule(aten.le)(_comparison(Value.__le__))
rule(aten.gt)(_comparison(Value.__gt__))
rule(aten.ge)(_comparison(Value.__ge__))
