"""The batch size as a symbol, so that one capture serves all."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from .._ir import Size
from .._private import ConstantSource, fake_mode


class Batch:
    """`example` is the size that decides the cell's own tests of it. Without one, the size is a plain number.

    `size`, like the sizes of the cell's tensors, may be a symbol of a tracer. Each that becomes a number here ties that
    tracer's graph to the number.
    """

    def __init__(self, size: Size, example: int | None) -> None:
        self.shapes = None if example is None else ShapeEnv()
        self.fakes = fake_mode(self.shapes)
        self._given = int(size) if example is None else size
        self._size: Any = self._given
        if self.shapes is not None and example is not None:
            self._symbol = self.shapes.create_symbol(example, ConstantSource("batch"), DimDynamic.DYNAMIC)
            self._size = self.shapes.create_symintnode(self._symbol, hint=example)

    def shape(self, shape: Sequence[Size]) -> list[Size]:
        """With the symbol for a first axis of the batch's size."""
        if not isinstance(self._given, int):
            return list(map(self.size, shape))
        return [self._size if axis == 0 and size == self._given else int(size) for axis, size in enumerate(shape)]

    def size(self, size: Size) -> Size:
        """The symbol for a tracer's symbol of the batch size, and a number for any other size."""
        is_batch = not isinstance(size, int) and not isinstance(self._given, int) and size == self._given
        return self._size if is_batch else int(size)

    def is_free(self) -> bool:
        """Whether nothing so far has depended on the size."""
        return self.shapes is not None and not self.shapes.guards

    def test(self) -> Callable[[int], bool]:
        """Whether all that happened so far would for another size too. PyTorch treats 0 and 1 apart."""
        if self.shapes is None:
            return self._given.__eq__
        symbol, conditions = self._symbol, [guard.expr for guard in self.shapes.guards]
        return lambda size: size > 1 and all(bool(condition.subs(symbol, size)) for condition in conditions)
