import numpy as np
import pytest
import torch
from helpers import QUICK, conv, correlated, dense, family, pretrained, rows
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.image import extract_patches_2d

from pretrain.families import pca as module


@torch.no_grad()
def fitted(blocks, x, **settings):
    pca = family("pca", blocks, **settings)
    pca.prepare(rows(x))
    return pca


def assert_equal_up_to_sign(found, expected):
    found = found.detach().numpy()
    np.testing.assert_allclose(found * np.sign((found * expected).sum(0)), expected, atol=1e-6)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("exact_up_to", [4096, 2])
def test_codes_are_those_of_scikit_learn(whiten, exact_up_to, monkeypatch):
    monkeypatch.setattr(module, "MAX_EXACT_INPUTS", exact_up_to)
    x = correlated(300, 7)
    pca = fitted(dense(7, 3, activation="linear"), x, whiten=whiten)
    reference = PCA(3, whiten=whiten).fit(x.numpy())
    # scikit-learn divides the variance by N − 1.
    expected = reference.transform(x.numpy()) * (np.sqrt(300 / 299) if whiten else 1)
    assert_equal_up_to_sign(pca.span.blocks(x), expected)
    residual = x.numpy() - reference.inverse_transform(reference.transform(x.numpy()))
    assert pca.evaluate(rows(x))["squared_error"] == pytest.approx((residual**2).sum(1).mean())


def test_without_centring_it_is_the_truncated_svd():
    x = correlated(300, 7)
    pca = fitted(dense(7, 3, activation="linear"), x, center=False)
    assert_equal_up_to_sign(
        pca.span.blocks(x), TruncatedSVD(3, algorithm="arpack").fit_transform(x.numpy())
    )


def test_under_relu_each_pair_of_units_carries_one_signed_component():
    x = correlated(300, 7)
    code = fitted(dense(7, 6), x).span.blocks(x)
    expected = PCA(3).fit_transform(x.numpy())
    assert_equal_up_to_sign(
        code[:, ::2] - code[:, 1::2], expected / np.sqrt(expected.var(0).mean())
    )


def test_a_convolution_gets_the_components_of_its_patches():
    x = torch.randn(20, 2, 6, 7).cumsum(3).double()
    pca = fitted(conv((2, 6, 7), 4, activation="linear"), x)
    padded = np.pad(x.numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)]).transpose(0, 2, 3, 1)
    patches = np.concatenate([extract_patches_2d(image, (3, 3)) for image in padded])
    expected = PCA(4).fit(patches.transpose(0, 3, 1, 2).reshape(-1, 18)).components_
    filters = pca.span.blocks.blocks[0].linear.weight.detach().flatten(1).numpy()
    assert subspace_angles(filters.T, expected.T).max() < 1e-6


def test_units_beyond_the_rank_stay_random_and_the_user_is_told():
    x = torch.randn(100, 2).double().repeat(1, 3)
    blocks = dense(6, 5, activation="linear")
    before = blocks.blocks[0].linear.weight.detach().clone()
    pca = fitted(blocks, x, whiten=True)
    assert torch.equal(blocks.blocks[0].linear.weight[2:], before[2:])
    assert "2 of 5 units" in pca.notes[0]


def test_constant_inputs_leave_finite_weights():
    blocks = dense(3, 2)
    pca = fitted(blocks, torch.ones(10, 3).double())
    assert blocks(torch.ones(1, 3).double()).isfinite().all()
    assert "0 of 2 units" in pca.notes[0]


def test_unrolling_starts_from_the_principal_reconstruction(digits):
    stages = ("family=pca", "stages=[layerwise,unrolled]", "unrolled.lr=1e-12")
    records = pretrained(
        digits, *QUICK, *stages, "net.widths=[16]", "net.activation=linear"
    ).records
    errors = [record.held_out["squared_error"] for record in records]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)
