"""A loop in operators that PyTorch's exporter can write as ONNX. Its own `scan` becomes a `Scan`."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import torch
from torch import Tensor

from ..._native import Error
from .._ir import Signature, Value
from .._ir.signature import ancestors
from .._private import higher_order_scan
from .._unrolled import by_row
from .definition import Definition


def as_standard_scan(loop: Definition, inputs: Sequence[Tensor]) -> list[Tensor]:
    ends = loop.ends(loop.batch_of(inputs))
    if draws := [value for value in ancestors(ends.step.results) if value.op == "uniform"]:
        raise Error(f"{draws[0].origin}: scan cannot write random numbers as ONNX; call `eval()`, or pass them in xs")
    inputs = [tensor.detach() for tensor in inputs]
    count, first_constant = len(ends.step.next), ends.sequences + len(ends.step.next)
    sequences, states = inputs[: ends.sequences], inputs[ends.sequences : first_constant]
    constants = tuple(inputs[first_constant:])

    def body(*arguments: Tensor) -> list[Tensor]:
        before, slices = arguments[:count], list(arguments[count : count + len(sequences)])
        # Sizes from outside the body would be no arguments of it.
        step = loop.ends(loop.batch_of([x[None] for x in slices])).step
        is_kept, is_live = ~slices.pop() if loop.reset else None, slices.pop() if loop.live else None
        given = [*(by_row(is_live, x) for x in slices), *(by_row(is_kept, state) for state in before)]
        made = _evaluate(step, [*given, *arguments[count + len(sequences) :]])
        outputs = [by_row(is_live, y) for y in made[: len(step.outputs)]]
        following = [by_row(is_live, new, old) for new, old in zip(made[len(outputs) :], before)]
        return [result.clone(memory_format=torch.contiguous_format) for result in following + outputs]

    def in_order(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.flip(0) if loop.reverse else tensor for tensor in tensors]

    found = higher_order_scan(body, [state.contiguous() for state in states], in_order(sequences), constants)
    return [*in_order(found[count:]), *found[:count]]


def _evaluate(step: Signature, inputs: Sequence[Tensor]) -> list[Tensor]:
    tensors, device = dict(zip(step.inputs, inputs)), inputs[0].device
    for value in ancestors([*step.results, *step.requirements]):
        if value.op == "require":
            # ONNX has no assertion, but a runtime does refuse to read past the end of a table.
            holds, index = map(tensors.__getitem__, value.inputs)
            tensors[value.inputs[1]] = index + index.new_zeros(1)[(~holds).long()]
        elif value not in tensors:
            tensors[value] = _operation(value, [tensors[part] for part in value.inputs], device)
    return [tensors[result] for result in step.results]


def _operation(y: Value, x: Sequence[Tensor], device: torch.device) -> Tensor:
    match y.op:
        case "full":
            return torch.full(y.shape, y.words[0], dtype=y.dtype, device=device)
        case "iota":
            return torch.arange(prod(y.shape), device=device).reshape(y.shape)
        case "detach":
            return x[0]
        case "cast":
            return x[0].to(y.dtype)
        case "reshape":
            return x[0].reshape(y.shape)
        case "broadcast":
            return x[0].expand(y.shape)
        case "permute":
            return x[0].permute(y.words)
        case "slice":
            return _slice(x[0], y.shape[y.words[0]], *y.words)
        case "concat":
            return torch.cat(list(x), y.words[0])
        case "reduce_product":
            return reduce(lambda part, axis: part.prod(axis, keepdim=True), y.words, x[0]).to(y.dtype)
        case "reduce_sum" | "reduce_max" | "reduce_min":
            return _REDUCTIONS[y.op](x[0], y.words, keepdim=True).to(y.dtype)
        case "gather":
            table, places = _with_spare_row(y.words[0], *x)
            return table.index_select(y.words[0], places).reshape(y.shape)
        case "scatter_add":
            axis, (table, places) = y.words[0], _with_spare_row(y.words[0], x[0], x[1])
            updates = x[2].reshape(y.resized(axis, places.shape[0]))
            places = places.reshape([-1] + [1] * (y.rank - axis - 1)).expand(updates.shape)
            return table.scatter_add(axis, places, updates).narrow(axis, 0, y.shape[axis])
        case "div" if not y.dtype.is_floating_point:
            return torch.div(x[0], x[1], rounding_mode="trunc")
    return (_FUNCTIONS.get(y.op) or getattr(torch, y.op))(*x)


def _slice(x: Tensor, length: int, axis: int, start: int, step: int) -> Tensor:
    if step < 0:
        x, start, step = x.flip(axis), x.shape[axis] - 1 - start, -step
    return x[(slice(None),) * axis + (slice(start, start + length * step, step),)]


def _with_spare_row(axis: int, table: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """A row of zeros after the others takes the indices that are out of range."""
    size, spare = table.shape[axis], table.new_zeros((*table.shape[:axis], 1, *table.shape[axis + 1 :]))
    places = indices.flatten().long()
    return torch.cat([table, spare], axis), torch.where((places >= 0) & (places < size), places, size)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "reduce_sum": torch.sum,
    "reduce_max": torch.amax,
    "reduce_min": torch.amin,
}
# Any other primitive is the function of its name in `torch`.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "max": torch.maximum,
    "min": torch.minimum,
    "rem": torch.fmod,
    # ONNX has neither, and the exporter's `exp(x) - 1` and `log(1 + x)` lose a small `x`.
    "expm1": lambda x: (x / 2).tanh() * (x.exp() + 1),
    "log1p": lambda x: (1 + x).log() + torch.where(x.abs() < 0.5, (x - (1 + x - 1)) / (1 + x), 0),
    "select": torch.where,
    "not": torch.logical_not,
    "and": lambda a, b: torch.logical_and(a, b) if a.dtype == torch.bool else a & b,
    "or": lambda a, b: torch.logical_or(a, b) if a.dtype == torch.bool else a | b,
}
