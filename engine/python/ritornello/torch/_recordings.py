"""Recording a cell so that it can be remembered, and a warm call runs none of its Python."""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any, NamedTuple

from torch import Tensor

from .._native import Programs, Reads
from ._guard import Opaque, guard_of
from ._loop import Loop
from ._programs import programs_of
from ._recipe import Recipe, recipe_of
from ._record import record
from ._state import parts


class Route(NamedTuple):
    """How a later call gets a loop's inputs."""

    guard: Reads
    recipe: Recipe
    # Absent if the loop takes them in the types that they have.
    convert: Callable[[Sequence[Tensor]], list[Tensor]] | None
    # Whether a launch may be thrown away unnoticed. Random numbers are used up, and a recipe may call anything.
    is_pure: bool


class Recording(NamedTuple):
    """A cell's loop and its inputs, with either a route or what keeps it from having one."""

    loop: Loop
    inputs: list[Tensor]
    route: Route | None = None
    obstacle: str | None = None

    @property
    def programs(self) -> Programs:
        return programs_of(self.loop)


def routed(loop: Loop, tensors: Sequence[Tensor], guard: Reads, recipe: Recipe) -> Recording:
    """The recording of a loop whose sequences, states and weights the recipe finds again."""
    inputs = loop.converted(tensors)
    convert = None if all(map(is_, tensors, inputs)) else loop.converted
    return Recording(loop, inputs, Route(guard, recipe, convert, isinstance(recipe, list) and not loop.is_random))


def record_cell(cell: Any, sequences: dict[str, Tensor], state: Any) -> Recording:
    obstacle = None
    try:
        # Made first, since the cell may change what it sees.
        guard = guard_of(cell)
        seen = guard.repeat(cell)
    except Opaque as reason:
        obstacle = str(reason)
    loop, weights, step = record(cell, sequences, state)
    given = [*sequences.values(), *parts(state)]
    if not obstacle:
        try:
            after = guard.repeat(cell)
            if seen is None or after is None or not all(map(is_, seen, after)):
                raise Opaque("it changes what it sees")
            return routed(loop, given + weights, guard, recipe_of(step, given, seen, weights))
        except Opaque as reason:
            obstacle = str(reason)
    return Recording(loop, loop.converted(given + weights), obstacle=obstacle)
