"""Products, and the factorisations of small matrices, which are unrolled into one round for each column."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._ir import Unsupported, Value, concat, full, where
from .._ir.sizes import broadcast_shape
from .reductions import extremum
from .registry import SCOPE, aten, rule

_MOST_COLUMNS = 64
# A matrix is halved so often that three terms give its exponential, for any norm up to about 100,000.
_HALVINGS = 32
# Squaring the whole exponential keeps the digits of a tiny result, but each time doubles the error.
_WHOLE_SQUARINGS = 6

rule(aten.mm.default, aten.bmm.default)(lambda out, a, b: a @ b)
rule(aten.mv)(lambda out, a, b: (a @ b.unsqueeze(-1)).reshape(out.shape))
rule(aten.dot)(lambda out, a, b: (a * b).sum(0).reshape([]))
# A singular matrix gives infinities or NaN, as it does in the `_ex` functions.
rule(aten._linalg_check_errors)(lambda *_, **__: None)


@rule(aten.addmm.default, aten.baddbmm.default)
def addmm(out: Tensor, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rule(aten.addbmm.default)
def addbmm(out: Tensor, bias: Value, a: Value, b: Value, **factors: Any) -> Value:
    terms = b.shape[0] * b.shape[1]
    return addmm(out, bias, a.move(0, 1).reshape([a.shape[1], terms]), b.reshape([terms, b.shape[2]]), **factors)


def _rounds(a: Value) -> range:
    if (count := int(min(a.shape[-2:]))) > _MOST_COLUMNS:
        raise Unsupported(f"of a matrix with more than {_MOST_COLUMNS} rows and columns")
    return range(count)


def _swapped(a: Value, row: int, other: Value) -> Value:
    """With two rows of each matrix exchanged."""
    rows = a.positions(-2)
    chosen = where(rows.eq(other), a, 0).sum(-2)
    return where(rows.eq(row), chosen, where(rows.eq(other), a.slice(-2, row, 1), a))


def _pivoted(a: Value, k: int) -> tuple[Value, Value]:
    """With the largest of the rest of column `k` on the diagonal, and the row that had it."""
    column = a.slice(-1, k, 1)
    size = column.real.abs() + column.imag.abs() if a.dtype.is_complex else column.abs()
    _, pivot = extremum("max", where(a.positions(-2) < k, -1, size), -2)
    return _swapped(a, k, pivot), pivot


def _solve(a: Value, b: Value) -> Value:
    """By Gauss and Jordan's elimination, which needs no second pass."""
    groups, size = broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    both = concat([part.broadcast([*groups, *part.shape[-2:]]) for part in (a, b)], -1)
    for k in _rounds(a):
        both, _ = _pivoted(both, k)
        row = both.slice(-2, k, 1) / both.slice(-2, k, 1).slice(-1, k, 1)
        both = where(both.positions(-2).eq(k), row, both - both.slice(-1, k, 1) * row)
    return both.slice(-1, size, b.shape[-1])


def _lu(a: Value) -> tuple[Value, Value]:
    """As LAPACK packs the two factors, and its pivots, which count from 1."""
    rows, columns, pivots = a.positions(-2), a.positions(-1), [full(0, torch.int64, a.resized(-1)[:-1] + (1, 0))]
    for k in _rounds(a):
        a, pivot = _pivoted(a, k)
        row = a.slice(-2, k, 1)
        factors = where(row.slice(-1, k, 1).eq(0), 0, a.slice(-1, k, 1) / row.slice(-1, k, 1))
        a = where((rows > k) & (columns >= k), where(columns.eq(k), factors, a - factors * row), a)
        pivots.append(pivot + 1)
    joined = concat(pivots, -1)
    return a, joined.reshape(joined.resized(-2))


def _swaps(lu: Value, pivots: Value) -> list[tuple[int, Value]]:
    return [(k, pivots.slice(-1, k, 1).unsqueeze(-1).cast(torch.int64) - 1) for k in _rounds(lu)]


def _substituted(a: Value, b: Value, upper: bool, has_unit_diagonal: bool = False) -> Value:
    """The solution for one triangle of `a`."""
    rows = b.positions(-2)
    for k in reversed(_rounds(a)) if upper else _rounds(a):
        column, row = a.slice(-1, k, 1), b.slice(-2, k, 1)
        row = row if has_unit_diagonal else row / column.slice(-2, k, 1)
        b = where(rows.eq(k), row, where(rows < k if upper else rows > k, b - column * row, b))
    return b


