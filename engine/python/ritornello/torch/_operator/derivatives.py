"""The derivatives and the `vmap` of a loop and of its gradient. Each is one of these two again, so they nest freely.

With `J` for a loop's Jacobian, its gradient is `Jᵀc`. A loop with tangents computes `Jv`, which is forward mode. The
gradient of that loop is that of `c · Jv`, which is the second derivative.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .. import _private
from .definition import Definition
from .kernels import scan_backward, scan_forward
from .rewrites import Members, Some, tangent_loop


class SavedTape(NamedTuple):
    bytes: Tensor
    # The inputs whose gradients it serves.
    wanted: tuple[int, ...]


def results(loop: Definition, inputs: Sequence[Tensor]) -> list[Tensor]:
    wanted = tuple(index for index, x in enumerate(inputs) if x.requires_grad and torch.is_grad_enabled())
    return list(_Forward.apply(loop, wanted, *inputs)[:-1])


def gradients(
    loop: Definition, inputs: Sequence[Tensor], wanted: Iterable[int], cotangents: Some, tape: SavedTape | None = None
) -> dict[int, Tensor]:
    """Those of the `wanted` inputs, given those of some results."""
    if not (cotangents and (wanted := tuple(sorted(wanted)))):
        return {}
    if any(map(_private.is_legacy_batched, cotangents.values())):
        return _under_legacy_vmap(lambda cotangents: gradients(loop, inputs, wanted, cotangents), cotangents)
    loop.ends(loop.batch_of(inputs)).check_gradients(wanted)
    if tape is None or not set(wanted) <= set(tape.wanted):
        tape = SavedTape(_no_tape(inputs), wanted)
    found = _Backward.apply(loop, tape.wanted, tuple(cotangents), tape.bytes, *inputs, *cotangents.values())
    return {index: gradient for index, gradient in zip(tape.wanted, found) if index in wanted}


def _tangents(loop: Definition, inputs: Sequence[Tensor], tangents: Some) -> dict[int, Tensor]:
    """Those of the results, given those of some inputs."""
    if any(map(_private.is_legacy_batched, tangents.values())):
        return _under_legacy_vmap(lambda tangents: _tangents(loop, inputs, tangents), tangents)
    extended = tangent_loop(_bound(loop, inputs), tuple(tangents))
    found = results(extended.loop, extended.arguments(inputs, tangents))
    return {old: found[new] for old, new in extended.result_tangents.items()}


class _Forward(torch.autograd.Function):
    """The results, and then the bytes of a tape."""

    @staticmethod
    def forward(loop: Definition, wanted: tuple[int, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(scan_forward(loop.text, list(inputs), list(wanted)))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        ctx.loop, ctx.wanted, *inputs = arguments
        ctx.outputs = len(outputs)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(outputs[-1], *inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, *inputs = ctx.saved_tensors
        found = gradients(
            ctx.loop, inputs, chosen(ctx.needs_input_grad[2:]), given(cotangents), SavedTape(tape, ctx.wanted)
        )
        return None, None, *map(found.get, range(len(inputs)))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with _private.set_forward_ad_enabled(True):
            found = _tangents(ctx.loop, _primals(ctx.saved_tensors), given(tangents[2:]))
        return tuple(map(found.get, range(ctx.outputs)))

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], loop: Definition, _: object, *inputs: Tensor) -> tuple[Any, ...]:
        members = Members(_bound(loop, inputs, axes[2:]), int(info.batch_size), axes[2:])
        found = results(members.loop, members.inputs(inputs))
        return tuple(zip(*(members.result(*result) for result in enumerate(found)), (_no_tape(inputs), None)))


class _Backward(torch.autograd.Function):
    """The gradients of the `wanted` inputs. The tensors are the inputs, then the `arriving` results' cotangents."""

    @staticmethod
    def forward(
        loop: Definition, wanted: tuple[int, ...], arriving: tuple[int, ...], tape: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        inputs, cotangents = list(tensors[: -len(arriving)]), list(tensors[-len(arriving) :])
        return tuple(scan_backward(loop.text, inputs, list(wanted), tape, cotangents, list(arriving)))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], _: object) -> None:
        ctx.loop, ctx.wanted, ctx.arriving, _, *tensors = arguments
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs, cotangents = _parted(ctx.saved_tensors, ctx.arriving)
        vector = {ctx.wanted[index]: direction for index, direction in given(directions).items()}
        found = _second_derivative(ctx.loop, inputs, cotangents, vector, chosen(ctx.needs_input_grad[4:]))
        return None, None, None, None, *map(found.get, range(len(inputs) + len(cotangents)))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        with _private.set_forward_ad_enabled(True):
            inputs, cotangents = _parted(_primals(ctx.saved_tensors), ctx.arriving)
            found = _gradient_tangents(ctx.loop, inputs, ctx.wanted, cotangents, given(tangents[4:]))
        return tuple(found[index] for index in ctx.wanted)

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[Any], loop: Definition, wanted: Any, arriving: Any, _: Tensor, *tensors: Tensor
    ) -> tuple[Any, ...]:
        (inputs, cotangents), (input_axes, cotangent_axes) = _parted(tensors, arriving), _parted(axes[4:], arriving)
        members = Members(_bound(loop, inputs, input_axes), int(info.batch_size), input_axes, wanted)
        cotangents = {index: members.cotangent(index, x, cotangent_axes[index]) for index, x in cotangents.items()}
        found = gradients(members.loop, members.inputs(inputs), map(members.receiver, wanted), cotangents)
        return tuple(zip(*(members.gradient(index, found[members.receiver(index)]) for index in wanted)))


