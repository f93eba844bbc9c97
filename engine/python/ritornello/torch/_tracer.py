"""Records the PyTorch operations of one step.

Only what depends on the input or the state is recorded. PyTorch itself computes and differentiates the rest, such as a
function of a weight, and the loop gets the result as a weight. Only parts and transposes of weights are left to the net,
where they cost a call nothing.
"""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._native import Error
from ._cells import CELLS
from ._rules import RULES
from ._step import Call, Step, Unsupported

# These read nothing of a tensor that changes from step to step.
_LAYOUT_ONLY = {
    *("shape", "size", "dim", "ndim", "numel", "len", "dtype", "device", "is_cuda", "is_floating_point"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"),
}
_VIEWS = {"getitem", "chunk", "split", "t", "T", "transpose", "permute", "view", "reshape", "squeeze", "unsqueeze"}
_AUGMENTED = {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "idiv": "div"}
_LIBRARIES = Path(torch.__file__).parent, Path(__file__).parent


@contextmanager
def recording(step: Step) -> Iterator[None]:
    tracer = _Tracer(step)
    # Autocast would keep the casts of weights that the tracer makes without a gradient, and use them in earnest.
    kind = step.device.type
    uncached = torch.autocast(kind, cache_enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
    with uncached, tracer, _Watch(tracer):
        yield


class _Tracer(TorchFunctionMode):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step = step
        self.needs_gradients = torch.is_grad_enabled()
        self.is_busy = False
        self.has_drawn = False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        spelling = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name = spelling.strip("_")
        if name in CELLS:
            with self:
                return CELLS[name](*args, **kwargs)
        if func is Tensor.where:
            func, args = torch.where, (args[1], args[0], *args[2:])
        in_place = bool(kwargs.get("inplace")) or name in _AUGMENTED or spelling in (f"{name}_", "__setitem__")
        varies = any(map(self.step.is_traced, leaves([args, kwargs])))
        self.is_busy = True
        try:
            if in_place and (not self.step.is_traced(args[0]) or self.step.shares_memory(args[0])):
                raise Unsupported("in place on a view, or on a tensor that does not come from the input or state")
            if name in _LAYOUT_ONLY or not (varies or func is torch.nn.functional.dropout):
                return self._run_once(name, func, args, kwargs)
            return self._record(_AUGMENTED.get(name, name), func, args, kwargs)
        except Unsupported as reason:
            operation = f"`{name}` {reason}".rstrip()
            raise Error(f"{_users_line()}scan does not support {operation}") from None
        finally:
            self.is_busy = False

    def _run_once(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.has_drawn = False
        result = func(*args, **kwargs)
        if self.has_drawn:
            raise Unsupported("in a cell, since all steps would get the same random numbers; pass them in xs")
        if torch.is_grad_enabled() != self.needs_gradients:
            self.step.unrepeatable = f"it calls `{name}` in another gradient mode"
        elif "out" not in kwargs and all(isinstance(part, Tensor) for part in leaves(result)):
            self.step.calls.append(Call(func, args, kwargs, result, self._derive(name, args, kwargs, result)))
        elif name not in _LAYOUT_ONLY:
            self.step.unrepeatable = f"it calls `{name}`"
        return result

    def _derive(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
        """Leaves a view of a weight to the net, if the net can make it."""
        if name not in _VIEWS or not args or any(isinstance(part, Tensor) for part in leaves([args[1:], kwargs])):
            return False
        step, whole, parts = self.step, args[0], list(leaves(result))
        is_plain = all((t.dtype, t.device) == (step.dtype, step.device) and t.numel() for t in [whole, *parts])
        if not is_plain or result is whole:
            return False
        try:
            step.derive(parts, lambda: list(leaves(self._rule(name, args, kwargs)(result))))
        except Unsupported:
            return False
        return True

    def _rule(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
        """From the result of a call to its blobs."""
        if name not in RULES or (name == "T" and args[0].dim() > 2):
            raise Unsupported
        try:
            inspect.signature(RULES[name]).bind(self.step, None, *args, **kwargs)
        except TypeError as mismatch:
            raise Unsupported(f"with these arguments ({mismatch})") from None
        return lambda result: RULES[name](self.step, result, *args, **kwargs)

    def _record(self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rule = self._rule(name, args, kwargs)
        if self.needs_gradients and not torch.is_grad_enabled():
            raise Unsupported("under no_grad or in a custom autograd.Function; `detach` stops a gradient")
        # The values mean nothing, so they leave no mark on autograd or on the random state.
        with torch.no_grad():
            result = (_dropout_without_drawing if name == "dropout" else func)(*args, **kwargs)
        if name == "dropout" and result is args[0] and not self.step.is_traced(result):
            return result
        for tensor, blob in zip(leaves(result), leaves(rule(result)), strict=True):
            if tensor.dtype not in (*self.step.floats, torch.bool):
                raise Unsupported(f"with a result of {tensor.dtype} in a loop over {self.step.dtype}")
            self.step.bind(tensor, blob)
        return result


class _Watch(TorchDispatchMode):
    """Refuses work that the tracer did not see, whose result it would take for a weight."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Dynamo is off while a cell is recorded, and importing it only to say so takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not self.tracer.is_busy and any(map(self.tracer.step.is_traced, leaves(args))):
            where = "in an extension or a custom autograd.Function"
            raise Error(f"{_users_line()}scan does not support `{func.overloadpacket.__name__}` {where}")
        self.tracer.has_drawn |= torch.Tag.nondeterministic_seeded in func.tags
        with torch._C.DisableTorchFunction():
            return func(*args, **kwargs or {})


def _dropout_without_drawing(input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    result = torch.nn.functional.dropout(input, p, training=False)
    return result.clone() if training and p > 0 and not inplace else result


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for part in value:
            yield from leaves(part)
    elif isinstance(value, dict):
        yield from leaves(list(value.values()))
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def _users_line() -> str:
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(library) for library in _LIBRARIES):
            return f"{frame.filename}:{frame.lineno}: {frame.line}\n"
    return ""
