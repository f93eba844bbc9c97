"""PyTorch's recurrent layers on `scan`. They inherit their arguments, parameters and checks."""

from operator import attrgetter, itemgetter
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import dropout, pad
from torch.nn.utils.rnn import PackedSequence

from ._built_in import run_plain, run_watched
from ._call import beside
from ._private import is_jit_tracing, let_dynamo_trace
from ._tracers import is_watched, would_be_compiled

# With fewer rows, a loop spends its time reading weights.
_LEAST_ROWS = 16


class _Scanned(nn.RNNBase):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        let_dynamo_trace(cls)

    def flatten_parameters(self) -> None:
        """Does nothing: the weights may lie anywhere."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        # Packed sequences have sizes that depend on values. One break in a graph is cheaper than one for each loop.
        joins_graph = is_dynamo_compiling() and isinstance(input, Tensor)
        run = _forward_uncompiled if not joins_graph and would_be_compiled() else _Scanned._forward
        result: tuple[Any, Any] = run(self, input, hx)
        return result

    def _forward(self, input: Tensor | PackedSequence, hx: Any) -> tuple[Any, Any]:
        # The older ONNX exporter knows PyTorch's own layers.
        if not is_dynamo_compiling() and is_jit_tracing():
            own: Any = nn.LSTM if self.mode == "LSTM" else nn.GRU if self.mode == "GRU" else nn.RNN
            return cast(tuple[Any, Any], own.forward(self, input, hx))
        states = None if hx is None else list(hx) if self.mode == "LSTM" else [hx]
        output: Tensor | PackedSequence
        if not isinstance(input, Tensor):
            output, last = self._packed(input, states)
        elif input.dim() == 3:
            ys, last = self._stack(input.transpose(0, 1) if self.batch_first else input, states)
            output = ys.transpose(0, 1) if self.batch_first else ys
        elif input.dim() == 2:
            ys, last = self._stack(input[:, None], states and [state.unsqueeze(1) for state in states])
            output, last = ys[:, 0], [state[:, 0] for state in last]
        else:
            raise ValueError(f"expected an input with 2 or 3 axes, but got {list(input.shape)}")
        return output, tuple(last) if self.mode == "LSTM" else last[0]

    def _packed(self, input: object, states: list[Tensor] | None) -> tuple[PackedSequence, list[Tensor]]:
        if not isinstance(input, PackedSequence):
            raise TypeError(f"expected a tensor or a PackedSequence, but got {type(input).__name__}")
        # Batch sizes are always on the host, so nothing here waits for a GPU.
        data, steps, batch = input.data, len(input.batch_sizes), int(input.batch_sizes[0])
        live = torch.arange(batch, device="cpu") < input.batch_sizes[:, None]
        places = beside(data, live.flatten().nonzero()[:, 0])
        xs = data.new_zeros((steps * batch, data.shape[-1])).index_copy_(0, places, data).unflatten(0, (steps, batch))
        if states is not None:
            self._check(states, batch)
            states = [_reorder(state, input.sorted_indices) for state in states]
        groups = _groups(live.sum(0).tolist(), 0, batch) if data.is_cpu else []
        if len(groups) > 1:
            ys, last = self._in_groups(groups, xs, states, live)
        else:
            ys, last = self._stack(xs, states, beside(data, live))
        output = input._replace(data=ys.flatten(0, 1).index_select(0, places))
        return output, [_reorder(state, input.unsorted_indices) for state in last]

    def _in_groups(
        self, groups: list[tuple[int, slice]], xs: Tensor, states: list[Tensor] | None, live: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """As `_stack`, with each group of rows run for only its own steps."""
        outputs, ends = [], []
        for steps, rows in groups:
            ys, last = self._stack(xs[:steps, rows], states and [x[:, rows] for x in states], live[:steps, rows])
            outputs.append(pad(ys, (0, 0, 0, 0, 0, len(xs) - steps)))
            ends.append(last)
        return torch.cat(outputs, 1), [torch.cat(parts, 1) for parts in zip(*ends)]

    def _stack(
        self, xs: Tensor, states: list[Tensor] | None, live: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        if states is not None:
            self._check(states, xs.shape[1])
        starts = states and _starts(states)
        run = run_watched if is_watched() else run_plain
        directions = 2 if self.bidirectional else 1
        last: list[Tensor] = []
        for layer in range(self.num_layers):
            if layer > 0:
                xs = dropout(xs, self.dropout, self.training)
            tensors: tuple[Tensor, ...] = ()
            for index in range(layer * directions, (layer + 1) * directions):
                tensors += (starts[index] if starts else ()) + self._weights(index)
            xs, ends = run(self.mode, self.bidirectional, [xs] if live is None else [xs, live], tensors)
            last += ends
        count = 2 if self.mode == "LSTM" else 1
        return xs, last if len(last) == count else [torch.cat(last[state::count]) for state in range(count)]

    def _weights(self, index: int) -> Any:
        names = self._all_weights[index]
        try:
            return itemgetter(*names)(self._parameters)
        except KeyError:
            # A weight that something computes needs the slow way, through `Module.__getattr__`.
            return attrgetter(*names)(self)

    def _check(self, states: list[Tensor], batch: int) -> None:
        widths = [self.proj_size or self.hidden_size, self.hidden_size] if self.mode == "LSTM" else [self.hidden_size]
        expected = [[self.num_layers * (1 + self.bidirectional), batch, width] for width in widths]
        given = [list(state.shape) for state in states]
        if given != expected:
            raise RuntimeError(f"expected hidden states of shapes {expected}, but got {given}")


_forward_uncompiled = torch.compiler.disable(_Scanned._forward)


def _groups(lengths: list[int], start: int, end: int) -> list[tuple[int, slice]]:
    """Halves rows of falling lengths while that spares much padding, which a CPU takes as long over as real steps."""
    middle = (start + end + 1) // 2
    if end - middle < _LEAST_ROWS or 3 * lengths[middle] > 2 * lengths[start]:
        return [(lengths[start], slice(start, end))]
    return _groups(lengths, start, middle) + _groups(lengths, middle, end)


def _starts(states: list[Tensor]) -> list[tuple[Tensor, ...]]:
    """The states of each layer and direction."""
    return [tuple(states)] if states[0].shape[0] == 1 else list(zip(*[state.split(1) for state in states]))


def _reorder(state: Tensor, order: Tensor | None) -> Tensor:
    return state if order is None else state.index_select(1, order)


class LSTM(_Scanned, nn.LSTM):  # type: ignore[misc]
    """`torch.nn.LSTM`, with each layer and direction as one fused loop."""


class GRU(_Scanned, nn.GRU):  # type: ignore[misc]
    """`torch.nn.GRU`, with each layer and direction as one fused loop."""


class RNN(_Scanned, nn.RNN):  # type: ignore[misc]
    """`torch.nn.RNN`, with each layer and direction as one fused loop."""
