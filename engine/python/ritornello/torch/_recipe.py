"""Getting a loop's weights from the tensors that a cell sees, without running the cell."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ._guard import Opaque
from ._layout import layout
from ._step import Call, Step
from ._tracer import leaves

# Makes a value again, from the tensors that the cell sees and then those that earlier calls gave.
Maker = Callable[[list[Tensor]], Any]

_PLAIN = type(None) | type(...) | int | float | str | range | torch.dtype | torch.device | torch.memory_format


class Recipe:
    """The calls that a step made outside its loop. Raises `Opaque` unless they lead from `seen` to the weights."""

    def __init__(self, step: Step, seen: Sequence[Tensor], weights: Sequence[Tensor]) -> None:
        if step.unrepeatable:
            raise Opaque(step.unrepeatable)
        known = list(seen)
        places = {id(tensor): index for index, tensor in enumerate(known)}

        def maker(value: object) -> Maker:
            if id(value) in places:
                return itemgetter(places[id(value)])
            # A call takes a placeholder only for its layout.
            if isinstance(value, _PLAIN) or step.is_traced(value):
                return lambda _: value
            return _container(value, maker)

        self._calls = []
        for call in _needed(step.calls, weights):
            results = list(leaves(call.result))
            arguments = maker(call.args), maker(call.kwargs) if call.kwargs else None
            self._calls.append((call.function, *arguments, list(map(layout, results))))
            places.update({id(tensor): index for index, tensor in enumerate(results, len(known))})
            known += results
        self._weights = list(map(maker, weights))

    def weights(self, seen: list[Tensor]) -> list[Tensor] | None:
        """`None` if a call now gives another shape or type. This adds to `seen`."""
        for function, args, kwargs, layouts in self._calls:
            result = function(*args(seen), **kwargs(seen)) if kwargs else function(*args(seen))
            results = [result] if isinstance(result, Tensor) else list(leaves(result))
            if list(map(layout, results)) != layouts:
                return None
            seen += results
        return [weight(seen) for weight in self._weights]


def _needed(calls: Sequence[Call], weights: Sequence[Tensor]) -> list[Call]:
    """Any call but a view may give a shape that the cell's Python looked at, so it stays."""
    kept, read = [], set(map(id, weights))
    for call in reversed(calls):
        if not call.is_in_net or read.intersection(map(id, leaves(call.result))):
            kept.append(call)
            read.update(map(id, leaves([call.args, call.kwargs])))
    return kept[::-1]


def _container(value: object, maker: Callable[[object], Maker]) -> Maker:
    if isinstance(value, tuple | list):
        kind, parts = tuple if isinstance(value, tuple) else list, list(map(maker, value))
        return lambda tensors: kind([part(tensors) for part in parts])
    if isinstance(value, dict):
        named = {name: maker(part) for name, part in value.items()}
        return lambda tensors: {name: part(tensors) for name, part in named.items()}
    if isinstance(value, slice):
        bounds = maker((value.start, value.stop, value.step))
        return lambda tensors: slice(*bounds(tensors))
    raise Opaque(f"it uses a `{type(value).__qualname__}` that cannot be found again")
