"""Cells that run in chunks, held to the Python loop in float64."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import ritornello
import torch
from loops import python_loop
from ritornello.torch import explain, save, scan
from torch.utils._pytree import tree_leaves, tree_map

KEYS, VALUES = 72, 56


def outer(k, v):
    return k[..., :, None] * v[..., None, :]


def read(q, s):
    return (q[..., :, None] * s).sum(-2)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


def gated_attention(x, s):
    q, k, v, decay, _ = x
    s = decay[..., None] * s + outer(k, v)
    return read(q, s), s


def delta_by_einsum(x, s):
    q, k, v, decay, rate = (part.to(s.dtype) for part in x)
    s = torch.einsum("bhkv,bh->bhkv", s, decay[..., 0])
    k = torch.nn.functional.normalize(k, dim=-1)
    s = s + torch.einsum("bh,bhk,bhv->bhkv", rate, k, v - torch.einsum("bhkv,bhk->bhv", s, k))
    return torch.einsum("bhkv,bhk->bhv", s, q), s


def keys_last(x, s):
    q, k, v, decay, rate = (part.to(s.dtype) for part in x)
    s = (
        s * decay[..., None, :]
        - s @ k[..., None] @ (rate[..., None] * k)[..., None, :]
        + v[..., None] @ q[..., None, :]
    )
    return (s @ q[..., None]).squeeze(-1), s


def transition(x, s):
    q, k, v, decay, rate = (part.to(s.dtype) for part in x)
    erase = torch.eye(KEYS, device=s.device).to(s.dtype) - rate[..., None, None] * outer(k, k)
    s = erase @ torch.diag_embed(decay) @ s + outer(k, v)
    return read(q, s), s


def transition_last(x, s):
    q, k, v, decay, _ = x
    s = s * decay[..., None, :] - s @ (k[..., None] @ q[..., None, :]).to(s.dtype) + outer(v, k)
    return (s * q[..., None, :]).sum(-1), s


def flattened(x, s):
    y, s = gated_attention(x, s.unflatten(-1, (KEYS, VALUES)))
    return y, s.flatten(-2)


def two_writes(x, s):
    q, k, v, decay, rate = x
    for key in k, q * decay:
        s = s + outer(key, rate[..., None] * (v - read(key, s)))
    return read(q, s), s


def own_gradient(x, s):
    q, k, v, _, rate = x
    s = torch.lerp(
        s, outer(k, StraightThrough.apply(v - read(k, s) - read(q, s).detach())), rate[..., None, None].to(s.dtype) / 8
    )
    return read(q, s), s


def with_bonus(x, s):
    q, k, v, decay, _ = (part.to(s.dtype) for part in x)
    new = k[..., None] @ v[..., None, :]
    return (q[..., None, :] @ (decay.flip(-1)[..., None] * new + s)).squeeze(-2), new + decay[..., None] * s


def stabilised(x, state):
    (q, k, v, decay, rate), (s, n, m) = x, state
    forget = m - decay[..., 0]
    m = torch.maximum(forget, rate.to(m.dtype))
    i, f = (rate - m).exp()[..., None], (forget - m).exp()[..., None]
    s, n = f[..., None] * s + outer(i * k, v), f * n + i * k
    return read(q, s) / (1 + (n * q).sum(-1, keepdim=True) ** 2), (s, n, m)


def diagonal(x, h):
    _, k, _, decay, _ = x
    h = decay * h + (1 - decay) * k
    return h.tanh(), h


STATES = {
    keys_last: [(VALUES, KEYS)],
    transition_last: [(VALUES, KEYS)],
    flattened: [(KEYS * VALUES,)],
    stabilised: [(KEYS, VALUES), (KEYS,), ()],
    diagonal: [(KEYS,)],
}


def problem(cell, dtype, steps, batch=3, heads=2, *, device):
    def normal(*shape):
        return torch.randn(*shape, device=device) / KEYS**0.5

    q, k, v = (normal(steps, batch, heads, width) for width in (KEYS, KEYS, VALUES))
    decay = 1 - torch.rand_like(k) / min(steps, 500)
    for extreme in 0, 1, 1e-20:
        decay[torch.rand_like(decay) < 0.3 / steps] = extreme
    xs = tuple(x.to(dtype).requires_grad_() for x in (q, k, v, decay, torch.rand_like(k[..., 0])))
    states = tuple(normal(batch, heads, *shape).requires_grad_() for shape in STATES.get(cell, [(KEYS, VALUES)]))
    return xs, states[0] if len(states) == 1 else states


def assert_explains(text, cell, xs, state):
    """Other GPUs lack the instructions or the shared memory for some of these cells."""
    if xs[0].is_cuda:
        is_hopper = torch.cuda.get_device_capability() == (9, 0) and os.environ.get("RITO_TEST_GPU", "slice") == "slice"
        assert text in explain(cell, xs, state) or not is_hopper
    else:
        assert ("schedule  simd" if cell is diagonal else text) in explain(cell, xs, state)


def worst_error(cell, xs, state, **options):
    exact = tree_map(lambda x: x.detach().double().nan_to_num().requires_grad_(), (xs, state))
    got, want = tree_leaves(scan(cell, xs, state, **options)), tree_leaves(python_loop(cell, *exact, **options))
    weights = [torch.randn_like(result) for result in got]
    got = [*got, *torch.autograd.grad(got, tree_leaves((xs, state)), weights, materialize_grads=True)]
    want = [
        *want,
        *torch.autograd.grad(want, tree_leaves(exact), [x.double() for x in weights], materialize_grads=True),
    ]
    return torch.stack([(a - b).norm() / (b.norm() + 1e-30) for a, b in zip(got, want, strict=True)]).max().item()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1.5e-2)])
@pytest.mark.parametrize(
    "cell",
    [
        gated_attention,
        delta_by_einsum,
        keys_last,
        transition,
        transition_last,
        flattened,
        two_writes,
        own_gradient,
        with_bonus,
        diagonal,
    ],
)
def test_any_spelling_is_chunked(cell, dtype, tolerance, device):
    xs, state = problem(cell, dtype, steps=131, device=device)
    assert_explains("schedule  chunked", cell, xs, state)
    assert worst_error(cell, xs, state) < tolerance


@pytest.mark.parametrize("cell", [delta_by_einsum, stabilised, diagonal])
def test_padding_and_resets_let_nothing_through(cell, device):
    xs, state = problem(cell, torch.float32, steps=150, device=device)
    options = {
        "lengths": torch.tensor([150, 1, 47]),
        "resets": torch.rand(150, 3, device=device) < 0.03,
        "reverse": True,
    }
    for x in xs:
        x.detach()[47:, 1:] = torch.nan
    assert_explains("schedule  chunked", cell, xs, state)
    assert worst_error(cell, xs, state, **options) < 1e-5


@pytest.mark.parametrize("cell", [gated_attention, delta_by_einsum, keys_last])
def test_on_a_cpu_a_nan_reaches_neither_earlier_steps_nor_the_next_episode(cell):
    xs, state = problem(cell, torch.float32, steps=40, device="cpu")
    resets = torch.zeros(40, 3, dtype=torch.bool)
    resets[[10, 20]] = True

    def other_episodes():
        ys = scan(cell, xs, state, resets=resets)[0]
        gradients = torch.autograd.grad(ys, xs, torch.ones_like(ys), materialize_grads=True)
        return [ys[:15], ys[20:], *(gradient[part] for gradient in gradients for part in (slice(10), slice(20, 40)))]

    clean = other_episodes()
    xs[1].detach()[15] = torch.nan
    torch.testing.assert_close(other_episodes(), clean)


@pytest.mark.parametrize("cell", [transition, transition_last])
def test_padding_stays_out_of_a_transition(cell, device):
    xs, state = problem(cell, torch.float32, steps=5, device=device)
    for x in xs:
        x.detach()[2:, 1:] = torch.nan
    assert worst_error(cell, xs, state, lengths=torch.tensor([5, 1, 2])) < 1e-5


def test_an_identity_that_the_cell_makes_is_no_weight_and_may_be_written_to(tmp_path):
    def written(x, s):
        mixer = torch.eye(KEYS).to(s.dtype)
        mixer[0] += x[0].new_ones(KEYS)
        return transition(x, (mixer / 2) @ s)

    xs, state = problem(written, torch.float32, steps=2, device="cpu")
    save(written, xs, state, tmp_path / "net.pbtxt", tmp_path / "init.pbtxt")
    assert "input constant" not in (tmp_path / "net.pbtxt").read_text()
    assert worst_error(written, xs, state) < 1e-5


@pytest.mark.parametrize("steps", [1, 2, 2100])
def test_one_sequence_may_have_any_length(steps, device):
    xs, state = problem(gated_attention, torch.float32, steps, batch=1, device=device)
    assert worst_error(gated_attention, xs, state) < 1e-5


def test_explain_says_what_prevents_chunks(device):
    def bent(x, s):
        y, s = gated_attention(x, s)
        return y, s.tanh()

    reason = f"test_chunks.py:{bent.__code__.co_firstlineno + 2} applies a function that is not linear"
    assert_explains(reason, bent, *problem(bent, torch.float32, steps=40, batch=16, device=device))


def test_a_second_matrix_of_another_shape_prevents_chunks(device):
    def twins(x, states):
        (y, first), (z, second) = gated_attention(x, states[0]), keys_last(x, states[1])
        return y + z, (first, second)

    xs, state = problem(gated_attention, torch.float32, steps=4, device=device)
    assert_explains("a second matrix state", twins, xs, (state, state.mT.contiguous()))


def test_the_language_model_learns_a_text_and_goes_on_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(ritornello.__file__).parents[1]))

    def example(*arguments):
        script = Path(__file__).parents[3] / "examples" / "language_model.py"
        return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, check=True).stdout

    (tmp_path / "text").write_text("abcdefg " * 20)
    example("train", tmp_path, tmp_path / "text", "--updates=8", "--batch=2", "--length=8")
    assert example("generate", tmp_path, "abc", "--count=8", "--temperature=0") == "abcdefg abc\n"
