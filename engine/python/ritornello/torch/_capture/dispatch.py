"""Turns each ATen operation on traced tensors into values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._native import Error
from .._aten import SCOPE, WITHOUT_META, rule_for
from .._aten.views import strided
from .._ir import DTYPES, ORIGIN, Unsupported, Value, argument, full, iota, pair
from .._ir.notes import detached
from .._private import (
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    TorchDispatchMode,
    decomposition_table,
    memory_id,
    no_dispatch_modes,
    no_function_modes,
    schema_of,
    tree_map,
)
from .._recipe import Outside, leaves
from .dummies import Dummies, NeedsOriginals
from .errors import Branches, origin, refusal
from .substitutes import DECOMPOSITIONS
from .tensors import Tensors

aten = torch.ops.aten
_DEVICE = torch.ops.prim.device.default
_READS_VALUES = {aten._local_scalar_dense.default, aten.is_nonzero.default, aten.equal.default, aten.allclose.default}
_DYNAMIC_SHAPE = "since its shape depends on values; use `torch.where`"
_ASSERTIONS = {aten._assert_async.msg, aten._assert_async.default, aten._assert_tensor_metadata.default}


class Varies(Exception):
    """A call on weights alone turns out to differ from step to step: it draws random numbers, or writes."""


@dataclass
class Weight:
    """A tensor from outside the step."""

    real: Tensor
    value: Value
    # The traced leaf that collects its gradient.
    leaf: Tensor | None = None

    @property
    def is_argument(self) -> bool:
        """Otherwise it is a number or an identity that the cell made, and so a part of the step."""
        return self.value.real.op == "input"


class Dispatch(TorchDispatchMode):
    def __init__(self, fakes: FakeTensorMode, device: torch.device, dummies: Dummies | None) -> None:
        super().__init__()
        self.fakes, self.device, self.tensors, self.outside = fakes, device, Tensors(), Outside()
        self.dummies = dummies
        self.weights: dict[int, Weight] = {}
        # The tensors that the cell made with `torch.eye`. The compiler gains by knowing what they hold.
        self.identities: set[int] = set()
        # The backward pass also runs with gradients off, but there that detaches nothing.
        self.notes_detaching = False
        # While a call runs for real, the memories that it has made.
        self._made: set[int] | None = None
        self._decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Dynamo is off while a cell is recorded, and importing it only to say so takes seconds."""
        return False

    @contextmanager
    def for_real(self) -> Iterator[None]:
        self._made = set()
        try:
            yield
        finally:
            self._made = None

    def is_traced(self, tensor: Tensor) -> bool:
        """Otherwise it is real, or a dummy that stands for a real one."""
        return isinstance(tensor, FakeTensor) and not (self.dummies and self.dummies.owns(tensor))

    def fake(self, value: Value, device: torch.device) -> Tensor:
        """A new tensor with this value."""
        if value.dtype.to_real() not in DTYPES:
            raise refusal(f"tensors of {value.dtype}")
        with no_dispatch_modes(), no_function_modes():
            tensor = FakeTensor(self.fakes, torch.empty(value.shape, dtype=value.dtype, device="meta"), device)
        self.tensors.bind(tensor, value)
        return tensor

    def weight(self, real: Tensor) -> Weight:
        if id(real) not in self.weights:
            # PyTorch lets a number in a tensor on the host meet tensors anywhere.
            is_number = real.is_cpu and real.dim() == 0
            if real.device != self.device and not is_number and id(real) not in self.outside.constants:
                raise Error(f"the cell reads a tensor on {real.device}, but xs is on {self.device}")
            if real.layout != torch.strided:
                raise refusal(f"a tensor of layout {real.layout}")
            if is_number and id(real) in self.outside.constants:
                with self.for_real():
                    value = full(real.item(), real.dtype)
            elif id(real) in self.identities:
                value = iota([real.shape[0], 1]).eq(iota([real.shape[1]])).cast(real.dtype)
            else:
                value = placeholder("constant", real.dtype, real.shape)
            self.weights[id(real)] = Weight(real, value)
        return self.weights[id(real)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        # Most calls are this one.
        if func is _DEVICE and isinstance(args[0], FakeTensor):
            return args[0].fake_device
        kwargs = kwargs or {}
        with no_function_modes():
            if self.dummies and any(isinstance(x, Tensor) and self.dummies.is_foreign(x) for x in leaves(args)):
                raise NeedsOriginals("it passes a weight to an extension or to TorchScript")
            if self._made is not None:
                return self._run(self._made, func, args, kwargs)
            if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
                self.outside.constants[id(args[0])] = args[0]
            args, kwargs = tree_map(self.traced, (args, kwargs))
            if not self._decomposing:
                ORIGIN.set(origin())
            try:
                return self._trace(func, args, kwargs)
            except Unsupported as reason:
                if self._decomposing:
                    raise Unsupported(str(reason) or f"(it needs `{func.overloadpacket.__name__}`)") from None
                raise refusal(f"`{func.overloadpacket.__name__}` {reason}".rstrip()) from None

    def _run(self, made: set[int], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags or not made >= memories(_written(func, args, kwargs)):
            raise Varies
        result = func(*args, **kwargs)
        made |= memories(result) - memories([args, kwargs])
        return result

    def traced(self, leaf: Any) -> Any:
        """A real tensor gets this far if it came by way of an extension, TorchScript or `torch.func`."""
        if not isinstance(leaf, Tensor) or self.is_traced(leaf):
            return leaf
        tensor = self.fake(self.weight(leaf).value, leaf.device)
        if id(leaf) not in self.outside.constants:
            self.tensors.protect(tensor)
        return tensor

    def _trace(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in _READS_VALUES:
            raise refusal("branching on a tensor's value, or taking it into Python; use `torch.where`", Branches)
        if func in _ASSERTIONS:
            return None
        if func.namespace == "prim" or func.overloadpacket.__name__.startswith(("sym_", "is_")):
            return self._meta(func, args, kwargs)
        if func is aten.as_strided.default:
            out = self._meta(func, args, kwargs)
            return self._bound(out, strided(out, self.tensors.memory_of(args[0])))
        if schema_of(func).is_mutable:
            return self._in_place(func, args, kwargs)
        if (rule := rule_for(func)) is None:
            return self._decomposed(func, args, kwargs)
        values, SCOPE.get().subject = self._values(args, kwargs), args and args[0]
        out = self._meta(func, args, kwargs)
        return self._bound(out, rule(out, *values[0], **values[1]))

    def _meta(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with self.fakes:
            if func in WITHOUT_META:
                return args[0].new_empty(torch.broadcast_shapes(*(x.shape for x in args if isinstance(x, Tensor))))
            try:
                return func(*args, **kwargs)
            except DynamicOutputShapeException:
                raise Unsupported(_DYNAMIC_SHAPE) from None

    def _values(self, args: Any, kwargs: dict[str, Any]) -> Any:
        is_detaching = self.notes_detaching and not torch.is_grad_enabled()

        def value(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return detached(self.tensors[leaf]) if is_detaching else self.tensors[leaf]
            # Asking for the number ties the step to this batch size.
            if isinstance(leaf, torch.SymBool):
                return bool(leaf)
            return float(leaf) if isinstance(leaf, torch.SymFloat) else leaf

        return tree_map(value, (args, kwargs))

    def _bound(self, out: Any, values: Any) -> Any:
        for tensor, value in zip(leaves(out), leaves(values), strict=True):
            if tensor is not None:
                self.tensors.bind(tensor, _fitted(value, tensor))
        return out

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Writes the result of the operation that does the same out of place."""
        name, targets = func.overloadpacket.__name__, _written(func, args, kwargs)
        if torch.Tag.inplace_view in func.tags:
            if name not in ("squeeze_", "unsqueeze_", "transpose_", "t_", "detach_"):
                raise Unsupported
            value = self.tensors[self._reentered(getattr(aten, name[:-1]), args, kwargs)]
            return self._bound(self._meta(func, args, kwargs), value)
        outputs = {argument.name for argument in schema_of(func).arguments if argument.is_out}
        is_in_place = name.endswith("_") and len(targets) == 1 and targets[0] is args[0]
        if is_in_place and (rule := rule_for(func)):
            values = self._values(args, kwargs)
            results = [rule(args[0], *values[0], **values[1])]
        elif outputs or (is_in_place and hasattr(aten, name[:-1])):
            rest = {key: value for key, value in kwargs.items() if key not in outputs}
            made = list(leaves(self._reentered(getattr(aten, name.removesuffix("_")), args, rest)))
            if [tensor.shape for tensor in made] != [target.shape for target in targets]:
                raise Unsupported("with a result of another shape than the tensor that it is written to")
            results = [self.tensors[tensor] for tensor in made]
        else:
            return self._decomposed(func, args, kwargs)
        for target, result in zip(targets, results, strict=True):
            self.tensors.write(target, _fitted(result, target))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _reentered(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], key: Any = None) -> Any:
        self._decomposing.append(key)
        try:
            with self:
                return function(*args, **kwargs)
        finally:
            self._decomposing.pop()

    def _decomposed(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags:
            raise Unsupported(_DYNAMIC_SHAPE)
        # PyTorch's own primitives are defined by ATen operations, which may lead back here.
        ways = [DECOMPOSITIONS.get(func), decomposition_table.get(func), getattr(func, "impl_aten", None), func.decompose]
        for way in filter(None, ways) if func not in self._decomposing else ():
            if (result := self._reentered(way, args, kwargs, func)) is not NotImplemented:
                return result
        raise Unsupported


def memories(value: Any) -> set[int]:
    """Those of all its tensors, which are the same for a tensor and its views."""
    tensors = (leaf for leaf in leaves(value) if isinstance(leaf, Tensor) and leaf.layout == torch.strided)
    return {memory_id(tensor) for tensor in tensors}


def placeholder(kind: str, dtype: torch.dtype, shape: Any) -> Value:
    """An argument of the step, or two for a complex one."""
    if dtype.is_complex:
        return pair(argument(kind, dtype.to_real(), shape), argument(kind, dtype.to_real(), shape))
    return argument(kind, dtype, shape)


def _fitted(value: Value, tensor: Tensor) -> Value:
    if tensor.dtype.to_real() not in DTYPES:
        raise Unsupported(f"with a result of {tensor.dtype}")
    return value.cast(tensor.dtype).broadcast(tensor.shape)


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    given = {**dict(zip((argument.name for argument in schema_of(func).arguments), args)), **kwargs}
    names = (
        argument.name for argument in schema_of(func).arguments if argument.alias_info and argument.alias_info.is_write
    )
    return [tensor for name in names for tensor in leaves(given.get(name)) if tensor is not None]
