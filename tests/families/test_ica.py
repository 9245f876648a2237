import numpy as np
import pytest
import torch
from helpers import dense, family, minimise, rows, total
from scipy.linalg import fractional_matrix_power, polar
from scipy.special import expit

from pretrain.families.ica import nearest_orthonormal


def mixed(inputs=4):
    mixing = torch.randn(inputs, 4)
    sources = torch.distributions.Laplace(0, 1).sample((5000, 4))
    return (sources @ mixing.T + 3).double(), mixing.double()


@torch.no_grad()
def prepared(x, **settings):
    ica = family("ica", dense(x.shape[1], 4, activation="linear"), variance_kept=1, **settings)
    ica.prepare(rows(x))
    return ica


def amari_index(product):
    p = product.detach().abs().numpy()
    return sum((p.sum(axis) / p.max(axis) - 1).sum() for axis in (0, 1)) / (2 * 4 * 3)


@pytest.mark.parametrize("method", ["infomax", "orthonormal"])
@pytest.mark.parametrize("inputs", [4, 7])
def test_planted_sources_are_recovered_into_the_block(method, inputs):
    x, mixing = mixed(inputs)
    ica = prepared(x, method=method, epsilon=0)
    minimise(ica, x, steps=300, lr=0.05)
    with torch.no_grad():
        ica.finish(None)
    assert amari_index(ica.weight @ mixing) < 0.03
    codes = ica.block(x).detach()
    np.testing.assert_allclose(codes.mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(codes.T.cov(correction=0), np.eye(4), atol=0.05)


def test_the_infomax_gradient_is_bell_and_sejnowskis():
    x, _ = mixed()
    ica = prepared(x)
    torch.nn.init.normal_(ica.full_unmixing)
    total(ica, x).backward()
    w, z = ica.unmixing.detach().numpy(), ((x - ica.mean) @ ica.whitener.T).numpy()
    expected = np.linalg.inv(w).T + (1 - 2 * expit(z @ w.T)).T @ z / len(z)
    np.testing.assert_allclose(-ica.full_unmixing.grad, expected, atol=1e-7)


def test_the_whitening_is_zca_in_other_coordinates():
    x, _ = mixed()
    ica = prepared(x, epsilon=0.1)
    covariance = np.cov(x.T, bias=True)
    zca = fractional_matrix_power(covariance + 0.1 * np.trace(covariance) / 4 * np.eye(4), -0.5)
    np.testing.assert_allclose(ica.components.T @ ica.whitener, zca, atol=1e-8)


def test_the_projection_is_the_polar_factor():
    matrix = torch.randn(5, 5).double()
    np.testing.assert_allclose(nearest_orthonormal(matrix), polar(matrix)[0], atol=1e-10)
