"""What a cell may do, and what it may not."""

import random
from collections import namedtuple

import numpy as np
import pytest
import ritornello
import torch
import torch.nn.functional as F
from cells import WIDTH
from loops import flat, inputs, plain_loop, python_loop
from ritornello.torch import GRU, explain, scan
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves

Pair = namedtuple("Pair", "first second")


@pytest.fixture
def assert_as_loop(assert_same):
    def compare(cell, xs, state, *weights):
        got, want = scan(cell, xs, state), plain_loop(cell, xs, state)
        assert_close(got, want, rtol=1e-4, atol=1e-5)
        leaves, spec = tree_flatten(got)
        pairs = [
            both for both in zip(leaves, spec.flatten_up_to(want)) if torch.is_tensor(both[1]) and both[1].requires_grad
        ]
        sources = [x for x in tree_leaves([xs, state, weights]) if torch.is_tensor(x) and x.requires_grad]
        assert_same(*map(list, zip(*pairs)), sources)

    return compare


def test_any_tree_goes_in_and_out_and_its_leaves_keep_their_types(device, assert_as_loop):
    xs, (h, c) = inputs(device)
    table = nn.Embedding(7, WIDTH).to(device)
    tokens = torch.randint(7, (5, 3), device=device)

    def cell(x, state):
        (h, c), count = state["pair"], state["count"]
        h = torch.where(x["mask"], (h + table(x["token"]) * x["value"]).tanh(), c)
        return [Pair(h, h.argmax(1)), None, h > 0], {"count": count + 1, "pair": Pair(h, c * count)}

    sequences = {"value": xs, "token": tokens, "mask": xs > -1}
    state = {"pair": Pair(h, c), "count": torch.tensor(0, device=device, dtype=torch.int32)}
    assert_as_loop(cell, sequences, state, table.weight)


def test_a_wide_state_beside_narrow_inputs(device):
    xs, h = torch.full((1000, 2, 1), 0.5, dtype=torch.bfloat16, device=device), torch.zeros(2, 1, device=device)
    ys, last = scan(lambda x, h: (2 * x, h + x), xs, h)
    assert_close((ys, last), (2 * xs, h + 500), rtol=0, atol=0)
    assert_close(scan(lambda x, h: (None, h + x.float()), xs, h.bfloat16()), (None, h + 500), rtol=0, atol=0)


def test_complex_numbers(device, assert_as_loop):
    xs, (h, c) = inputs(device)
    pole = torch.randn(WIDTH, dtype=torch.cfloat, device=device, requires_grad=True)

    def cell(x, z):
        z = (pole / (1 + pole.abs())) * z + torch.fft.fft(x)
        return (z.real, z.conj()), z

    assert_as_loop(cell, xs, torch.complex(h, c).detach().requires_grad_(), pole)


def matrix_state(x, s):
    s = 0.5 * s + x[:, :, None] * (x - torch.einsum("bk,bkv->bv", x.tanh(), s))[:, None] / 8
    return (x[:, None] @ s)[:, 0], s


def assigning(x, s):
    made = torch.zeros(3, WIDTH, device=x.device)
    made[:, ::2] = x[:, :2]
    row = s[:, 0]
    s[:, :2] *= 0.5
    s.diagonal(dim1=1, dim2=2).add_(made)
    return row + 1, s


def attending(x, s):
    read = F.scaled_dot_product_attention(x[:, None], s, s)
    return read.cumsum(-1).logsumexp(1), torch.cat([s[:, 1:], read + x[:, None]], 1)


def filtering(x, s):
    covariance = s @ s.mT + torch.eye(WIDTH, device=x.device)
    return torch.linalg.solve(covariance, x), torch.linalg.inv(covariance) + x[:, None]


def convolving(x, s):
    s = F.conv2d(s[:, None], x[:2].view(2, 1, 2, 2), padding=1).tanh()
    return F.max_pool2d(s, 2), s[:, 0, 1:, :-1] + s[:, 1, :-1, 1:]


