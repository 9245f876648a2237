import numpy as np
import pytest
import torch
from helpers import configure, conv, dense
from scipy.special import softmax
from scipy.stats import binomtest
from torch.nn import functional as F

from pretrain.errors import UserError
from pretrain.nets import fast_cpu, pooling
from pretrain.nets.activations import ACTIVATIONS
from pretrain.nets.convolution import batch_norm, convolution, transposed_convolution
from pretrain.nets.fast_cpu import softplus
from pretrain.nets.noise import chance, dropout
from pretrain.nets.pooling import hard_pool, max_pool, soft_pool, upsample
from pretrain.nets.stack import build_stack

SIZES = pytest.mark.parametrize(("shape", "size"), [((2, 3, 6, 8), 2), ((2, 3, 7, 11), 3)])


@SIZES
def test_soft_pooling_runs_from_the_mean_to_the_maximum(shape, size):
    z = torch.randn(shape).double()
    torch.testing.assert_close(soft_pool(z, size, beta=0)[0], F.avg_pool2d(z, size))
    (soft, soft_unpool), (hard, hard_unpool) = soft_pool(z, size, beta=1e7), hard_pool(z, size)
    torch.testing.assert_close(soft, hard)
    torch.testing.assert_close(soft_unpool(hard), hard_unpool(hard))


def test_soft_unpooling_puts_the_what_at_the_weighted_position():
    z = torch.randn(1, 1, 3, 3).double()
    what, unpool = soft_pool(z, 3, beta=2)
    weights, grid = softmax(2 * z[0, 0].numpy()), np.mgrid[:3, :3]
    assert what.item() == pytest.approx((weights * z[0, 0].numpy()).sum())
    spread = unpool(torch.ones_like(what))[0, 0].numpy()
    assert spread.sum() == pytest.approx(1)
    assert np.count_nonzero(spread) <= 4
    np.testing.assert_allclose((spread * grid).sum((1, 2)), (weights * grid).sum((1, 2)))


def test_soft_pooling_has_true_gradients_and_does_not_overflow():
    def both(z):
        what, unpool = soft_pool(z, 2, beta=3)
        return unpool(what)

    assert torch.autograd.gradcheck(both, torch.randn(1, 2, 4, 5).double().requires_grad_())
    assert soft_pool(1000 * torch.randn(1, 2, 4, 4), 2, beta=100)[0].isfinite().all()


@SIZES
def test_unpooling_and_upsampling_are_the_adjoints_of_their_poolings(shape, size):
    z = torch.randn(shape, requires_grad=True)
    what, unpool = hard_pool(z, size)
    maps = torch.randn_like(what)
    assert torch.equal(unpool(maps), torch.autograd.grad(F.max_pool2d(z, size), z, maps)[0])
    summed = F.avg_pool2d(z, size, divisor_override=1)
    assert torch.equal(upsample(maps, shape[2:], size), torch.autograd.grad(summed, z, maps)[0])


@pytest.mark.parametrize("stack", [dense(6, 4), conv((2, 5, 7), 3, kernel=5, pool=1)])
def test_transpose_is_the_adjoint_and_patches_are_the_linear_maps_input(stack):
    block = stack.blocks[0]
    x = torch.randn(3, *block.in_shape).double().requires_grad_()
    z, weight = block.linear(x), block.linear.weight
    code = torch.randn_like(z)
    torch.testing.assert_close(block.transpose(code, weight), torch.autograd.grad(z, x, code)[0])
    torch.testing.assert_close(
        block.patches(x) @ weight.flatten(1).T, z.movedim(1, -1).flatten(0, -2)
    )


def test_a_stack_is_the_composition_of_its_blocks():
    overrides = ("net=conv", "net.widths=[3]", "net.dense=[4]", "net.activation=[tanh,sigmoid]")
    stack = build_stack(
        configure(*overrides, "net.batch_norm=false", "net.kernel=3").net, (2, 5, 7), seed=0
    )
    x, (first, second) = torch.randn(6, 2, 5, 7), (block.linear for block in stack)
    torch.testing.assert_close(
        stack(x), second(F.max_pool2d(first(x).tanh(), 2).flatten(1)).sigmoid()
    )


def test_too_many_poolings_name_the_block_at_which_nothing_is_left():
    net = configure(
        "net=conv", "net.widths=[4,4,4,4,4,4]", "net.kernel=3", "net.batch_norm=false"
    ).net
    with pytest.raises(UserError, match="block 4: nothing is left"):
        build_stack(net, (1, 8, 8), seed=0)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_stays_within_its_stated_bounds(name):
    output = ACTIVATIONS[name].apply(torch.linspace(-50, 50, 100_001))
    low, high = ACTIVATIONS[name].bounds
    assert low <= output.min() < output.max() <= high


@pytest.mark.parametrize("rate", [0, 0.01, 0.3, 0.99])
def test_each_quarter_of_a_random_word_is_fair(rate):
    for column in chance(rate, (50_000, 4), torch.device("cpu")).T:
        assert binomtest(int(column.sum()), 50_000, rate).pvalue > 1e-3


def test_dropout_keeps_the_mean():
    dropped = dropout(torch.ones(300, 301), 0.2)
    assert dropped.unique().tolist() == [0, 1.25]
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(3, 4, 6, 8), (2, 3, 7, 5)])
@pytest.mark.parametrize("least", [0, 2**30], ids=["by pairs", "by indices"])
def test_pooling_and_unpooling_are_torchs_ties_and_gradients_included(shape, least, monkeypatch):
    monkeypatch.setattr(fast_cpu, "MIN_PAIRED_VALUES", least)
    z = torch.randint(3, shape).float().requires_grad_()
    expected, where = F.max_pool2d(z, 2, return_indices=True)
    maps, weights = torch.randn_like(expected).requires_grad_(), torch.randn(shape)
    what, unpool = pooling.hard_pool(z, 2)
    pairs = [(what, unpool(maps)), (expected, F.max_unpool2d(maps, where, 2, output_size=shape))]
    ours, theirs = (
        (*pair, *torch.autograd.grad(pair, (z, maps), (maps, weights))) for pair in pairs
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(("channels", "size"), [(1, 5), (3, 3), (2, 1)])
def test_a_transposed_convolution_by_rows_is_torchs(channels, size, monkeypatch):
    monkeypatch.setattr(fast_cpu, "MIN_ROWWISE_VALUES", 0)
    maps, weight = torch.randn(2, 4, 6, 9), torch.randn(4, channels, size, size)
    expected = F.conv_transpose2d(maps, weight, padding=size // 2)
    torch.testing.assert_close(transposed_convolution(maps, weight), expected)


def test_softplus_and_its_gradient_are_torchs():
    x = torch.tensor([-200, -20, -3, -1e-4, 0, 0.5, 15, 1e6], requires_grad=True)
    ours, theirs = ((f(x), *torch.autograd.grad(f(x).sum(), x)) for f in (softplus, F.softplus))
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=2e-7)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_signals_convolution_pooling_and_norm_are_torchs(channels):
    x = torch.randn(5, channels, 21).double().requires_grad_()
    ours, norm = convolution(1, channels, 4, 5, dilation=2).double(), batch_norm(1, 4).double()
    plain_norm = torch.nn.BatchNorm1d(4).double()
    found = norm(max_pool(ours(x), 2))
    expected = plain_norm(F.max_pool1d(F.conv1d(x, ours.weight, ours.bias, 1, 4, 2), 2))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(norm.state_dict(), plain_norm.state_dict())
    above = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, (x, ours.weight), above) for y in (found, expected))
    torch.testing.assert_close(*gradients)
