"""Times the fastest other ways to run a recurrent layer on a GPU."""

import ctypes as C
import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import torch
from layers import Shape
from torch import Tensor

Work = Callable[[], object]

ALGORITHMS = ["standard", "persist_static", "persist_dynamic", "persist_small_h"]
CELL_MODES = {"lstm": 2, "gru": 3}
# PyTorch's type, then cuDNN's data type and math type. f32 is strict, with no TF32.
TYPES = {"f16": (torch.float16, 2, 1), "f32": (torch.float32, 0, 3)}
ENOUGH_MS = 40


class Layer(NamedTuple):
    work: dict[str, Work]  # by mode
    tensor_bytes: int
    own_bytes: int  # workspace and reserve


class Unsupported(Exception):
    """cuDNN does not offer an algorithm for this layer."""


def median_ms(work: Work, repeats: int) -> float:
    """Stops early, though not before three runs, once the runs add up to `ENOUGH_MS`."""
    times: list[float] = []
    while len(times) < repeats and (len(times) < 3 or sum(times) < ENOUGH_MS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(statistics.median(times))


def best_ms(work: Work) -> float:
    """The better of calling `work` and replaying it from a CUDA graph, on a stream other than the default."""
    work()
    eager, graph = median_ms(work, 7), torch.cuda.CUDAGraph()
    try:
        graph.capture_begin()
        try:
            work()
        finally:
            graph.capture_end()
    except (RuntimeError, Unsupported):
        return eager
    graph.replay()
    return min(eager, median_ms(graph.replay, 15))


class Cudnn:
    """cuDNN through its C interface, since PyTorch does not offer all its algorithms."""

    def __init__(self) -> None:
        self.version = torch.backends.cudnn.version()  # This loads PyTorch's copy.
        self.library = C.CDLL("libcudnn.so.9")
        self.handle = self.create("")
        self.call("SetStream", self.handle, C.c_void_p(torch.cuda.current_stream().cuda_stream))
        self.descriptors: dict[tuple[str, str, str, Shape], C.c_void_p] = {}

    def call(self, name: str, *arguments: object) -> None:
        raw = [C.c_void_p(value.data_ptr()) if isinstance(value, Tensor) else value for value in arguments]
        if status := getattr(self.library, "cudnn" + name)(*raw):
            raise (Unsupported if status // 1000 == 3 else RuntimeError)(f"cudnn{name}: status {status}")

    def create(self, kind: str) -> C.c_void_p:
        made = C.c_void_p()
        self.call("Create" + kind, C.byref(made))
        return made

    def descriptor(self, cell: str, dtype: str, algorithm: str, shape: Shape) -> C.c_void_p:
        if (key := (cell, dtype, algorithm, shape)) not in self.descriptors:
            # A handle of its own, since threads cannot share one.
            handle, rnn, dropout = map(self.create, ["", "RNNDescriptor", "DropoutDescriptor"])
            self.call("SetDropoutDescriptor", dropout, handle, C.c_float(0), None, C.c_size_t(0), C.c_ulonglong(0))
            _, data_type, math_type = TYPES[dtype]
            form = (ALGORITHMS.index(algorithm), CELL_MODES[cell], 2, 0, 0, data_type, 0, math_type)
            self.call("SetRNNDescriptor_v8", rnn, *form, *[shape.hidden] * 3, 1, dropout, 0)
            if algorithm == "persist_dynamic":
                self.call("BuildRNNDynamic", handle, rnn, shape.batch)
            self.descriptors[key] = rnn
        return self.descriptors[key]

    def compile(self, layers: Iterable[tuple[str, str, Shape]]) -> None:
        """Builds the dynamic algorithm's kernels side by side. `best` meets any failure again."""

        def build(cell: str, dtype: str, shape: Shape) -> None:
            with suppress(RuntimeError, Unsupported):
                self.descriptor(cell, dtype, "persist_dynamic", shape)

        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda layer: build(*layer), layers))

    def layer(self, cell: str, dtype: str, algorithm: str, shape: Shape) -> Layer:
        """A layer over random data."""
        (steps, batch, hidden), (torch_type, data_type, _) = shape, TYPES[dtype]
        rnn = self.descriptor(cell, dtype, algorithm, shape)
        seq, state = self.create("RNNDataDescriptor"), self.create("TensorDescriptor")
        host_lengths = (C.c_int * batch)(*[steps] * batch)
        self.call("SetRNNDataDescriptor", seq, data_type, 1, steps, batch, hidden, host_lengths, None)
        sizes, strides = (C.c_int * 3)(1, batch, hidden), (C.c_int * 3)(batch * hidden, hidden, 1)
        self.call("SetTensorNdDescriptor", state, data_type, 3, sizes, strides)
        w_size, work_size, keep_size, infer_size, unused = (C.c_size_t() for _ in range(5))
        self.call("GetRNNWeightSpaceSize", self.handle, rnn, C.byref(w_size))
        self.call("GetRNNTempSpaceSizes", self.handle, rnn, 1, seq, C.byref(work_size), C.byref(keep_size))
        self.call("GetRNNTempSpaceSizes", self.handle, rnn, 0, seq, C.byref(infer_size), C.byref(unused))
        work_size.value = max(work_size.value, infer_size.value)

        def random(*sizes: int) -> Tensor:
            return torch.randn(*sizes, device="cuda", dtype=torch_type)

        w, dw = (random(w_size.value // torch_type.itemsize) / (3 * hidden) ** 0.5 for _ in range(2))
        x, y, dx, dy = (random(steps, batch, hidden) for _ in range(4))
        hx, cx, hy, cy, dhx, dcx = (random(batch, hidden) for _ in range(6))
        work, keep = ((s, torch.empty(s.value + 16, device="cuda", dtype=torch.uint8)) for s in (work_size, keep_size))
        lengths = torch.full((batch,), steps, device="cuda", dtype=torch.int32)

        def forward(training: bool) -> None:
            data = (lengths, seq, x, seq, y, state, hx, hy, state, cx, cy, w_size, w)
            reserve = keep if training else (C.c_size_t(0), None)
            self.call("RNNForward", self.handle, rnn, int(training), *data, *work, *reserve)

        def train() -> None:
            forward(True)
            data = (lengths, seq, y, dy, seq, dx, state, hx, None, dhx, state, cx, None, dcx, w_size, w)
            self.call("RNNBackwardData_v8", self.handle, rnn, *data, *work, *keep)
            weights = (lengths, seq, x, state, hx, seq, y, w_size, dw)
            self.call("RNNBackwardWeights_v8", self.handle, rnn, 0, *weights, *work, *keep)

        tensor_bytes = sum(tensor.nbytes for tensor in (w, dw, x, y, dx, dy, hx, cx, hy, cy, dhx, dcx))
        return Layer({"infer": lambda: forward(False), "train": train}, tensor_bytes, work_size.value + keep_size.value)

    def best(self, cell: str, dtype: str, shape: Shape) -> dict[str, float]:
        """The time of the fastest algorithm, by mode."""
        times: dict[str, list[float]] = {"infer": [], "train": []}
        for algorithm in ALGORITHMS:
            try:
                for mode, work in self.layer(cell, dtype, algorithm, shape).work.items():
                    times[mode].append(best_ms(work))
            except Unsupported:
                pass
            except RuntimeError as error:
                print(f"<!-- {cell} {dtype} {shape} {algorithm}: {error} -->")
        return {mode: min(found) for mode, found in times.items()}


def peephole_step(gates: Tensor, c: Tensor, peep: Tensor) -> tuple[Tensor, Tensor]:
    i, f, o, g = gates.chunk(4, 1)
    c = torch.sigmoid(f + peep[1] * c) * c + torch.sigmoid(i + peep[0] * c) * torch.tanh(g)
    return torch.sigmoid(o + peep[2] * c) * torch.tanh(c), c


def peephole_loop(start: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """The best that PyTorch offers a custom cell: a compiled step, after one product for all the inputs."""
    step = torch.compile(peephole_step, dynamic=False)
    # With a gradient like every later `c`, so that the step is compiled once.
    first_c = start.clone().requires_grad_()

    def loop(from_xs: Tensor, weight: Tensor, peep: Tensor) -> Tensor:
        h, c, ys = start, first_c, []
        for from_x in from_xs.unbind():
            h, c = step(torch.addmm(from_x, h, weight), c, peep)
            ys.append(h)
        return torch.stack(ys)

    return loop


def compiled_peephole(shape: Shape) -> dict[str, float]:
    """The times of `peephole_loop` in f16, replayed from a graph."""
    hidden = shape.hidden
    torch.compiler.reset()
    sizes = [shape, (hidden, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,), (3, hidden)]
    leaves = [(torch.randn(size, device="cuda") / hidden**0.5).half().requires_grad_() for size in sizes]
    x, w, r, bias, peep = leaves
    dy, loop = torch.randn_like(x), peephole_loop(torch.zeros_like(x[0]))

    def forward() -> Tensor:
        return loop(torch.addmm(bias, x.flatten(0, 1), w).unflatten(0, shape[:2]), r, peep)

    train = best_ms(lambda: torch.autograd.grad(forward(), leaves, dy))
    return {"infer": best_ms(torch.no_grad()(forward)), "train": train}
