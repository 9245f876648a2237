import numpy as np
import pytest
import torch
from helpers import conv, correlated, dense, family, minimise, rows, total
from scipy.stats import binomtest
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.seeding import seeded


def corrupt(dae, x):
    corrupted, chosen = dae.corrupt(x)
    return corrupted, chosen.bool()


def plausible(chosen, rate):
    return binomtest(int(chosen.sum()), chosen.numel(), rate).pvalue > 1e-3


@pytest.mark.parametrize("corruption", ["gaussian", "mask"])
def test_a_linear_denoiser_reaches_its_closed_form(corruption):
    half = correlated(1000, 4) - 1
    x = torch.cat([half, -half])
    dae = family("dae", dense(4, 4, activation="linear"), corruption=corruption, noise=0.6)
    minimise(dae, x, steps=800, lr=0.03)
    second_moment = (x.T @ x / len(x)).numpy()
    if corruption == "gaussian":
        expected = second_moment @ np.linalg.inv(second_moment + 0.36 * np.eye(4))
    else:
        corrupted_moment = second_moment * np.where(np.eye(4), 0.4, 0.4**2)
        expected = 0.4 * second_moment @ np.linalg.inv(corrupted_moment)
    learned = dae.decoder.mirrors[0].weight.T @ dae.span.blocks.blocks[0].linear.weight
    np.testing.assert_allclose(learned.detach(), expected, atol=0.03)


def test_masking_zeroes_its_share_without_rescaling_and_anew_each_time():
    x = torch.rand(200, 50) + 1
    dae = family("dae", dense(50, 2), corruption="mask", noise=0.3)
    corrupted, chosen = corrupt(dae, x)
    assert torch.equal(corrupted, torch.where(chosen, 0, x))
    assert plausible(chosen, 0.3)
    assert not torch.equal(chosen, corrupt(dae, x)[1])


def test_patches_are_whole_squares_through_all_channels():
    dae = family("dae", conv((3, 7, 8), 2), corruption="patch", patch=3, noise=0.4)
    missing = dae.corrupt(torch.ones(300, 3, 7, 8))[0] == 0
    corners = missing[:, :1, ::3, ::3]
    whole = corners.repeat_interleave(3, 2).repeat_interleave(3, 3)[..., :7, :8]
    assert torch.equal(missing, whole.expand_as(missing))
    assert plausible(corners, 0.4)


def test_salt_and_pepper_are_the_datas_extremes_by_a_fair_coin():
    x = torch.randn(200, 50).double()
    dae = family("dae", dense(50, 2), corruption="salt_pepper", noise=0.2)
    dae.prepare(rows(x))
    corrupted, chosen = corrupt(dae, x)
    assert set(corrupted[chosen].tolist()) == {x.min().item(), x.max().item()}
    assert torch.equal(corrupted[~chosen], x[~chosen])
    assert plausible(chosen, 0.2)
    assert plausible(corrupted[chosen] > 0, 0.5)


def test_swapped_cells_come_from_their_own_column_and_from_different_rows():
    x = torch.arange(100.0)[:, None] * 100 + torch.arange(40)
    corrupted, chosen = corrupt(family("dae", dense(40, 2), noise=0.5), x)
    assert torch.equal(corrupted % 100, x % 100)
    assert plausible(chosen, 0.5)
    assert all(
        len(set((row[mask] // 100).tolist())) > 5
        for row, mask in zip(corrupted, chosen, strict=True)
    )


def test_emphasis_counts_masked_zeros_as_corrupted():
    x = (torch.rand(30, 8) > 0.5).double()
    dae = family("dae", dense(8, 3), corruption="mask", corrupted_weight=3, clean_weight=0.5)
    with seeded(1):
        corrupted, chosen = corrupt(dae, x)
    errors = (dae.decoder(dae.span.blocks(corrupted)) - x).square()
    assert (chosen & (x == 0)).any()
    with seeded(1):
        torch.testing.assert_close(
            total(dae, x), (3 * errors[chosen].sum() + errors[~chosen].sum() / 2) / 30
        )


def test_reconstruction_adds_no_noise():
    dae, x = family("dae", dense(8, 3)), torch.randn(5, 8).double()
    assert torch.equal(dae.reconstruct(x), dae.decoder(dae.span.blocks(x)))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"corruption": "gaussian", "clean_weight": 0}, "emphasis"),
        ({"corruption": "mask", "noise": 1}, "below 1"),
        ({"corruption": "patch"}, "needs images"),
    ],
)
def test_senseless_settings_are_refused(settings, reason):
    with pytest.raises(UserError, match=reason):
        family("dae", dense(8, 3), **settings)


@pytest.mark.parametrize("corruption", ["swap", "mask", "gaussian", "salt_pepper"])
def test_a_categorical_column_is_corrupted_as_one_unit(corruption):
    kinds = F.one_hot(torch.randint(4, (500,))).double()
    x = torch.cat([torch.randn(500, 2).double(), kinds], dim=1)
    dae = family("dae", dense(6, 3), category_sizes=(4,), corruption=corruption, noise=0.4)
    corrupted, chosen = corrupt(dae, x)
    assert torch.equal(chosen[:, 2:].all(1), chosen[:, 2:].any(1))
    assert plausible(chosen[:, 2], 0.4)
    assert set(corrupted[:, 2:].flatten().tolist()) == {0, 1}
    expected = torch.ones(500) if corruption == "swap" else ~chosen[:, 2]
    assert torch.equal(corrupted[:, 2:].sum(1), expected.double())
