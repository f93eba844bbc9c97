"""Streams, memory and graphs."""

import pytest
import ritornello
import torch
from cells import WIDTH, Cell, peephole
from loops import inputs
from ritornello.torch import LSTM, scan
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

pytestmark = pytest.mark.cuda

# Most of a second, in cycles of the GPU's clock.
LONG = 2**30


def train(layer, xs):
    ys, _ = layer(xs)
    return [ys.detach(), *torch.autograd.grad(ys.square().sum(), [*layer.parameters()])]


def captured(work):
    """A graph of the work, and its results."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        results = work()
    # PyTorch readies its generator on that stream, which would race with a replay on this one.
    torch.cuda.current_stream().wait_stream(stream)
    return graph, results


def test_work_is_ordered_on_the_current_stream():
    layer, xs = LSTM(WIDTH, WIDTH).cuda(), inputs("cuda")[0].detach().contiguous()
    expected = train(layer, xs)
    for _ in range(3):
        late = torch.zeros_like(xs)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(LONG // 16)
            assert_close(train(layer, late.copy_(xs)), expected)


def test_a_warm_call_does_not_wait_for_the_gpu():
    layer, cell = LSTM(WIDTH, WIDTH, 2, dropout=0.5).cuda(), Cell(peephole).cuda()
    xs, state = inputs("cuda")
    lengths = torch.tensor([5, 3, 2], device="cuda")

    def work():
        train(layer, xs)
        layer(pack_padded_sequence(xs, [5, 3, 2]))
        torch.autograd.grad(scan(cell, xs, state, lengths=lengths)[0].sum(), xs)

    work()
    slept = torch.cuda.Event()
    torch.cuda._sleep(2 * LONG)
    slept.record()
    for _ in range(3):
        work()
    assert not slept.query()


def test_memory_comes_from_pytorch_and_goes_back():
    layer, xs = LSTM(24, 64).cuda().half(), torch.randn(40, 10, 24, device="cuda").half()
    train(layer, xs)
    before = torch.cuda.memory_allocated()
    ys = layer(xs)[0]
    assert torch.cuda.memory_allocated() - before > 4 * ys.nbytes
    # PyTorch's own thread would hold the gradient a moment longer than the call.
    with torch.autograd.set_multithreading_enabled(False):
        torch.autograd.grad(ys.sum(), layer.weight_hh_l0)
    assert torch.cuda.memory_allocated() - before < 2 * ys.nbytes
    del ys
    assert torch.cuda.memory_allocated() <= before


def test_running_out_of_memory_is_pytorchs_error_and_the_layer_goes_on():
    layer, xs = LSTM(24, 64).cuda().half(), torch.randn(4000, 100, 24, device="cuda").half()
    expected = train(layer, xs)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2 * expected[0].nbytes
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError), torch.no_grad():
            layer(xs)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_close(train(layer, xs), expected)


@pytest.mark.parametrize(("width", "dtype"), [(WIDTH, torch.float32), (1024, torch.float16)], ids=str)
def test_a_graph_replays_a_training_step_on_new_data_and_weights(width, dtype):
    layer, xs = LSTM(width, width).to("cuda", dtype), torch.randn(5, 3, width, device="cuda", dtype=dtype)
    graph, results = captured(lambda: train(layer, xs))
    for _ in range(2):
        xs.normal_()
        layer.weight_hh_l0.detach().mul_(0.5)
        expected = train(layer, xs)
        graph.replay()
        assert_close(results, expected)


def test_each_replay_draws_new_masks_from_the_seed():
    drop, xs, h = nn.Dropout(0.5), torch.ones(8, 4, 32, device="cuda"), torch.zeros(4, 1, device="cuda")
    graph, ys = captured(lambda: scan(lambda x, h: (drop(x + h), h), xs, h)[0])

    def replay():
        graph.replay()
        return ys.clone()

    torch.manual_seed(1)
    first, second = replay(), replay()
    torch.manual_seed(1)
    assert first.equal(replay()) and not first.equal(second)


def test_a_graph_captures_a_loop_that_does_not_fuse():
    xs, (h, _) = inputs("cuda")
    # Autograd would wait for the stream on which a view was taken.
    xs = xs.detach().requires_grad_()

    def work():
        ys, _ = scan(lambda x, h: (h, torch.tanh(x + h.mean(0))), xs, h.detach())
        return [ys.detach(), *torch.autograd.grad(ys.square().sum(), xs)]

    graph, results = captured(work)
    xs.detach().normal_()
    graph.replay()
    assert_close(results, work())


def test_pinned_lengths_are_read_before_the_call_returns():
    cell, (xs, state) = Cell(peephole).cuda(), inputs("cuda")
    lengths = torch.tensor([5, 3, 2]).pin_memory()
    expected = scan(cell, xs, state, lengths=lengths)
    torch.cuda._sleep(LONG // 4)
    results = scan(cell, xs, state, lengths=lengths)
    lengths.zero_()
    assert_close(results, expected)


def test_tensors_on_two_devices_are_refused():
    xs, state = inputs("cuda")
    with pytest.raises(ritornello.Error, match="the state is on cpu"):
        scan(Cell(peephole).cuda(), xs, inputs()[1])
    with pytest.raises(RuntimeError, match="cpu"):
        scan(Cell(peephole), xs, state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_large_loop_takes_less_memory_in_training_and_agrees_with_its_rows_alone(dtype):
    layer = LSTM(16, 64, device="cuda", dtype=dtype)
    xs = torch.randn(1001, 512, 16, device="cuda", dtype=dtype, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before, ys = torch.cuda.memory_allocated(), layer(xs)[0]
    (gradient,) = torch.autograd.grad(ys, xs, ys.detach())
    # The output, a tape of six vectors, and half of the four gates.
    assert torch.cuda.max_memory_allocated() - before < 10 * ys.nbytes
    few = layer(xs[:, :8])[0]
    tolerance = {"rtol": 0, "atol": 1e-4 if dtype == torch.float32 else 4e-3}
    assert_close(ys[:, :8], few, **tolerance)
    assert_close(gradient[:, :8], torch.autograd.grad(few, xs, few.detach())[0][:, :8], **tolerance)
