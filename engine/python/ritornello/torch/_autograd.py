"""A loop that nothing watches, as one node of PyTorch's autograd graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._native import Program
from ._operator.derivatives import SavedTape, chosen, given
from ._private import is_legacy_batched
from ._tracers import is_watched

if TYPE_CHECKING:
    from ._loop import Loop


class Forward(torch.autograd.Function):
    """Ties the results of a run that is already queued to its inputs."""

    @staticmethod
    def forward(
        ctx: Any, source: tuple["Loop", int, Program], run: tuple[Sequence[Tensor], Tensor], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.source, (results, tape) = source, run
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(tape, *inputs)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor | None) -> tuple[Tensor | None, ...]:
        (loop, batch, program), (tape, *inputs) = ctx.source, ctx.saved_tensors
        if torch.is_grad_enabled() or is_watched() or any(x is not None and is_legacy_batched(x) for x in arriving):
            found = loop.gradients(batch, inputs, given(arriving), SavedTape(tape, chosen(ctx.needs_input_grad[2:])))
            return None, None, *map(found.get, range(len(inputs)))
        return None, None, *program.backward(tape, inputs, arriving)
