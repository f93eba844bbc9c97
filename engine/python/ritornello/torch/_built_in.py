"""The loops of PyTorch's own layers. Their formulas are known, so they need no tracing.

The tensors of one are states `[1, B, width]`, without which it starts from zeros, and then the weights.
Those of a second direction follow.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._native import Error, Reads, Recordings
from ._call import Form, autocast_type, form_of, result_type
from ._cells import CELLS, T, linear
from ._ir import BATCH, DTYPES, Signature, argument, step_text
from ._loop import Loop
from ._onnx_layers import as_onnx_layer, has_onnx_layer
from ._operator import Definition, SavedTape, gradients, native_loop, run
from ._recordings import Recording, Route
from ._tracers import is_exporting_onnx, needs_each_operation
from ._unrolled import unrolled

Results = tuple[Tensor, tuple[Tensor, ...]]


def run_plain(mode: str, bidirectional: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    """The outputs, and the last states of each direction. A second sequence says which steps are live."""
    form, batch = form_of(None, None, len(sequences) > 1, False, bidirectional), sequences[0].shape[1]
    loop, launch = _RECORDINGS.launch(mode, form, batch, sequences, tensors)
    return loop.finish(batch, launch)


def run_watched(mode: str, bidirectional: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    """As `run_plain`, under a tracer or a transform."""
    if not bidirectional:
        return _run_direction(mode, False, sequences, tensors)
    half = len(tensors) // 2
    ys, last = _run_direction(mode, False, sequences, tensors[:half])
    reverse_ys, reverse_last = _run_direction(mode, True, sequences, tensors[half:])
    return torch.cat((ys, reverse_ys), -1), last + reverse_last


@torch.compiler.allow_in_graph
def _run_direction(mode: str, reverse: bool, sequences: Sequence[Tensor], tensors: Sequence[Tensor]) -> Results:
    dtype = _checked_type(sequences[0], tensors)
    sequences, tensors = _converted(dtype, sequences), _converted(dtype, tensors)
    form = Form(None, _count_states(mode), len(sequences) > 1, False, reverse)
    weights = [x for x in tensors if x.dim() < 3]
    states = [x.squeeze(0) for x in tensors if x.dim() == 3] or _zeros(mode, sequences[0], weights)
    if needs_each_operation():
        ys, last = unrolled(partial(_step, mode, weights), form, sequences, states)
    elif is_exporting_onnx() and not form.live and has_onnx_layer(weights):
        ys, *last = as_onnx_layer(mode, reverse, sequences[0], states, weights)
    else:
        definition, batch = _definition(mode, form, dtype, weights), sequences[0].shape[1]
        ys, *last = run(
            definition.bound(batch) if isinstance(batch, int) else definition, [*sequences, *states, *weights]
        )
    return ys, tuple(state.unsqueeze(0) for state in last)


@dataclass(frozen=True, kw_only=True)
class _LayerLoop(Loop):
    """The engine takes and gives its states as the layer does, which saves a warm call some operations."""

    mode: str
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
        first, count, directions = 1 + self.definition.live, _count_states(self.mode), 1 + self.bidirectional
        each, found = (len(inputs) - first) // directions, dict[int, Tensor]()
        for direction in range(directions):
            own = range(first + direction * each, first + (direction + 1) * each)
            states, weights = (own[:0], own) if self.from_zeros else (own[:count], own[count:])
            starts = [inputs[index].squeeze(0) for index in states]
            constants = [inputs[index] for index in weights]
            # For each of our inputs, its place in a loop of one direction that is given its states.
            places = {0: 0} | dict(zip(states, range(first, first + count)))
            places |= {index: place for place, index in enumerate(weights, first + count)}
            wanted = {places[index]: index for index in tape.wanted if index in places}
            arriving = {0: cotangents[0].chunk(directions, -1)[direction]} if 0 in cotangents else {}
            for state, result in enumerate(range(1 + direction * count, 1 + (direction + 1) * count), 1):
                if result in cotangents:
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
    dtype, from_zeros = _checked_type(xs, tensors), directions * len(weights) == len(tensors)
    definition, states = (
        _definition(mode, form._replace(reverse=False), dtype, weights),
        directions * _count_states(mode),
    )
    loop = _LayerLoop(
        definition, xs.device, None, states, 1, mode=mode, from_zeros=from_zeros, bidirectional=form.reverse
    )
    given, guard = [*sequences, *tensors], Reads()
    guard.expect_equal(0, mode)
    convert = partial(_converted, dtype) if any(tensor.dtype != dtype for tensor in (xs, *tensors)) else None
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


def _definition(mode: str, form: Form, dtype: torch.dtype, weights: Sequence[Tensor]) -> Definition:
    return _written(mode, dtype, tuple(tuple(map(int, weight.shape)) for weight in weights), form.live, form.reverse)


@lru_cache(maxsize=64)
def _written(
    mode: str, dtype: torch.dtype, shapes: tuple[tuple[int, ...], ...], live: bool, reverse: bool
) -> Definition:
    x = argument("slice", dtype, [BATCH, shapes[0][1]])
    states = [argument("state", dtype, [BATCH, width]) for width in _state_widths(mode, shapes[1])]
    weights = [argument("constant", dtype, shape) for shape in shapes]
    y, following = _step(mode, weights, x, states)
    return Definition(step_text(Signature([x, *states, *weights], [y], following)), live=live, reverse=reverse)


def _step(mode: str, weights: Sequence[T], x: T, states: Sequence[T]) -> tuple[T, Any]:
    cell = CELLS[f"{mode.lower()}_cell"]
    if mode != "LSTM":
        y = cell(x, states[0], *weights)
        return y, (y,)
    # Matrices and biases come in pairs, and then a projection if there is one.
    has_projection = len(weights) % 2
    y, memory = cell(x, states, *weights[: len(weights) - has_projection])
    y = linear(y, weights[-1]) if has_projection else y
    return y, (y, memory)
