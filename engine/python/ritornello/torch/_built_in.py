"""The loops of PyTorch's own layers. Their formulas are known, so they need no tracing.

The tensors of one are states `[1, B, width]`, without which it starts from zeros, and then the weights.
Those of a second direction follow.

Its one sequence is the input, and its one output is `h`. For a `Packing`, a second sequence says which steps
are live, and any others hold what the states become in the gaps. All states are then outputs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._native import Error, Reads, Recordings
from ._call import Form, autocast_type, form_of, result_type
from ._cells import CELLS, T, linear
from ._ir import BATCH, DTYPES, Signature, argument, step_text, where
from ._loop import Loop
from ._onnx_layers import as_onnx_layer, has_onnx_layer
from ._operator import Definition, SavedTape, gradients, native_loop, run
from ._recordings import Recording, Route
from ._tracers import is_exporting_onnx, needs_each_operation
from ._unrolled import unrolled

Results = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


def run_plain(mode: str, bidirectional: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    """The outputs, and the last states of each direction."""
    form, batch = form_of(None, None, False, False, bidirectional), sequences[0].shape[1]
    loop, launch = _RECORDINGS.launch(mode, form, batch, sequences, tensors)
    return loop.finish(batch, launch)


def run_watched(mode: str, bidirectional: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    """As `run_plain`, under a tracer or a transform."""
    if not bidirectional:
        return _run_direction(mode, False, sequences, tensors)
    half = len(tensors) // 2
    ys, last = _run_direction(mode, False, sequences, tensors[:half])
    reverse_ys, reverse_last = _run_direction(mode, True, sequences, tensors[half:])
    return tuple(torch.cat(both, -1) for both in zip(ys, reverse_ys)), last + reverse_last


@torch.compiler.allow_in_graph
def _run_direction(mode: str, reverse: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    dtype = _checked_type(sequences[0], [*sequences[2:], *tensors])
    sequences, tensors = _converted(dtype, sequences), _converted(dtype, tensors)
    weights = [x for x in tensors if x.dim() < 3]
    states = [x.squeeze(0) for x in tensors if x.dim() == 3] or _zeros(mode, sequences[0], weights)
    if needs_each_operation():
        form = Form(len(sequences), len(states), reverse=reverse)
        ys, last = unrolled(partial(_step, mode, weights), form, sequences, states)
        results = [*ys, *last]
    elif is_exporting_onnx() and len(sequences) == 1 and has_onnx_layer(weights):
        results = list(as_onnx_layer(mode, reverse, sequences[0], states, weights))
    else:
        definition, batch = _definition(mode, len(sequences), reverse, dtype, weights), sequences[0].shape[1]
        bound = definition.bound(batch) if isinstance(batch, int) else definition
        results = list(run(bound, [*sequences, *states, *weights]))
    return tuple(results[: -len(states)]), tuple(state.unsqueeze(0) for state in results[-len(states) :])


@dataclass(frozen=True, kw_only=True)
class _LayerLoop(Loop):
    """The engine takes and gives its states as the layer does, which saves a warm call some operations."""

    mode: str
    sequence_count: int
    from_zeros: bool
    bidirectional: bool

    @cached_property
    def native(self) -> _native.Loop:
        return native_loop(
            self.definition, self.device, from_zeros=self.from_zeros, stacked=True, bidirectional=self.bidirectional
        )

    def gradients(
        self, batch: int, inputs: Sequence[Tensor], cotangents: Mapping[int, Tensor], tape: SavedTape
    ) -> dict[int, Tensor]:
        first, count, directions = self.sequence_count, _count_states(self.mode), 1 + self.bidirectional
        each, found = (len(inputs) - first) // directions, dict[int, Tensor]()
        for direction in range(directions):
            own = range(first + direction * each, first + (direction + 1) * each)
            states, weights = (own[:0], own) if self.from_zeros else (own[:count], own[count:])
            starts = [inputs[index].squeeze(0) for index in states]
            constants = [inputs[index] for index in weights]
            # For each of our inputs, its place in a loop of one direction that is given its states.
            places = {index: index for index in range(first)} | dict(zip(states, range(first, first + count)))
            places |= {index: place for place, index in enumerate(weights, first + count)}
            wanted = {places[index]: index for index in tape.wanted if index in places}
            outputs = cotangents.keys() & range(self.y_count)
            arriving = {output: cotangents[output].chunk(directions, -1)[direction] for output in sorted(outputs)}
            for state in range(self.y_count, self.y_count + count):
                if (result := state + direction * count) in cotangents:
                    arriving[state] = cotangents[result].squeeze(0)
            for place, gradient in gradients(
                replace(self.definition, reverse=direction == 1).bound(batch),
                [*inputs[:first], *(starts or _zeros(self.mode, inputs[0], constants)), *constants],
                wanted,
                arriving,
                # A tape of both directions serves neither alone, so each makes its own.
                None if self.bidirectional else SavedTape(tape.bytes, tuple(wanted)),
            ).items():
                index = wanted[place]
                gradient = gradient.view(inputs[index].shape)
                found[index] = found[index] + gradient if index in found else gradient
        return found


def _record(mode: str, form: Form, batch: int, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Recording:
    """A form that is in reverse stands for both directions."""
    xs, directions = sequences[0], 1 + form.reverse
    weights = [tensor for tensor in tensors[: len(tensors) // directions] if tensor.dim() < 3]
    dtype, count = _checked_type(xs, [*sequences[2:], *tensors]), _count_states(mode)
    y_count = 1 if len(sequences) == 1 else count
    loop = _LayerLoop(
        _definition(mode, len(sequences), False, dtype, weights),
        xs.device,
        y=y_count,
        state=directions * count,
        y_count=y_count,
        mode=mode,
        sequence_count=len(sequences),
        from_zeros=directions * len(weights) == len(tensors),
        bidirectional=form.reverse,
    )
    given, guard = [*sequences, *tensors], Reads()
    guard.expect_equal(0, mode)
    convert = partial(_converted, dtype) if any(x.is_floating_point() and x.dtype != dtype for x in given) else None
    route = Route(guard, list(range(len(given))), defaultdict(bool, {batch: True}), convert)
    return Recording(loop, _converted(dtype, given), route)


_RECORDINGS = Recordings(_record)


def _checked_type(xs: Tensor, tensors: Sequence[Tensor]) -> torch.dtype:
    """The type that the loop computes in."""
    device, dtype = xs.device, result_type(xs.dtype, autocast_type(xs.device))
    if device.type not in ("cpu", "cuda"):
        raise Error(f"expected an input on the cpu or on cuda, but it is on {device}")
    for tensor in tensors:
        if tensor.device != device:
            raise Error(f"the input is on {device}, but a state or a weight is on {tensor.device}")
        if result_type(tensor.dtype, autocast_type(device)) != dtype or not (
            dtype.is_floating_point and dtype in DTYPES
        ):
            raise ValueError(f"expected an input of the weights' and states' type {tensor.dtype}, but got {xs.dtype}")
    if xs.shape[2] != (width := next(tensor.shape[1] for tensor in tensors if tensor.dim() == 2)):
        raise RuntimeError(f"expected an input of width {width}, but got {xs.shape[2]}")
    return dtype


def _converted(dtype: torch.dtype, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [x.to(dtype) if x.is_floating_point() and x.dtype != dtype else x for x in inputs]


def _count_states(mode: str) -> int:
    return 2 if mode == "LSTM" else 1


def _state_widths(mode: str, recurrent: Sequence[int]) -> list[int]:
    """From the shape of the recurrent weight."""
    return [recurrent[1], recurrent[0] // 4][: _count_states(mode)]


def _zeros(mode: str, xs: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    return [xs.new_zeros(xs.shape[1], width) for width in _state_widths(mode, weights[1].shape)]


def _definition(mode: str, sequences: int, reverse: bool, dtype: torch.dtype, weights: Sequence[Tensor]) -> Definition:
    return _written(mode, sequences, reverse, dtype, tuple(tuple(map(int, weight.shape)) for weight in weights))


@lru_cache(maxsize=64)
def _written(
    mode: str, sequences: int, reverse: bool, dtype: torch.dtype, shapes: tuple[tuple[int, ...], ...]
) -> Definition:
    vectors = [[BATCH, width] for width in _state_widths(mode, shapes[1])]
    types = [(dtype, [BATCH, shapes[0][1]]), (torch.bool, [BATCH]), *((dtype, shape) for shape in vectors)]
    slices = [argument("slice", *each) for each in types[:sequences]]
    states = [argument("state", dtype, shape) for shape in vectors]
    weights = [argument("constant", dtype, shape) for shape in shapes]
    ys, following = _step(mode, weights, slices, states)
    return Definition(step_text(Signature([*slices, *states, *weights], ys, following)), reverse=reverse)


def _step(mode: str, weights: Sequence[T], slices: Sequence[T], states: Sequence[T]) -> tuple[list[T], list[T]]:
    following = _next_states(mode, weights, slices[0], states)
    if len(slices) == 1:
        return following[:1], following
    select: Any = torch.where if isinstance(slices[0], Tensor) else where
    live, at_gaps = slices[1].unsqueeze(1), zip_longest(following, slices[2:], fillvalue=0)
    following = [select(live, state, other) for state, other in at_gaps]
    return following, following


def _next_states(mode: str, weights: Sequence[T], x: T, states: Sequence[T]) -> list[T]:
    cell = CELLS[f"{mode.lower()}_cell"]
    if mode != "LSTM":
        return [cell(x, states[0], *weights)]
    # Matrices and biases come in pairs, and then a projection if there is one.
    has_projection = len(weights) % 2
    y, memory = cell(x, states, *weights[: len(weights) - has_projection])
    return [linear(y, weights[-1]) if has_projection else y, memory]
