"""Cells with inputs and states of one width, which between them use every operation that `scan` supports."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 4


class Cell(nn.Module):
    """Weights for any of the steps below."""

    def __init__(self, step):
        super().__init__()
        self.step = step
        self.wide, self.joined = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, 4 * WIDTH, bias=False)
        self.square, self.lstm, self.gru = nn.Linear(WIDTH, WIDTH), nn.LSTMCell(WIDTH, WIDTH), nn.GRUCell(WIDTH, WIDTH)
        self.layer_norm, self.rms_norm = nn.LayerNorm(4 * WIDTH), nn.RMSNorm(WIDTH)
        self.vector, self.heads = nn.Parameter(torch.randn(WIDTH)), nn.Parameter(torch.randn(2, 2, 2))

    def forward(self, x, state):
        y, *state = self.step(self, x, *state)
        return y, tuple(state)


def peephole(m, x, h, c):
    i, f, g, o = m.joined(torch.cat([x, h], dim=-1)).chunk(4, dim=1)
    c = torch.sigmoid(f + m.vector * c) * c + i.sigmoid() * g.tanh()
    h = torch.sigmoid(o + m.vector * c) * c.tanh()
    return h, h, c


def normalised(m, x, h, c):
    i, f, g, o = m.layer_norm(m.wide(x + h)).split(WIDTH, -1)
    c = torch.lerp(c, g.tanh(), f.sigmoid()) * F.silu(i)
    # Near zero, a norm over so few elements would amplify rounding a hundredfold.
    return F.gelu(o), m.rms_norm(c + 1), c


def built_in(m, x, h, c):
    h, c = m.lstm(x, (h, c))
    return m.gru(h, c), h, c


def stabilised(m, x, h, peak):
    gates = m.wide(x - h)
    i, f = gates[:, :WIDTH], F.logsigmoid(gates[..., -WIDTH:])
    top = torch.maximum(f + peak, i)
    h = (f + peak - top).exp() * h + (i - top).exp() / (1 + h.abs())
    return h[:, 0], h, top


def per_head(m, x, h, c):
    h = torch.einsum("bhi,hij->bhj", h.view(-1, 2, 2), m.heads).flatten(1) + x
    c = (c.reshape(len(c), 2, 2).transpose(0, 1) @ m.heads).permute(1, 0, 2).reshape(x.shape)
    return h.unflatten(1, (2, 2)), h.tanh(), (c + h).sin()


def spiking(m, x, voltage, trace):
    voltage = 0.9 * voltage + x @ m.square.weight.T
    fired = (voltage > 0.5) & ~(trace >= 2) | (x < -2)
    trace = (trace + fired.to(x.dtype) - voltage.detach() / 3).clamp(-0.5, max=2.5)
    return trace.where(x <= 0, x).masked_fill(fired, 3), torch.where(fired, torch.zeros_like(x), voltage), trace


def decaying(m, x, h, c):
    decay = torch.exp(-F.softplus(m.vector)).cumsum(0) / WIDTH
    h = decay * h + (1 - decay) * F.elu(m.square(x))
    return F.softplus(h, beta=2) ** 2, h, torch.sub(1 - c.cos(), 2 / (2 + 2**h), alpha=0.5)


def reducing(m, x, h, c):
    h = F.softmax(m.square(h), dim=-1) + x - x.mean(-1, keepdim=True)
    c = c * torch.rsqrt(c.square().sum(1)[:, None] + 1) + F.leaky_relu(h, 0.2)
    return (h.amax(1, True).exp() + 1).log().sqrt().reciprocal(), h, torch.minimum(c, h)


def in_place(m, x, h, c):
    total = m.square(h)
    total += x
    total.mul_(0.5)
    return x, F.relu(total, inplace=True), h


def parted(m, x, h, c):
    first, second, _, last = m.wide.weight.chunk(4)
    h = torch.tanh(x @ first + h @ second.t() + c * last[1] + m.joined.weight.T[:WIDTH, -1])
    c = c * m.vector[0] + h * m.heads.view(1, -1)[:, ::2] + last[2].exp() + m.vector.t().unsqueeze(0)
    return h, h, c * first[0]


STEPS = [peephole, normalised, built_in, stabilised, per_head, spiking, decaying, reducing, in_place, parted]
