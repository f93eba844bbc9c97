"""Remembering recorded cells, so that a warm call runs none of a cell's Python."""

from dataclasses import dataclass
from functools import lru_cache
from operator import is_
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from ._guard import Guard, Opaque
from ._layout import layout, step_layout
from ._loop import Loop
from ._recipe import Recipe
from ._record import autocast_type, record
from ._state import parts

# For one kind of cell and one layout of its arguments.
_MOST_VARIANTS = 8


@dataclass(frozen=True)
class _Variant:
    guard: Guard
    recipe: Recipe
    loop: Loop
    needs_conversion: bool


def recall(cell: Any, sequences: dict[str, Tensor], state: Any) -> tuple[Loop, list[Tensor], str | None]:
    """The cell's loop and its inputs, and what keeps the loop from being remembered, if anything does."""
    xs, states = sequences["x"], parts(state)
    kind: Any = cell.__code__ if type(cell) is FunctionType else type(cell)
    variants = _variants(
        kind,
        (step_layout(xs), *sequences),
        (type(state), *map(layout, states)),
        (autocast_type(xs), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
    )
    for variant in variants:
        seen = variant.guard.tensors(cell)
        if seen is not None and (weights := variant.recipe.weights(seen)) is not None:
            inputs = [*sequences.values(), *states, *weights]
            return variant.loop, variant.loop.converted(inputs) if variant.needs_conversion else inputs, None

    obstacle = None
    try:
        # Made first, since the cell may change what it sees.
        guard = Guard(cell)
        seen = guard.tensors(cell)
    except Opaque as reason:
        seen, obstacle = None, str(reason)
    loop, weights, step = record(cell, sequences, state)
    given = [*sequences.values(), *states, *weights]
    inputs = loop.converted(given)
    if not obstacle:
        try:
            after = guard.tensors(cell)
            if seen is None or after is None or not all(map(is_, seen, after)):
                raise Opaque("it changes what it sees")
            variant = _Variant(guard, Recipe(step, seen, weights), loop, not all(map(is_, given, inputs)))
            variants[:] = [variant, *variants[: _MOST_VARIANTS - 1]]
        except Opaque as reason:
            obstacle = str(reason)
    return loop, inputs, obstacle


@lru_cache(maxsize=256)
def _variants(*_: object) -> list[_Variant]:
    """The one list for that key, newest first."""
    return []