def learning(x, s):
    gradient = torch.func.grad(lambda s: (x[:, None] @ s - x[:, None]).tanh().square().sum())(s)
    with torch.no_grad():
        rate = x.square().mean()
    return gradient, s - 0.1 * rate * gradient


def weighing(x, s):
    return torch.distributions.Normal(s, x.exp()[:, None]).log_prob(s.mT), s.sort(1).values + x.topk(2).values.sum()


@pytest.mark.parametrize("cell", [matrix_state, assigning, attending, filtering, convolving, learning, weighing])
def test_a_cell_with_a_matrix_for_each_row(cell, device, assert_as_loop):
    xs, _ = inputs(device, dtype=torch.float64)
    assert_as_loop(cell, xs, torch.randn(3, WIDTH, WIDTH, dtype=xs.dtype, device=device, requires_grad=True))


def test_one_matrix_may_multiply_a_wide_one_of_each_row(device, assert_same):
    shapes = (3, 2, 17, 20), (2, 17, 20), (17, 17)
    xs, h, mixer = (torch.randn(shape, device=device, requires_grad=True) for shape in shapes)

    def cell(x, h):
        h = (mixer @ h / 8 + x).tanh()
        return h, h

    assert_same(flat(scan(cell, xs, h)), flat(python_loop(cell, xs, h)), [xs, h, mixer])


@pytest.mark.parametrize(
    "settings",
    [{"padding": 1}, {"padding": (2, 0), "dilation": (2, 1)}, {"padding": 3, "stride": (1, 2)}, {"groups": 2}],
    ids=str,
)
@pytest.mark.parametrize("channels", [2, 18])
def test_a_convolution_of_the_state(settings, channels, device):
    # Sums of small whole numbers are exact in any order, so no processor rounds them differently.
    def whole(*shape):
        return torch.randint(-1, 2, shape, device=device).float().requires_grad_()

    def cell(x, h):
        y = F.conv2d(h, filters, bias, **settings).relu()
        return y, x + h - y[..., -1:, -1:]

    filters, bias = whole(channels, channels // settings.get("groups", 1), 3, 3), whole(channels)
    xs, h = whole(3, 2, channels, 9, 12), whole(2, channels, 9, 12)
    outcomes = [run(cell, xs, h) for run in (scan, plain_loop)]
    weights = [whole(*result.shape) for result in outcomes[1]]
    got, want = ([*results, *torch.autograd.grad(results, [xs, h, filters, bias], weights)] for results in outcomes)
    assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("length", [65, 288, 1100])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_long_running_total_keeps_nan_from_earlier_positions(length, axis, device, assert_as_loop):
    def cell(x, state):
        return (x.cumsum(axis), (1 + x / 100).cumprod(axis)), state

    xs = torch.randn(2, 2, 3, length, dtype=torch.float64, device=device).movedim(3, axis + 1)
    assert_as_loop(cell, xs.clone().requires_grad_(), ())
    for place, value in [(20, torch.inf), (40, -torch.inf), (length - 2, torch.nan)]:
        xs.select(axis + 1, place).fill_(value)
    assert_close(scan(cell, xs, ())[0], plain_loop(cell, xs, ())[0], equal_nan=True)


@pytest.mark.parametrize(
    "product",
    [
        lambda x: x.cumprod(-1),
        lambda x: torch.cumprod(x, axis=0),
        lambda x: (x + 1).float().cumprod(dim=1, dtype=torch.float64),
        lambda x: x[:, :0].cumprod(1).sum(1) + x[:, 1:2].cumprod(1).sum(1),
    ],
)
def test_a_running_product_has_a_gradient_at_zeros(product, device, assert_as_loop):
    xs = torch.tensor([[[2, 0, 3, 0.5, 4], [2, 3, 0, 5, 0], [0, 2, 1, 3, 2]]], dtype=torch.float64, device=device)
    assert_as_loop(lambda x, state: (product(x), state), xs.requires_grad_(), ())


@pytest.mark.parametrize(
    "function",
    [lambda x: x.clamp(0, 1), lambda x: torch.maximum(x, x.flip(1)), lambda x: x.amax(1), torch.abs, torch.relu],
)
def test_gradients_at_ties_and_bounds(function, device, assert_as_loop):
    xs = torch.tensor([[[0.0, 1.0, 1.0, 0.0]]], device=device, requires_grad=True)
    assert_as_loop(lambda x, state: (function(x), state), xs, ())


@pytest.mark.parametrize("function", [lambda x: x.norm(dim=-1), lambda x: torch.cdist(x, x + 1)])
def test_a_norm_drops_an_axis_of_one(function, device, assert_as_loop):
    xs = torch.randn(2, 3, 4, 1, device=device, requires_grad=True)
    assert_as_loop(lambda x, state: (function(x), state), xs, ())


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda _, x, scale: x * scale)
    backward = staticmethod(lambda _, gradient: (gradient.clamp(-0.1, 0.1), gradient.sum().tanh()))


