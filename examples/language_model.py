"""A byte-level language model of gated DeltaNet layers, written as one step.

python examples/language_model.py train model docs/*.md      on a GPU if there is one
python examples/language_model.py generate model "A loop"    on the CPU, from the saved step
"""

import argparse
from pathlib import Path

import numpy as np
import ritornello
import ritornello.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS, HEADS, HEAD_WIDTH, BYTES = 2, 4, 64, 256
WIDTH = HEADS * HEAD_WIDTH


def gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, rate: Tensor, S: Tensor) -> tuple[Tensor, Tensor]:
    """The recurrence. Change a line of it, and the compiler derives the chunked form again."""
    S = decay[..., None] * S
    error = v - torch.einsum("bhkv,bhk->bhv", S, k)
    S = S + torch.einsum("bhk,bhv->bhkv", k, rate * error)
    return torch.einsum("bhkv,bhk->bhv", S, q), S


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Unflatten(1, (3, HEADS, -1)))
        self.gates = nn.Sequential(nn.Linear(WIDTH, 2 * HEADS), nn.Sigmoid(), nn.Unflatten(1, (2, HEADS, 1)))
        self.mix = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, x: Tensor, S: Tensor) -> tuple[Tensor, Tensor]:
        (q, k, v), (decay, rate) = self.project(x).unbind(1), self.gates(x).unbind(1)
        y, S = gated_delta_rule(functional.normalize(q, dim=-1), functional.normalize(k, dim=-1), v, decay, rate, S)
        x = x + y.flatten(1)
        return x + self.mix(x), S


class Model(nn.Module):
    """From one byte of each sequence to the logits of the next."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(BYTES, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.logits = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, BYTES))

    def forward(self, byte: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        x, next_states = self.embed(byte), []
        for layer, state in zip(self.layers, states, strict=True):
            x, state = layer(x, state)
            next_states.append(state)
        return self.logits(x), next_states


def first_states(batch: int, device: str) -> list[Tensor]:
    return [torch.zeros(batch, HEADS, HEAD_WIDTH, HEAD_WIDTH, device=device) for _ in range(LAYERS)]


def train(folder: Path, texts: list[Path], updates: int, batch: int, length: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    text = torch.tensor(list(b"".join(path.read_bytes() for path in texts)), device=device)
    if len(text) <= length:
        raise SystemExit(f"the texts have {len(text)} bytes, but a sequence needs {length + 1}")
    windows = text.unfold(0, length + 1, 1)
    model, states = Model().to(device), first_states(batch, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    print(ritornello.torch.explain(model, windows[:1, 1:].T.expand(-1, batch), states))
    for update in range(1, updates + 1):
        sequences = windows[torch.randint(len(windows), (batch,), device=device)].T
        logits, _ = ritornello.torch.scan(model, sequences[:-1], states)
        loss = functional.cross_entropy(logits.flatten(0, 1), sequences[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if update == 1 or update % 100 == 0 or update == updates:
            print(f"update {update}: {loss.item() / np.log(2):.2f} bits a byte")
    folder.mkdir(parents=True, exist_ok=True)
    example = torch.zeros(1, 1, dtype=torch.int64)
    ritornello.torch.save(model.cpu(), example, first_states(1, "cpu"), folder / "net.pb", folder / "init.pb")


def generate(folder: Path, prompt: str, count: int, temperature: float) -> str:
    net = ritornello.load(folder / "net.pb", init=folder / "init.pb")
    stream = net.stream({f"state_{layer}_last": f"state_{layer}" for layer in range(LAYERS)})
    random, text = np.random.default_rng(0), list(prompt.encode() or b"\n")
    unread = text.copy()
    for _ in range(count):
        logits = stream.run({"x": np.array(unread)[:, None]})["y"][-1, 0]
        unread = [int(np.argmax(logits + temperature * random.gumbel(size=BYTES)))]
        text += unread
    return bytes(text).decode(errors="replace")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    training, generating = commands.add_parser("train"), commands.add_parser("generate")
    for command in training, generating:
        command.add_argument("folder", type=Path, help="where the saved step is")
    training.add_argument("texts", type=Path, nargs="+")
    training.add_argument("--updates", type=int, default=600)
    training.add_argument("--batch", type=int, default=32)
    training.add_argument("--length", type=int, default=512)
    generating.add_argument("prompt")
    generating.add_argument("--count", type=int, default=300, help="how many bytes to add")
    generating.add_argument("--temperature", type=float, default=0.5)
    arguments = vars(parser.parse_args())
    if arguments.pop("command") == "train":
        train(**arguments)
    else:
        print(generate(**arguments))
