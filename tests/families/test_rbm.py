import itertools

import numpy as np
import pytest
import torch
from helpers import QUICK, dense, family, minimise, pretrained, rows, total
from scipy.stats import chisquare
from sklearn.neural_network import BernoulliRBM


def states(units):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=units))).double()


def machine(visible, hidden, bounds=(0, 1), activation="sigmoid", spread=1.0, **settings):
    rbm = family("rbm", dense(visible, hidden, activation=activation), bounds, **settings)
    for parameter in (*rbm.parameters(), *rbm.block.parameters()):
        torch.nn.init.normal_(parameter, std=spread)
    return rbm


def marginal(rbm, visible):
    """p(v), by summing exp(−E) over every hidden state."""
    hidden = states(len(rbm.weight))
    scores = visible @ rbm.weight.T @ hidden.T + hidden @ rbm.block.linear.bias
    return (scores.logsumexp(1) + visible @ rbm.visible_bias).softmax(0)


def free_energy(rbm, visible):
    return rbm.free_energy(visible, rbm.hidden_input(visible))


def test_the_free_energy_is_that_of_the_enumerated_joint_distribution():
    rbm, visible = machine(5, 4), states(5)
    torch.testing.assert_close((-free_energy(rbm, visible)).softmax(0), marginal(rbm, visible))


def test_gaussian_visible_units_integrate_to_the_closed_form():
    rbm, hidden = machine(1, 3, bounds=(-9, 9)).requires_grad_(False), states(3)
    means, grid = hidden @ rbm.weight, torch.linspace(-15, 15, 3001).double()[:, None]
    exponents = hidden @ rbm.block.linear.bias + (rbm.visible_bias + means).square().sum(1) / 2
    expected = exponents.logsumexp(0) + np.log(2 * np.pi) / 2
    torch.testing.assert_close((-free_energy(rbm, grid)).logsumexp(0) + np.log(0.01), expected)


@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
@pytest.mark.parametrize("categories", [(), (3,)])
def test_gibbs_sampling_reaches_the_models_distribution(activation, categories):
    rbm = machine(3, 2, activation=activation, spread=0.6, category_sizes=categories)
    visible = torch.eye(3).double() if categories else states(3)
    drawn = rbm.gibbs(torch.zeros(20_000, len(rbm.weight)).double(), steps=40)
    counts = (drawn[:, None] == visible).all(2).sum(0)
    expected = 20_000 * (-free_energy(rbm, visible)).softmax(0).detach()
    assert chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize(("settings", "calls"), [({"steps": 30}, 1), ({"persistent": True}, 30)])
def test_a_long_or_persistent_chain_gives_the_likelihoods_gradient(settings, calls):
    rbm, seen = machine(4, 3, **settings), torch.tensor([3, 5, 5, 12])
    parameters = [*rbm.block.parameters(), *rbm.parameters()]
    exact = torch.autograd.grad(-marginal(rbm, states(4))[seen].log().mean(), parameters)
    losses = [total(rbm, states(4)[seen].repeat(10_000, 1)) for _ in range(calls)]
    torch.testing.assert_close(
        torch.autograd.grad(losses[-1], parameters), exact, atol=0.01, rtol=0
    )


def test_a_block_that_standardises_is_the_machine_with_that_folded_into_its_weights():
    x = states(4)[[3, 5, 5, 12]]
    block = dense(4, 3, activation="sigmoid", standardise=True)
    block.prepare(rows(x))
    rbm, plain = family("rbm", block, (0, 1), steps=30), machine(4, 3)
    with torch.no_grad():
        plain.weight.copy_(rbm.weight * rbm.block.gain)
        plain.block.linear.bias.copy_(-plain.weight @ x.mean(0))
        plain.visible_bias.copy_(rbm.visible_bias)
    assert rbm.block.gain != 1
    torch.testing.assert_close(rbm.reconstruct(x), plain.reconstruct(x))
    likelihood = (-free_energy(rbm, states(4))).log_softmax(0)
    torch.testing.assert_close(likelihood.exp(), marginal(plain, states(4)))
    exact = torch.autograd.grad(-likelihood[[3, 5, 5, 12]].mean(), rbm.weight)
    sampled = torch.autograd.grad(total(rbm, x.repeat(10_000, 1)), rbm.weight)
    torch.testing.assert_close(sampled, exact, atol=0.02, rtol=0)


def test_training_puts_the_probability_on_the_data():
    rbm, seen = machine(4, 3, spread=0.1), torch.tensor([3, 12])
    minimise(rbm, states(4)[seen].repeat(100, 1), steps=400, lr=0.1)
    assert marginal(rbm, states(4))[seen].sum() > 0.9


def test_the_code_is_scikit_learns_transform():
    x = torch.rand(30, 6).double()
    reference, rbm = BernoulliRBM(4, random_state=0).fit(x.numpy()), machine(6, 4)
    weights = {"weight": reference.components_, "bias": reference.intercept_hidden_}
    rbm.block.linear.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
    np.testing.assert_allclose(rbm.block(x).detach(), reference.transform(x.numpy()))


def test_unrolling_gives_hintons_autoencoder(digits):
    settings = ("family=rbm", "net.activation=[sigmoid,linear]", "stages=[layerwise,unrolled]")
    model = pretrained(digits, *QUICK, *settings, "unrolled.lr=1e-12")
    first, second, x = model.layerwise_1, model.layerwise_2, digits.train.rows[torch.arange(9)]
    hidden = second.visible_input(model.stack(x)).sigmoid()
    torch.testing.assert_close(
        model.unrolled.reconstruct(x).flatten(1), first.visible_input(hidden).sigmoid()
    )
    assert model.unrolled.decoder.mirrors[0].weight is not first.block.linear.weight


def test_batch_norm_leaves_the_code_the_machines_own(digits):
    model = pretrained(digits, *QUICK, "family=rbm", "net.batch_norm=true")
    x = digits.train.rows[torch.arange(9)]
    torch.testing.assert_close(
        model.layerwise_1.block(x), model.layerwise_1.hidden_input(x.flatten(1)).sigmoid()
    )