clipped = Clipped.apply


def test_a_custom_function_brings_its_backward_pass_to_every_step(device, assert_as_loop):
    xs, (h, _) = inputs(device)
    weight, scale = (torch.randn(shape, device=device, requires_grad=True) for shape in [(WIDTH,), ()])

    def cell(x, h):
        h = clipped(h + x, scale) * clipped(weight, scale.exp()).sin() + weight
        return h, h

    seen = []
    scale.register_hook(lambda gradient: seen.append(gradient.item()))
    assert_as_loop(cell, xs, h, weight, scale)
    assert len(seen) == 2 and "recorded once" in explain(cell, xs, h)
    assert_as_loop(cell, xs, h, weight, scale)


def test_work_that_bypasses_python_keeps_its_gradient(assert_as_loop):
    xs, (h, weight) = inputs()

    def cell(x, h):
        with torch._C.DisableTorchFunction():
            return (x * weight).tanh(), h + x

    assert_as_loop(cell, xs, h, weight)


def test_a_weight_inside_a_transform_of_the_cells_own(assert_as_loop):
    xs, (h, weight) = inputs()
    slope = torch.func.grad(lambda h, x: (h * weight + x).tanh().sum())
    assert_as_loop(lambda x, h: (h, slope(h, x)), xs, h, weight)


def test_a_layer_and_a_scan_inside_a_cell(device, assert_as_loop):
    xs, (h, _) = inputs(device)
    layer = GRU(WIDTH, WIDTH).to(device)

    def cell(x, h):
        return scan(lambda x, h: (x * h, h + x), layer(torch.stack([x, h]), h[None])[0], h)

    assert_as_loop(cell, xs, h, *layer.parameters())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(("batch", "layers"), [(3, 1), (1, 2)])
def test_one_of_pytorchs_layers_may_take_a_single_step(kind, batch, layers, device, assert_as_loop):
    xs, state = inputs(device, batch=batch)
    layer = kind(WIDTH, WIDTH, layers).to(device)

    def cell(x, state):
        h, c = (torch.stack([part] * layers) for part in state)
        y, last = layer(x[None].detach(), (h, c) if kind is nn.LSTM else h)
        return y[0], (y[0], tree_leaves(last)[-1][0])

    with torch.backends.cudnn.flags(enabled=True):
        with_cudnn = scan(lambda x, state: cell(x, state), xs, state)
    assert_close(with_cudnn, plain_loop(cell, xs, state))
    assert_as_loop(cell, xs, state, *layer.parameters())


def test_under_autocast_only_products_are_rounded(device):
    decay, ones = torch.tensor([0.999], device=device), torch.ones(2, 1, device=device)
    with torch.autocast(device, torch.bfloat16):
        ys, last = scan(lambda x, h: (h @ decay[None], decay * h + x), torch.zeros(1000, 2, 1, device=device), ones)
    assert ys.dtype == last.dtype == torch.bfloat16
    assert_close(last, (ones * 0.999**1000).bfloat16())


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("is_stepped", [False, True])
def test_steps_past_the_end_add_no_nan_to_a_gradient(batch, is_stepped, device, assert_same):
    weight = torch.rand(WIDTH, WIDTH, device=device, requires_grad=True)

    def cell(x, h):
        h = ((h * x.log()) @ weight + weight[0] / x).tanh()
        return h, h.sort(1).values if is_stepped else h

    xs, h = (
        torch.rand(5, batch, WIDTH, device=device).add(0.5).requires_grad_(),
        torch.ones(batch, WIDTH, device=device),
    )
    ys, last = scan(cell, xs, h, lengths=[2] * batch)
    assert_same([ys[:2], last], list(plain_loop(cell, xs[:2], h)), [xs, weight])


