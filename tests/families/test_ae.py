import numpy as np
import pytest
import torch
from helpers import (
    QUICK,
    conv,
    correlated,
    dense,
    family,
    minimise,
    pretrained,
    rows,
    run,
    total,
    untrained,
    weights,
)
from scipy.linalg import subspace_angles
from scipy.special import expit, xlogy
from sklearn.decomposition import PCA
from torch.nn import functional as F

from pretrain.errors import UserError


@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_autoencoder_finds_the_principal_subspace(tied):
    x = correlated(400, 6)
    ae = family("ae", dense(6, 2, activation="linear"), tied=tied)
    minimise(ae, x, steps=1500, lr=0.05)
    reference = PCA().fit(x.numpy())
    weight = ae.decoder.mirrors[0].weight.detach().numpy()
    assert subspace_angles(weight.T, reference.components_[:2].T).max() < 0.01
    discarded = reference.explained_variance_[2:].sum() * 399 / 400
    assert total(ae, x).item() == pytest.approx(discarded, rel=1e-3)
    if tied:
        np.testing.assert_allclose(weight @ weight.T, np.eye(2), atol=0.01)


def test_cross_entropy_is_summed_over_inputs_and_averaged_over_rows():
    x = torch.rand(7, 5).double()
    ae = family("ae", dense(5, 3, activation="sigmoid"), bounds=(0, 1), tied=True)
    weight = ae.span.blocks.blocks[0].linear.weight.detach().numpy()
    z = expit(expit(x.numpy() @ weight.T) @ weight)
    expected = -(xlogy(x.numpy(), z) + xlogy(1 - x.numpy(), 1 - z)).sum(1).mean()
    assert total(ae, x).item() == pytest.approx(expected)


@pytest.mark.parametrize("blocks", [dense(6, 4), conv((2, 5, 6), 3)])
def test_the_tied_gradient_is_the_encoders_plus_the_decoders(blocks):
    x = torch.randn(8, *blocks.in_shape).double()
    weight = blocks.blocks[0].linear.weight
    untied, tied = family("ae", blocks), family("ae", blocks, tied=True)
    parts = torch.autograd.grad(total(untied, x), [weight, untied.decoder.mirrors[0].weight])
    torch.testing.assert_close(torch.autograd.grad(total(tied, x), weight)[0], sum(parts))


def test_tied_weights_are_still_one_matrix_after_saving_loading_and_a_step(digits, tmp_path):
    overrides = ("family=ae", "family.tied=true", *QUICK)
    run(digits, tmp_path / "a", *overrides)
    saved = weights(tmp_path / "a", "pretrained")
    _, model = untrained(digits, *overrides)
    model.load_state_dict(saved)
    ae = model.layerwise_1
    minimise(ae, digits.train.rows[torch.arange(20)], steps=1, lr=0.1)
    assert ae.decoder.mirrors[0].weight is model.stack.blocks[0].linear.weight
    assert not torch.equal(ae.decoder.mirrors[0].weight, saved["stack.0.linear.weight"])


@pytest.mark.parametrize(
    ("activation", "above"), [("relu", "gaussian"), ("tanh", "gaussian"), ("sigmoid", "bernoulli")]
)
def test_the_likelihood_suits_each_blocks_input(activation, above, digits):
    _, model = untrained(digits, "family=ae", *QUICK, f"net.activation={activation}")
    assert [f.settings.likelihood for f in model.families.values()] == ["bernoulli", above]


def test_a_bernoulli_likelihood_on_the_wrong_range_is_refused_with_the_range():
    assert family("ae", dense(4, 2), bounds=(0, 255)).settings.likelihood == "gaussian"
    with pytest.raises(UserError, match=r"\[0, 255\]"):
        family("ae", dense(4, 2), bounds=(0, 255), likelihood="bernoulli")


def test_reconstruction_error_is_one_value_at_any_batch_size():
    x = torch.rand(22, 2, 6, 6).double()
    ae = family("ae", conv((2, 6, 6), 3, batch_norm=True).eval(), bounds=(0, 1)).eval()
    x = x.float().double()
    expected = np.mean([(ae.reconstruct(row[None]) - row).square().sum().item() for row in x])
    for size in (1, 7, 22):
        assert rows(x).mean(ae.scores, size)["squared_error"].item() == pytest.approx(expected)


def test_unrolling_starts_from_the_layerwise_decoders(digits):
    stages = ("stages=[layerwise,unrolled]", "unrolled.lr=1e-12")
    model = pretrained(digits, "family=ae", *QUICK, *stages)
    for mirror, greedy in zip(
        model.unrolled.decoder.mirrors, (model.layerwise_1, model.layerwise_2), strict=True
    ):
        torch.testing.assert_close(mirror.weight, greedy.decoder.mirrors[0].weight)
        assert mirror.weight.data_ptr() != greedy.decoder.mirrors[0].weight.data_ptr()


def test_each_categorical_column_is_one_softmax_and_a_gap_costs_nothing():
    numbers, first, second = torch.randn(8, 2), torch.randint(3, (8,)), torch.randint(4, (8,))
    x = torch.cat([numbers, F.one_hot(first, 3), F.one_hot(second, 4)], dim=1).double()
    x[0, 5:] = 0
    ae = family("ae", dense(9, 5), category_sizes=(3, 4))
    torch.nn.init.normal_(ae.decoder.mirrors[0].bias, std=500)
    means, logits1, logits2 = ae.autoencode(x).split([2, 3, 4], dim=1)
    expected = (
        (means - numbers).square().sum()
        + F.cross_entropy(logits1, first, reduction="sum")
        + F.cross_entropy(logits2[1:], second[1:], reduction="sum")
    )
    torch.testing.assert_close(total(ae, x), expected / 8)
    torch.testing.assert_close(ae.reconstruct(x)[:, 5:], logits2.softmax(1))
