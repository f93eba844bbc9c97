import re
from functools import partial
from pathlib import Path

import pytest
import ritornello
import torch
from cells import STEPS, WIDTH, Cell, peephole
from loops import flat, inputs, python_loop
from ritornello.torch import explain, scan
from torch import nn
from torch.testing import assert_close


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("batch", "dtype"), [(3, torch.float32), (1, torch.float64)])
def test_a_cell_fuses_and_matches_a_python_loop(step, batch, dtype, device, assert_same):
    cell, (xs, state) = Cell(step).to(device, dtype), inputs(device, 5, batch, dtype)
    assert_same(flat(scan(cell, xs, state)), flat(python_loop(cell, xs, state)), [xs, *state, *cell.parameters()])
    assert "unfused" not in explain(cell, xs, state)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("resets", [None, torch.arange(15).view(5, 3) % 4 == 1])
@pytest.mark.parametrize("lengths", [None, [5, 0, 3]])
def test_lengths_resets_and_direction(lengths, resets, reverse, device, assert_same):
    cell, (xs, state) = Cell(peephole).to(device), inputs(device)
    if lengths:
        xs = xs.masked_fill((torch.arange(5)[:, None] >= torch.tensor(lengths))[..., None].to(device), torch.nan)
    options = {"lengths": lengths, "resets": resets, "reverse": reverse}
    results, expected = scan(cell, xs, state, **options), python_loop(cell, xs, state, **options)
    assert_same(flat(results), flat(expected), [xs, *state, *cell.parameters()])


def rotating(x, h, angles):
    turned = h.clone()
    turned[:, ::2], turned[:, 1::2] = h[:, ::2] * angles[0] - h[:, 1::2], h[:, 1::2] + h[:, ::2] * angles[1]
    return (turned + x).tanh()


def crossing(x, h, axis):
    return (torch.linalg.cross(h.view(-1, 2, 3), axis[None, None, :3]).flatten(1) + x).tanh()


def interpolating(x, h, table):
    below = (h.detach() * 2).floor().long()
    return (torch.lerp(table[below], table[below + 1], h * 2 - below) + x).tanh()


@pytest.mark.parametrize("update", [rotating, crossing, interpolating])
def test_strides_cross_products_and_small_tables_need_no_lookup(update, device, assert_same):
    xs, h, weights = (torch.rand(shape, device=device, requires_grad=True) for shape in [(5, 3, 6), (3, 6), 5])

    def cell(x, h):
        h = update(x - 0.5, h, weights)
        return h, h

    assert_same(flat(scan(cell, xs, h)), flat(python_loop(cell, xs, h)), [xs, h, weights])
    assert "looks up" not in explain(cell, xs, h)


def test_a_loop_that_cannot_fuse_is_stepped_and_says_why(device, assert_same):
    def cell(x, h):
        h = (x + h[h.argmax(0)].mean(0)).tanh()
        return h, h

    xs, (h, _) = inputs(device, steps=2)
    line = cell.__code__.co_firstlineno + 1
    assert re.search(rf"schedule +stepped\n.*\n +unfused +test_scan.py:{line} ", explain(cell, xs, h))
    result, _ = scan(cell, xs, h)[1], scan(cell, -xs, h)
    assert_same([result], [cell(xs[1], cell(xs[0], h)[1])[1]], [xs, h])


def test_a_matrix_state_is_a_tile_unless_it_meets_wide_weights(device):
    def cell(x, s, weights=None):
        s = (s if weights is None else s @ weights).tanh() + x[:, :, None] * x[:, None]
        return (x[:, None] @ s)[:, 0], s

    # `explain` runs the loop, and an unoptimised build is slow at wide products.
    wide = 32 if device == "cuda" else 2, 512, torch.randn(512, 512, device=device), "stepped"
    for batch, width, weights, schedule in [(32, 64, None, "tile"), (1, 256, None, "tile"), wide]:
        xs, s = torch.randn(8, batch, width, device=device), torch.zeros(batch, width, width, device=device)
        with torch.no_grad():
            assert re.search(f"schedule +{schedule}", explain(partial(cell, weights=weights), xs, s))


def test_forward_calls_keep_their_own_tapes(device, assert_same):
    cell, (xs, state) = Cell(peephole).to(device), inputs(device)
    results, expected = (flat(run(cell, -xs, run(cell, xs, state)[1])) for run in (scan, python_loop))
    first, again = (torch.autograd.grad(results[0].sum(), xs, retain_graph=True) for _ in range(2))
    assert_close(first, again, rtol=0, atol=0)
    assert_same(results, expected, [xs, *state, *cell.parameters()])


def test_updated_weights_are_seen(device):
    cell, (xs, state) = nn.LSTMCell(WIDTH, WIDTH).to(device), inputs(device, steps=1)
    for _ in range(3):
        with torch.inference_mode():
            assert_close(scan(cell, xs, state)[1], cell(xs[0], state))
        cell.weight_hh.data.add_(0.1)