def _as_factored(a: Value, operation: Any) -> Value:
    """The matrix whose factors an operation leaves for its backward pass. To save a copy, that may be the transpose."""
    example = torch.tensor([[1, 1], [0, 1]], dtype=a.dtype, device="cpu")
    example = example if SCOPE.get().subject.is_contiguous() else example.mT.contiguous().mT
    results = operation(example, example) if operation is aten._linalg_solve_ex else operation(example)
    factors = [result for result in results if result.dim() == 2][-1]
    return a if factors.equal(example) else a.transpose()


def _identity(a: Value) -> Value:
    return a.positions(-2).eq(a.positions(-1)).cast(a.dtype)


def _upper(a: Value) -> Value:
    return where(a.positions(-2) <= a.positions(-1), a, 0)


def _diagonal(a: Value) -> Value:
    return where(a.positions(-2).eq(a.positions(-1)), a, 0).sum(-1).reshape(a.shape[:-1])


def _no_error() -> Value:
    return full(0, torch.int32)


rule(aten.linalg_inv_ex)(lambda outs, a, check_errors=False: [_solve(a, _identity(a)), _no_error()])


@rule(aten._linalg_solve_ex)
def solve(outs: Sequence[Tensor], a: Value, b: Value, *, left: bool = True, check_errors: bool = False) -> list[Value]:
    is_vector = b.rank == 1 or (b.rank == a.rank - 1 and b.shape == a.shape[:-1])
    b = b.unsqueeze(-1) if is_vector else b
    solution = _solve(a, b) if left else _solve(a.transpose(), b.transpose()).transpose()
    return [solution.reshape(outs[0].shape), *_lu(_as_factored(a, aten._linalg_solve_ex)), _no_error()]


@rule(aten.linalg_lu_factor_ex)
def lu_factor(outs: Any, a: Value, *, pivot: bool = True, check_errors: bool = False) -> list[Value]:
    if not pivot:
        raise Unsupported("without pivoting")
    return [*_lu(a), _no_error()]


@rule(aten.lu_unpack)
def lu_unpack(outs: Sequence[Tensor], lu: Value, pivots: Value, data: bool = True, swaps: bool = True) -> list[Value]:
    rows, columns, rank = lu.positions(-2), lu.positions(-1), len(_rounds(lu))
    order = rows.eq(rows.transpose()).cast(lu.dtype)
    for k, pivot in _swaps(lu, pivots) if swaps else ():
        order = _swapped(order, k, pivot)
    lower, upper = where(rows > columns, lu, _identity(lu)).slice(-1, 0, rank), _upper(lu).slice(-2, 0, rank)
    parts = order.transpose(), lower, upper
    return [part if is_wanted else full(0, lu.dtype) for part, is_wanted in zip(parts, (swaps, data, data))]


@rule(aten.linalg_lu_solve)
def lu_solve(out: Tensor, lu: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False) -> Value:
    b = b.broadcast(out.shape)
    b, adjoint = (b, adjoint) if left else (b.transpose().conj(), not adjoint)
    swaps = _swaps(lu, pivots)
    if adjoint:
        lu = lu.transpose().conj()
        b = _substituted(lu, _substituted(lu, b, upper=False), upper=True, has_unit_diagonal=True)
    for k, pivot in reversed(swaps) if adjoint else swaps:
        b = _swapped(b, k, pivot)
    if not adjoint:
        b = _substituted(lu, _substituted(lu, b, upper=False, has_unit_diagonal=True), upper=True)
    return b if left else b.transpose().conj()


