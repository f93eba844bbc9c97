"""Runs a cell and its backward pass on traced tensors."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from contextvars import copy_context
from itertools import chain
from threading import RLock
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._native import Error
from .._aten import SCOPE, Scope
from .._call import Form, autocast_type, result_type, step
from .._ir import Signature, Size, Value, full, step_text
from .._ir.notes import undefined
from .._private import (
    are_transforms_active,
    original_view_tracking,
    python_dispatcher,
    set_forward_ad_enabled,
    without_onednn,
    without_saved_tensor_hooks,
    without_tracers,
)
from .._tracers import CAPTURING, is_watched
from .._trees import flatten, unflatten
from .batch import Batch
from .boundary import Capture, Purpose
from .dispatch import Dispatch, placeholder
from .dummies import Dummies
from .functions import Functions
from .gradients import Backward, parts_of, trace_backward
from .purity import without_foreign_draws

# A capture changes settings that all threads share.
_ONE_AT_A_TIME = RLock()


class _Widens(Exception):
    """The next states do not fit the types that the states have. It holds types that they would."""


def capture(
    cell: Any, form: Form, batch: Size, xs: Sequence[Tensor], states: Sequence[Tensor], purpose: Purpose
) -> Capture:
    """The most general step that the purpose needs and the cell allows."""
    device = xs[0].device
    if device.type not in ("cpu", "cuda"):
        raise Error(f"expected xs on the cpu or on cuda, but it is on {device}")
    for role, tensors in [("a sequence", xs), ("the state", states)]:
        if other := next((tensor.device for tensor in tensors if tensor.device != device), None):
            raise Error(f"{role} is on {other}, but xs is on {device}")

    has_dummies, is_transformed = is_watched(), are_transforms_active()

    def attempt(example: int | None, is_general: bool) -> Capture:
        types = [state.dtype for state in states]
        while True:
            try:
                size = Batch(batch, example)
                dummies = Dummies(size, is_transformed, is_general) if has_dummies else None
                tracing = _Tracing(size, device, is_general, dummies)
                return copy_context().run(tracing.run, cell, form, xs, states, types)
            except _Widens as wider:
                types = wider.args[0]

    *ambitious, last = _attempts(batch, purpose)
    with _ONE_AT_A_TIME, without_saved_tensor_hooks(), _apart() if has_dummies else nullcontext():
        for example, is_general in ambitious:
            try:
                captured = attempt(example, is_general)
            except Exception as error:
                # If the fault is the cell's own, it comes again in the last attempt.
                if isinstance(error, Error):
                    raise
            else:
                holds = captured.is_for_any_batch or example is None or purpose is Purpose.LATER_CALLS
                if holds and not captured.obstacle:
                    return captured
        return attempt(*last)


@contextmanager
def _apart() -> Iterator[None]:
    """From a tracer or a transform. Whatever autograd does now, those may come to need the step's gradients."""
    with without_tracers(), torch.inference_mode(False), torch.enable_grad():
        yield


def _attempts(batch: Size, purpose: Purpose) -> list[tuple[int | None, bool]]:
    """An example of the batch size if that is to be a symbol, and whether all inputs get a gradient.

    Some code takes no symbol for a size, and some arguments of operations take no gradient.
    """
    if purpose is Purpose.ONE_CALL:
        return [(None, False)]
    if isinstance(batch, int):
        is_symbol = purpose is Purpose.SAVE or (purpose is Purpose.LATER_CALLS and batch > 1)
        example = max(batch, 2) if is_symbol else None
    else:
        example = 2
    return [*([(example, True), (example, False)] if example else []), (None, True), (None, False)]


