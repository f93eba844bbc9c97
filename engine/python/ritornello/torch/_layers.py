"""PyTorch's recurrent layers on `scan`. They inherit their arguments, parameters and checks."""

from operator import attrgetter, itemgetter
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence

from ._built_in import run_plain, run_watched
from ._packing import Packing, plan_packing
from ._private import is_jit_tracing, let_dynamo_trace
from ._tracers import is_watched, would_be_compiled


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
        if states is not None:
            self._check(states, int(input.batch_sizes[0]))
            states = [_reorder(state, input.sorted_indices) for state in states]
        packing = plan_packing(input.data, input.batch_sizes, 1 + self.bidirectional, states is not None)
        ys, last = self._stack(packing.to_rows(input.data), states, packing)
        return input._replace(data=packing.from_rows(ys)), [_reorder(state, input.unsorted_indices) for state in last]

    def _stack(
        self, xs: Tensor, states: list[Tensor] | None, packing: Packing | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """With a `packing`, loops take their first states, and give their last ones, inside sequences."""
        starts = None
        if states is not None and packing is None:
            self._check(states, xs.shape[1])
            starts = _starts(states)
        run = run_watched if is_watched() else run_plain
        directions = 2 if self.bidirectional else 1
        last: list[Tensor] = []
        for layer in range(self.num_layers):
            if layer > 0:
                xs = dropout(xs, self.dropout, self.training)
            own = range(layer * directions, (layer + 1) * directions)
            tensors: tuple[Tensor, ...] = ()
            for index in own:
                tensors += (starts[index] if starts else ()) + self._weights(index)
            if packing is None:
                (xs,), ends = run(self.mode, self.bidirectional, [xs], tensors)
            else:
                firsts = [packing.first_states(state[own.start : own.stop]) for state in states or ()]
                outputs, _ = run(self.mode, self.bidirectional, [xs, packing.live, *firsts], tensors)
                xs, ends = outputs[0], tuple(packing.last_states(output, directions) for output in outputs)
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