def _second_derivative(
    loop: Definition, inputs: Sequence[Tensor], cotangents: Some, vector: Some, wanted: Sequence[int]
) -> dict[int, Tensor]:
    """The gradients of `c · Jv`. The inputs are numbered first, and then the cotangents in their order."""
    if not vector:
        return {}
    if any(map(_private.is_legacy_batched, vector.values())):
        return _under_legacy_vmap(lambda vector: _second_derivative(loop, inputs, cotangents, vector, wanted), vector)
    extended = tangent_loop(_bound(loop, inputs), tuple(vector))
    arguments = extended.arguments(inputs, vector)
    places = {index: extended.inputs[index] for index in wanted if index < len(inputs)}
    taped = tuple(places.values())
    *pushed, tape = _Forward.apply(extended.loop, taped, *arguments)
    seeds = {extended.result_tangents[index]: cotangent for index, cotangent in cotangents.items()}
    pulled = gradients(extended.loop, arguments, taped, seeds, SavedTape(tape, taped))
    found = {index: pulled[place] for index, place in places.items()}
    return found | {index: pushed[place] for index, place in enumerate(seeds, len(inputs)) if index in wanted}


def _gradient_tangents(
    loop: Definition, inputs: Sequence[Tensor], wanted: Sequence[int], cotangents: Some, tangents: Some
) -> dict[int, Tensor]:
    """Those of `Jᵀc`, given tangents that are numbered as the gradients of `_second_derivative` are."""
    if any(map(_private.is_legacy_batched, tangents.values())):
        return _under_legacy_vmap(lambda x: _gradient_tangents(loop, inputs, wanted, cotangents, x), tangents)
    of_cotangents = {
        result: tangents[index] for index, result in enumerate(cotangents, len(inputs)) if index in tangents
    }
    found = gradients(loop, inputs, wanted, of_cotangents)
    if not (of_inputs := {index: tangent for index, tangent in tangents.items() if index < len(inputs)}):
        return found
    # With a `detach` or a surrogate, the second derivative is not symmetric. So this transposes it: it is linear in its
    # vector, which may as well be zeros.
    extended = tangent_loop(_bound(loop, inputs), tuple(wanted))
    seeds = {extended.result_tangents[index]: cotangent for index, cotangent in cotangents.items()}
    vector = {extended.inputs[index]: tangent for index, tangent in of_inputs.items()}
    places = [extended.input_tangents[index] for index in wanted]
    pulled = _second_derivative(extended.loop, extended.arguments(inputs, {}), seeds, vector, places)
    return {index: pulled[place] + found[index] if found else pulled[place] for index, place in zip(wanted, places)}


def given(tensors: Iterable[Tensor | None]) -> dict[int, Tensor]:
    return {index: x for index, x in enumerate(tensors) if x is not None and x.is_floating_point()}


def chosen(flags: Iterable[bool]) -> tuple[int, ...]:
    return tuple(index for index, flag in enumerate(flags) if flag)


def _parted(items: Sequence[Any], arriving: Sequence[int]) -> tuple[Sequence[Any], dict[int, Any]]:
    return items[: -len(arriving)], dict(zip(arriving, items[-len(arriving) :]))


def _bound(loop: Definition, inputs: Sequence[Tensor], axes: Sequence[int | None] = ()) -> Definition:
    """For the batch size that each member has, if the inputs have `axes` of members."""
    examples = [
        x if axis is None else x.new_empty(()).expand(x.movedim(axis, 0).shape[1:]) for x, axis in zip(inputs, axes)
    ]
    return loop.bound(loop.batch_of(examples or inputs))


def _primals(tensors: Sequence[Tensor]) -> list[Tensor]:
    """PyTorch turns forward mode off during a `jvp`, which would also hide it from an outer `torch.func.jvp`. With it
    on, the tensors must not bring the tangents of this level."""
    return [unpack_dual(tensor).primal for tensor in tensors]


def _no_tape(inputs: Sequence[Tensor]) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=inputs[0].device)


def _under_legacy_vmap(function: Callable[[Some], dict[int, Tensor]], tensors: Some) -> dict[int, Tensor]:
    """The older `vmap` takes no rules, so the newer stands in for it. PyTorch uses only its first level."""
    axes = {index: 0 if _private.is_legacy_batched(x) else None for index, x in tensors.items()}
    plain = {
        index: x if axes[index] is None else _private.remove_legacy_batch(x, 1, 0, 0) for index, x in tensors.items()
    }
    found = torch.vmap(function, (axes,))(plain)
    return {index: _private.add_legacy_batch(x.contiguous(), 0, 1) for index, x in found.items()}