class _Tracing:
    """Unless it `is_general`, only the states and what requires a gradient now get one."""

    def __init__(self, batch: Batch, device: torch.device, is_general: bool, dummies: Dummies | None) -> None:
        self._is_general, self._dummies = is_general, dummies
        self._batch, self._device, self._scope = batch, device, Scope()
        self._has_gradients, self._autocast = torch.is_grad_enabled(), autocast_type(device)
        self._dispatch = Dispatch(batch.fakes, device, dummies)
        self._functions = Functions(self._dispatch, self._is_differentiated)
        # The step's slices and states, with the tensor that collects the gradient of each.
        self._leaves: dict[Value, Tensor] = {}

    def run(
        self, cell: Any, form: Form, xs: Sequence[Tensor], states: Sequence[Tensor], types: list[torch.dtype]
    ) -> Capture:
        SCOPE.set(self._scope)
        CAPTURING.set(True)
        with self._modes():
            x = [
                self._argument("slice", x.dtype, x.shape[1:], bool(self._dummies) or self._is_differentiated(x))
                for x in xs
            ]
            state = [
                self._argument("state", dtype, first.shape, self._has_gradients) for first, dtype in zip(states, types)
            ]
            self._dispatch.notes_detaching = self._has_gradients
            with (
                without_foreign_draws(cell),
                self._dummies.in_use() if self._dummies else nullcontext(),
                self._functions,
            ):
                y, following = step(cell, unflatten(form.xs, x), unflatten(form.state, state))
            self._dispatch.notes_detaching = False
            if (wider := [torch.promote_types(old, new.dtype) for old, new in zip(types, following)]) != types:
                raise _Widens(wider)
            outputs, structure = flatten(y, "y")
            y_types, last_types = (
                [result_type(tensor.dtype, self._autocast) for tensor in tensors] for tensors in (outputs, following)
            )
            results = list(map(Tensor.to, map(self._functions.stand_in, [*outputs, *following]), y_types + types))
            values = [self._dispatch.tensors[result] for result in results]
            # The backward pass checks the same indices again.
            requirements = list(self._scope.requirements)
            forward = Signature(
                [], parts_of(*values[: len(outputs)]), parts_of(*values[len(outputs) :]), None, requirements
            )
            backward = self._backward(results)
        text, weights = self._text(forward, backward)
        return Capture(
            text=text,
            device=self._device,
            weights=weights,
            outside=self._dispatch.outside,
            dummies=self._dummies.pairs() if self._dummies else None,
            y=structure,
            y_types=y_types,
            state_types=types,
            last_types=last_types,
            is_random=self._scope.draws > 0,
            obstacle=backward.obstacle,
            is_general=self._is_general or not self._has_gradients,
            is_for_any_batch=self._batch.is_free(),
            holds_for=self._batch.test(),
        )

    @contextmanager
    def _modes(self) -> Iterator[None]:
        is_autocast = self._autocast is not None
        with (
            closing(self._dispatch.tensors),
            torch.inference_mode(False),
            torch.set_grad_enabled(self._has_gradients),
            # Autocast would keep the casts of weights, which here may be traced ones.
            torch.autocast(self._device.type, self._autocast, is_autocast, cache_enabled=False),
            # Validation branches on values, and the other kinds of attention are single kernels.
            patch.object(Distribution, "_validate_args", False),
            sdpa_kernel(SDPBackend.MATH),
            without_onednn(),
            # The backward pass stays on this thread, and takes views as the cell did rather than by strides.
            torch.autograd.set_multithreading_enabled(False),
            original_view_tracking(True),
            set_forward_ad_enabled(True),
            python_dispatcher(),
            self._dispatch,
        ):
            yield

    def _argument(self, kind: str, dtype: torch.dtype, shape: Sequence[int], is_differentiated: bool) -> Tensor:
        value = placeholder(kind, dtype, self._batch.shape(shape))
        leaf = self._leaves[value] = self._dispatch.fake(value, self._device)
        # The cell may work in place, which it could not on a leaf.
        return leaf.requires_grad_(is_differentiated and _is_continuous(leaf)).clone()

    def _is_differentiated(self, real: Tensor) -> bool:
        return self._has_gradients and _is_continuous(real) and (self._is_general or real.requires_grad)

    def _backward(self, results: Sequence[Tensor]) -> Backward:
        if not self._has_gradients:
            return Backward()
        try:
            return trace_backward(self._dispatch, results, self._leaves, self._functions.computed())
        except RuntimeError as error:
            # It may be that no call needs a gradient.
            if not self._dummies:
                return Backward(obstacle=error)
            # Nothing may derive the gradients of a graph that outlives this call.
            cotangents = [placeholder("cotangent", result.dtype, result.shape) for result in results]
            return Backward(cotangents, {}, obstacle=error)

    def _text(self, forward: Signature, backward: Backward) -> tuple[str, list[Tensor]]:
        """The step, and the weights that it has any use for."""
        gradients = backward.gradients or {}
        used = {*forward._replace(gradients=parts_of(*gradients, *gradients.values())).nodes()}
        weights = [x for x in self._dispatch.weights.values() if x.is_argument and used & {*parts_of(x.value)}]
        inputs = [*self._leaves, *(weight.value for weight in weights), *[self._scope.seed] * (self._scope.draws > 0)]
        whole = forward._replace(arguments=parts_of(*inputs, self._scope.time, *backward.cotangents))
        if backward.gradients is not None:
            known = {x: gradients.get(x, full(0, x.dtype, x.shape)) for x in backward.differentiated}
            parts = [parts_of(known[x]) if x in known else map(undefined, parts_of(x)) for x in inputs]
            whole = whole._replace(gradients=list(chain(*parts)))
        return step_text(whole), [weight.real for weight in weights]


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex
