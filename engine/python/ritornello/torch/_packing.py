"""Lays a `PackedSequence` out as `[steps, rows]`. Short sequences share rows with long ones, so that little is padding.

After each sequence comes a gap, a step at which the loop replaces its state. That is by zeros, or by a first state that
is given: then each sequence also has a gap before it, so that one tensor holds the first states of both directions.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._call import beside

Integers = NDArray[np.integer[Any]]

# With fewer rows, a loop spends its time reading weights.
_LEAST_ROWS = 8
# How much longer rows may get. Halving their number then spares a quarter of the work, at the least.
_MOST_GROWTH = 1.5


class Packing(NamedTuple):
    """A place counts through the steps and rows. Sequences are in the order of their lengths, as in the packed data."""

    live: Tensor
    # The place of each vector of the packed data.
    places: Tensor
    # For each direction and sequence: the place of the gap before it, and its last step among the directions' outputs.
    gaps: Tensor
    ends: Tensor

    def to_rows(self, data: Tensor) -> Tensor:
        return self._scatter(self.places, data)

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, self.places)

    def first_states(self, states: Tensor) -> Tensor:
        """From `[directions, B, width]` to rows that hold them in the gaps."""
        return self._scatter(self.gaps, states.flatten(0, 1))

    def last_states(self, rows: Tensor, directions: int) -> Tensor:
        """From a state's values at all steps, with the directions side by side, to `[directions, B, width]`."""
        apart = rows.reshape(-1, rows.shape[-1] // directions)
        return apart.index_select(0, self.ends).unflatten(0, (directions, -1))

    def _scatter(self, places: Tensor, vectors: Tensor) -> Tensor:
        zeros = vectors.new_zeros((self.live.numel(), vectors.shape[-1]))
        return zeros.index_copy_(0, places, vectors).unflatten(0, self.live.shape)


def plan_packing(data: Tensor, batch_sizes: Tensor, directions: int, has_first_states: bool) -> Packing:
    # Batch sizes are always on the host, so nothing here waits for a GPU.
    sizes, lead = np.array(batch_sizes.tolist()), int(has_first_states)
    times, sequences = (np.arange(sizes[0]) < sizes[:, None]).nonzero()
    lengths = np.bincount(sequences)
    row, offset = _assign_rows(lead + lengths + 1)
    steps, rows = int((offset + lengths).max()) + 2 * lead, int(row.max()) + 1
    first = (offset + lead) * rows + row
    last = first + (lengths - 1) * rows
    places = first[sequences] + times * rows
    live = np.zeros((steps, rows), bool)
    live.flat[places] = True
    gaps, ends = [first - rows, last + rows], [last * directions, first * directions + 1]
    indices = torch.from_numpy(np.concatenate([places, *gaps[:directions], *ends[:directions]]))
    counts = [len(places), directions * len(lengths), directions * len(lengths)]
    return Packing(beside(data, torch.from_numpy(live)), *beside(data, indices).split_with_sizes(counts))


def _assign_rows(spans: Integers) -> tuple[Integers, Integers]:
    """Each span's row and offset. Rows are halved in number, so that batches of one size need few kernels."""
    row, offset, totals = np.arange(len(spans)), np.zeros_like(spans), spans
    while (half := -(-len(totals) // 2)) >= _LEAST_ROWS:
        # The shortest row goes after the longest, and so on inward.
        rank = (-totals).argsort(kind="stable").argsort()
        target = np.minimum(rank, 2 * half - 1 - rank)
        joined = np.bincount(target, totals).astype(spans.dtype)
        if joined.max() > _MOST_GROWTH * spans.max():
            break
        shift = np.where(rank < half, 0, joined[target] - totals)
        row, offset, totals = target[row], offset + shift[row], joined
    return row, offset