@rule(aten.linalg_solve_triangular)
def solve_triangular(
    out: Tensor, a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    if left:
        return _substituted(a, b, upper, unitriangular)
    return _substituted(a.transpose(), b.transpose(), not upper, unitriangular).transpose()


@rule(aten.triangular_solve)
def triangular_solve(
    outs: Any, b: Value, a: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> list[Value]:
    return [_substituted(a.transpose() if transpose else a, b, upper != transpose, unitriangular), a]


@rule(aten.linalg_cholesky_ex)
def cholesky(outs: Any, a: Value, *, upper: bool = False, check_errors: bool = False) -> list[Value]:
    a = a.transpose().conj() if upper else a
    rows, columns = a.positions(-2), a.positions(-1)
    for k in _rounds(a):
        column = a.slice(-1, k, 1) / a.slice(-1, k, 1).slice(-2, k, 1).real.sqrt()
        a = where(columns.eq(k), column, where(columns > k, a - column * column.transpose().conj(), a))
    lower = where(rows >= columns, a, 0)
    return [lower.transpose().conj() if upper else lower, _no_error()]


@rule(aten.cholesky_solve)
def cholesky_solve(out: Tensor, b: Value, factor: Value, upper: bool = False) -> Value:
    lower = factor.transpose().conj() if upper else factor
    return _substituted(lower.transpose().conj(), _substituted(lower, b, upper=False), upper=True)


rule(aten.cholesky_inverse)(lambda out, factor, upper=False: cholesky_solve(out, _identity(factor), factor, upper))


@rule(aten.linalg_qr)
def qr(outs: Sequence[Tensor], a: Value, mode: str = "reduced") -> list[Value]:
    """By Householder's reflections, with the signs that LAPACK gives them."""
    rows, columns = a.positions(-2), a.shape[-1]
    both = concat([a, rows.eq(rows.transpose()).cast(a.dtype).broadcast(a.resized(-1, a.shape[-2]))], -1)
    for k in _rounds(a):
        column = both.slice(-1, k, 1)
        head, tail = column.slice(-2, k, 1), where(rows > k, column, 0)
        rest = (tail * tail.conj()).real.sum(-2) + head.imag * head.imag
        length = (rest + head.real * head.real).sqrt()
        target = where(head.real < 0, length, -length).cast(a.dtype)
        normal = where(rows.eq(k), 1, tail / (head - target))
        reflected = both - (1 - head / target).conj() * normal * (normal.conj() * both).sum(-2)
        both = where(rest.eq(0), both, reflected)
    rank = outs[1].shape[-2]
    q = both.slice(-2, 0, rank).slice(-1, columns, a.shape[-2]).transpose().conj()
    return [full(0, a.dtype) if mode == "r" else q, _upper(both.slice(-2, 0, rank).slice(-1, 0, columns))]


@rule(aten.linalg_matrix_exp)
def matrix_exp(out: Tensor, a: Value) -> Value:
    """By scaling and squaring. The identity is added late, since it would swallow so small a matrix."""
    a = a.cast(torch.promote_types(a.dtype, torch.float64)) * 2.0**-_HALVINGS
    power = a + (a @ a) @ (_identity(a) / 2 + a / 6)
    for _ in range(_HALVINGS - _WHOLE_SQUARINGS):
        power = 2 * power + power @ power
    power += _identity(a)
    for _ in range(_WHOLE_SQUARINGS):
        power @= power
    return power


def _signed_diagonal(a: Value) -> tuple[Value, list[Value]]:
    """Numbers whose product is the determinant, and the factorisation."""
    lu, pivots = _lu(a)
    return where(pivots.eq(pivots.positions(-1) + 1), _diagonal(lu), -_diagonal(lu)), [lu, pivots]


@rule(aten._linalg_det)
def det(outs: Sequence[Tensor], a: Value) -> list[Value]:
    diagonal, factors = _signed_diagonal(_as_factored(a, aten._linalg_det))
    return [diagonal.reduce("product", [-1]).reshape(outs[0].shape), *factors]


@rule(aten._linalg_slogdet)
def slogdet(outs: Sequence[Tensor], a: Value) -> list[Value]:
    diagonal, factors = _signed_diagonal(_as_factored(a, aten._linalg_slogdet))
    signs = where(diagonal.eq(0), 0, diagonal / diagonal.abs())
    parts = signs.reduce("product", [-1]), diagonal.abs().log().sum(-1)
    return [*(part.reshape(outs[0].shape) for part in parts), *factors]


@rule(aten.linalg_cross)
def cross(out: Tensor, a: Value, b: Value, *, dim: int = -1) -> Value:
    (ax, ay, az), (bx, by, bz) = a.chunk(3, dim), b.chunk(3, dim)
    return concat([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim)
