"""PyTorch's own samples of its operators, each as a cell.

As a script, this tries every operator that PyTorch has samples for, or those that are named, and prints how each fares.
"""

import sys
import warnings
from collections import Counter
from functools import cache
from unittest.mock import patch

import ritornello
import torch
from ritornello.torch import scan
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves


@cache
def operators():
    # The import would forbid later tests to change PyTorch's settings.
    with patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db

    return {operator.full_name: operator for operator in op_db}


def samples(name, dtype, most, device="cpu"):
    """At most so many, taken evenly from all that there are."""
    operator = operators()[name]
    found = list(operator.sample_inputs(device, dtype)) if operator.supports_dtype(dtype, device) else []
    # PyTorch's own loop cannot add up sparse gradients.
    found = [sample for sample in found if not sample.kwargs.get("sparse")]
    return found[:: max(1, -(-len(found) // most))]


def check(name, sample):
    """Holds a scan of two steps, which takes every tensor of the sample in `xs`, to the operator itself."""
    operator = operators()[name]
    leaves, spec = tree_flatten([sample.input, sample.args, sample.kwargs], lambda x: isinstance(x, torch.Size))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    xs = [torch.stack([leaves[place].detach()] * 2) for place in places] or [torch.zeros(2)]
    # Some samples for a GPU leave their indices on the host.
    xs = [x.to(xs[0].device) for x in xs]

    def cell(x, state):
        given = dict(zip(places, x))
        first, args, kwargs = spec.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)])
        return [y for y in tree_leaves(operator.op(first, *args, **kwargs)) if isinstance(y, torch.Tensor)], state

    def loop(cell, xs, state):
        return list(map(torch.stack, zip(*(cell([x[t].clone() for x in xs], state)[0] for t in range(2))))), state

    def outcome(run, sources):
        ys = run(cell, xs, ())[0]
        roots = [y for y, expected in zip(ys, reference or ys) if y.requires_grad and expected.requires_grad]
        seeds = [torch.arange(y.numel(), device=y.device).cos().view(y.shape).to(y.dtype) for y in roots]
        return ys, torch.autograd.grad(roots, sources, seeds, materialize_grads=True) if roots else ()

    reference = None
    sources = [
        x.requires_grad_() for x in xs if (x.is_floating_point() or x.is_complex()) and operator.supports_autograd
    ]
    try:
        reference, expected = outcome(loop, sources)
    except RuntimeError:
        # Some of an operator's arguments take no gradient.
        sources = [x.requires_grad_(x is xs[0]) for x in sources][:1]
        reference, expected = outcome(loop, sources)
    results, gradients = outcome(scan, sources)
    assert_close(results, reference, equal_nan=True)
    assert_close(gradients or [torch.zeros_like(x) for x in expected], expected, equal_nan=True)


def verdict(name, dtype, most):
    for sample in samples(name, dtype, most):
        try:
            check(name, sample)
        except ritornello.Error as error:
            return "refused" if "scan does not support" in str(error) else "FAILED", str(error).splitlines()[-1]
        except AssertionError as error:
            return "WRONG", f"{' '.join(str(error).split())[:150]} {sample.summary()[:200]}"
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            return "FAILED", f"{error!r:.200} {sample.summary()[:200]}"
    return "passes", ""


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    dtype, most, *names = sys.argv[1:]
    counts = Counter()
    for name in names or operators():
        word, detail = verdict(name, getattr(torch, dtype), int(most))
        counts[word] += 1
        print(f"{word:8}{name:45}{detail}", flush=True)
    print(dict(counts))
