"""The loops of PyTorch's own layers. Their code is known, so the layouts of their tensors are all the guard they need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from ._cells import CELLS
from ._layout import Layout, layout, step_layout
from ._loop import Loop
from ._record import autocast_type, check_arguments, record

# A layer's mode, the widths of its states, and the weights of one direction.
BuiltIn = tuple[str, tuple[int, ...], list[Tensor]]


def find_built_in(
    cell: BuiltIn, sequences: dict[str, Tensor], states: tuple[Tensor, ...]
) -> tuple[Loop, list[Tensor], None]:
    """As `recall`. States are `[1, B, width]`, and without them the loop starts from zeros."""
    (mode, widths, weights), xs = cell, sequences["x"]
    layouts = step_layout(xs), tuple(map(layout, states)), tuple(map(layout, weights))
    loop, order, needs_conversion = _recorded(mode, widths, "live" in sequences, autocast_type(xs), *layouts)
    inputs = [*sequences.values(), *states, *map(weights.__getitem__, order)]
    return loop, loop.converted(inputs) if needs_conversion else inputs, None


@lru_cache(maxsize=256)
def _recorded(
    mode: str,
    widths: tuple[int, ...],
    has_lengths: bool,
    autocast: torch.dtype | None,
    x: Layout,
    states: tuple[Layout, ...],
    weights: tuple[Layout, ...],
) -> tuple[Loop, list[int], bool]:
    """The loop, the order in which it takes the weights, and whether any input has another type than it takes."""
    (batch, features), dtype, device = x
    (_, input_size), weight_type, _ = weights[0]
    if dtype != weight_type and not autocast:
        raise ValueError(f"expected an input of the weights' type {weight_type}, but got {dtype}")
    if features != input_size:
        raise RuntimeError(f"expected an input of width {input_size}, but got {features}")
    sequences = {"x": _stand_in(((1, batch, features), dtype, device))}
    if has_lengths:
        sequences["live"] = _stand_in(((1, batch, 1), dtype, device))
    start = tuple(_stand_in(state)[0] for state in states or [((1, batch, width), dtype, device) for width in widths])
    parameters = list(map(_stand_in, weights))
    check_arguments(sequences["x"], start)
    loop, read, _ = record(partial(_step, mode, parameters), sequences, start)
    given = [*sequences.values(), *start, *read]
    needs_conversion = not all(map(is_, given, loop.converted(given)))
    order = [list(map(id, parameters)).index(id(weight)) for weight in read]
    return replace(loop if states else loop.from_zeros(), leading=(1,)), order, needs_conversion


def _stand_in(like: Layout) -> Tensor:
    shape, dtype, device = like
    return torch.empty(shape, dtype=dtype, device=device)


def _step(mode: str, weights: Sequence[Tensor], x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, Any]:
    cell = CELLS[f"{mode.lower()}_cell"]
    if mode != "LSTM":
        h = cell(x, state[0], *weights)
        return h, (h,)
    # Matrices and biases come in pairs, and then a projection if there is one.
    has_projection = len(weights) % 2
    h, c = cell(x, state, *weights[: len(weights) - has_projection])
    h = linear(h, weights[-1]) if has_projection else h
    return h, (h, c)
