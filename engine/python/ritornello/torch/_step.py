"""A step net, as it is recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._netdef import DATA_TYPES, Operator, number


class Unsupported(Exception):
    """A use of an operation that no step net expresses. The message says what about it."""


@dataclass(frozen=True)
class Blob:
    """A result on the way to that of a PyTorch operation, so one that has no tensor."""

    name: str


Operand = Tensor | Blob | float


@dataclass(frozen=True)
class Call:
    """An operation whose result is the same at every step, so that PyTorch computes it outside the loop."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    # Whether the net does it too, so that it need be repeated only for another call.
    is_in_net: bool


class Step:
    """Operators, and the blob that stands for each tensor."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype = dtype
        self.device = device
        # Under autocast PyTorch mixes these, and the loop takes them all for its own.
        mixes = dtype.itemsize == 2 and torch.is_autocast_enabled(device.type)
        self.floats = {dtype, torch.float16, torch.bfloat16, torch.float32} if mixes else {dtype}
        self.calls: list[Call] = []
        # Why the same calls might not give what the cell's Python would, another time.
        self.unrepeatable: str | None = None
        self.operators: list[Operator] = []
        self.weights: dict[str, Tensor] = {}
        # The operators that read only weights, by their index.
        self.ahead: set[int] = set()
        # Both are keyed by identity, and hold their tensors so that no identity is used twice.
        self._traced: dict[int, tuple[Tensor, Blob]] = {}
        self._captured: dict[int, tuple[Tensor, Blob]] = {}

    def bind(self, tensor: Tensor, blob: Blob) -> None:
        self._traced[id(tensor)] = tensor, blob

    def derive(self, tensors: Sequence[Tensor], emit: Callable[[], Sequence[Blob]]) -> None:
        """Has the net make these tensors before its loop, so that they do not become weights."""
        first = len(self.operators)
        for tensor, blob in zip(tensors, emit(), strict=True):
            self._captured[id(tensor)] = tensor, blob
        self.ahead.update(range(first, len(self.operators)))

    def is_traced(self, value: object) -> bool:
        """Whether a value changes from step to step."""
        return id(value) in self._traced

    def shares_memory(self, tensor: Tensor) -> bool:
        memory = tensor.untyped_storage().data_ptr()
        others = (other for other, _ in self._traced.values() if other is not tensor)
        return any(other.untyped_storage().data_ptr() == memory for other in others)

    def blob(self, value: Operand) -> Blob:
        """The blob of a value. A tensor from outside the step becomes a weight."""
        if isinstance(value, Blob):
            return value
        if not isinstance(value, Tensor):
            constant = Blob(f"constant_{len(self.operators)}")
            self.operators.append(number(constant.name, value, self.dtype))
            return constant
        if self.is_traced(value):
            return self._traced[id(value)][1]
        if id(value) not in self._captured:
            name = f"weight_{len(self.weights)}"
            self.weights[name] = value
            self._captured[id(value)] = value, Blob(name)
        return self._captured[id(value)][1]

    def number(self, value: Operand) -> Blob:
        """As `blob`, with truth values as 0 and 1."""
        if isinstance(value, Tensor) and value.dtype == torch.bool:
            return self.emit("Cast", self.blob(value), to=DATA_TYPES[self.dtype])
        return self.blob(value)

    def emit(self, kind: str, /, *inputs: Operand, **arguments: object) -> Blob:
        return self.emit_many(kind, 1, *inputs, **arguments)[0]

    def emit_many(self, kind: str, count: int, /, *inputs: Operand, **arguments: object) -> list[Blob]:
        names = [self.number(value).name for value in inputs]
        outputs = [f"{kind.lower()}_{len(self.operators)}_{index}" for index in range(count)]
        self.operators.append(Operator(kind, names, outputs, arguments))
        return [Blob(name) for name in outputs]
