"""Arguments for `scan`, and what it should give for them."""

from operator import itemgetter

import torch
from cells import WIDTH
from ritornello.torch import scan
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


def inputs(device="cpu", steps=5, batch=3, dtype=torch.float32):
    """`xs`, which is not contiguous, and a state of two parts. The numbers are the same on any device."""
    shapes = (batch, steps, WIDTH), (batch, WIDTH), (batch, WIDTH)
    xs, *state = (torch.randn(shape, dtype=dtype).to(device).requires_grad_() for shape in shapes)
    return xs.transpose(0, 1), tuple(state)


def python_loop(cell, xs, state, lengths=None, resets=None, reverse=False):
    """One sequence at a time, so it needs no masks."""
    outputs, last, (steps, batch) = [], [], tree_leaves(xs)[0].shape[:2]
    for row in range(batch):
        rows = slice(row, row + 1)
        own = tree_map(itemgetter(rows), state)
        ys = [torch.zeros_like(cell(tree_map(itemgetter((0, rows)), xs), own)[0])] * steps
        for t in sorted(range(steps if lengths is None else lengths[row]), reverse=reverse):
            if resets is not None and resets[t, row]:
                own = tree_map(torch.zeros_like, own)
            ys[t], own = cell(tree_map(itemgetter((t, rows)), xs), own)
        outputs.append(torch.stack(ys))
        last.append(own)
    return torch.cat(outputs, 1), tree_map(lambda *rows: torch.cat(rows), *last)


def flat(result):
    return [result[0], *result[1]]


def plain_loop(cell, xs, state):
    """For any trees, with no options."""
    ys = []
    for t in range(len(tree_leaves(xs)[0])):
        y, state = cell(*tree_map_only(torch.Tensor, torch.clone, (tree_map(itemgetter(t), xs), state)))
        ys.append(y)
    return tree_map(lambda *steps: None if steps[0] is None else torch.stack(steps), *ys), state


def one_step(function, x):
    """The function, as a cell with no state."""
    return scan(lambda x, state: (function(x), state), x[None], ())[0][0]
