"""Sorts a cell's calls. PyTorch itself computes and differentiates those on weights alone, and the rest are traced."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from .. import _private
from .._private import is_wrapped, no_function_modes, tree_map
from .._recipe import Hoisted, Modes, is_plain, leaves
from .dispatch import Dispatch, Varies, memories
from .dummies import NeedsOriginals, may_be_differentiated
from .errors import Branches, refusal
from .gradients import Bridge
from .substitutes import SUBSTITUTES

_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
# The guard checks these of every tensor that a cell sees.
_LAYOUT = {"shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda", "is_floating_point"}
_DETACHING = {"detach", "detach_", "data"}


class Functions(TorchFunctionMode):
    def __init__(self, dispatch: Dispatch, is_differentiated: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._is_differentiated = is_differentiated
        self._dispatch, self._outside = dispatch, dispatch.outside
        # By the identity of a real tensor: the call that made it, and the traced tensor that stands for it.
        self._makers: dict[int, Hoisted] = {}
        self._stand_ins: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        args, kwargs = self._with_dummies(args, kwargs or {})
        name = _name(func)
        operands = list(leaves([args, kwargs]))
        if any(map(is_lazy, operands)):
            raise refusal("a lazy module that has never run; call the cell once first")
        if name in _LAYOUT:
            return func(*args, **kwargs)
        if _is_in_custom_function():
            self._expect_no_gradients(operands)
        # What is made empty is written next, so it is no weight.
        if not any(map(self._varies, operands)) and "empty" not in name:
            try:
                return self._run(func, args, kwargs)
            except Varies:
                pass
        elif name in ("numpy", "__array__", "tolist", "__dlpack__", "data_ptr"):
            raise refusal("taking a tensor's values into Python or NumPy; use PyTorch's operations")
        function = SUBSTITUTES.get(name, func)
        try:
            return self._trace(function, args, kwargs)
        except (Branches, TypeError):
            # A tensor may stand where a function takes a number.
            numbers = {
                id(x): x
                for x in operands
                if isinstance(x, Tensor) and not (self._varies(x) or x.dim() or x.requires_grad)
            }
            if not numbers:
                raise
            args, kwargs = _mapped(
                lambda x: self._run(Tensor.item, (x,), {}) if id(x) in numbers else x, (args, kwargs)
            )
            return self._trace(function, args, kwargs)

    def stand_in(self, leaf: Any) -> Any:
        """The traced tensor for a real one."""
        leaf = self._dispatch.dummies.swapped(leaf) if self._dispatch.dummies else leaf
        if not isinstance(leaf, Tensor) or self._is_traced(leaf):
            return leaf
        if id(leaf) not in self._stand_ins:
            with _private.outside_transforms(), no_function_modes():
                if self._is_custom(leaf):
                    with torch.no_grad():
                        values = self._run(Tensor.clone, (leaf,), {})
                    with torch.enable_grad():
                        self._stand_ins[id(leaf)] = Bridge.apply(leaf, self.stand_in(values))
                elif not self._repeat_view(self._makers.get(id(leaf))):
                    self._stand_ins[id(leaf)] = self._new_stand_in(leaf)
        return self._stand_ins[id(leaf)]

    def computed(self) -> list[Tensor]:
        """The real tensors that the cell has used or made, and whose gradients PyTorch can take further."""
        made = [tensor for call in self._outside.calls for tensor in leaves([call.args, call.kwargs, call.result])]
        made += [weight.real for weight in self._dispatch.weights.values()]
        return [tensor for tensor in made if isinstance(tensor, Tensor) and not self._is_custom(tensor)]

    def _is_traced(self, tensor: Tensor) -> bool:
        return self._dispatch.is_traced(tensor) or is_wrapped(tensor)

    def _with_dummies(self, args: Any, kwargs: dict[str, Any]) -> Any:
        dummies = self._dispatch.dummies
        if not (dummies and (originals := list(filter(dummies.is_original, leaves([args, kwargs]))))):
            return args, kwargs
        if _is_in_custom_function() and any(isinstance(x, Tensor) and x.is_floating_point() for x in originals):
            raise NeedsOriginals("it passes a weight to a custom `Function` by another name than `Function.apply`")
        return _mapped(dummies.swapped, (args, kwargs))

    def _expect_no_gradients(self, operands: list[Any]) -> None:
        """A custom `Function` has none for an argument that requires none now, so the capture holds until one does."""
        for x in operands:
            if isinstance(x, Tensor) and not (self._is_traced(x) or id(x) in self._makers or x.requires_grad):
                self._run(may_be_differentiated, (x,), {})

    def _is_custom(self, real: Tensor) -> bool:
        """Whether a custom `Function` in the cell made it. Its backward pass need not be linear, so each step has one."""
        return id(real) in self._makers and isinstance(real.grad_fn, BackwardCFunction)

    def _repeat_view(self, call: Hoisted | None) -> bool:
        """In the step a view of a weight costs nothing, where PyTorch would have to copy it."""
        if not (call and call.is_view):
            return False
        try:
            with call.modes.entered():
                views = self._trace(call.function, call.args, call.kwargs)
        except RuntimeError:
            return False
        self._stand_ins.update(zip(map(id, leaves(call.result)), leaves(views)))
        return True

    def _new_stand_in(self, real: Tensor) -> Tensor:
        weight = self._dispatch.weight(real)
        tensor = self._dispatch.fake(weight.value, real.device)
        if self._is_differentiated(real) and id(real) not in self._outside.constants:
            weight.leaf = tensor.requires_grad_()
            # A leaf could not be written to.
            with torch.enable_grad():
                tensor = tensor.clone()
        maker = self._makers.get(id(real))
        if not maker or maker.is_view:
            self._dispatch.tensors.protect(tensor)
        return tensor

    def _varies(self, leaf: Any) -> bool:
        if not isinstance(leaf, Tensor):
            return isinstance(leaf, _SYMBOLS)
        if self._is_traced(leaf) or self._is_custom(leaf):
            return True
        if (maker := self._makers.get(id(leaf))) and maker.is_view:
            return self._varies(maker.args[0])
        weight, stand_in = self._dispatch.weights.get(id(leaf)), self._stand_ins.get(id(leaf))
        return bool(weight and stand_in is not None and self._dispatch.tensors[stand_in] is not weight.value)

    def _trace(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = _mapped(self.stand_in, (args, kwargs))
        # Autograd also detaches, to save a result. Gradients being off is what sets the cell's own apart.
        with torch.no_grad() if _name(function) in _DETACHING else nullcontext():
            return function(*args, **kwargs)

    def _run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with self._dispatch.for_real():
            result = function(*args, **kwargs)
        operands, results = list(leaves([args, kwargs])), list(leaves(result))
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        made = [part for part in results if isinstance(part, Tensor) and all(part is not tensor for tensor in tensors)]
        is_view = len(tensors) == 1 and bool(args) and args[0] is tensors[0] and 0 < len(made) == len(results)
        is_view = is_view and memories(made) == memories(args[0]) != set()
        call = Hoisted(function, args, kwargs, Modes.current(), result, is_view)
        self._makers.update(dict.fromkeys(map(id, made), call))
        constants = self._outside.constants
        if all(is_plain(operand) or id(operand) in constants for operand in operands) and not any(
            x.requires_grad for x in made
        ):
            constants.update({id(part): part for part in made})
            if function is torch.eye or function is Tensor.to and id(args[0]) in self._dispatch.identities:
                self._dispatch.identities.update(map(id, made))
        else:
            self._outside.calls.append(call)
        return result


def _name(function: Any) -> str:
    """Of a function, or of the property that it gets."""
    return function.__self__.__name__ if function.__name__ == "__get__" else function.__name__


def _is_in_custom_function() -> bool:
    """Forward AD is on throughout a capture, except in there."""
    return not _private.is_forward_ad_enabled()


def _mapped(function: Callable[[Any], Any], arguments: Any) -> Any:
    return tree_map(function, arguments, is_leaf=lambda value: isinstance(value, torch.Size))
