import numpy as np
import pytest
import torch
from helpers import dense, family, terms
from scipy.special import expit, softmax

from pretrain.families.ladder import Denoiser
from pretrain.seeding import seeded
from pretrain.training.network import Network


def ladder(**settings):
    return family("ladder", dense(5, 4, batch_norm=True), outputs=3, **settings)


def test_the_cost_against_the_papers_algorithm_in_numpy():
    net, x = ladder(noise=0.3, weights=[7, 2]), torch.randn(9, 5).double()
    for parameter in (*net.parameters(), net.layers[0].norm.bias):
        torch.nn.init.normal_(parameter)
    torch.nn.init.zeros_(net.top.linear.bias)
    with seeded(1):
        noise = [0.3 * torch.randn(9, width, dtype=torch.float64).numpy() for width in (5, 4, 3)]
    with seeded(1):
        found = [term.item() for term in terms(net, x).values()]

    def array(tensor):
        return tensor.detach().numpy()

    def normalise(z):
        return (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5)

    def encode(noise):
        z0 = array(x) + noise[0]
        pre1 = z0 @ array(net.layers[0].linear.weight).T
        z1 = normalise(pre1) + noise[1]
        pre2 = np.maximum(z1 + array(net.layers[0].norm.bias), 0) @ array(net.top.linear.weight).T
        return [z0, z1, normalise(pre2) + noise[2]], [None, pre1, pre2]

    (clean, pre), (noisy, _) = encode([0, 0, 0]), encode(noise)
    above = softmax(noisy[2] * array(net.top.norm.weight) + array(net.top.norm.bias), axis=1)
    for k, weight in ((2, 2), (1, 2), (0, 7)):
        u, a = normalise(above), array(net.denoisers[k].coefficients)
        m, v = a[0] * expit(a[1] * u + a[2]) + a[3] * u + a[4]
        estimate = (noisy[k] - m) * v + m
        if k:
            above = estimate @ array(net.down[k - 1].weight).T
            estimate = (estimate - pre[k].mean(0)) / np.sqrt(pre[k].var(0) + 1e-5)
        assert found[k] == pytest.approx(weight * ((estimate - clean[k]) ** 2).mean())


def test_a_denoiser_starts_at_zero_and_learns_the_wiener_filter():
    denoiser, z = Denoiser(1), 2 * torch.randn(20_000, 1) + 1
    noisy, above = z + torch.randn_like(z), torch.randn_like(z)
    assert not denoiser(noisy, above).any()
    optimiser = torch.optim.Adam(denoiser.parameters(), 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        (denoiser(noisy, above) - z).square().mean().backward()
        optimiser.step()
    slope = (denoiser(noisy + 1, above) - denoiser(noisy, above)).mean()
    assert slope.item() == pytest.approx(4 / 5, abs=0.02)


def test_only_the_clean_path_moves_the_running_statistics():
    net, x = ladder(), torch.randn(9, 5).double()
    norm = net.layers[0].norm
    net.predict(x)
    assert not norm.running_mean.any()
    terms(net, x)
    torch.testing.assert_close(norm.running_mean, 0.1 * (x @ net.layers[0].linear.weight.T).mean(0))


def test_the_finished_network_is_the_clean_path():
    net, x = ladder(), torch.randn(9, 5).double()
    terms(net, 3 * x)
    torch.nn.init.normal_(net.top.norm.weight)
    network = Network(net.span.blocks, 3).double().eval()
    with torch.no_grad():
        net.eval().finish(network.head)
    torch.testing.assert_close(network(x), net.predict(x))
