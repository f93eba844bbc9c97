"""Sequences that are transposes of batch-first tensors."""

import pytest
import torch
from loops import flat, python_loop
from ritornello.torch import scan
from torch.testing import assert_close

HEADS, WIDTH = 2, 8


def diagonal(x, state):
    h = x[0].sigmoid() * state[0] + x[1]
    return h, (h,)


def delta_rule(x, state):
    (k, v), (s,) = x, state
    s = s + k[..., None] * (v - torch.einsum("bhk,bhkv->bhv", k, s))[..., None, :]
    return torch.einsum("bhk,bhkv->bhv", k.cos(), s), (s,)


def gathering(x, state):
    h = state[0].gather(-1, state[0].argmax(-1, keepdim=True)) * x[0] + x[1].flatten(1).roll(3, 1).view_as(x[1])
    return h, (h,)


def batch_first(device, steps, *shape):
    return torch.rand(3, steps, *shape, device=device, dtype=torch.float64).div(8).transpose(0, 1).requires_grad_()


def problem(cell, device, steps=5, width=WIDTH):
    state = torch.rand(3, HEADS, width, *[width] * (cell is delta_rule), device=device, dtype=torch.float64)
    return tuple(batch_first(device, steps, HEADS, width) for _ in range(2)), state.requires_grad_()


def looped(cell, xs, state, **options):
    return python_loop(lambda x, state: cell(x.unbind(1), state), torch.stack(xs, 2), state, **options)


def assert_agrees(cell, xs, state, **options):
    results, expected = (flat(run(cell, xs, (state,), **options)) for run in (scan, looped))
    assert_close(results, expected)
    assert results[0].is_contiguous()
    cotangents = [batch_first(state.device, len(xs[0]), *results[0].shape[2:]), torch.rand_like(state)]
    assert_close(*(torch.autograd.grad(ys, [*xs, state], cotangents) for ys in (results, expected)))


@pytest.mark.parametrize("options", [{}, {"reverse": True, "lengths": [2, 0, 1]}])
@pytest.mark.parametrize("cell", [diagonal, delta_rule, gathering])
def test_values_and_gradients_at_several_lengths(cell, options, device):
    for steps in (5, 2):
        assert_agrees(cell, *problem(cell, device, steps), **options)


def test_a_replayed_matrix_state(device):
    assert_agrees(delta_rule, *problem(delta_rule, device, 29 if device == "cpu" else 801, 128))


@pytest.mark.parametrize("cell", [diagonal, delta_rule])
def test_nothing_is_copied(cell):
    xs, state = problem(cell, "cpu")
    cotangent = batch_first("cpu", 5, HEADS, WIDTH)
    scan(cell, xs, (state,))
    with torch.profiler.profile() as profile:
        gradients = torch.autograd.grad(scan(cell, xs, (state,))[0], xs, cotangent)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert cell is delta_rule or [x.stride() for x in gradients] == [x.stride() for x in xs]


def test_a_hook_may_change_the_layout_of_what_is_saved(device):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        assert_agrees(diagonal, *problem(diagonal, device))
