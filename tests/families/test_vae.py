import numpy as np
import pytest
import torch
from helpers import QUICK, dense, family, pretrained, terms
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from torch.distributions import Bernoulli, Normal, kl_divergence


@pytest.fixture
def exact():
    """Probabilistic PCA as a VAE whose encoder is the true posterior, with rows and their log p."""
    loadings = torch.linalg.qr(torch.randn(5, 2).double()).Q * torch.tensor([2.0, 0.7])
    variance, offset = 0.3, torch.randn(5).double()
    vae = family("vae", dense(5, 5, activation="linear"), latent=2, min_variance=0.1)
    precision = loadings.square().sum(0) + variance
    with torch.no_grad():
        for weight in (vae.span.blocks.blocks[0].linear.weight, vae.decoder.mirrors[0].weight):
            weight.copy_(torch.eye(5))
        vae.span.blocks.blocks[0].linear.bias.copy_(-offset)
        vae.decoder.mirrors[0].bias.copy_(offset)
        vae.heads.weight.copy_(torch.cat([(loadings / precision).T, torch.zeros(2, 5)]))
        vae.heads.bias.copy_(torch.cat([torch.zeros(2), (variance / precision).log()]))
        vae.expand.weight.copy_(loadings)
        vae.expand.bias.zero_()
        vae.spread.fill_(np.log(variance - 0.1))
    x = torch.randn(6, 5).double()
    marginal = multivariate_normal(offset, loadings @ loadings.T + variance * torch.eye(5).double())
    return vae.requires_grad_(False), x, marginal.logpdf(x)


@pytest.mark.parametrize("samples", [1, 13])
def test_with_the_true_posterior_every_importance_weight_is_the_likelihood(exact, samples):
    vae, x, log_p = exact
    vae.settings = vae.settings.but(importance_samples=samples)
    np.testing.assert_allclose(vae.scores(x)["log_likelihood"].detach(), log_p, rtol=1e-6)


def test_with_the_true_posterior_the_elbo_and_the_loss_are_tight(exact):
    vae, x, log_p = exact
    vae.settings = vae.settings.but(samples=20_000, importance_samples=20_000)
    np.testing.assert_allclose(vae.scores(x)["elbo"].detach(), log_p, atol=0.05)
    assert sum(terms(vae, x).values()).item() == pytest.approx(-log_p.mean(), abs=0.02)


def test_the_bernoulli_likelihood_matches_quadrature_and_bounds_the_elbo():
    blocks = dense(6, 8, activation="tanh")
    vae = family("vae", blocks, bounds=(0, 1), latent=1, importance_samples=50_000)
    x, grid = (torch.rand(4, 6) > 0.5).double(), torch.linspace(-8, 8, 4001).double()
    with torch.no_grad():
        fit = Bernoulli(logits=vae.decode(grid[:, None])).log_prob(x[:, None]).sum(2).numpy()
        scores = vae.scores(x)
    expected = logsumexp(fit + norm.logpdf(grid), axis=1) + np.log(16 / 4000)
    np.testing.assert_allclose(scores["log_likelihood"], expected, atol=0.03)
    assert (scores["elbo"].numpy() < expected).all()


def test_the_kl_term_is_that_of_torch_distributions():
    vae, x = family("vae", dense(6, 8), latent=3, kl_weight=2), torch.randn(7, 6).double()
    mean, log_variance = vae.posterior(x)
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    torch.testing.assert_close(terms(vae, x)["kl"], 2 * expected)


def test_the_default_keeps_active_units_and_a_heavy_kl_is_reported_as_collapsed(digits):
    settings = ("family=vae", *QUICK, "net.widths=auto", "unrolled.epochs=auto")
    healthy = pretrained(digits, *settings).records[0]
    collapsed = pretrained(digits, *settings, "family.kl_weight=100").records[0]
    assert healthy.held_out["active_units"] >= 2
    assert not healthy.notes
    assert collapsed.held_out["active_units"] == 0
    assert "collapsed" in collapsed.notes[0]