def test_dropout_follows_the_seed_and_its_gradient_has_its_mask(device):
    drop, h = nn.Dropout(0.5), torch.zeros(4, 1, device=device)
    xs = torch.ones(8, 4, 32, device=device, requires_grad=True)

    def run():
        return scan(lambda x, h: (drop(x + h), h), xs, h)[0]

    torch.manual_seed(1)
    first, second = run(), run()
    torch.manual_seed(1)
    assert first.equal(run()) and not first.equal(second) and not first[0].equal(first[1])
    assert first.unique().tolist() == [0, 2]
    assert_close(torch.autograd.grad(first.sum(), xs)[0], first)
    drop.eval()
    assert run().equal(xs)


def test_no_steps():
    xs, state = inputs(steps=0)
    ys, last = scan(Cell(peephole), xs, state)
    assert ys.shape == (0, 3, WIDTH)
    assert_close(last, state)


@pytest.mark.parametrize(("steps", "batch"), [(0, 3), (5, 0)])
def test_nothing_to_run_with_every_option(steps, batch, device):
    cell, xs, h = nn.GRUCell(WIDTH, 4).to(device), torch.ones(steps, batch, WIDTH), torch.randn(batch, 4)
    options = {"lengths": torch.zeros(batch, dtype=torch.long), "resets": torch.ones(steps, batch), "reverse": True}
    results = scan(cell, xs.to(device), h.to(device), **options)
    assert_close(results, (torch.zeros(steps, batch, 4), h), check_device=False)
    assert "nothing to run" in explain(cell, xs.to(device), h.to(device))


@pytest.mark.parametrize(
    "cell",
    [
        lambda x, state: (x, state),
        lambda x, state: (state[0], (state[1], state[0] * 2)),
        lambda x, state: (torch.ones_like(x), (x, x)),
        lambda x, state: (x + state[0], (torch.zeros_like(x), state[1].detach() + x)),
    ],
)
def test_values_that_are_unused_shared_or_constant(cell, device, assert_same):
    xs, state = inputs(device)
    results, expected = (
        torch.cat([y, torch.stack(last)]) for y, last in (scan(cell, xs, state), python_loop(cell, xs, state))
    )
    assert_same([results], [expected], [xs, *state])


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"lengths": [1, 1, 1]}], ids=str)
def test_a_warm_cell_still_refuses_what_is_no_sequence_or_state(options):
    cell, (xs, (h, _)) = nn.GRUCell(WIDTH, WIDTH), inputs()
    scan(cell, xs, h, **options)
    for arguments in [(xs.detach().numpy(), h), (xs, h.detach().numpy()), (xs, (h, 1.0))]:
        with pytest.raises(TypeError, match="to be made of tensors"):
            scan(cell, *arguments, **options)
    for other in [None, xs.sum(), (xs, xs[1:])]:
        with pytest.raises(ValueError, match="xs of tensors"):
            scan(cell, other, h, **options)


def test_mistaken_arguments_say_what_was_expected():
    cell, (xs, (h, _)) = nn.GRUCell(WIDTH, WIDTH), inputs()
    with pytest.raises(ritornello.Error, match="on the cpu or on cuda"):
        scan(cell, xs.to("meta"), h)
    with pytest.raises(ritornello.Error, match="tensors of torch.int16"):
        scan(cell, xs.short(), h)
    with pytest.raises(RuntimeError, match="dtype"):
        scan(cell, xs.half(), h)
    with pytest.raises(ValueError, match=r"\[3, ...\]"):
        scan(cell, xs, h[:2], lengths=[1, 2, 3])
    with pytest.raises(ValueError, match="from 0 to 5"):
        scan(cell, xs, h, lengths=[1, 2, 6])
    with pytest.raises(ValueError, match="return a state"):
        scan(lambda x, h: (x, h[:, :1]), xs, h)
    with pytest.raises(TypeError, match=r"\(y, state\)"):
        scan(lambda x, h: x + h, xs, h)


def test_the_readme_example_trains():
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    names = {}
    exec(re.search("```python\n(.*?)```", readme, re.DOTALL)[1], names)  # noqa: S102
    assert names["qkv"].grad.abs().sum() > 0


@pytest.mark.parametrize("reverse", [False, True])
def test_a_large_matrix_state_is_replayed_and_not_taped(device, reverse, assert_same):
    def cell(x, state):
        (s,) = state
        s = decay * s + torch.einsum("bhk,bhv->bhkv", x, torch.cos(torch.einsum("bhkv,bhk->bhv", s, x)))
        return (s * x[..., None]).sum(-2), (s,)

    # Long enough for three chunks and a rest, which are far larger on a GPU.
    steps, heads = (29, 4) if device == "cpu" else (301, 32)
    shapes = (steps, 2, heads, 64), (2, heads, 64, 64), (heads, 64, 1)
    xs, s, decay = (torch.rand(shape, device=device, dtype=torch.float64).div(8).requires_grad_() for shape in shapes)
    options, saved = {"lengths": torch.tensor([steps - 10, steps]), "reverse": reverse}, []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.nbytes) or x, lambda x: x):
        results = scan(cell, xs, (s,), **options)
    assert sum(saved) < 2 * (xs.nbytes + s.nbytes)
    assert_same(flat(results), flat(python_loop(cell, xs, (s,), **options)), [xs, s, decay])
