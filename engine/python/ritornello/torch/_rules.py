"""The operators that stand for each PyTorch operation.

A rule gets the step, the result that PyTorch computed, and the operation's own arguments.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from ._step import Blob, Operand, Step, Unsupported

Rule = Callable[..., Blob | list[Blob]]

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _unary(kind: str) -> Rule:
    return lambda step, _, input, inplace=False: step.emit(kind, input)


def _binary(kind: str) -> Rule:
    def apply(step: Step, result: Tensor, input: Operand, other: Tensor | float) -> Blob:
        if not isinstance(result, Tensor) or (kind in ("Max", "Min") and not isinstance(other, Tensor)):
            raise Unsupported("along an axis")
        if kind in ("Mul", "Max", "Min") and result.dtype == torch.bool:
            raise Unsupported("of two masks; use & or |")
        return step.emit(kind, input, other)

    return apply


def _logical(kind: str) -> Rule:
    return lambda step, _, *masks: step.emit(kind, *map(step.blob, masks))


def _reduction(kind: str) -> Rule:
    def apply(step: Step, _: Tensor, input: Tensor, dim: int | Sequence[int] = (), keepdim: bool = False) -> Blob:
        axes = [axis % input.dim() for axis in ([dim] if isinstance(dim, int) else dim or range(input.dim()))]
        return step.emit(kind, input, axes=sorted(axes), keepdims=keepdim)

    return apply


for _family, _kinds in [
    (_unary, {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "exp": "Exp", "log": "Log", "sqrt": "Sqrt"}),
    (_unary, {"abs": "Abs", "neg": "Negative", "square": "Sqr", "sin": "OnnxSin", "cos": "OnnxCos"}),
    (_binary, {"mul rmul": "Mul", "div truediv": "Div", "maximum max": "Max", "minimum min": "Min"}),
    (_binary, {"gt": "GT", "ge": "GE", "lt": "LT", "le": "LE", "eq": "EQ", "ne": "NE"}),
    (_logical, {"and": "And", "or": "Or", "invert": "Not", "detach": "StopGradient", "clone contiguous": "Copy"}),
    (_reduction, {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax"}),
]:
    for _names, _kind in _kinds.items():
        rule(_names)(_family(_kind))

RULES.update(
    rsub=lambda step, _, input, other: step.emit("Sub", other, input),
    rdiv=lambda step, _, input, other: step.emit("Div", other, input),
    rpow=lambda step, _, input, other: step.emit("Pow", other, input),
    reciprocal=lambda step, _, input: step.emit("Div", 1, input),
    rsqrt=lambda step, _, input: step.emit("Div", 1, step.emit("Sqrt", input)),
    silu=lambda step, _, input, inplace=False: step.emit("Mul", input, step.emit("Sigmoid", input)),
    gelu=lambda step, _, input, approximate="none": step.emit("OnnxGelu", input, approximate=approximate),
    elu=lambda step, _, input, alpha=1, inplace=False: step.emit("OnnxElu", input, alpha=float(alpha)),
    masked_fill=lambda step, _, input, mask, value: step.emit("Where", step.blob(mask), value, input),
)


@rule("add radd")
def _add(step: Step, result: Tensor, input: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    if result.dtype == torch.bool:
        raise Unsupported("of two masks; use |")
    return step.emit("Add", input, other if alpha == 1 else step.emit("Mul", other, alpha))


@rule("sub")
def _subtract(step: Step, _: Tensor, input: Operand, other: Operand, *, alpha: float = 1) -> Blob:
    return step.emit("Sub", input, other if alpha == 1 else step.emit("Mul", other, alpha))


@rule("pow")
def _power(step: Step, _: Tensor, input: Operand, exponent: Operand) -> Blob:
    if isinstance(exponent, int | float):
        return step.emit("Pow", input, exponent=float(exponent))
    return step.emit("Pow", input, exponent)


@rule("lerp")
def _lerp(step: Step, _: Tensor, input: Operand, end: Operand, weight: Operand) -> Blob:
    return step.emit("Add", input, step.emit("Mul", weight, step.emit("Sub", end, input)))


@rule("leaky_relu")
def _leaky_relu(step: Step, _: Tensor, input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Blob:
    return step.emit("Where", step.emit("GT", input, 0), input, step.emit("Mul", input, negative_slope))


@rule("softplus")
def _softplus(step: Step, _: Tensor, input: Tensor, beta: float = 1, threshold: float = 20) -> Blob:
    scaled = step.emit("Mul", input, beta)
    smooth = step.emit("Div", step.emit("OnnxSoftplus", scaled), beta)
    return step.emit("Where", step.emit("GT", scaled, threshold), input, smooth)


@rule("log_sigmoid")
def _log_sigmoid(step: Step, _: Tensor, input: Tensor) -> Blob:
    return step.emit("Negative", step.emit("OnnxSoftplus", step.emit("Negative", input)))


@rule("softmax")
def _softmax(step: Step, _: Tensor, input: Tensor, dim: int | None, _stacklevel: int = 3, dtype: None = None) -> Blob:
    if dim is None:
        raise Unsupported("without dim")
    return step.emit("OnnxSoftmax", input, axis=dim)


@rule("where")
def _where(step: Step, result: Tensor, condition: Tensor, input: Operand, other: Operand) -> Blob:
    if result.dtype == torch.bool:
        raise Unsupported("between two masks; use & and |")
    return step.emit("Where", step.blob(condition), input, other)


@rule("clamp clip")
def _clamp(step: Step, _: Tensor, input: Operand, min: Operand | None = None, max: Operand | None = None) -> Blob:
    # Unlike Clip, this passes the gradient at a bound, as PyTorch does.
    for beyond, bound in [("LT", min), ("GT", max)]:
        if bound is not None:
            input = step.emit("Where", step.emit(beyond, input, bound), bound, input)
    return step.blob(input)


@rule("to half bfloat16 float double type_as")
def _convert(step: Step, result: Tensor, input: Tensor, *_: object, **__: object) -> Blob:
    if result.dtype not in step.floats or result.device != step.device:
        raise Unsupported(f"with a result of {result.dtype} on {result.device}")
    return step.number(input)


@rule("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
def _reshape(step: Step, result: Tensor, input: Operand, *_: object, **__: object) -> Blob:
    return step.emit("Reshape", step.blob(input), shape=list(result.shape))


@rule("permute")
def _permute(step: Step, _: Tensor, input: Tensor, *axes: Any, dims: Sequence[int] = ()) -> Blob:
    order = dims or (axes if isinstance(axes[0], int) else axes[0])
    return step.emit("Transpose", step.blob(input), axes=[axis % input.dim() for axis in order])


@rule("transpose t T")
def _transpose(step: Step, _: Tensor, input: Tensor, dim0: int = 0, dim1: int = -1) -> Blob:
    if input.dim() < 2:
        return step.blob(input)
    axes = list(range(input.dim()))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return step.emit("Transpose", step.blob(input), axes=axes)


@rule("chunk split")
def _split(step: Step, parts: Sequence[Tensor], input: Tensor, _: object = None, dim: int = 0, **__: object) -> Any:
    sizes = [part.shape[dim] for part in parts]
    return step.emit_many("Split", len(parts), step.blob(input), axis=dim % input.dim(), split=sizes)


@rule("cat concat")
def _concatenate(step: Step, result: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Blob:
    parts = map(step.blob, tensors) if result.dtype == torch.bool else tensors
    return step.emit_many("Concat", 2, *parts, axis=dim % result.dim())[0]


@rule("getitem")
def _index(step: Step, result: Tensor, input: Tensor, index: Any) -> Any:
    parts = [part for part in (index if isinstance(index, tuple) else [index]) if part is not None]
    if not all(part is ... or type(part) in (int, slice) for part in parts):
        raise Unsupported("with an index that is not a number or a slice")
    bounds = [bound for part in parts if isinstance(part, slice) for bound in (part.start, part.stop, part.step)]
    if any(isinstance(bound, Tensor) for bound in bounds):
        raise Unsupported("with a tensor for a bound")
    starts, ends, axis = [0] * input.dim(), list(input.shape), 0
    for part in parts:
        if part is ...:
            axis += input.dim() - len(parts) + 1
            continue
        chosen = range(input.shape[axis])[part]
        chosen = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        if chosen.step != 1:
            raise Unsupported("with a stride")
        starts[axis], ends[axis] = chosen.start, chosen.stop
        axis += 1
    return _reshape(step, result, step.emit("Slice", step.blob(input), starts=starts, ends=ends))


@rule("linear")
def _linear(step: Step, _: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Blob:
    product = step.emit("BatchMatMul", input, weight, trans_b=weight.dim() > 1, broadcast=True)
    return product if bias is None else step.emit("Add", product, bias)


@rule("matmul mm bmm")
def _matmul(step: Step, _: Tensor, input: Tensor, other: Tensor) -> Blob:
    return step.emit("BatchMatMul", input, other, broadcast=True)


@rule("einsum")
def _einsum(step: Step, _: Tensor, equation: str, *operands: Any) -> Blob:
    tensors = operands if isinstance(operands[0], Tensor) else operands[0]
    terms = equation.replace(" ", "").replace("->", ",").split(",")
    if len(tensors) != 2 or len(terms) != 3 or any(len(set(term)) != len(term) for term in terms):
        raise Unsupported("unless it has two operands, '->', and no ellipsis or repeated letter")
    left, right, out = terms
    sizes = dict(zip(left + right, [*tensors[0].shape, *tensors[1].shape]))
    if not set(left) ^ set(right) <= set(out) or [sizes[axis] for axis in left] != list(tensors[0].shape):
        raise Unsupported("that broadcasts, or sums over an axis of only one operand")
    heads = [axis for axis in out if axis in left and axis in right]
    rows, columns = ([axis for axis in out if axis not in term] for term in (right, left))
    summed = [axis for axis in left if axis not in out]

    def matrices(tensor: Tensor, term: str, *groups: list[str]) -> Blob:
        ordered = step.emit("Transpose", tensor, axes=[term.index(axis) for group in groups for axis in group])
        return step.emit("Reshape", ordered, shape=[prod(sizes[axis] for axis in group) for group in groups])

    factors = matrices(tensors[0], left, heads, rows, summed), matrices(tensors[1], right, heads, summed, columns)
    order = heads + rows + columns
    product = step.emit("Reshape", step.emit("BatchMatMul", *factors), shape=[sizes[axis] for axis in order])
    return step.emit("Transpose", product, axes=[order.index(axis) for axis in out])


@rule("layer_norm")
def _layer_norm(
    step: Step,
    _: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Blob:
    result = step.emit_many("LayerNorm", 3, input, axis=input.dim() - len(normalized_shape), epsilon=float(eps))[0]
    result = result if weight is None else step.emit("Mul", result, weight)
    return result if bias is None else step.emit("Add", result, bias)


@rule("rms_norm")
def _rms_norm(
    step: Step,
    _: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Blob:
    axes = list(range(input.dim() - len(normalized_shape), input.dim()))
    power = step.emit("ReduceMean", step.emit("Sqr", input), axes=axes)
    default_eps = torch.finfo(torch.promote_types(step.dtype, torch.float32)).eps
    padded = step.emit("Add", power, default_eps if eps is None else eps)
    result = step.emit("Div", input, step.emit("Sqrt", padded))
    return result if weight is None else step.emit("Mul", result, weight)


@rule("dropout")
def _dropout(step: Step, _: Tensor, input: Tensor, p: float, training: bool, inplace: bool) -> Blob:
    if not training or p == 0:
        return step.blob(input)
    return step.emit_many("Dropout", 2, input, ratio=float(p), is_test=False)[0]
