"""The mathematics in a report, against SciPy, scikit-learn and autograd."""

import numpy as np
import pytest
import torch
from helpers import conv, correlated, dense
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV

from pretrain.reports import codes
from pretrain.reports.probes import probe
from pretrain.studies.run_warnings import dead_units
from pretrain.training.probe import STRENGTHS


@pytest.mark.parametrize(("rows", "width"), [(40, 6), (15, 60)])
@pytest.mark.parametrize("noise", [0.1, 3, 30])
def test_the_probe_is_ridge_with_a_leave_one_out_penalty(rows, width, noise):
    x, asked = correlated(rows + 9, width).split(rows)
    y = x @ torch.randn(width, 3).double() + noise * torch.randn(rows, 3) + 5
    spread = x.var(0, correction=0).sum().sqrt()
    fitted, new = (np.c_[(part - x.mean(0)) / spread, np.ones(len(part))] for part in (x, asked))
    oracle = RidgeCV(STRENGTHS, fit_intercept=False).fit(fitted, (y - y.mean(0)).numpy())
    found = probe(x.float(), y, asked.float())
    np.testing.assert_allclose(found - y.mean(0), oracle.predict(new), atol=0.05)


def test_the_probe_of_constant_codes_answers_the_mean():
    y = torch.randn(10, 2).double()
    found = probe(torch.ones(10, 4), y, torch.ones(3, 4))
    torch.testing.assert_close(found, y.mean(0).expand(3, 2))


def test_the_code_map_is_the_first_two_principal_components():
    features = correlated(300, 40) * torch.linspace(3, 0.1, 40) ** 2
    plane, shares = codes.principal_plane(features)
    oracle = PCA(2, svd_solver="full")
    expected = oracle.fit_transform(features.numpy())
    signs = np.sign((plane.numpy() * expected).sum(0))
    np.testing.assert_allclose(plane.numpy() * signs, expected, atol=1e-2)
    np.testing.assert_allclose(shares, oracle.explained_variance_ratio_, rtol=1e-4)


def test_a_code_of_one_unit_is_mapped_along_a_line():
    plane, shares = codes.principal_plane(torch.randn(9, 1))
    assert plane[:, 0].all() and not plane[:, 1].any()
    assert shares.tolist() == pytest.approx([1, 0])


def test_a_unit_is_dead_only_if_no_row_moves_it():
    code = torch.rand(20, 4, 3, 3)
    code[:, 1], code[:, 2], code[:, 3] = 0, torch.rand(3, 3), 0
    code[7, 3, 1, 1] = 0.5
    assert dead_units(code).tolist() == [False, True, True, False]


def test_the_receptive_field_is_where_gradients_reach():
    stack = conv((1, 32, 32), 4, 4, activation="linear", kernel=3)
    # Over many images, each position of a pooling window wins at some time.
    x = torch.randn(50, 1, 32, 32, dtype=torch.float64, requires_grad=True)
    stack(x)[:, :, 3, 3].sum().backward()
    reached = x.grad.abs().sum((0, 1, 2)).nonzero()[:, 0].tolist()
    size, stride, padding = codes.receptive_field(stack)
    assert reached == list(range(3 * stride - padding, 3 * stride - padding + size))
    assert codes.receptive_field(dense(5, 4)) is None


@torch.no_grad()
def test_a_unit_prefers_the_pattern_that_its_filter_matches():
    stack, pattern = conv((1, 12, 14), 1, kernel=3, pool=1), torch.randn(3, 3).double()
    stack.blocks[0].linear.weight[0, 0] = pattern
    x = torch.zeros(30, 1, 12, 14).double()
    for k in range(codes.STRONGEST_ROWS):
        x[4 * k, 0, k : k + 3, 9 - k : 12 - k] = pattern
    torch.testing.assert_close(codes.preferred_inputs(stack, x, stack(x))[0, 0], pattern)