def test_an_index_out_of_range_names_its_line():
    table, tokens = nn.Embedding(3, WIDTH), torch.tensor([[0], [7]])
    cell = lambda x, state: (table(x), state)
    with pytest.raises(ritornello.Error, match=f"test_capture.py:{cell.__code__.co_firstlineno}: index 7 is out"):
        scan(cell, tokens, ())
    assert_close(scan(cell, tokens, (), lengths=[1])[0][0], table(tokens[0]))


OUTSIDE = torch.zeros(WIDTH)


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (lambda x, h: (x if h.sum() > 0 else h, h), "branching.*torch.where"),
        (lambda x, h: (x[x > 0], h), "`index` .*depends on values"),
        (lambda x, h: (x.nonzero(), h), "`nonzero` since its shape depends on values"),
        (lambda x, h: (torch.tensor(x.detach().numpy()), h), "into Python or NumPy"),
        (lambda x, h: (OUTSIDE.add_(1) * x, h), "`add_` on a tensor from outside.*in the state"),
        (lambda x, h: (torch.linalg.eigvals(x[:1, :1]), h), "`_?linalg_eig"),
        (lambda x, h: (x * random.random(), h), "NumPy's random numbers.*torch.rand"),
        (lambda x, h: (x * np.random.rand(), h), "NumPy's random numbers.*torch.rand"),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_what_cannot_be_compiled_is_named_with_its_line(cell, reason, batch):
    xs, (h, _) = inputs(batch=batch)
    with pytest.raises(ritornello.Error, match=rf"(?s)test_capture.py:{cell.__code__.co_firstlineno}: .*{reason}"):
        scan(cell, xs, h)
    assert not OUTSIDE.any()


class Stateful(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.kept, self.generator = change, 1.0, np.random.default_rng(0)

    def forward(self, x, h):
        self.kept = self.change(self, x)
        return x * self.kept, h


@pytest.mark.parametrize(
    "change",
    [
        lambda self, x: self.kept + 1,
        lambda self, x: self.kept + x,
        lambda self, x: self.kept * torch.full((WIDTH,), 2),
        lambda self, x: torch.from_numpy(self.generator.normal(size=WIDTH)),
    ],
)
def test_state_in_python_is_refused(change):
    xs, (h, _) = inputs()
    with pytest.raises(ritornello.Error, match="scan does not support .* in the state"):
        scan(Stateful(change), xs, h)


def test_a_tensor_that_is_only_kept_is_harmless_until_it_is_used():
    cell, (xs, (h, _)) = Stateful(lambda self, x: 2 * x), inputs()
    for _ in range(2):
        assert_close(scan(cell, xs, h)[0], 2 * xs * xs)
    with pytest.raises(ritornello.Error, match="kept beyond its step"):
        cell.kept.sum()


def test_a_backward_pass_that_cannot_be_compiled_matters_only_if_it_is_needed():
    class Looking(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)
        backward = staticmethod(lambda _, gradient: gradient * gradient.max().item())

    xs, _ = inputs()
    assert_close(scan(lambda x, state: (Looking.apply(x), state), xs.detach(), ())[0], 2 * xs)
    with pytest.raises(ritornello.Error, match="branching"):
        scan(lambda x, state: (Looking.apply(x), state), xs, ())


def test_a_rank_one_recurrence_fuses():
    down, up, (xs, (h, _)) = torch.randn(1, WIDTH), torch.randn(WIDTH, 1), inputs()
    assert "simd" in explain(lambda x, h: (h, ((up @ (down @ h.T)).T + x).tanh()), xs, h)
