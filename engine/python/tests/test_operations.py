"""A few of PyTorch's samples for each kind of rule. `samples.py` tries them all."""

import pytest
import torch
from loops import one_step
from samples import check, samples
from torch.testing import assert_close

pytest.importorskip("expecttest", reason="PyTorch's samples import it")

ELEMENTWISE = "add atan2 clamp div.floor_rounding erf lerp logaddexp nn.functional.gelu pow remainder sign where"
REDUCTIONS = "amax any argmax cumprod cumsum logsumexp max.reduction_with_dim prod softmax topk var"
VIEWS = "cat constant_pad_nd diagonal expand flip permute repeat roll split tril unfold"
INDEXING = "__getitem__ index_add index_put index_select nn.functional.embedding scatter scatter_add take_along_dim"
PRODUCTS = "addmm einsum fft.rfft linalg.cholesky linalg.inv linalg.solve matmul"
RARER = "addbmm cholesky_inverse erfinv linalg.lu_factor linalg.qr matrix_exp median put take triangular_solve"
LAYERS = "avg_pool2d conv1d conv2d conv_transpose1d cross_entropy group_norm layer_norm max_pool1d"
NAMES = f"{ELEMENTWISE} {REDUCTIONS} {VIEWS} {INDEXING} {PRODUCTS} {RARER}".split()
NAMES += [f"nn.functional.{name}" for name in [*LAYERS.split(), "adaptive_max_pool2d", "bilinear", "gaussian_nll_loss"]]
CASES = [(name, torch.float64) for name in NAMES]
CASES += [(name, torch.complex128) for name in ["abs", "div.no_rounding_mode", "exp", "matmul"]]
CASES += [(name, torch.int64) for name in ["cumsum", "floor_divide", "remainder"]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_an_operation_and_its_gradient_agree_with_pytorch(name, dtype, device):
    # `max_norm` rewrites an embedding's table, which is refused. Which samples have it depends on PyTorch's version.
    found = [sample for sample in samples(name, dtype, 3, device) if sample.kwargs.get("max_norm") is None]
    # So is LU without pivoting, which PyTorch has only on a GPU.
    found = [sample for sample in found if sample.kwargs.get("pivot", True)]
    assert found
    for sample in found:
        check(name, sample)


@pytest.mark.parametrize("function", [torch.erfc, torch.special.log_ndtr, torch.erfinv, torch.special.ndtri])
def test_the_error_function_and_its_inverse_keep_their_digits_in_the_tails(function, device):
    tiny = torch.logspace(-300, 0, 301, dtype=torch.float64)
    x = torch.cat([tiny, 1 - tiny, -tiny, torch.arange(-26, 26, 0.25), torch.tensor([torch.inf, torch.nan])])
    assert_close(one_step(function, x.to(device)).cpu(), function(x), rtol=1e-11, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("function", [torch.asinh, torch.acosh])
def test_an_inverse_hyperbolic_function_does_not_overflow(function, dtype, device):
    x = torch.tensor([1, 3, 9e8, 2e9, torch.finfo(dtype).max, torch.inf], dtype=dtype)
    assert_close(one_step(function, torch.cat([x, -x]).to(device)).cpu(), function(torch.cat([x, -x])), equal_nan=True)


@pytest.mark.parametrize("norm", [1e-9, 1, 1e4])
def test_a_matrix_exponential_suits_any_norm(norm, device):
    angle, decay = torch.tensor([norm, -min(norm, 200)], dtype=torch.float64, device=device)
    turn = torch.tensor([[0, -1], [1, 0]], dtype=torch.float64, device=device)
    found = one_step(torch.matrix_exp, (angle * turn - decay * turn @ turn)[None])[0]
    assert_close(found, decay.exp() * (angle.sin() * turn - angle.cos() * turn @ turn), rtol=1e-10, atol=0)
