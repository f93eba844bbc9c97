"""What Python keeps for each elementwise primitive, held to the engine's own table of them."""

import re
from functools import partial
from itertools import count
from pathlib import Path

import onnxruntime
import pytest
import torch
from loops import one_step
from ritornello.torch._aten.registry import rule
from ritornello.torch._ir.autodiff import pull_back
from ritornello.torch._ir.value import apply, full
from torch.testing import assert_close

TABLE = re.findall(r'\w+: "(\w+)", (\d);', (Path(__file__).parents[2] / "ir/src/function.rs").read_text())
NOT_OF_FLOATS = {"not", "and", "or", "select", "uniform"}
ARITIES = {name: int(arity) for name, arity in TABLE if name not in NOT_OF_FLOATS}
# ONNX Runtime has no float64 kernel for these.
ONLY_FLOAT32 = {"atan", "erf"}
SERIALS = count()


def as_operation(function):
    """A function of values, as one of a tensor that has a column for each."""

    def like_a_column(x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(len(x), 1)

    name = f"primitive_{next(SERIALS)}"
    operation = torch.library.custom_op(f"tests::{name}", like_a_column, mutates_args=())
    operation.register_fake(like_a_column)
    rule(getattr(torch.ops.tests, name))(lambda out, x: function(*x.chunk(x.shape[1], 1)))
    return partial(one_step, operation)


@pytest.mark.parametrize(("name", "index"), [(name, index) for name in ARITIES for index in range(ARITIES[name])])
def test_a_derivative_is_the_slope_of_its_primitive(name, index):
    def derivative(*operands):
        y, x = apply(name, *operands), operands[index]
        return pull_back([(y, full(1, y.dtype, y.shape))], [x]).get(x, full(0, x.dtype))

    primitive = as_operation(partial(apply, name))
    points = torch.tensor([[0.7, 1.6], [2.3, 0.9]], dtype=torch.float64)[:, : ARITIES[name]]
    step = 1e-6 * (torch.arange(ARITIES[name]) == index).double()
    assert_close(as_operation(derivative)(points), (primitive(points + step) - primitive(points - step)) / 2e-6)


class Primitives(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.primitives = {name: as_operation(partial(apply, name)) for name in names}

    def forward(self, pairs):
        return [primitive(pairs[:, : ARITIES[name]]) for name, primitive in self.primitives.items()]


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_exported_primitives_keep_their_values_at_the_edges(dtype, rtol, tmp_path):
    names, limits = [name for name in ARITIES if dtype == torch.float32 or name not in ONLY_FLOAT32], torch.finfo(dtype)
    sizes = torch.tensor([0, 1e-30, 1e-6, 0.5, 1, 1.5, 2, 3, 20, 100, 1e30, limits.max, torch.inf], dtype=dtype)
    edges = torch.cat([sizes, -sizes, sizes.new_tensor([torch.nan])])
    model, pairs, path = Primitives(names).eval(), torch.cartesian_prod(edges, edges), tmp_path / "model.onnx"
    torch.onnx.export(model, (pairs,), path, verbose=False, dynamo=True)
    exported = onnxruntime.InferenceSession(path).run(None, {"pairs": pairs.numpy()})
    for name, found, expected in zip(names, map(torch.from_numpy, exported), model(pairs), strict=True):
        # ONNX Runtime's own Sigmoid is an approximation, which reaches 0 before -20.
        atol = limits.eps if name == "sigmoid" else limits.tiny
        assert_close({name: found}, {name: expected}, rtol=rtol, atol=atol, equal_nan=True)
