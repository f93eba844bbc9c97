"""A step that the engine runs as a loop, and the way from its results to those of `scan`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _native
from ._autograd import Forward
from ._operator import Definition, SavedTape, gradients, native_loop, new_seed, run
from ._trees import Structure, unflatten

if TYPE_CHECKING:
    from .._native import Launch


@dataclass(frozen=True)
class Loop:
    """It holds no tensor, and takes any number of steps."""

    definition: Definition
    device: torch.device
    y: Structure
    state: Structure
    y_count: int
    is_random: bool = False
    # Absent if the engine's results are the tensors of `y` and the state as they are.
    restore: Callable[[Sequence[Tensor]], Sequence[Tensor]] | None = None
    # Why the step has no gradient, if it has none.
    obstacle: Exception | None = None

    @cached_property
    def native(self) -> _native.Loop:
        return native_loop(self.definition, self.device, self.is_random)

    def finish(self, batch: int, launch: "Launch") -> tuple[Any, Any]:
        """All `y` and the last state. A GPU is already at work while autograd keeps its books."""
        program, inputs, (results, tape) = launch
        if self.obstacle:
            self._check_gradients(inputs)
        return self._trees(results if tape is None else Forward.apply((self, batch, program), (results, tape), *inputs))

    def run_as_operator(self, batch: int | None, inputs: Sequence[Tensor]) -> tuple[Any, Any]:
        """As a launch and its `finish`, but for all to see. `batch` is absent if the step holds for any."""
        if self.obstacle:
            self._check_gradients(inputs)
        definition = self.definition if batch is None else self.definition.bound(batch)
        return self._trees(run(definition, [*inputs, new_seed(self.device)] if self.is_random else inputs))

    def gradients(
        self, batch: int, inputs: Sequence[Tensor], cotangents: Mapping[int, Tensor], tape: SavedTape
    ) -> dict[int, Tensor]:
        """Those of a launch, in a way that can be differentiated and transformed."""
        return gradients(self.definition.bound(batch), inputs, tape.wanted, cotangents, tape)

    def _check_gradients(self, inputs: Sequence[Tensor]) -> None:
        if self.obstacle and torch.is_grad_enabled() and any(input.requires_grad for input in inputs):
            raise self.obstacle.with_traceback(None)

    def _trees(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        if self.restore:
            tensors = self.restore(tensors)
        return unflatten(self.y, tensors[: self.y_count]), unflatten(self.state, tensors[self.y_count :])
