import numpy as np
import pytest
import torch
from helpers import correlated, family, rows
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

from pretrain.families.kernel_pca import KernelBlock, arc_cosine
from pretrain.nets.blocks import BlockSpec
from pretrain.nets.stack import Stack

KERNELS = pytest.mark.parametrize("kernel", ["arccos0", "arccos1", "arccos2", "rbf"])


@torch.no_grad()
def fitted(x, kernel, landmarks):
    block = KernelBlock(BlockSpec((x.shape[1],), 3, "linear"), kernel, landmarks, gamma=0.7)
    family("kernel_pca", Stack([block]).double()).prepare(rows(x))
    return block


@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_arc_cosine_kernel_is_that_of_many_random_threshold_units(order):
    x = torch.randn(4, 3).double() / 2
    inputs = x @ torch.randn(3, 1_000_000).double()
    units = (inputs > 0) * inputs**order
    torch.testing.assert_close(
        arc_cosine(x, x, order), 2 * units @ units.T / 1e6, rtol=0.02, atol=0.003
    )


@KERNELS
def test_with_every_row_a_landmark_it_is_scikit_learns_kernel_pca(kernel):
    x, new = correlated(70, 5).split(60)
    block = fitted(x, kernel, landmarks=60)
    scale = (x - x.mean(0)).square().sum(1).mean().sqrt()

    def gram(points):
        pair = [(part - x.mean(0)) / scale for part in (points, x)]
        return (
            rbf_kernel(*pair, gamma=0.7)
            if kernel == "rbf"
            else arc_cosine(*pair, int(kernel[-1])).numpy()
        )

    expected = KernelPCA(3, kernel="precomputed").fit(gram(x)).transform(gram(new))
    found = block(new).detach().numpy() / np.sqrt(60)
    np.testing.assert_allclose(found * np.sign((found * expected).sum(0)), expected, atol=1e-4)


@KERNELS
def test_gradients_are_finite_at_a_landmark_and_at_the_centre(kernel):
    block = fitted(correlated(300, 5), kernel, landmarks=20)
    x = torch.cat([block.landmarks, block.centre[None]]).requires_grad_()
    block(x).sum().backward()
    assert x.grad.isfinite().all()
    assert block.landmarks.grad is None
