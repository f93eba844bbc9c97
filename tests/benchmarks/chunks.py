"""Times chunked cells on a GPU: each beside one that differs in a line, and one long sequence beside many short ones."""

import statistics
from collections.abc import Callable, Sequence

import torch
from ritornello.torch import scan
from torch import Tensor
from torch.nn import functional

HEADS, WIDTH = 8, 128
Cell = Callable[[Sequence[Tensor], Tensor], tuple[Tensor, Tensor]]


def outer(key: Tensor, value: Tensor) -> Tensor:
    return key[..., :, None] * value[..., None, :]


def read(probe: Tensor, state: Tensor) -> Tensor:
    return (probe[..., :, None] * state).sum(-2)


def gated_attention(is_tied: bool) -> Cell:
    def cell(x: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v, decay, _ = x
        state = decay[..., None] * state + outer((1 - decay) * k if is_tied else k, v)
        return read(q, state).bfloat16(), state

    return cell


def gated_delta(bend: Callable[[Tensor], Tensor]) -> Cell:
    def cell(x: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v, _, rate = x
        state = (1 - rate / 8)[..., None] * state
        state = state + outer(k, rate * bend(v - read(k, state)))
        return read(q, state).bfloat16(), state

    return cell


def rwkv(bend: Callable[[Tensor], Tensor]) -> Cell:
    def cell(x: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v, decay, rate = x
        state = decay[..., None] * state - outer(rate * q, bend(read(q, state))) + outer(k, v)
        return read(q * decay, state).bfloat16(), state

    return cell


def min_gru(x: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    *_, v, gate, _ = x
    state = gate * state + (1 - gate) * v
    return state.bfloat16(), state


def replayed_ms(work: Callable[[], object]) -> float:
    graph, times = torch.cuda.CUDAGraph(), []
    work()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        work()
    for _ in range(15):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def measure(cell: Cell, batch: int, steps: int) -> tuple[float, float]:
    """Milliseconds forward, and with the gradients of all sequences."""
    q, k, v, gate = torch.randn(4, steps, batch, HEADS, WIDTH, device="cuda")
    drawn = (
        functional.normalize(q, dim=-1),
        functional.normalize(k, dim=-1),
        v,
        (gate + 3).sigmoid(),
        v[..., :1].sigmoid(),
    )
    xs = [x.bfloat16().requires_grad_() for x in drawn]
    state = torch.zeros(batch, HEADS, *[WIDTH] * (1 if cell is min_gru else 2), device="cuda")

    def forward() -> Tensor:
        return scan(cell, xs, state)[0]

    return replayed_ms(torch.no_grad()(forward)), replayed_ms(
        lambda: torch.autograd.grad(forward(), xs, xs[2].detach(), allow_unused=True)
    )


def compare(title: str, changed: tuple[float, float], usual: tuple[float, float]) -> None:
    print(
        f"| {title} |", *(f"{a:.3f} / {b:.3f} | {a / b:.2f} |" for a, b in zip(changed, usual, strict=True)), flush=True
    )


if __name__ == "__main__":
    torch.cuda.set_stream(torch.cuda.Stream())
    print(
        f"{torch.cuda.get_device_name()}\n\n| Change | Forward, ms | Ratio | Training, ms | Ratio |\n|---|---|---|---|---|"
    )
    delta = gated_delta(lambda error: error)
    relatives = {
        "Gated linear attention that writes only what it forgets": (gated_attention(True), gated_attention(False)),
        "Gated DeltaNet with `tanh` of its error": (gated_delta(torch.tanh), delta),
        "RWKV-7 that clamps what it erases": (rwkv(lambda seen: seen.clamp(-1, 1)), rwkv(lambda seen: seen)),
    }
    for title, cells in relatives.items():
        compare(title, *(measure(cell, 8, 2048) for cell in cells))
    for name, cell in {"Gated DeltaNet": delta, "minGRU": min_gru}.items():
        compare(f"{name}: one sequence of 65,536 steps, and not 32", measure(cell, 1, 65536), measure(cell, 32, 2048))
