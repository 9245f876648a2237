import itertools

import numpy as np
import pytest
import torch
from helpers import QUICK, conv, dense, family, pretrained, terms, total
from scipy.special import rel_entr

from pretrain.errors import UserError
from pretrain.families.sparse import keep_largest, winner_take_all


def test_kl_is_the_divergence_of_each_units_batch_mean():
    x = torch.randn(9, 4).double()
    sparse = family(
        "sparse", dense(4, 6, activation="sigmoid"), penalty="kl", sparsity=0.1, weight=2
    )
    rate = sparse.span.blocks(x).mean(0).detach().numpy()
    expected = 2 * (rel_entr(0.1, rate) + rel_entr(0.9, 1 - rate)).sum()
    assert terms(sparse, x)["sparsity"].item() == pytest.approx(expected)


@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_saturated_units_give_finite_gradients(bias):
    sparse = family("sparse", dense(4, 6, activation="sigmoid"), penalty="kl").float()
    linear = sparse.span.blocks.float().blocks[0].linear
    torch.nn.init.constant_(linear.bias, bias)
    loss = total(sparse, torch.randn(9, 4))
    loss.backward()
    assert loss.isfinite()
    assert linear.weight.grad.isfinite().all()


@pytest.mark.parametrize(("activation", "sparsity"), [("relu", 0.1), ("sigmoid", 0)])
def test_kl_with_unbounded_units_or_a_target_of_zero_is_refused(activation, sparsity):
    with pytest.raises(UserError, match=r"family\.(penalty|sparsity)"):
        family("sparse", dense(4, 6, activation=activation), penalty="kl", sparsity=sparsity)


def test_l1_over_an_orthonormal_dictionary_is_least_at_the_soft_threshold():
    sparse = family("sparse", dense(4, 4), penalty="l1", weight=0.6)
    linear, atoms = (
        sparse.span.blocks.blocks[0].linear,
        torch.linalg.qr(torch.randn(4, 4).double()).Q,
    )
    with torch.no_grad():
        sparse.decoder.mirrors[0].weight.copy_(atoms)
        linear.weight.copy_(atoms)
        # The squared error has no factor ½, so the threshold is half the weight.
        linear.bias.fill_(-0.3)
    total(sparse, torch.randn(50, 4).double()).backward()
    assert linear.weight.grad.abs().max() < 1e-12
    assert linear.bias.grad.abs().max() < 1e-12


def test_l1_training_keeps_unit_atoms_and_sparsifies_an_overcomplete_code(digits):
    def trained(weight):
        settings = ("family=sparse", "family.penalty=l1", f"family.weight={weight}")
        return pretrained(digits, *settings, *QUICK, "net.widths=[128]", "layerwise.epochs=30")

    free, penalised = trained(0), trained(1)
    atoms = penalised.layerwise_1.decoder.mirrors[0].weight
    torch.testing.assert_close(atoms.norm(dim=1), torch.ones(128))
    shares = [model.records[0].held_out["active_share"] for model in (free, penalised)]
    assert shares[1] < shares[0] / 3


@pytest.mark.parametrize(("progress", "kept"), [(0, 10), (0.25, 7), (0.5, 4), (1, 4)])
def test_topk_keeps_the_largest_signed_values_and_anneals(progress, kept):
    x = torch.randn(6, 5).double()
    sparse = family("sparse", dense(5, 20), penalty="topk", sparsity=0.2)
    linear = sparse.span.blocks.blocks[0].linear(x).detach().numpy()
    expected = linear.copy()
    np.put_along_axis(expected, np.argsort(linear)[:, :-kept], 0, axis=1)
    np.testing.assert_array_equal(sparse.sparse_code(x, progress)[0].detach(), expected)


@pytest.mark.parametrize("shape", [(10, 4), (10, 4, 3, 5)])
@pytest.mark.parametrize(("share", "winners"), [(0.3, 3), (0.01, 1)])
def test_winner_take_all_against_loops(shape, share, winners):
    code = torch.rand(shape)
    flat, expected = code.reshape(10, 4, -1), torch.zeros(10, 4, code[0, 0].numel())
    for unit, rank in itertools.product(range(4), range(winners)):
        row = sorted(range(10), key=lambda r: -flat[r, unit].max())[rank]
        place = flat[row, unit].argmax()
        expected[row, unit, place] = flat[row, unit, place]
    assert torch.equal(
        winner_take_all(code, lambda peaks: keep_largest(peaks, share, dim=0)[0]),
        expected.view(shape),
    )


@pytest.mark.parametrize("blocks", [dense(5, 9), conv((1, 6, 6), 4)])
def test_a_trained_wta_output_does_not_depend_on_batch_mates(blocks):
    sparse, x = family("sparse", blocks).eval(), torch.randn(8, *blocks.in_shape).double()
    torch.testing.assert_close(sparse.reconstruct(x)[:1], sparse.reconstruct(x[:1]))
