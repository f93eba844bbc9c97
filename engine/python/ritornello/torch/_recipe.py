"""Getting a loop's inputs from a cell's arguments and the tensors that it sees, without running the cell."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._guard import Opaque
from ._tracers import is_traced

# Makes a value again, from the arguments, the tensors that the cell sees, and then those that earlier calls gave.
Maker = Callable[[list[Tensor]], Any]
# The places of the inputs in that list, or a function of it that gives `None` if a call now has another outcome.
Recipe = list[int] | Callable[[list[Tensor]], list[Tensor] | None]

_PLAIN = type(None) | type(...) | int | float | complex | str | range | torch.dtype | torch.device | torch.memory_format
_DEVICES = "cpu", "cuda"


class Modes(NamedTuple):
    """What a block inside a cell may have switched."""

    has_gradients: bool
    autocast: tuple[torch.dtype | None, ...]

    @staticmethod
    def current() -> "Modes":
        types = (torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None for kind in _DEVICES)
        return Modes(torch.is_grad_enabled(), tuple(types))

    @contextmanager
    def entered(self) -> Iterator[None]:
        with torch.set_grad_enabled(self.has_gradients), ExitStack() as stack:
            for kind, ours, now in zip(_DEVICES, self.autocast, Modes.current().autocast):
                if ours != now:
                    stack.enter_context(torch.autocast(kind, ours, enabled=ours is not None, cache_enabled=False))
            yield


class Hoisted(NamedTuple):
    """An operation whose result is the same at every step, so that PyTorch computes it outside the loop."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    modes: Modes
    result: Any
    # Whether the step can do it too, so that it need be repeated only for another call.
    is_view: bool


@dataclass
class Outside:
    """What a cell did that involves neither its input nor its state."""

    modes: Modes = field(default_factory=Modes.current)
    calls: list[Hoisted] = field(default_factory=list)
    # Tensors that were made from numbers alone, by their identity.
    constants: dict[int, Tensor] = field(default_factory=dict)


class _Repeat(NamedTuple):
    function: Callable[..., Any]
    args: Maker
    kwargs: Maker | None
    outcome: list[object]


def leaves(value: Any) -> Iterator[Any]:
    """Of the arguments or the result of a call."""
    if isinstance(value, list | tuple):
        for part in value:
            yield from leaves(part)
    elif isinstance(value, dict):
        yield from leaves(list(value.values()))
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN | torch.layout)


def recipe_of(outside: Outside, given: Sequence[Tensor], seen: Sequence[Tensor], weights: Sequence[Tensor]) -> Recipe:
    """Repeats a step's calls outside its loop. Raises `Opaque` unless they lead from `seen` to the weights."""
    known = [*given, *seen]
    places = {id(tensor): index for index, tensor in enumerate(seen, len(given))}

    def maker(value: object) -> Maker:
        if id(value) in places:
            return itemgetter(places[id(value)])
        if is_plain(value) or id(value) in outside.constants:
            return lambda _: value
        return _container(value, maker)

    repeats = []
    for call in _needed(outside.calls, weights, for_shapes=True):
        results = list(leaves(call.result))
        if not all(isinstance(result, Tensor) or is_plain(result) for result in results):
            raise Opaque(f"it calls `{call.function.__name__}`")
        function = _repeater(call, outside)
        repeats.append(
            _Repeat(function, maker(call.args), maker(call.kwargs) if call.kwargs else None, _outcome(results))
        )
        places.update(
            {id(result): index for index, result in enumerate(results, len(known)) if isinstance(result, Tensor)}
        )
        known += results
    if not repeats and all(id(weight) in places for weight in weights):
        return [*range(len(given)), *(places[id(weight)] for weight in weights)]
    return partial(_follow, repeats, [*map(itemgetter, range(len(given))), *map(maker, weights)])


def repeated(
    outside: Outside, weights: Sequence[Tensor], originals: dict[int, Tensor], lift: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """The weights, computed anew from the `originals` of the dummies, by their identity, and from lifted constants."""
    # Checkpointing expects the calls that a recipe will make, but a tracer's graph needs no more than the weights do.
    calls = _needed(outside.calls, weights, for_shapes=not is_traced())
    read = set(map(id, leaves([weights, [(call.args, call.kwargs) for call in calls]])))
    known = originals | {key: lift(constant) for key, constant in outside.constants.items() if key in read}

    def maker(value: object) -> Maker:
        is_leaf = not isinstance(value, tuple | list | dict | slice)
        return (lambda _: known.get(id(value), value)) if is_leaf else _container(value, maker)

    for call in calls:
        result = _repeater(call, outside)(*maker(call.args)([]), **maker(call.kwargs)([]))
        known.update((id(old), new) for old, new in zip(leaves(call.result), leaves(result)) if isinstance(old, Tensor))
    return [known.get(id(weight), weight) for weight in weights]


def _repeater(call: Hoisted, outside: Outside) -> Callable[..., Any]:
    return call.function if call.modes == outside.modes else partial(_in_modes, call.modes, call.function)


def _outcome(results: Sequence[Any]) -> list[object]:
    """All that the cell's Python can have learnt from the results of a call."""
    return [(part.shape, part.dtype, part.device) if isinstance(part, Tensor) else part for part in results]


def _in_modes(modes: Modes, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with modes.entered():
        return function(*args, **kwargs)


def _follow(repeats: list[_Repeat], inputs: list[Maker], known: list[Tensor]) -> list[Tensor] | None:
    for function, args, kwargs, outcome in repeats:
        result = function(*args(known), **kwargs(known)) if kwargs else function(*args(known))
        results = [result] if isinstance(result, Tensor) else list(leaves(result))
        if _outcome(results) != outcome:
            return None
        known += results
    return [input(known) for input in inputs]


def _needed(calls: Sequence[Hoisted], weights: Sequence[Tensor], for_shapes: bool) -> list[Hoisted]:
    """Those that make the weights. Any other but a view may give a shape that the cell's Python looked at."""
    kept, read = [], set(map(id, weights))
    for call in reversed(calls):
        made = (id(result) for result in leaves(call.result) if isinstance(result, Tensor))
        if (for_shapes and not call.is_view) or read.intersection(made):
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
