import copy
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import ritornello.torch
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

KINDS = [("LSTM", {}), ("LSTM", {"proj_size": 2}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
# A dropout of 1 is the only one whose masks are PyTorch's for certain.
OPTIONS = [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False, "batch_first": True}]
OPTIONS += [{"num_layers": 2, "dropout": 1.0}]


def tensors(output, state):
    return [output if isinstance(output, torch.Tensor) else output.data, *(state if type(state) is tuple else [state])]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("form", ["batch", "single", "packed"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("kind", "variant"), KINDS, ids=str)
def test_a_layer_matches_pytorch(kind, variant, options, form, device, assert_same):
    theirs, ours = (getattr(home, kind)(5, 4, **variant, **options).to(device) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    data = torch.randn((3, 5) if form == "single" else (3, 3, 5)).to(device).requires_grad_()

    def x():
        return pack_padded_sequence(data, [2, 3, 1], ours.batch_first, False) if form == "packed" else data

    expected = tensors(*theirs(x()))
    assert_close(tensors(*ours(x())), expected)
    states = [torch.randn_like(state, requires_grad=True) for state in expected[1:]]
    start = tuple(states) if kind == "LSTM" else states[0]
    sources = ([data, *states, *layer.parameters()] for layer in (ours, theirs))
    assert_same(tensors(*ours(x(), start)), tensors(*theirs(x(), start)), *sources)


RAGGED = {
    "even": torch.arange(67) % 9 + 1,
    "one long": torch.tensor([1, 2, 30] + [1, 3] * 15),
    "full": torch.full([16], 4),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("given_states", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("kind", "variant", "lengths"), [(*kind, name) for kind, name in zip(KINDS, RAGGED)], ids=str)
def test_packed_sequences_may_share_rows(kind, variant, lengths, bidirectional, given_states, device, assert_same):
    options = variant | {"bidirectional": bidirectional, "device": device, "dtype": torch.float64}
    theirs, ours = (getattr(home, kind)(5, 4, 2, **options) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    lengths = RAGGED[lengths]
    data = torch.randn(max(lengths), len(lengths), 5, dtype=torch.float64, device=device, requires_grad=True)
    last = tensors(*theirs(pack_padded_sequence(data, lengths, False, False)))[1:]
    states = [torch.randn_like(state, requires_grad=True) for state in last if given_states]
    start = (tuple(states) if kind == "LSTM" else states[0]) if states else None
    results = (tensors(*layer(pack_padded_sequence(data, lengths, False, False), start)) for layer in (ours, theirs))
    assert_same(*results, *([data, *states, *layer.parameters()] for layer in (ours, theirs)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_nan_stays_in_its_own_packed_sequence(kind, device):
    theirs, ours = (getattr(home, kind)(5, 4, 2, bidirectional=True, device=device) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    data = torch.randn(9, 67, 5, device=device)
    data[0, ::4] = torch.nan

    def outcome(layer):
        results = tensors(*layer(pack_padded_sequence(data.requires_grad_(), RAGGED["even"], False, False)))
        return results, torch.autograd.grad(sum(x.square().sum() for x in results), data)

    assert_close(outcome(ours), outcome(theirs), equal_nan=True)


@pytest.mark.parametrize("given_states", [False, True])
def test_a_packed_batch_under_torch_func_and_autocast(given_states, device):
    theirs, ours = (home.LSTM(5, 4, bidirectional=True, device=device) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    packed = pack_padded_sequence(torch.randn(9, 67, 5, device=device), RAGGED["even"], False, False)
    start = tuple(torch.randn(2, 2, 67, 4, device=device)) if given_states else None

    def loss(data, layer):
        return sum(x.sin().sum() for x in tensors(*layer(packed._replace(data=data), start)))

    data = packed.data.clone().requires_grad_()
    assert_close(torch.func.grad(loss)(packed.data, ours), torch.autograd.grad(loss(data, theirs), data)[0])
    with torch.autocast(device, torch.bfloat16):
        rounded = tensors(*ours(packed, start))
    assert {x.dtype for x in rounded} == {torch.bfloat16}
    assert_close(rounded, tensors(*theirs(packed, start)), rtol=0, atol=0.03, check_dtype=False)


def test_the_padding_of_a_ragged_batch_is_not_taped():
    layer, data = ritornello.torch.LSTM(5, 4), torch.randn(64, 64, 5)

    def taped(lengths):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), lambda _: None):
            layer(pack_padded_sequence(data, lengths))
        return sum(sizes)

    assert taped([*range(64, 0, -1)]) < 0.6 * taped([64] * 64)


@pytest.mark.parametrize(("steps", "given_states"), [(24, False), (25, True)])
def test_the_gradient_of_a_large_loop_runs_in_halves(steps, given_states, device, assert_same):
    theirs, ours = (home.LSTM(3, 8, bidirectional=True).to(device, torch.float64) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    # The tape takes a little over 256 MiB.
    sizes = (steps, 15000, 3), *[(2, 15000, 8)] * 2 * given_states
    xs, *states = (torch.randn(size, dtype=torch.float64, device=device, requires_grad=True) for size in sizes)
    results = (tensors(*layer(xs, tuple(states) or None)) for layer in (ours, theirs))
    assert_same(*results, *([xs, *states, *layer.parameters()] for layer in (ours, theirs)))


def test_copies_have_gradients_in_eval_mode(device, assert_same):
    layer = ritornello.torch.GRU(5, 4, 2, dropout=0.5, device=device).eval()
    xs = torch.randn(3, 3, 5, device=device, requires_grad=True)
    for twin in [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]:
        assert_same(twin(xs), layer(xs), [xs])


@pytest.mark.parametrize("used", range(3), ids=["output", "h", "c"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_gradients_arrive_at_one_result_alone(bidirectional, used, device, assert_same):
    theirs, ours = (home.LSTM(5, 4, bidirectional=bidirectional, device=device) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    xs = torch.randn(3, 3, 5, device=device, requires_grad=True)
    results = ([tensors(*layer(xs))[used]] for layer in (ours, theirs))
    assert_same(*results, [xs, *ours.parameters()], [xs, *theirs.parameters()])


@pytest.mark.parametrize("given_states", [False, True])
def test_two_directions_with_one_frozen_have_second_gradients(given_states, assert_same):
    theirs, ours = (home.LSTM(5, 4, bidirectional=True).double() for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    data, h, c = (torch.randn(size).double().requires_grad_() for size in [(3, 3, 5), (2, 3, 4), (2, 3, 4)])

    def gradients(layer):
        layer.weight_hh_l0.requires_grad_(False)
        sources = [data, *[h, c] * given_states, *(x for x in layer.parameters() if x.requires_grad)]
        results = tensors(*layer(pack_padded_sequence(data, [3, 2, 1]), (h, c) if given_states else None))
        return torch.autograd.grad(sum(x.sin().sum() for x in results), sources, create_graph=True), sources

    (found, sources), (expected, their_sources) = gradients(ours), gradients(theirs)
    assert_same(found, expected, sources, their_sources)


def test_two_directions_share_their_output_and_its_gradient_without_a_copy():
    layer, xs, cotangent = ritornello.torch.GRU(5, 4, bidirectional=True), torch.randn(3, 2, 5), torch.randn(3, 2, 8)
    with torch.profiler.profile() as profile:
        layer(xs)[0].backward(cotangent)
    copies = [event for event in profile.events() if event.name in ("aten::cat", "aten::copy_")]
    assert [event.name for event in copies] == ["aten::cat"], "only the last states are joined"


def test_lengths_that_take_turns_see_the_weights_of_their_own_layer(assert_same):
    pairs = [[home.LSTM(6, 40) for home in (ritornello.torch, nn)] for _ in range(2)]
    for steps in (2, 9, 2, 4, 9):
        for ours, theirs in pairs:
            theirs.reset_parameters()
            ours.load_state_dict(theirs.state_dict())
            xs = torch.randn(steps, 3, 6)
            assert_same(tensors(*ours(xs)), tensors(*theirs(xs)), [*ours.parameters()], [*theirs.parameters()])


def test_a_warm_layer_sees_weights_replaced_and_tied(device):
    theirs, ours = (home.GRU(4, 4, device=device) for home in (nn, ritornello.torch))
    xs = torch.randn(3, 3, 4, device=device)
    ours(xs)
    ours.weight_hh_l0 = ours.weight_ih_l0
    theirs.load_state_dict(ours.state_dict())
    assert_close(ours(xs), theirs(xs))


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("directions", [1, 2])
def test_no_steps_leave_states_of_zeros(layers, directions):
    ys, states = ritornello.torch.LSTM(5, 4, layers, bidirectional=directions == 2, proj_size=2)(torch.randn(0, 3, 5))
    shapes = (0, 3, 2 * directions), (layers * directions, 3, 2), (layers * directions, 3, 4)
    assert_close([ys, *states], list(map(torch.zeros, shapes)))


def test_one_step_serves_every_length_and_batch_size(monkeypatch):
    built, loop = [], ritornello._native.Loop
    monkeypatch.setattr(ritornello._native, "Loop", lambda *arguments: built.append(arguments) or loop(*arguments))
    theirs, ours = (home.LSTM(7, 11) for home in (nn, ritornello.torch))
    ours.load_state_dict(theirs.state_dict())
    for steps in range(1, 21):
        for batch in range(1, 11):
            xs = torch.randn(steps, batch, 7)
            assert_close(ours(xs), theirs(xs))
    assert len(built) == 1


def test_layers_of_one_shape_keep_their_own_activations():
    xs = torch.randn(3, 2, 4)
    for nonlinearity in ["tanh", "relu", "tanh"]:
        theirs, ours = (home.RNN(4, 4, nonlinearity=nonlinearity) for home in (nn, ritornello.torch))
        ours.load_state_dict(theirs.state_dict())
        assert_close(ours(xs), theirs(xs))


def test_an_input_that_is_no_tensor_is_refused():
    with pytest.raises(TypeError, match="a tensor or a PackedSequence, but got list"):
        ritornello.torch.GRU(1, 4)([[0.0]])


def test_a_state_of_the_wrong_shape_is_refused():
    with pytest.raises(RuntimeError, match=r"\[1, 3, 4\]"):
        ritornello.torch.GRU(5, 4)(torch.randn(2, 3, 5), torch.randn(2, 3, 4))


def test_an_input_of_the_wrong_width_or_type_is_refused_as_pytorch_does():
    for home in torch.nn, ritornello.torch:
        layer = home.LSTM(5, 4)
        layer(torch.randn(2, 3, 5))
        with pytest.raises(RuntimeError, match="5, (but )?got 6"):
            layer(torch.randn(2, 3, 6))
        with pytest.raises(ValueError, match="torch.float64"):
            layer(torch.randn(2, 3, 5).double())


def test_two_processes_learn_what_one_does_on_the_joined_batch(tmp_path, monkeypatch):
    example = Path(__file__).parents[3] / "examples/distributed.py"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    monkeypatch.setenv("PYTHONPATH", str(Path(ritornello.__file__).parents[1]))
    subprocess.run([*torchrun, example, tmp_path / "weights.pt"], check=True, timeout=300)
    script = runpy.run_path(str(example))
    model = script["new_model"]()
    script["train"](model, rank=0, processes=1)
    assert_close(torch.load(tmp_path / "weights.pt"), model.state_dict())
    assert not model.weight_hh_l0.equal(script["new_model"]().weight_hh_l0)
