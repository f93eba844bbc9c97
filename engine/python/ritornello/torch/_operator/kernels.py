"""`ritornello::scan_forward` and `ritornello::scan_backward`, which run in the engine and have no derivatives.

A tape's size must follow from symbolic sizes, though the engine chooses a tape for each batch size. So the forward
operator returns an estimate's worth of bytes. In the rare case that those are too few, and for a caller who has no tape
to give, the backward operator runs the loop again.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _native
from .._ir import Size, without_notes
from .._private import assume
from .definition import Definition, read

# A tape's size is extrapolated from its sizes at this batch size and at twice that.
_PROBE = 16


class Options(NamedTuple):
    live: bool
    reset: bool
    reverse: bool
    tf32: bool
    # The loop makes its own first states, which saves its caller a launch.
    from_zeros: bool
    # First and last states have an axis of size 1 before their batch.
    stacked_states: bool
    # The loop also runs in reverse, with states and constants that follow the others. Its outputs lie beside theirs.
    bidirectional: bool


def native_loop(
    loop: Definition,
    device: torch.device,
    draws_seed: bool = False,
    from_zeros: bool = False,
    stacked: bool = False,
    bidirectional: bool = False,
) -> _native.Loop:
    """One object for all loops that compute the same, so that they share their programs."""
    options = Options(loop.live, loop.reset, loop.reverse, _native.allows_tf32(), from_zeros, stacked, bidirectional)
    return _interned(loop.step, device, options, draws_seed)


def new_seed(device: torch.device) -> Tensor:
    """The last input of a loop that draws random numbers. On the device, a CUDA graph draws it anew at each replay."""
    return torch.randint(2**62, (2,), device=device)


@lru_cache(maxsize=64)
def _interned(step: str, device: torch.device, options: Options, draws_seed: bool) -> _native.Loop:
    return _native.Loop(without_notes(step), str(device), options, partial(new_seed, device) if draws_seed else None)


@torch.library.custom_op("ritornello::scan_forward", mutates_args=())
def scan_forward(loop: str, inputs: list[Tensor], wanted: list[int]) -> list[Tensor]:
    """The results, and then a tape for the gradients of the `wanted` inputs."""
    definition = read(loop)
    program, tape = _program(definition, inputs, wanted), _new_tape(definition, inputs, wanted)
    if (program.tape_bytes or 0) > len(tape):
        program = _program(definition, inputs, [])
    return [*program.forward(tape, inputs), tape]


@torch.library.custom_op("ritornello::scan_backward", mutates_args=())
def scan_backward(
    loop: str, inputs: list[Tensor], wanted: list[int], tape: Tensor, cotangents: list[Tensor], arriving: list[int]
) -> list[Tensor]:
    """The gradients of the `wanted` inputs, given the cotangents of the `arriving` results."""
    definition = read(loop)
    program, ends = _program(definition, inputs, wanted), definition.ends(definition.batch_of(inputs))
    shapes, results = ends.result_shapes(len(inputs[0])), ends.step.results
    _check("cotangents", cotangents, [(results[index].dtype, shapes[index]) for index in arriving], tape.device)
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if program.tape_bytes is not None:
        if program.tape_bytes > len(tape):
            tape = inputs[0].new_empty(program.tape_bytes, dtype=torch.uint8)
            program.forward(tape, inputs)
        found = program.backward(tape, inputs, list(map(dict(zip(arriving, cotangents)).get, range(len(results)))))
    return [inputs[index].new_zeros(inputs[index].shape) if (x := found[index]) is None else x for index in wanted]


@scan_forward.register_fake
def _(loop: str, inputs: list[Tensor], wanted: list[int]) -> list[Tensor]:
    return [*empty_results(loop, inputs), _new_tape(read(loop), inputs, wanted)]


@scan_backward.register_fake
def _(loop: str, inputs: list[Tensor], wanted: list[int], *_: object) -> list[Tensor]:
    return [inputs[index].new_empty(inputs[index].shape) for index in wanted]


def empty_results(loop: str, inputs: Sequence[Tensor]) -> list[Tensor]:
    definition = read(loop)
    ends, steps = definition.ends(definition.batch_of(inputs)), inputs[0].shape[0]
    # This tells a tracer which sizes are equal.
    for tensor, shape in zip(inputs, ends.input_shapes(steps), strict=True):
        for given, expected in zip(tensor.shape, shape, strict=True):
            assume(given == expected)
    return [inputs[0].new_empty(shape, dtype=y.dtype) for y, shape in zip(ends.step.results, ends.result_shapes(steps))]


def _program(loop: Definition, inputs: Sequence[Tensor], wanted: Sequence[int]) -> _native.Program:
    batch, steps, device = loop.batch_of(inputs), len(inputs[0]), inputs[0].device
    ends = loop.ends(batch)
    _check("inputs", inputs, list(zip([x.dtype for x in ends.inputs], ends.input_shapes(steps))), device)
    return native_loop(loop, device).program(steps, batch, wanted)


def _check(
    role: str, tensors: Sequence[Tensor], types: list[tuple[torch.dtype, tuple[int, ...]]], device: torch.device
) -> None:
    """The engine takes any memory that is large enough."""
    if (given := [(tensor.dtype, tuple(tensor.shape)) for tensor in tensors]) != types:
        raise _native.Error(f"expected a loop's {role} to be {types}, but got {given}")
    if other := next((tensor.device for tensor in tensors if tensor.device != device), None):
        raise _native.Error(f"expected a loop's {role} on {device}, but one is on {other}")


def _new_tape(loop: Definition, inputs: Sequence[Tensor], wanted: Sequence[int]) -> Tensor:
    size: Size = 0
    if wanted:
        steps, batch = inputs[0].shape[0], loop.batch_of(inputs)
        per_step, fixed = (slope * batch + base for slope, base in _tape_estimate(loop, tuple(wanted)))
        size = per_step * steps + fixed
    # The engine leaves gaps, and an operator's results must follow from its arguments.
    return inputs[0].new_zeros(size, dtype=torch.uint8)


@lru_cache(maxsize=128)
def _tape_estimate(loop: Definition, wanted: tuple[int, ...]) -> list[tuple[int, int]]:
    """The bytes for each step, and the others, each as a slope and a base in the batch size."""
    native = native_loop(loop, torch.device("cpu"))
    if loop.batch is not None:
        return [(0, size) for size in native.tape_bound(loop.batch, wanted)]
    sizes = list(zip(native.tape_bound(_PROBE, wanted), native.tape_bound(2 * _PROBE, wanted)))
    slopes = [max((large - small) // _PROBE, 0) for small, large in sizes]
    return [(slope, max(small - slope * _PROBE, 0)) for slope, (small, _) in zip(slopes, sizes)]
