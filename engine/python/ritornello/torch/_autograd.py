"""A loop as one node of PyTorch's autograd graph."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import starmap
from math import prod
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from .._native import RANDOM_STATE, Error, Halves, Tape
from ._loop import Loop
from ._memory import dense_strides, empty_on, new_bytes
from ._netdef import ENGINE_TYPES

_requires_grad = attrgetter("requires_grad")


class Program:
    """A loop compiled for a number of steps, and for the gradients of some of its inputs."""

    def __init__(self, loop: Loop, steps: int, needs_gradient: tuple[bool, ...]) -> None:
        self._device, self._dtype = loop.device, loop.y.dtype
        self._gpu = loop.device.index if loop.device.type == "cuda" else None
        self._output_shapes = loop.output_shapes(steps)
        self._output_layouts = [(shape, dense_strides(shape), self._dtype) for shape in self._output_shapes]
        self._empty = empty_on(loop.device)
        inputs = [(port.name, port.dtype, [steps, *port.shape]) for port in loop.sequences]
        inputs += [(f"{port.name}_first", port.dtype, port.row) for port in loop.given_states]
        inputs += [(port.name, port.dtype, list(port.shape)) for port in loop.weights]
        inputs += [(RANDOM_STATE, torch.int64, [2])] * loop.is_random
        outputs = [("y_rows", self._dtype, [steps, *loop.y.row[1:]])]
        outputs += [(f"{port.name}_end", port.dtype, port.row) for port in loop.states]
        self._halves = Halves(
            loop.text,
            str(loop.device),
            [(name, ENGINE_TYPES[dtype], shape) for name, dtype, shape in inputs],
            [(name, ENGINE_TYPES[dtype], shape) for name, dtype, shape in outputs],
            wanted=[index for index, is_needed in enumerate(needs_gradient) if is_needed],
            new_bytes=partial(new_bytes, self._empty),
        )
        self._reached = self._halves.reached

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """`y` at every step, and then the last states."""
        outputs: Sequence[Tensor] = list(starmap(self._empty, self._output_layouts))
        tape, parcel = self._halves.forward(self._stream(), inputs, outputs)
        if self._reached:
            # After the launch, so that a GPU works while autograd keeps its books.
            outputs = _Forward.apply((self, tape, parcel, outputs), *inputs)
        return outputs

    def backward(self, tape: Tape, saved: Sequence[Tensor], arriving: Sequence[Tensor | None]) -> list[Tensor | None]:
        # Hooks on saved tensors may have changed their layout.
        parcel, *inputs = [part.contiguous() for part in saved]
        gradients = {index: torch.empty_like(inputs[index]) for index in self._reached}
        self._halves.backward(self._stream(), tape, parcel, inputs, self._dense(arriving), list(gradients.values()))
        return [gradients.get(index) for index in range(len(inputs))]

    def explain(self) -> str:
        return self._halves.explain()

    def _dense(self, arriving: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Outputs that nothing used share one tensor of zeros, where autograd would launch a fill for each."""
        absent = [prod(shape) for shape, part in zip(self._output_shapes, arriving) if part is None]
        zeros = torch.zeros(max(absent), dtype=self._dtype, device=self._device) if absent else None
        return [zeros if part is None else part.contiguous() for part in arriving]

    def _stream(self) -> int:
        # What `torch.cuda.current_stream` wraps, at many times the cost.
        return 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)


@lru_cache(maxsize=64)
def _programs(loop: Loop) -> Callable[[int, tuple[bool, ...]], Program]:
    # On the CPU each program keeps packed copies of the weights, and on a GPU no memory at all.
    return lru_cache(maxsize=8 if loop.device.type == "cpu" else 512)(partial(Program, loop))


def prepare(loop: Loop, steps: int, tensors: Sequence[Tensor]) -> tuple[Program, list[Tensor]]:
    """The program for a loop's sequences, states and weights, and its inputs."""
    inputs = list(map(Tensor.contiguous, tensors))
    needs_gradient = tuple(map(_requires_grad, inputs)) if torch.is_grad_enabled() else ()
    if loop.is_random:
        # Drawn on the device, where a CUDA graph draws anew at each replay.
        inputs.append(torch.randint(2**62, (2,), device=loop.device))
    return _programs(loop)(steps, needs_gradient), inputs


class _Forward(torch.autograd.Function):
    """Ties the outputs of a run that is already queued to its inputs."""

    @staticmethod
    def forward(ctx: Any, run: tuple[Program, Tape, Tensor, Sequence[Tensor]], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.program, ctx.tape, parcel, outputs = run
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(parcel, *inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_Backward.apply(ctx, len(arriving), *arriving, *ctx.saved_tensors)
        return None, *ctx.program.backward(ctx.tape, ctx.saved_tensors, arriving)


class _Backward(torch.autograd.Function):
    """Takes the loop's inputs too, so that every path to a second derivative leads through it."""

    @staticmethod
    def forward(ctx: Any, call: Any, outputs: int, *tensors: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(call.program.backward(call.tape, tensors[outputs:], tensors[:outputs]))

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise Error("scan has no second derivative; write the loop in Python where you need one")
