import numpy as np
import pytest
import torch
from helpers import dense, family, minimise, rows
from sklearn.linear_model import Lasso
from torch.nn import functional as F


@torch.no_grad()
def prepared(x, atoms, activation, **settings):
    coder = family("sparse_coding", dense(x.shape[1], atoms, activation=activation), **settings)
    coder.prepare(rows(x))
    return coder


@pytest.mark.parametrize("activation", ["linear", "relu"])
def test_the_codes_are_the_lassos(activation):
    x = torch.randn(200, 8).double()
    coder = prepared(x, 12, activation, sparsity=0.5, iterations=2000)
    centred = (x - coder.mean)[:10]
    lasso = Lasso(
        coder.threshold.item() / 8,
        fit_intercept=False,
        tol=1e-12,
        max_iter=10**5,
        positive=activation == "relu",
    )
    expected = lasso.fit(coder.atoms.detach().T.numpy(), centred.T.numpy()).coef_
    np.testing.assert_allclose(coder.codes(centred), expected, atol=1e-5)
    assert 0.05 < (expected != 0).mean() < 0.6


def test_a_planted_dictionary_is_recovered_and_the_block_predicts_its_codes():
    planted = F.normalize(torch.randn(8, 16))
    x = ((torch.randn(1000, 8) * (torch.rand(1000, 8) < 0.2)) @ planted).double()
    coder = prepared(x, 12, "linear", sparsity=0.5, iterations=30)
    minimise(coder, x, steps=300, lr=0.05)
    assert (planted.double() @ coder.atoms.T).abs().amax(1).min() > 0.98
    assert coder.atoms.norm(dim=1).max() <= 1 + 1e-9
    codes = coder.codes(x - coder.mean)
    assert (coder.block(x) - codes).square().sum() < 0.2 * codes.square().sum()


def test_an_unused_atom_starts_again():
    x = torch.randn(50, 6).double()
    coder = prepared(x, 4, "relu")
    with torch.no_grad():
        coder.atoms[0] = 0
    minimise(coder, x, steps=55, lr=1e-9)
    assert coder.atoms[0].norm().item() == pytest.approx(1)
