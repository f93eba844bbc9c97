"""Random draws in a cell."""

import pytest
import torch
import torch.nn.functional as F
from loops import one_step
from ritornello.torch import scan
from torch.distributions import Beta, Gamma, NegativeBinomial, StudentT
from torch.testing import assert_close


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (torch.rand_like, 1 / 2, 1 / 12),
        (lambda x: torch.randn(x.shape, device=x.device), 0, 1),
        (lambda x: torch.normal(x + 1, 2), 1, 4),
        (lambda x: torch.empty_like(x).bernoulli_(0.25), 1 / 4, 3 / 16),
        (lambda x: torch.bernoulli(x + 0.25), 1 / 4, 3 / 16),
        (lambda x: x.exponential_(2), 1 / 2, 1 / 4),
        (lambda x: x.uniform_(-1, 3), 1, 4 / 3),
        (lambda x: torch.randint_like(x, 2, 6), 7 / 2, 5 / 4),
        (lambda x: torch.multinomial(x + torch.arange(4, device=x.device), 3, True), 7 / 3, 5 / 9),
        (lambda x: torch.multinomial(x + 1, 2), 3 / 2, 5 / 4),
        (lambda x: F.gumbel_softmax(x, hard=True), 1 / 4, 3 / 16),
    ],
)
def test_draws_have_their_distribution_and_follow_the_seed(draw, mean, variance, device):
    def run(seed):
        torch.manual_seed(seed)
        return scan(lambda x, state: (draw(x), state), torch.zeros(2, 2000, 4, device=device), ())[0].double()

    draws = run(1)
    assert draws.equal(run(1)) and not draws.equal(run(2)) and not draws[0].equal(draws[1])
    assert abs(draws.mean() - mean) < 5 * (variance / draws.numel()) ** 0.5
    assert abs(draws.var() / variance - 1) < 0.1


def test_the_backward_pass_draws_the_same(device):
    xs = torch.ones(4, 3, 5, device=device, requires_grad=True)
    ys, _ = scan(lambda x, h: (x * torch.randn_like(x) + h, h), xs, torch.zeros(3, 5, device=device))
    assert_close(torch.autograd.grad(ys.sum(), xs)[0], ys)


@pytest.mark.parametrize(
    ("draw", "settings"),
    [
        (lambda alpha: Gamma(alpha, 2).sample(), [0.05, 1, 400]),
        (lambda alpha: Beta(alpha, 0.5).sample(), [0.05, 1, 400]),
        (lambda freedom: StudentT(freedom).sample(), [2.5]),
        (torch.poisson, [0, 0.2, 3, 5000]),
        (lambda p: torch.binomial(p * 0 + 40, p), [0, 0.03, 0.5, 1]),
        (lambda n: NegativeBinomial(n, 0.7).sample(), [2.5]),
    ],
)
def test_draws_by_rejection_are_distributed_as_pytorchs(draw, settings, device):
    count = 2000
    parameters = torch.tensor(settings, device=device).repeat(count, 1)
    ours, theirs = one_step(draw, parameters), draw(parameters)
    # Kolmogorov and Smirnov's distance, which chance takes this far once in 100,000 times.
    below = [(draws[:, None] <= theirs).float().mean(0) for draws in (ours, theirs)]
    assert (below[0] - below[1]).abs().max() < 3.5 / count**0.5


@pytest.mark.parametrize("draw", [torch._standard_gamma, torch.poisson, lambda p: torch.binomial(p * 0 + 3, p)])
def test_a_parameter_out_of_range_gives_nan(draw):
    assert one_step(draw, torch.tensor([-0.5, torch.nan])).isnan().all()


def test_a_draw_moves_with_its_parameter_so_as_to_keep_its_quantile(device):
    alpha = torch.logspace(-1, 1.5, 50, dtype=torch.float64, device=device).requires_grad_()
    draws = one_step(lambda alpha: Gamma(alpha, 1.0).rsample(), alpha)
    [gradient] = torch.autograd.grad(draws.sum(), alpha)
    with torch.no_grad():
        rise = torch.special.gammainc(alpha + 1e-4, draws) - torch.special.gammainc(alpha - 1e-4, draws)
        assert_close(gradient, -rise / 2e-4 / Gamma(alpha, 1.0).log_prob(draws).exp(), rtol=1e-4, atol=0)

    # The quantile of this one is `draws ** alpha`.
    draws = one_step(lambda alpha: Beta(alpha, 1.0).rsample(), alpha)
    assert_close(torch.autograd.grad(draws.sum(), alpha)[0], -draws * draws.log() / alpha, rtol=1e-4, atol=0)
